"""What workloads should book, by their recorded usage. Amounts are of `cpu` and `memory`."""

from typing import Literal

from typing_extensions import TypedDict

# The first that holds for either resource. `capped` needs more than a bound allows.
# `wait` would shrink, but has too little history, and `unknown` has none.
Action = Literal["capped", "grow", "shrink", "wait", "keep", "unknown"]


class Remark(TypedDict):
    code: str
    reason: str


class SlotAdvice(TypedDict):
    slot: str
    estimate: dict[str, int | float]


class WorkloadAdvice(TypedDict):
    tenant: str
    name: str
    version: int
    # Those that have a node now, which are the ones that free anything.
    replicas: int
    action: Action
    # The resources that `rightsize` changes by itself. The patch leaves them alone.
    automatic: list[str]
    confidence: Literal["none", "low", "medium", "high"]
    # For how long usage was measured, and how many replicas were killed for memory, within the window.
    history_s: float
    oom_kills: int
    # The next four are for one replica: the largest, if they differ. `used` is busy CPU and peak memory.
    booked: dict[str, int | float]
    used: dict[str, int | float]
    # What the history so far suggests, however short it is. It and `used` are empty without any.
    estimate: dict[str, int | float]
    # What to book: `booked`, unless a change is both worth it and safe.
    advised: dict[str, int | float]
    # Over all its replicas. Below zero it needs more.
    frees: dict[str, int | float]
    # If it alone were changed. None if there was no time to pack the nodes for it.
    frees_nodes: int | None
    # Only if they differ: the 20 that need most.
    slots: list[SlotAdvice]
    remarks: list[Remark]
    # YAML, to take the place of the document's `resources`. None if there is nothing to change.
    patch: str | None


class NodesNeeded(TypedDict):
    """The replicas that the token sees, packed tightly into the nodes that they are among."""

    present: int
    as_booked: int
    as_advised: int
    # False if only some nodes could be packed in time, and the figures are scaled up from those.
    complete: bool


class Advice(TypedDict):
    # Those that need more come first, and then those that free most.
    workloads: list[WorkloadAdvice]
    # If all of that advice were taken.
    frees: dict[str, int | float]
    frees_nodes: int
    nodes: NodesNeeded
    remarks: list[Remark]
    made_at: float
