"""Pages of events."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict


class EventReach(TypedDict):
    """How far back a search could look, and did."""

    # Every event is kept since then. None if the log is empty.
    log_since: float | None
    # The changes that tokens made are kept since then. None if there are none.
    journal_since: float | None
    # The limit that ended the search early, and the time up to which events may be left out.
    stopped_by: Literal["tail", "time", "size"] | None
    stopped_at: float | None


class EventPage(TypedDict):
    # As they are published on the bus.
    events: list[dict[str, Any]]
    # Where the next page starts.
    ledger: str
    revision: int
    # Some events after the revision that was asked for are no longer in the log.
    gap: bool
    # Only for past events.
    reach: NotRequired[EventReach]
