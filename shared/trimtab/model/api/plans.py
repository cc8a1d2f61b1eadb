"""What an apply, a move or a drain would do."""

from typing import Literal

from typing_extensions import TypedDict

from .from_to import FromTo
from .versions import FieldChange


class Landing(TypedDict):
    slot: str
    # A node's name, or that of one of the plan's `new_nodes`.
    node: str
    no_room_to_start_first: bool


class NewNode(TypedDict):
    # It stands for the name that the node will get.
    name: str
    pool: str
    zone: str | None
    capacity: dict[str, int | float]


class Victim(TypedDict):
    # All three are None for work that the caller may not see.
    tenant: str | None
    workload: str | None
    slot: str | None
    node: str


class CarryForecast(TypedDict):
    # None if it has not been measured.
    size: int | None
    # The setting `volumes.bandwidth`, and the time that one pass takes at that. None without either figure.
    bandwidth: int
    copy_s: float | None
    # A replica runs on it, and is down for its stop, the last pass and its start.
    pauses: bool
    # What the slot's latest carry expected of its last pass, if that is still known.
    last_pass_s: float | None


class PlannedMove(FromTo):
    tenant: str
    workload: str
    slot: str
    carry: CarryForecast | None


class RoomMove(FromTo):
    """A move that makes room. A share of a GPU that only changes cards has one node at both ends."""

    # All four are None for work that the caller may not see.
    tenant: str | None
    workload: str | None
    slot: str | None
    carry: CarryForecast | None


class MovePreview(TypedDict):
    """What a move or a drain would do."""

    moves: list[PlannedMove]
    # Other replicas' moves, without which those would find no room.
    makes_room: list[RoomMove]
    problems: list[str]
    # False if playing it took too long, so that moves are missing and problems unknown.
    complete: bool


class PlannedDocument(TypedDict):
    kind: str
    tenant: str | None
    name: str
    change: Literal["created", "updated", "scaled", "unchanged", "deleted"]
    # The version to insist on, which is 0 for what does not exist yet, and for a tenant.
    version: int
    next_version: int
    diff: list[FieldChange]
    # How many replicas, or nodes of a pool, are replaced.
    restarts: int
    steps: list[str]
    # How it runs, such as its schedule with the next times. These are no changes.
    notes: list[str]
    placements: list[Landing]
    preempts: list[Victim]
    makes_room: list[RoomMove]
    # If something would wait for room, why no moves would make it.
    why_no_moves: str | None
    # The moves that take data along: the workload's own, or those off the pool's nodes.
    carries: list[PlannedMove]
    problems: list[str]


class Plan(TypedDict):
    documents: list[PlannedDocument]
    new_nodes: list[NewNode]
    # False if playing it took too long, so that placements are missing and problems unknown.
    complete: bool
