"""The ledger's records in memory, with the indexes that let a decision cost only what changed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Generic, Protocol, TypeVar, cast, get_args

from msgspec.structs import force_setattr

from ..model.actors import Origin
from ..model.messages import Position
from ..model.records import (
    FINISHED,
    AcmeAccount,
    Allocation,
    Backups,
    Booking,
    Certificate,
    Collected,
    Flag,
    Framework,
    Gang,
    Host,
    Job,
    Machine,
    Node,
    NodeKey,
    Notice,
    Offer,
    Operation,
    Polled,
    Pool,
    RebalanceRequest,
    Record,
    Refusal,
    Revocation,
    Roster,
    Run,
    Secret,
    SetAside,
    Slot,
    Tenant,
    Token,
    Transfer,
    Version,
    Volume,
    Workload,
    replace,
)
from ..model.spec.workload import WorkloadSpec
from .interest import EVERYTHING, Interest, Seat, booking_of, is_under_way, seat_of
from .origins import RecentOrigins
from .transaction import Entry, Snapshot

R = TypeVar("R", bound=Record)
_NONE: Mapping[str, Any] = MappingProxyType({})


class DerivedIndex(Protocol):
    """A further index that only some services need. It follows drafts as well as commits.

    It may be told of several changes to an allocation as one, and later than of other records.
    """

    def update(self, old: Record | None, new: Record | None) -> None: ...


M = TypeVar("M", bound=DerivedIndex)


class Groups(Generic[R]):
    """Records by name, in groups."""

    def __init__(self) -> None:
        self.groups: dict[str, dict[str, R]] = {}

    def __getitem__(self, group: str) -> Iterable[R]:
        return self.groups.get(group, _NONE).values()

    def all(self) -> Iterator[R]:
        return (record for members in self.groups.values() for record in members.values())

    def count(self, group: str) -> int:
        return len(self.groups.get(group, _NONE))

    def remove(self, group: str, name: str) -> None:
        members = self.groups[group]
        del members[name]
        if not members:
            del self.groups[group]


class View:
    """Each table and index is made from its annotation. A record's `places` says which indexes hold it."""

    workloads: dict[str, Workload]
    # By the name of a trait of their spec.
    workloads_with: Groups[Workload]
    # Each in a group of its own, by its id.
    rightsized: Groups[Workload]
    workloads_with_after: Groups[Workload]
    workloads_spread_over: Groups[Workload]
    workloads_of_priority: Groups[Workload]
    # By tenant/group.
    rolling_together: Groups[Workload]
    tasks_of: Groups[Workload]
    rolling_with_trace: Groups[Workload]
    versions: dict[str, Version]
    versions_of: Groups[Version]
    versions_with_after: Groups[Version]
    rosters: dict[str, Roster]
    slots: dict[str, Slot]
    slots_of: Groups[Slot]
    slots_waiting_for: Groups[Slot]
    slots_cut_off: Groups[Slot]
    bookings: dict[str, Booking]
    bookings_of: Groups[Booking]
    allocations: dict[str, Allocation]
    # "Live" is anything not finished, so stopping too. "Of" is a workload's tenant/name, and "on" a node.
    live_of: Groups[Allocation]
    live_on: Groups[Allocation]
    waiting_of: Groups[Allocation]
    finished_of: Groups[Allocation]
    # Under the node "" are those that never had one.
    finished_on: Groups[Allocation]
    # Those of all a workload's runs, live or finished. The indexes above have each run apart.
    in_runs_of: Groups[Allocation]
    runs: dict[str, Run]
    queued_runs_of: Groups[Run]
    running_runs_of: Groups[Run]
    finished_runs_of: Groups[Run]
    runs_with_trace: Groups[Run]
    jobs: dict[str, Job]
    gangs: dict[str, Gang]
    operations: dict[str, Operation]
    open_of: Groups[Operation]
    open_on: Groups[Operation]
    open_about: Groups[Operation]
    open_with_trace: Groups[Operation]
    open_preemptions: Groups[Operation]
    running_operations: Groups[Operation]
    notices: dict[str, Notice]
    notices_of: Groups[Notice]
    collected: dict[str, Collected]
    nodes: dict[str, Node]
    pools: dict[str, Pool]
    machines: dict[str, Machine]
    machines_of: Groups[Machine]
    node_keys: dict[str, NodeKey]
    tokens: dict[str, Token]
    tokens_with_digest: Groups[Token]
    revocations: dict[str, Revocation]
    flags: dict[str, Flag]
    polled: dict[str, Polled]
    rebalance_requests: dict[str, RebalanceRequest]
    tenants: dict[str, Tenant]
    frameworks: dict[str, Framework]
    offers: dict[str, Offer]
    offers_on: Groups[Offer]
    offers_to: Groups[Offer]
    refusals: dict[str, Refusal]
    refusals_of: Groups[Refusal]
    volumes: dict[str, Volume]
    volumes_on: Groups[Volume]
    volumes_of: Groups[Volume]
    transfers: dict[str, Transfer]
    # Open ones only. The next two are by kind, and the last two by the nodes that take part.
    transfers_of: Groups[Transfer]
    queued_transfers: Groups[Transfer]
    running_transfers: Groups[Transfer]
    transfers_from: Groups[Transfer]
    transfers_to: Groups[Transfer]
    set_aside: dict[str, SetAside]
    set_aside_on: Groups[SetAside]
    set_aside_of: Groups[SetAside]
    backups: dict[str, Backups]
    backups_of: Groups[Backups]
    secrets: dict[str, Secret]
    hosts: dict[str, Host]
    certificates: dict[str, Certificate]
    acme_accounts: dict[str, AcmeAccount]

    def __init__(self, snapshot: Snapshot, interest: Interest = EVERYTHING) -> None:
        self.position: Position = snapshot.position
        self.interest = interest
        # Told of each committed change as (old, new); drafts do not reach them.
        self.listeners: list[Callable[[Record | None, Record | None], None]] = []
        self._derived: dict[object, DerivedIndex] = {}
        # Allocations that have changed since the derived indexes were last used, as those know them.
        self._not_yet_derived: dict[str, Record | None] = {}
        self._origins = RecentOrigins()
        self._tables: dict[str, dict[str, Any]] = {}
        self._indexes: dict[str, Groups[Any]] = {}
        for name, hint in View.__annotations__.items():
            match get_args(hint):
                case (*_, kind) if kind in interest.without:
                    pass
                case (_, kind):
                    setattr(self, name, self._tables.setdefault(kind.TYPE, {}))
                case _:
                    setattr(self, name, self._indexes.setdefault(name, Groups()))
        # By type and name, like the tables, so that no key need be kept.
        self._written_by: dict[str, dict[str, str]] = {kind: {} for kind in self._tables}
        self._allocations_written_by = self._written_by[Allocation.TYPE]
        # By workload and id, the uid and version of each running replica that it does not hold.
        self._passed_over: dict[str, dict[str, tuple[str, int]]] = {}
        self.seats: dict[str, Seat] = {}
        self.load(
            ((key := record.key), record, snapshot.versions.get(key, "")) for record in snapshot.records
        )

    def load(self, records: Iterable[tuple[str, Record, str]]) -> None:
        """Takes in records as they were read, each with its key and version."""
        for key, record, version in records:
            if self.interest is EVERYTHING:
                self.put(key, record, version)
            elif held := self._part_held(key, record):
                self.put(key, held[0], version)

    def _part_held(self, key: str, record: Record | None) -> tuple[Record | None] | None:
        """What to put in the record's place, or None if the view has no use for the change."""
        running = self.interest.running
        if type(record) is not Allocation:
            kind, _, name = key.partition("/")
            if kind == Allocation.TYPE and name not in self.allocations:
                self.seats.pop(name, None)
                for passed in self._passed_over.values():
                    passed.pop(name, None)
            return (record,) if kind in self._tables else None
        if running == "seat":
            if record.state in FINISHED or record.restarts:
                self.seats.pop(record.id, None)
                return (record,)
            if seat := seat_of(record):
                self.seats[record.id] = seat
            else:
                self.seats.pop(record.id, None)
            return (None,) if record.id in self.allocations else None
        if running == "version":
            workload_id = record.workload_id
            if is_under_way(record):
                others, runs = self._passed_over.setdefault(workload_id, {}), (record.uid, record.version)
                like = next(reversed(others.values()), None)
                others[record.id] = like if like and like == runs else runs
                return (None,) if record.id in self.allocations else None
            if (rest := self._passed_over.get(workload_id)) and rest.pop(record.id, None) and not rest:
                del self._passed_over[workload_id]
        return (booking_of(record) if running == "booking" and is_under_way(record) else record,)

    def fold(self, entry: Entry) -> None:
        """Takes in the entry that follows this view's position."""
        put, listeners, version = self.put, self.listeners, entry.id
        holds_all = self.interest is EVERYTHING
        for note in entry.notes:
            if note.traceparent and entry.actor and entry.actor_kind:
                self._origins.learn(note, entry.actor, entry.actor_kind)
            for key, record in note.records.items():
                if not holds_all:
                    if not (held := self._part_held(key, record)):
                        continue
                    record = held[0]
                old = put(key, record, version)
                if record is None and type(old) is Workload:
                    # So that what follows is put down to its deletion, and not to its last change.
                    old = replace(old, trace=note.traceparent)
                for listener in listeners:
                    listener(old, record)
        self.position = entry.position

    def origin_at(self, traceparent: str) -> Origin | None:
        """What a decision with that cause follows. The records of what lasts know it after a restart too."""
        if recent := self._origins.get(traceparent):
            return recent
        for operation in self.open_with_trace[traceparent]:
            return operation.origin
        for run in self.runs_with_trace[traceparent]:
            return run.origin
        for workload in self.rolling_with_trace[traceparent]:
            version = self.versions.get(f"{workload.uid}/{workload.version}")
            return version.origin if version else None
        return None

    def get(self, key: str) -> Record | None:
        kind, _, name = key.partition("/")
        return self._tables[kind].get(name)

    def put(self, key: str, record: Record | None, version: str) -> Record | None:
        """For `fold` and for drafts. Returns what was there."""
        if type(record) is Allocation and not record.run and record.state not in FINISHED:
            self._allocations_written_by[record.id] = version
            return self._store_live(record)
        kind, _, name = key.partition("/")
        if record is None:
            self._written_by[kind].pop(name, None)
        else:
            self._written_by[kind][name] = version
        return self._store(kind, name, record)

    def written_by(self, key: str) -> str:
        """The record's version: the transaction that last wrote it, or "" if there is no such record."""
        kind, _, name = key.partition("/")
        return self._written_by[kind].get(name, "")

    def records(self) -> list[Record]:
        """Records never change in place, so this list is safe to hand to another thread."""
        return [record for table in self._tables.values() for record in table.values()]

    def _store_live(self, new: Allocation) -> Allocation | None:
        """`_store` for nearly every write: a replica that is made, placed or reported on."""
        name, node, workload_id = new.id, new.node, f"{new.tenant}/{new.workload}"
        old = self.allocations.get(name)
        if (old and (old.state in FINISHED or (old.node and old.node != node))) or not (node or new.wanted):
            self._store(new.TYPE, name, new)
            return old
        if old:
            # The tables keep the first record's copy of the id.
            force_setattr(new, "id", old.id)
        self.allocations[name] = new
        self.live_of.groups.setdefault(workload_id, {})[name] = new
        if not node:
            self.waiting_of.groups.setdefault(workload_id, {})[name] = new
        else:
            self.live_on.groups.setdefault(node, {})[name] = new
            if old and not old.node and old.wanted:
                self.waiting_of.remove(workload_id, name)
        if self._derived:
            self._not_yet_derived.setdefault(name, old)
        return old

    def _store(self, kind: str, name: str, new: Record | None) -> Record | None:
        table, indexes = self._tables[kind], self._indexes
        old: Record | None = table.get(name)
        if new is None:
            table.pop(name, None)
            places = {}
        else:
            table[name] = new
            places = new.places()
        if old is not None and (before := old.places()) != places:
            for index, group in before.items():
                if group is not None and group != places.get(index):
                    indexes[index].remove(group, name)
        for index, group in places.items():
            if group is not None:
                try:
                    indexes[index].groups[group][name] = new
                except KeyError:
                    indexes[index].groups[group] = {name: new}
        if table is not self.allocations:
            for derived in self._derived.values():
                derived.update(old, new)
        elif self._derived and self._not_yet_derived.setdefault(name, old) is None and new is None:
            del self._not_yet_derived[name]
        return old

    def derived(self, build: Callable[["View"], M]) -> M:
        """The index that `build` makes of this view, built on first use. Get it anew after a commit."""
        self.update_derived()
        if build not in self._derived:
            self._derived[build] = build(self)
        return cast(M, self._derived[build])

    def update_derived(self) -> None:
        """Put off until they are used, since a draft's undoing and its commit cancel out."""
        if self._not_yet_derived:
            known, self._not_yet_derived = self._not_yet_derived, {}
            for name, old in known.items():
                if (new := self.allocations.get(name)) is not old:
                    for derived in self._derived.values():
                        derived.update(old, new)

    @property
    def doubt(self) -> Flag | None:
        """Why the records may not describe what the nodes run."""
        return self.flags.get("ledger-restored") or self.flags.get("ledger-in-doubt")

    @property
    def alarm(self) -> Flag | None:
        """Why nothing may move: doubt about the ledger, or most nodes falling silent."""
        return self.doubt or self.flags.get("emergency")

    @property
    def emergency(self) -> bool:
        return self.alarm is not None

    @property
    def applied(self) -> list[Workload]:
        """The workloads that users know of: without those that stand for a run."""
        return [workload for workload in self.workloads.values() if not workload.run]

    def version_of(self, allocation: Allocation) -> Version:
        """What a live allocation runs, which may be older than its workload's version."""
        return self.versions[f"{allocation.uid}/{allocation.version}"]

    def versions_in_use(self, workload_id: str) -> set[tuple[str, int]]:
        """The uid and version of each allocation under that name, live or finished."""
        held = (*self.live_of[workload_id], *self.finished_of[workload_id])
        return {(a.uid, a.version) for a in held} | set(self._passed_over.get(workload_id, _NONE).values())

    def spec_of(self, allocation: Allocation) -> WorkloadSpec:
        return self.version_of(allocation).spec

    def workload_of(self, allocation: Allocation) -> Workload | None:
        """None once the workload is deleted, even if another has taken its name."""
        workload = self.workloads.get(allocation.workload_id)
        return workload if workload and workload.uid == allocation.uid else None

    def slot_of(self, allocation: Allocation) -> Slot | None:
        return self.slots.get(f"{allocation.uid}/{allocation.slot}") if self.slots else None

    def operation_about(self, allocation_id: str) -> Operation | None:
        """The open operation that is to take this allocation away."""
        return next(iter(self.open_about[allocation_id]), None)


RECORD_TYPES: list[type[Record]] = [
    kind for hint in View.__annotations__.values() for kind in get_args(hint)[1:]
]
