"""What the api says of the rebalancer and its moves."""

from typing_extensions import TypedDict

from .from_to import FromTo


class Condition(TypedDict):
    reason: str
    since: float


class RebalancingState(TypedDict):
    """What holds the rebalancer back. Each is None unless it is so."""

    paused: Condition | None
    emergency: Condition | None


class MoveRow(FromTo):
    tenant: str
    workload: str
    slot: str
    allocation: str
    reason: str
    # What the move improves (cpu, memory, risk, imbalance or placement), and by how much, from 0 to 1.
    measure: str
    gain: float
    # None in a dry run.
    operation: str | None


class Rebalanced(RebalancingState):
    dry_run: bool
    moves: list[MoveRow]
