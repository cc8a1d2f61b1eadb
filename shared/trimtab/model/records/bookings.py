"""What `rightsize` has learnt."""

from msgspec import Struct

from ..units import Amounts
from .base import OfWorkload, Places

# Stands for the slots that have no record of their own. No slot has this name.
NEW_SLOTS = ""


class Kill(Struct, frozen=True, kw_only=True):
    """A slot's latest OOM kill."""

    at: float
    # The least memory to book for as long as the kill counts.
    floor: int
    # What it booked before the first of its kills. A later one starts from here, not from the last raise.
    before: float


class Booking(OfWorkload, frozen=True, kw_only=True):
    """The size of one slot's replicas. It belongs to the applied workload, so all its runs share it."""

    TYPE = "booking"
    REASONS = ("reason", "code"), ("held", "held_code")

    uid: str
    slot: str
    # What the slot's next replica books of the resources that are right-sized.
    resources: Amounts = {}
    # The document's figures at that time. One that is raised later is a new start.
    start: Amounts = {}
    # Why it last changed, and when.
    reason: str = ""
    code: str = ""
    changed_at: float = 0.0
    # That change gave room back.
    shrunk: bool = False
    # What it should book and does not, and why.
    wanted: Amounts = {}
    held: str = ""
    held_code: str = ""
    kill: Kill | None = None

    def places(self) -> Places:
        return {"bookings_of": self.workload_id}

    @property
    def name_in_type(self) -> str:
        return f"{self.uid}/{self.slot}"
