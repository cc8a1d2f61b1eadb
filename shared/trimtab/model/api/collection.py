"""What the garbage collector removes, or would."""

from typing import NotRequired

from typing_extensions import TypedDict

from .listings import AllocationRow


class Collection(TypedDict):
    """The finished allocations that are being removed, and how many others stay."""

    collecting: list[AllocationRow]
    kept: int
    # For an id that the ledger has forgotten: the allocations whose archived logs were deleted.
    erased: NotRequired[list[str]]


class Verdict(TypedDict):
    allocation: AllocationRow
    # The bytes in its directory, if its agent said.
    size: int | None
    reason: str


class CollectionPreview(TypedDict):
    """Finished allocations, oldest first, each with the reason why it would go now or why it stays."""

    going: list[Verdict]
    staying: list[Verdict]
