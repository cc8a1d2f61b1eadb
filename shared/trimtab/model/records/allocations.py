"""Allocations, and the operations that change them."""

from collections.abc import Iterable, Iterator
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from ..actors import ActorKind, Origin
from ..reasons import Reason, Why
from ..units import Amounts
from .base import OfWorkload, Places, Record, job_id, origin_in
from .phases import ALLOCATION_STEPS, ROLE_STEPS, AllocationPhase, Role, check_step

AllocationState = Literal[
    "pending", "starting", "running", "stopping", "complete", "failed", "stopped", "lost"
]
# A `carry` is the move of a volume that no replica runs on.
OperationKind = Literal[
    "move", "replace", "preempt", "evict", "drain", "resize", "collect", "carry", "backup", "restore"
]
OperationState = Literal["requested", "running", "done", "failed", "skipped"]
FINISHED = frozenset({"complete", "failed", "stopped", "lost"})
_WANTED = frozenset({"pending", "starting", "running"})
# Odd, so that ids do not repeat, and large, so that neighbours' ids begin differently.
_ID_STEP = 0x9E3779B97F4B


class Crashes(Struct, frozen=True, kw_only=True):
    """A slot's latest crashes on one template, each soon after the one before."""

    digest: str
    count: int
    last_at: float
    # The longest that it ran between two of them.
    longest_run_s: float = 0.0
    cause: str
    # Of the last exit itself, such as `out_of_memory`. Empty if its agent is too old to say.
    code: str = ""


class Allocation(OfWorkload, frozen=True, kw_only=True, omit_defaults=True):
    """It holds its resources from the moment it has a node until it is finished.

    Subscribers read `state`, `claims`, `follows`, `canary` and `replaces`; `phase` and `role` sum them up.
    In JSON a field that has its default is left out, so the defaults are part of the format.
    """

    TYPE = "allocation"
    REASONS = (("reason", "code"),)

    id: str
    uid: str
    slot: str
    version: int
    digest: str
    resources: Amounts
    created_at: float
    state: AllocationState
    reason: str = ""
    code: str = ""
    # Why it is on its node, kept from `reason` when its agent first has something else to say.
    placed_because: str = ""
    # While it only waits, it also stands for the like replicas of so many slots after its own.
    more_slots: int = 0
    node: str | None = None
    address: str | None = None
    ports: dict[str, int] = {}
    # The indexes of its GPUs.
    devices: tuple[int, ...] = ()
    # The volumes that its image adds to its document's. None until its agent has seen the image.
    image_volumes: tuple[str, ...] | None = None
    framework: str | None = None
    # What its tenant is not charged for, because the slot's other allocation is: so a move needs no quota.
    credit: Amounts | None = None
    # The node to try first, while it has none; with `claims`, room there is held for it.
    prefers: str | None = None
    claims: bool = False
    # It starts only once the slot's earlier process has gone.
    follows: bool = False
    # It runs beside the slot's holder until its version is promoted.
    canary: bool = False
    # The allocation that still holds the slot while this one proves itself.
    replaces: str | None = None
    # The lost allocation whose process this one took over.
    adopts: str | None = None
    # It had been told to stop when its node was lost.
    lost_while_stopping: bool = False
    # The node with which the slot's last replica was lost.
    lost_on: str | None = None
    # It was a published endpoint when it was told to stop, so clients get time to forget it first.
    withdrawn: bool = False
    # The number of the agent's last report that was recorded.
    reported: int = 0
    healthy_since: float | None = None
    # Since then only its `ready` check has kept it from being healthy.
    unready_since: float | None = None
    # It has passed that check at some time.
    was_ready: bool = False
    restarts: int = 0
    # With those of the slot's earlier allocations.
    crashes: Crashes | None = None
    pid: int | None = None
    dir: str | None = None
    exit_code: int | None = None
    # The end of a failure's log, which outlives the directory.
    last_lines: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    # The operation under which its directory is being removed.
    collected_by: str | None = None
    # That operation leaves this record in place.
    record_stays: bool = False
    # Why its directory has gone before this record, and when.
    dir_removed: str | None = None
    dir_removed_at: float | None = None

    def places(self) -> Places:
        name = self.workload_id
        places: Places = {}
        if self.run:
            places["in_runs_of"] = self.applied_id
        if self.state in FINISHED:
            places["finished_of"], places["finished_on"] = name, self.node or ""
        elif self.node or self.state == "stopping":
            places["live_of"], places["live_on"] = name, self.node
        else:
            places["live_of"] = places["waiting_of"] = name
        return places

    @property
    def name_in_type(self) -> str:
        return self.id

    @property
    def key(self) -> str:
        # The same as any record's, without the calls.
        return "allocation/" + self.id

    @property
    def why(self) -> Reason:
        return self.reason if isinstance(self.reason, Reason) else Reason.of(self.code, self.reason)

    @property
    def size(self) -> tuple[float, float]:
        """All in which its booking may differ from that of another replica of its version."""
        return self.resources.get("cpu", 0), self.resources.get("memory", 0)

    def id_after(self, count: int) -> str:
        """That of the replica so many slots on. It keeps that id when it gets a record of its own."""
        return f"{(int(self.id, 16) + count * _ID_STEP) % 2**48:012x}"

    def after(self, count: int, more_slots: int = 0) -> Self:
        """The replica that many slots on, among those that it stands for."""
        return replace(self, id=self.id_after(count), slot=str(int(self.slot) + count), more_slots=more_slots)

    @property
    def phase(self) -> AllocationPhase:
        if self.state != "pending":
            return self.state
        if self.node:
            return "reserved"
        return "claiming" if self.claims else "following" if self.follows else "waiting"

    @property
    def role(self) -> Role:
        return "canary" if self.canary else "replacement" if self.replaces else "holder"

    def check_step_from(self, old: Self) -> None:
        check_step(ALLOCATION_STEPS, old.phase, self.phase, self.id)
        if old.replaces or self.replaces:
            check_step(ROLE_STEPS, old.role, self.role, self.id)

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @property
    def wanted(self) -> bool:
        return self.state in _WANTED

    @property
    def holds_slot(self) -> bool:
        return self.replaces is None and self.state in _WANTED

    @property
    def holds_resources(self) -> bool:
        return self.node is not None and self.state not in FINISHED

    @property
    def healthy(self) -> bool:
        """It passes all its checks, so it gets traffic and lets other things go on."""
        return self.state == "running" and self.healthy_since is not None

    @property
    def unready(self) -> bool:
        return self.state == "running" and self.unready_since is not None

    @property
    def sound(self) -> bool:
        """It serves, or did until `ready` failed: so it may again at any moment, and is not to be wasted."""
        return self.healthy or (self.unready and self.was_ready)


def each_replica(allocations: Iterable[Allocation]) -> Iterator[Allocation]:
    """As if every waiting replica had a record. It is for reading: see `changes.lifecycle.single_out`."""
    for allocation in allocations:
        if allocation.more_slots:
            yield from map(allocation.after, range(allocation.more_slots + 1))
        else:
            yield allocation


def count_replicas(allocations: Iterable[Allocation]) -> int:
    return sum(1 + allocation.more_slots for allocation in allocations)


class Operation(Record, frozen=True, kw_only=True):
    TYPE = "operation"
    REASONS = ("reason", "code"), ("progress", "progress_code")

    id: str
    kind: OperationKind
    state: OperationState = "requested"
    # Why it was asked for; `progress` says what it waits for now, or how it ended.
    reason: str
    code: str = ""
    progress: str = ""
    progress_code: str = ""
    requested_by: str
    # Who made it, and after whose change. A draft fills them in; an earlier release's records have none.
    actor: str | None = None
    actor_kind: ActorKind | None = None
    follows: Origin | None = None
    created_at: float
    tenant: str | None = None
    workload: str | None = None
    run: str | None = None
    slot: str | None = None
    source: str | None = None
    target: str | None = None
    allocation: str | None = None
    replacement: str | None = None
    # What a preemption or a move makes room for: a waiting allocation, or a move's or replacement's request.
    beneficiary: str | None = None
    # While it is `requested`: where room is being made and held for its replacement, and how much.
    room_on: str | None = None
    room: Amounts = {}
    # The GPU to which a share changes, in a move within one node.
    devices: tuple[int, ...] = ()
    # What the replacement books, if the replica moves because its booking has outgrown its node.
    resources: Amounts | None = None
    stop_first: bool = False
    # A replacement that keeps the replica's version, since a newer one waits to be promoted.
    renews: bool = False
    parent: str | None = None
    deadline: float | None = None
    # Nobody chose the drain's deadline, so it takes no replica down whose data is on its way.
    waits_for_data: bool = False
    # The first of the slots that a drain stopped at its deadline, as tenant/workload/slot, and how many.
    stopped: tuple[str, ...] = ()
    stopped_count: int = 0
    finished_at: float | None = None

    def places(self) -> Places:
        if not self.open:
            return {}
        return {
            "open_of": self.allocation and self.workload_id,
            "open_on": self.source,
            "open_with_trace": self.trace or None,
            "open_about": self.allocation,
            "open_preemptions": self.kind if self.kind == "preempt" else None,
            "running_operations": self.kind if self.state == "running" else None,
        }

    @property
    def name_in_type(self) -> str:
        return self.id

    @property
    def workload_id(self) -> str | None:
        return job_id(f"{self.tenant}/{self.workload}", self.run) if self.workload else None

    @property
    def why(self) -> Reason:
        return self.reason if isinstance(self.reason, Reason) else Reason.of(self.code, self.reason)

    @property
    def origin(self) -> Origin | None:
        return self.follows or origin_in(self.actor, self.actor_kind, self.kind, self.tenant)

    @property
    def news(self) -> Reason:
        """For its event: why it was asked for and how it goes, under the code of the later."""
        if not self.progress:
            return self.why
        code = self.progress.code if isinstance(self.progress, Reason) else self.progress_code
        return Reason.of(code, f"{self.reason}; {self.progress}")

    @property
    def makes_room(self) -> bool:
        return self.kind == "move" and self.beneficiary is not None

    @property
    def holds_room(self) -> bool:
        return self.room_on is not None and self.state == "requested"

    @property
    def lacks_room(self) -> bool:
        return self.progress_code in (Why.waiting_for_room.code, Why.replacement_never_fits.code)

    @property
    def open(self) -> bool:
        return self.state in ("requested", "running")


class Proposal(Struct, frozen=True, kw_only=True):
    allocation: str
    tenant: str
    workload: str
    slot: str
    source: str
    target: str
    reason: str
    # What the move improves (cpu, memory, risk, imbalance or placement), and by how much, from 0 to 1.
    measure: str
    gain: float
    operation: str | None = None


class RebalanceRequest(Record, frozen=True, kw_only=True):
    """An operator asks the rebalancer what should move. Only the rebalancer has the history to answer."""

    TYPE = "survey"

    id: str
    dry_run: bool
    created_at: float
    # None until it is answered.
    moves: tuple[Proposal, ...] | None = None

    @property
    def name_in_type(self) -> str:
        return self.id
