"""What is remembered of allocations whose records have been collected."""

from .base import OfWorkload


class Collected(OfWorkload, frozen=True, kw_only=True):
    """The logs of a workload that have gone with their records, so that a reader can be told."""

    TYPE = "collected"

    uid: str
    count: int = 0
    # When the last of them went, and when the newest had ended.
    at: float = 0.0
    newest_ended_at: float = 0.0
    # When each of the last few went, by its allocation's id.
    latest: dict[str, float] = {}

    @property
    def name_in_type(self) -> str:
        return self.workload_id
