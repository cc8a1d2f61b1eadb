"""What the api answers to a reader of logs."""

from typing import Any, NotRequired

from typing_extensions import TypedDict


class LogBlock(TypedDict):
    """Consecutive output of one replica."""

    # The first id of its process, which an adoption does not change.
    log: str
    allocation: str
    workload: str
    run: str | None
    slot: str
    node: str | None
    # Says what is missing before the lines.
    gap: str
    lines: list[str]
    # The last line is too long for a page, and goes on in this replica's next block.
    continues: bool
    # What has no newline yet. It is given again until it has one, and then it is among the lines.
    unfinished: str
    # That is the latest frame of a progress bar.
    redrawn: bool
    # Why it cannot be read now. A follower loses nothing by that.
    trouble: str
    # In a search: each line's time in Unix seconds, and whether it may be out by more than a second.
    times: NotRequired[list[float]]
    approximate: NotRequired[list[bool]]


class LogLines(TypedDict):
    # The earliest first, in either direction.
    blocks: list[LogBlock]
    # About logs that have no block, as they were collected or never begun.
    notice: str
    # Where to go on, in either direction.
    cursor: str
    # There is more to read at once, in this direction.
    more: bool
    # In the first page of a backward reading: the cursor from which to follow.
    end: str | None
    # The name is an allocation's.
    single: bool
    # How many logs may still grow.
    growing: int
    # No line will ever follow.
    ended: bool
    # In a search that has `more`: the time up to which it has got, or back to which.
    reached: NotRequired[float | None]
    # In a search: it leaves out logs that are known to exist, and the notice says how to read those.
    stopped_short: NotRequired[bool]


class AccessLogPage(TypedDict):
    # The earliest first, as the edges logged them, each with the name of its `edge`.
    requests: list[dict[str, Any]]
    # What is missing from the logs, or why there are none.
    notices: list[str]
    # The edges that cannot be read now. A follower loses nothing by that.
    troubles: list[str]
    cursor: str
    # There is more to read at once.
    more: bool


class LogPage(TypedDict):
    text: str
    cursor: int
    # There is more to read at once.
    more: bool
