"""What applying some documents would do. It works on a copy of the records, and changes nothing."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from trimtab.changes.versions import Applied
from trimtab.documents.reading import Document
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.plans import Landing, NewNode, Plan, PlannedDocument, Victim
from trimtab.model.api.versions import FieldChange
from trimtab.model.names import lineage, natural_order
from trimtab.model.reasons import SizeWhy, Why
from trimtab.model.records import Operation, Pool, Record, Tenant, Workload
from trimtab.model.records.allocations import each_replica
from trimtab.model.settings import Settings
from trimtab.model.storage import RESTIC, RSYNC
from trimtab.placement.fit import Fit, Need
from trimtab.placement.pool_status import pool_status
from trimtab.queries.bookings import booking_of, short_of_written
from trimtab.queries.start_order import awaited
from trimtab.queries.transfers import lacks
from trimtab.queries.volumes import is_for, volume_of

from ..admission.pruning import Result, cautions
from ..explain.case import Case
from ..explain.making_room import why_no_moves
from .document_diff import differences
from .moves import Moves
from .rehearsal import Rehearsal
from .removals import planned_removal
from .steps import notes_on, pool_steps, tenant_steps, workload_steps

_LIMIT_FEATURES = {"cpu": "cpu-limit", "memory": "memory-limit", "processes": "memory-limit"}

Subject = Workload | Pool | Tenant
Apply = Callable[[Draft], Sequence[Result]]


def make_plan(
    settings: Settings,
    records: Iterable[Record],
    now: float,
    apply: Apply,
    out_of_time: Callable[[], bool] = lambda: False,
    sees: Callable[[str | None], bool] = lambda tenant: True,
) -> Plan:
    """It names only the workloads that `apply` returns, and the victims in tenants that `sees` allows."""
    world = Rehearsal(settings, records, now, out_of_time)
    view = world.view
    existing: list[Subject] = [*view.applied, *view.pools.values(), *view.tenants.values()]
    before = {record.key: record for record in existing}
    every = world.change(apply)
    slips = cautions(view, every)
    pruned = [planned_removal(view, old, slips.get(old.key)) for change, old in every if change == "deleted"]
    results = [(change, new) for change, new in every if change != "deleted"]
    subjects = [subject for _, subject in results]
    documents = [_intended(view, before.get(new.key), change, new, now) for change, new in results]
    preemptions, moves = _watch_preemptions(view), Moves(world)
    complete = world.play([subject for subject in subjects if not isinstance(subject, Tenant)])

    labels = world.labels
    outgrown = Counter(o.workload_id for o in moves.done() if o.resources and o.id not in moves.begun)
    for document, subject in zip(documents, subjects, strict=True):
        if isinstance(subject, Workload):
            document["placements"] = _landings(world, subject, labels)
            document["restarts"] += outgrown[subject.workload_id] * (document["change"] != "unchanged")
        if complete and not isinstance(subject, Tenant):
            document["problems"] = _problems(world, subject)
        if document["problems"] and isinstance(subject, Workload):
            document["why_no_moves"] = _why_no_moves(world, subject)
    causes = {s.spec.id: d for s, d in zip(subjects, documents, strict=True) if d["change"] != "unchanged"}
    removals = (old.spec.id for change, old in every if change == "deleted")
    _add_carries(moves, causes | dict(zip(removals, pruned, strict=True)), view)
    for newcomer, row in moves.making_room(sees):
        leaves = f"pool {moves.pool_left(newcomer)}" if isinstance(newcomer, Operation) else ""
        if cause := _cause_for(f"{newcomer.tenant}/{newcomer.workload}", causes) or causes.get(leaves):
            cause["makes_room"].append(row)
    for operation_id, beneficiary in preemptions:
        operation, cause = view.operations[operation_id], _cause_for(beneficiary, causes)
        if cause and operation.state not in ("skipped", "failed"):
            cause["preempts"].append(_victim(operation, sees(operation.tenant), labels))
            # A victim may in turn displace others.
            causes.setdefault(operation.workload_id or "", cause)
    # Other nodes would be added whether or not this is applied.
    used = {landing["node"] for document in documents for landing in document["placements"]}
    pools = {subject.name for subject in subjects if isinstance(subject, Pool)}
    new_nodes: list[NewNode] = [
        {"name": labels[name], "pool": machine.pool, "zone": machine.zone, "capacity": machine.capacity}
        for name, machine in world.added.items()
        if labels[name] in used or machine.pool in pools
    ]
    return {"documents": documents + pruned, "new_nodes": new_nodes, "complete": complete}


def _cause_for(workload_id: str, causes: dict[str, PlannedDocument]) -> PlannedDocument | None:
    """Its own document, or that of the nearest tenant above it."""
    above = (f"tenant {path}" for path in reversed(lineage(workload_id.rpartition("/")[0])))
    return next((causes[id] for id in (workload_id, *above) if id in causes), None)


def _why_no_moves(world: Rehearsal, subject: Workload) -> str | None:
    view, name = world.view, subject.workload_id
    refused = (a for a in view.waiting_of[name] if a.code in (Why.no_room.code, Why.gang_no_room.code))
    newcomer = next(refused, None) or next((o for o in view.open_of[name] if o.lacks_room), None)
    case = Case(view, world.settings, world.now)
    return why_no_moves(case, view.workloads[name], newcomer) if newcomer else None


def _add_carries(moves: Moves, causes: dict[str, PlannedDocument], view: View) -> None:
    """Those that had begun already, or that no changed document accounts for, are not of this plan."""
    for move in moves.done():
        cause = causes.get(move.workload_id or "") or causes.get(f"pool {moves.pool_left(move)}")
        if cause and move.id in view.transfers and move.id not in moves.begun and not move.makes_room:
            cause["carries"].append(moves.row(move))


def _watch_preemptions(view: View) -> list[tuple[str, str]]:
    """A list that fills with each new preemption's id, and the workload that it makes room for."""
    found: list[tuple[str, str]] = []

    def note(old: Record | None, new: Record | None) -> None:
        if (
            not old
            and isinstance(new, Operation)
            and new.kind == "preempt"
            and (waiting := view.allocations.get(new.beneficiary or ""))
        ):
            found.append((new.id, waiting.applied_id))

    view.listeners.append(note)
    return found


def _victim(operation: Operation, visible: bool, labels: dict[str, str]) -> Victim:
    node = labels.get(operation.source or "", operation.source or "")
    if not visible:
        return {"tenant": None, "workload": None, "slot": None, "node": node}
    return {"tenant": operation.tenant, "workload": operation.workload, "slot": operation.slot, "node": node}


def _as_it_stands(old: Subject, new: Document) -> Document:
    """After `scale`, a workload's size is not the one in its last document."""
    if isinstance(old, Workload) and old.replicas != old.spec.count and not getattr(new, "autoscale", None):
        return old.spec.model_copy(update={"replicas": old.replicas})
    return old.spec


def _new_owner(old: Subject | None, new: Subject) -> list[FieldChange]:
    before = old.owner if old else None
    return [{"field": "owner", "old": before, "new": new.owner, "replaces": False}] * (before != new.owner)


def _intended(view: View, old: Subject | None, change: Applied, new: Subject, now: float) -> PlannedDocument:
    if isinstance(new, Workload):
        steps, restarts = workload_steps(view, old if isinstance(old, Workload) else None, new)
    elif isinstance(new, Tenant):
        steps, restarts = tenant_steps(view, new), 0
    else:
        steps, restarts = pool_steps(view, new)
    return {
        "kind": new.spec.kind,
        "tenant": new.tenant if isinstance(new, Workload) else None,
        "name": new.spec.name,
        "change": change,
        "version": old.version if isinstance(old, Workload | Pool) else 0,
        "next_version": 0 if isinstance(new, Tenant) else new.version,
        "diff": differences(_as_it_stands(old, new.spec) if old else None, new.spec) + _new_owner(old, new),
        "restarts": restarts,
        "steps": steps,
        "notes": notes_on(view, new, now) if isinstance(new, Workload) else [],
        "placements": [],
        "preempts": [],
        "makes_room": [],
        "why_no_moves": None,
        "carries": [],
        "problems": [],
    }


def _landings(world: Rehearsal, workload: Workload, labels: dict[str, str]) -> list[Landing]:
    """Where each slot's new replica ends up."""
    landed = {
        a.slot: a
        for a in world.view.live_of[workload.workload_id]
        if a.id in world.placed and a.wanted and a.uid == workload.uid and workload.is_current(a)
    }
    return [
        {
            "slot": slot,
            "node": labels.get(a.node or "", a.node or ""),
            "no_room_to_start_first": a.id in world.stopped_first
            and not (workload.spec.stops_first or is_for(volume_of(world.view, a), workload.spec)),
        }
        for slot, a in sorted(landed.items(), key=lambda item: natural_order(item[0]))
    ]


def _problems(world: Rehearsal, subject: Workload | Pool) -> list[str]:
    view = world.view
    if isinstance(subject, Pool):
        stuck = pool_status(view, view.pools[subject.name]).leaving
        return [f"{stuck} of its nodes could not be drained yet"] if stuck else []
    if back := world.rolled_back.get(subject.workload_id):
        rollback = view.versions[f"{back.uid}/{back.version}"].reason
        return [str(Why.rollback_foreseen(version=back.version - 1, rollback=rollback))]
    reasons = Counter(a.reason for a in each_replica(view.waiting_of[subject.workload_id]))
    # A replica whose booking waits for a move runs meanwhile.
    requests = (o for o in view.open_of[subject.workload_id] if o.state == "requested" and not o.resources)
    reasons.update(o.progress for o in requests)
    workload = view.workloads[subject.workload_id]
    if workload.rollout and workload.rollout_phase == "failed":
        return [f"version {workload.version} would never start: {workload.rollout.failure}"]
    step = view.runs.get(workload.rollout.release or "") if workload.rollout else None
    if stuck_step := step and next(iter(view.waiting_of[step.job_id]), None):
        return [f"its release step would wait: {stuck_step.reason}"]
    if workload.spec.gang and (short := view.notices.get(f"{workload.workload_id}/scaler")):
        return [short.text]
    if workload.spec.on_demand and (hopeless := _why_no_run_fits(view, workload)):
        return [f"its runs would wait: {hopeless}"]
    if workload.update and (gate := awaited(view, workload)):
        reasons[gate] += sum(
            a.holds_slot and not workload.is_current(a) for a in view.live_of[subject.workload_id]
        )
    waits = [
        f"{count} replica{'s' * (count > 1)} would wait: {why}"
        for why, count in reasons.items()
        if why and count
    ]
    waits += _under_booked(view, workload)
    return waits + _unenforced_limits(world, subject) + _impossible_backups(world, subject)


def _under_booked(view: View, workload: Workload) -> list[str]:
    if not (short := short_of_written(view, workload)):
        return []
    bookings = (booking_of(view, workload, a.slot) for a in short)
    passing = "", SizeWhy.booking_awaits_room.code
    why = next((b.held for b in bookings if b and b.held_code not in passing), "no node has the room")
    return [f"{len(short)} replica{'s' * (len(short) > 1)} would book less than `resources`: {why}"]


def _why_no_run_fits(view: View, workload: Workload) -> str | None:
    """Only what would still be so on empty nodes, since nobody knows when a run will come."""
    fit = Fit(view, Need(workload, workload))
    if fit and not workload.spec.gang:
        return None
    if (why := fit.explain()).code != Why.never_fits.code:
        return None
    return f"the nodes could never hold all {workload.replicas} members of its gang" if fit else why


def _impossible_backups(world: Rehearsal, workload: Workload) -> list[str]:
    view = world.view
    volumes = view.volumes_of[workload.workload_id] if workload.spec.backup else ()
    # What a pool's next node will have is not known.
    nodes = sorted({v.node for v in volumes if v.names and v.node not in world.added})
    causes = list(filter(None, (lacks(view, node, RSYNC, RESTIC) for node in nodes)))
    more = f" (and {len(causes) - 1} more like it)" * (len(causes) > 1)
    return [f"its backups would fail: {why}{more}" for why in causes[:1]]


def _unenforced_limits(world: Rehearsal, workload: Workload) -> list[str]:
    view = world.view
    # An engine enforces a container's, and a node that was only imagined has no agent to ask.
    limits = [] if workload.spec.image else [name for name in _LIMIT_FEATURES if name in workload.spec.limits]
    used = {a.node for a in view.live_of[workload.workload_id] if a.wanted and a.node}
    used -= world.added.keys()
    nodes = [node for name in sorted(used) if (node := view.nodes.get(name)) and node.agent_version]
    problems = []
    for name in limits:
        if lacking := [node.name for node in nodes if _LIMIT_FEATURES[name] not in node.features]:
            where = lacking[0] + f" and {len(lacking) - 1} more" * (len(lacking) > 1)
            problems.append(f"limits.{name} would not be enforced on {where}; `trimtab doctor` says why")
    return problems
