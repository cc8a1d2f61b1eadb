"""Which of the ledger's changes are marked in the history, and which marks go when they are too many."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from trimtab.ledger.transaction import Entry, Note
from trimtab.ledger.view import View
from trimtab.model.api.usage import MarkKind
from trimtab.model.reasons import TaskWhy, Why
from trimtab.model.records import Allocation, Node, Operation, Record, Version, Workload
from trimtab.usage.notes import StoredMark, dump_mark, owner_of

_LONGEST_REASON = 300
_FAULTS = ("crash", "oom", "lost")
_OF_OPERATIONS: dict[str, MarkKind] = {"move": "move", "preempt": "evict", "evict": "evict"}
_OOM_KILLS = (TaskWhy.out_of_memory.code, TaskWhy.node_out_of_memory.code)


class Happened(NamedTuple):
    mark: StoredMark
    # For a crash.
    allocation: Allocation | None = None
    restarts: int = 0

    @property
    def owners(self) -> list[str]:
        """Whose histories show it."""
        mark = self.mark
        # A lost node has a mark of its own, which says it for all its replicas.
        nodes = () if mark.workload and mark.kind == "lost" else filter(None, {mark.node, mark.source})
        of_workload = [owner_of("workload", mark.workload)] if mark.workload else []
        return [*of_workload, *(owner_of("node", node) for node in nodes)]


def may_be_marked(old: Record | None, new: Record | None) -> bool:
    """It spares reading again the entries that only place and start replicas."""
    if isinstance(new, Allocation):
        if not isinstance(old, Allocation):
            # The recorder's view holds a replica only once it has restarted or finished.
            return new.restarts > 0 or new.state in ("failed", "lost")
        return new.restarts != old.restarts or old.state != new.state in ("failed", "lost")
    return isinstance(new or old, Workload | Node | Operation)


class Marker:
    """It goes by the entries alone, since the view may be far ahead of them."""

    def __init__(self, view: View) -> None:
        self._restarts = {a.id: a.restarts for a in view.allocations.values() if a.restarts}

    def forget_what_has_gone(self, view: View) -> None:
        self._restarts = {id: count for id, count in self._restarts.items() if id in view.allocations}

    def read(self, entry: Entry) -> Iterator[Happened]:
        # A crash's note has no record: that is in the note which follows, with the replica's new state.
        crashes: dict[tuple[str | None, ...], Note] = {}
        for note in entry.notes:
            if note.kind == "crash":
                crashes[note.tenant, note.workload, note.slot] = note
            for key, record in note.records.items():
                if isinstance(record, Allocation):
                    if crash := crashes.pop((record.tenant, record.workload, record.slot), None):
                        yield Happened(_of_replica(entry, crash, record), record, self._times(crash, record))
                    if (note.kind, record.state) in (("exit", "failed"), ("lose", "lost")):
                        yield Happened(_of_replica(entry, note, record), record)
                elif mark := _of_other(entry, note, key, record):
                    yield Happened(mark)

    def _times(self, crash: Note, allocation: Allocation) -> int:
        since_last = allocation.restarts - self._restarts.get(allocation.id, 0)
        self._restarts[allocation.id] = allocation.restarts
        return max(2, since_last) if crash.code == Why.crashed_repeatedly.code else 1


def _of_replica(entry: Entry, note: Note, allocation: Allocation) -> StoredMark:
    is_oom = note.code in _OOM_KILLS or (allocation.crashes and allocation.crashes.code in _OOM_KILLS)
    return _mark(entry, note, "lost" if note.kind == "lose" else "oom" if is_oom else "crash")._replace(
        slot=allocation.slot, node=allocation.node, version=allocation.version, allocation=allocation.id
    )


def _mark(entry: Entry, note: Note, kind: MarkKind) -> StoredMark:
    workload = f"{note.tenant}/{note.workload}" if note.workload else None
    reason = note.reason[:_LONGEST_REASON]
    return StoredMark(
        entry.time,
        kind,
        workload,
        None,
        None,
        None,
        None,
        None,
        entry.actor or entry.service,
        note.code,
        reason,
    )


def _of_other(entry: Entry, note: Note, key: str, record: Record | None) -> StoredMark | None:
    match record:
        case Workload(run=None) if note.kind == "scale" or note.code == Why.scaled.code:
            return _mark(entry, note, "scale")._replace(version=record.version)
        case Version(run=None) if record.created_at == entry.time and note.state == "done":
            if note.kind in ("apply", "rollback"):
                kind: MarkKind = "deploy" if note.kind == "apply" else "rollback"
                return _mark(entry, note, kind)._replace(version=record.version)
        case None if key == f"{Workload.TYPE}/{note.tenant}/{note.workload}":
            return _mark(entry, note, "delete")
        case Node() if note.kind in ("lose", "join"):
            return _mark(entry, note, "lost" if note.kind == "lose" else "join")._replace(node=record.name)
        case Operation(kind="drain", progress="") if record.created_at == entry.time:
            return _mark(entry, note, "drain")._replace(node=record.source)
        case Operation(state="done", kind=done) if (
            done in _OF_OPERATIONS and record.finished_at == entry.time
        ):
            return _mark(entry, note, _OF_OPERATIONS[done])._replace(
                slot=record.slot,
                node=record.target if done == "move" else record.source,
                source=record.source if done == "move" else None,
                allocation=record.replacement if done == "move" else record.allocation,
                actor=record.actor or record.requested_by,
                code=record.code,
                reason=record.reason[:_LONGEST_REASON],
            )
    return None


def thinned(marks: list[tuple[str, StoredMark]], size: int) -> bytes:
    """The lines of those that fit, from marks in order of time.

    Tenants take turns to keep one, and within each so do its workloads' changes and their faults, newest
    first. So a crash loop pushes out neither its own deploys nor anybody else's marks.
    """
    in_group, in_tenant = Counter[tuple[str, bool]](), Counter[str]()
    by_group, by_tenant = [], []
    for number, (owner, mark) in reversed(list(enumerate(marks))):
        in_group[group := (owner, mark.kind in _FAULTS)] += 1
        by_group.append((in_group[group], -number))
    for _, negative in sorted(by_group):
        in_tenant[tenant := marks[-negative][0].rpartition("/")[0]] += 1
        by_tenant.append((in_tenant[tenant], negative))
    kept = {}
    for _, negative in sorted(by_tenant):
        line = dump_mark(*marks[-negative])
        if (size := size - len(line)) < 0:
            break
        kept[-negative] = line
    return b"".join(kept[number] for number in sorted(kept))
