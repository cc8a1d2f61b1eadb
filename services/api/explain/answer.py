"""Finds what a name stands for, and puts its explanation together."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from trimtab.model.actors import in_words
from trimtab.model.api.explanations import Explanation, Finding, Happening, Kind, Level
from trimtab.model.errors import BadInput, NotFound, suggestion
from trimtab.model.records import Allocation, Node, Operation, Run, Workload
from trimtab.model.records.allocations import each_replica
from trimtab.queries.bookings import applied_for, short_of_written
from trimtab.queries.lookup import find_allocation, find_node, find_operation, find_run, find_workload
from trimtab.queries.runs import allocations_of_run, turn_of
from trimtab.queries.status import workload_status
from trimtab.queries.volumes import volume_of

from .bookings import of_bookings
from .case import Case, by_gravity, counted, finding, fix, name_of, span
from .certificates import of_certificates
from .data import of_data, of_lost_data
from .failures import is_restarting, of_failed, of_failing_slots, of_restarting, of_unready
from .fixes import compose_engine
from .history import history
from .making_room import made_room_for
from .nodes import of_node
from .operations import noun, of_open, route
from .proxies import of_nodes_passed_over, of_uncarried
from .reach import of_connect, of_routes, of_traffic
from .rollout import of_rollout
from .running import of_running, of_unsettled
from .runs import of_end, of_queued, of_runs, of_schedule
from .sleep import of_sleep
from .transfers import cure, of_transfers
from .trust import of_limited_replicas, of_nodes_left_out
from .waiting import of_waiting

_Subject = Workload | Node | Allocation | Operation | Run


def explain(case: Case, name: str, kind: Kind | None = None) -> Explanation:
    subject = _find(case, name, kind)
    if isinstance(subject, Workload):
        return _workload(case, subject)
    if isinstance(subject, Run):
        return _run(case, subject)
    if isinstance(subject, Node):
        return _node(case, subject)
    return _allocation(case, subject) if isinstance(subject, Allocation) else _operation(case, subject)


def _find(case: Case, name: str, kind: Kind | None) -> _Subject:
    """Names come before ids, and a workload before a node."""
    view = case.view
    finders: dict[Kind, Callable[[], _Subject]] = {
        "workload": lambda: find_workload(view, name, case.sees),
        "node": lambda: find_node(view, name),
        "allocation": lambda: find_allocation(view, name, case.sees),
        "operation": lambda: find_operation(view, name, case.sees),
        "run": lambda: find_run(view, name, case.sees),
    }
    if kind:
        return finders[kind]()
    workloads = [workload for workload in view.applied if case.sees(workload.tenant)]
    known = {workload.workload_id if "/" in name else workload.workload for workload in workloads}
    if name in known or name in view.nodes:
        return finders["workload" if name in known else "node"]()
    found = {}
    for each in ("allocation", "operation", "run"):
        with contextlib.suppress(NotFound):
            found["a run" if each == "run" else f"an {each}"] = finders[each]()
    if len(found) > 1:
        raise BadInput(f"{' and '.join(found)} have an id that starts with {name!r}; give more of it")
    if not found:
        hint = suggestion(name, [*known, *view.nodes]) or "; for one that has gone, add --at TIME"
        raise NotFound(f"no workload, node, allocation or operation is called {name!r}{hint}")
    return found.popitem()[1]


def _answer(
    case: Case,
    kind: Kind,
    name: str,
    summary: str,
    found: Iterable[Finding],
    past: tuple[list[Happening], int],
) -> Explanation:
    if alarm := case.view.alarm:
        title = f"an emergency began {case.since(alarm.since)} ago"
        found = [finding("problem", "emergency", title, [alarm.reason]), *found]
    findings = by_gravity(found)
    level: Level = findings[0]["level"] if findings else "info"
    return {
        "kind": kind,
        "name": name,
        "level": level,
        "summary": summary,
        "findings": findings,
        "history": past[0],
        "earlier": past[1],
    }


def _operations_of(case: Case, owner: Workload | Allocation, since: float = 0.0) -> list[Operation]:
    name, tenant = owner.workload, owner.tenant
    operations = case.view.operations.values()
    return [
        o
        for o in operations
        if (o.workload, o.tenant, o.run) == (name, tenant, owner.run) and o.created_at >= since
    ]


def _of_replicas(
    case: Case, workload: Workload, live: Sequence[Allocation], operations: Sequence[Operation]
) -> Iterator[Finding]:
    yield from of_waiting(case, workload, (a for a in live if a.state == "pending"))
    yield from of_limited_replicas(case, workload, live)
    yield from of_uncarried(case, live)
    up = [a for a in live if a.state != "pending" and not (a.restarts and is_restarting(case, a))]
    yield from of_unready(case, (a for a in live if a.unready))
    yield from of_unsettled(case, (a for a in up if not (a.healthy or a.unready)))
    if healthy := [a for a in up if a.healthy]:
        yield from of_running(case, workload, healthy, operations)


def _workload(case: Case, workload: Workload) -> Explanation:
    view, workload_id, name = case.view, workload.workload_id, name_of(workload)
    live = [a for a in each_replica(view.live_of[workload_id]) if a.uid == workload.uid]
    operations = _operations_of(case, workload, workload.created_at)
    status = workload_status(view, workload, case.now)
    found = [
        *of_failing_slots(case, workload, live),
        *of_rollout(case, workload, live),
        *of_open(case, view.open_of[workload_id]),
        # What waits for a release step is told with the rollout.
        *(each for each in _of_replicas(case, workload, live, operations) if each["topic"] != "release"),
        *(finding("info", "notice", f"the {n.author} says: {n.text}") for n in view.notices_of[workload_id]),
    ]
    found += (*of_schedule(case, workload), *of_runs(case, workload), *_of_waiting_run(case, workload))
    found += of_connect(case, workload, live)
    system = workload.spec.on_every_node
    found += (*of_nodes_left_out(case, workload), *of_nodes_passed_over(case, workload)) if system else ()
    found += of_sleep(case, workload)
    if not status.desired and not workload.spec.on_demand and not workload.asleep:
        why = "no ready node meets its requirements" if system else "it is scaled to 0"
        profile = compose_engine(case) if system and workload.spec.image else None
        found.append(finding("info", "size", f"no replica is wanted: {why}", fixes=filter(None, [profile])))
    elif status.status == "complete":
        found.append(finding("ok", "complete", "every slot has completed"))
    elif not live and not found:
        hint = "If this lasts more than a few seconds, no scaler is running."
        found.append(finding("waiting", "turn", "the scaler has yet to create its replicas", [hint]))
    done, word = (
        (status.complete, "complete") if workload.spec.runs_to_completion else (status.healthy, "healthy")
    )
    stuck = status.status in ("converging", "rolling") and any(each["level"] == "problem" for each in found)
    # These hold up no replica.
    found += (*of_routes(case, workload), *of_certificates(case, workload), *of_traffic(case, workload))
    found += (*of_transfers(case, operations), *of_data(case, workload, operations))
    found += of_bookings(case, workload)
    state = "held up" if stuck else status.status.replace("-", " ")
    state = "has failed" if status.status == "failed" else f"is {state}"
    counts = f"{done:,} of {status.desired:,} {word}"
    if workload.spec.on_demand:
        running, queued = (group.count(workload_id) for group in (view.running_runs_of, view.queued_runs_of))
        counts = f"{counted(running, 'run')} in progress and {queued:,} queued"
    summary = f"{name} {state}: {counts}, at version {workload.version}"
    if short := short_of_written(view, workload):
        summary += f", but {len(short):,} booked below `resources`"
    ended = (a for a in view.finished_of[workload_id] if a.uid == workload.uid)
    versions = (version for version in view.versions_of[workload_id] if version.uid == workload.uid)
    runs = (*view.finished_runs_of[workload_id], *view.running_runs_of[workload_id])
    past = history(case, [*live, *ended], operations, versions, (r for r in runs if r.uid == workload.uid))
    return _answer(case, "workload", workload_id, summary, found, past)


def _of_waiting_run(case: Case, workload: Workload) -> Iterator[Finding]:
    """Runs are alike, so the oldest that has a replica waiting stands for all."""
    view = case.view
    stuck = (run for run in view.running_runs_of[workload.workload_id] if view.waiting_of.count(run.job_id))
    if (run := min(stuck, key=turn_of, default=None)) and (own := view.workloads.get(run.job_id)):
        whose = "its release step" if run.trigger == "release" else f"run {run.id}"
        for each in of_waiting(case, own, each_replica(view.waiting_of[run.job_id])):
            yield each | {"title": f"{whose}: {each['title']}"}


def _run(case: Case, run: Run) -> Explanation:
    view, own = case.view, case.view.workloads.get(run.job_id)
    live, operations = (
        list(each_replica(view.live_of[run.job_id])),
        [o for o in view.operations.values() if o.run == run.id],
    )
    if run.finished:
        found = [of_end(case, run)]
    elif run.state == "queued":
        found = [of_queued(case, run)]
    elif not own:
        title = f"it is being cancelled, as {run.reason}, and ends once its processes are known to have gone"
        found = [finding("waiting", "cancelling", title), *of_unsettled(case, live)]
    else:
        found = [
            *of_failing_slots(case, own, live),
            *of_open(case, view.open_of[run.job_id]),
            *_of_replicas(case, own, live, operations),
        ]
    for slot in view.slots_of[run.job_id]:
        if slot.waits_for and not view.waiting_of.count(run.job_id):
            title = f"slot {slot.slot} may still run on {slot.waits_for}, which is lost"
            gone = fix("if that machine is certainly off, remove it", f"trimtab node remove {slot.waits_for}")
            found.append(finding("problem", "lost", title, fixes=[gone]))
    what = {"release": f"the release step of version {run.version}", "schedule": "a scheduled run"}
    summary = f"{run.id} is {what.get(run.trigger, 'a dispatched run')} of {name_of(run)}: {run.phase}"
    past = history(case, allocations_of_run(view, run), operations, runs=[run])
    return _answer(case, "run", run.id, summary, found, past)


def _allocation(case: Case, allocation: Allocation) -> Explanation:
    view, workload = case.view, case.view.workload_of(allocation)
    everyone = (*view.live_of[allocation.workload_id], *view.finished_of[allocation.workload_id])
    stays = [a for a in everyone if a.slot == allocation.slot and a.uid == allocation.uid]
    since = workload.created_at if workload else 0.0
    operations = [o for o in _operations_of(case, allocation, since) if o.slot == allocation.slot]
    found = list(of_open(case, view.open_about[allocation.id]))
    if allocation.state == "failed":
        found.append(of_failed(case, [allocation]))
    elif allocation.finished or not workload:
        found.append(finding("info", "end", f"it is {allocation.state}: {allocation.reason}"))
    else:
        found += [of_restarting(case, [allocation])] if is_restarting(case, allocation) else []
        found += _of_replicas(case, workload, [allocation], operations)
        if applied := applied_for(view, allocation):
            found += of_bookings(case, applied, allocation)
    if volume := volume_of(view, allocation):
        found += (*of_transfers(case, operations), *of_lost_data(case, [volume]))
    if heir := next((a for a in stays if a.holds_slot and a.id != allocation.id), None):
        title = f"its slot is held by {heir.id}, which is {heir.state}{f' on {heir.node}' * bool(heir.node)}"
        found.append(finding("info", "successor", title, about=[heir]))
    where = f" on {allocation.node}" * bool(allocation.node)
    whose = f"run {allocation.run} of " * bool(allocation.run) + name_of(allocation)
    summary = f"{allocation.id} is slot {allocation.slot} of {whose}: {allocation.state}{where}"
    return _answer(case, "allocation", allocation.id, summary, found, history(case, stays, operations))


def _operation(case: Case, operation: Operation) -> Explanation:
    view = case.view
    steps = [o for o in view.operations.values() if o.parent == operation.id and case.sees(o.tenant)]
    asker = "a user" if operation.requested_by == "api" else f"the {operation.requested_by}"
    if operation.actor:
        asker = in_words(operation.actor, operation.actor_kind)
        asker += f", following {operation.follows}" * bool(operation.follows)
    details = [f"It was asked for {case.since(operation.created_at)} ago, by {asker}."]
    if purpose := made_room_for(case, operation):
        details.append(f"Its purpose is {purpose}.")
    if operation.parent and case.sees(None):
        details.append(f"It is a step of {operation.parent}.")
    found = [finding("info", "reason", f"its reason: {operation.reason}", details)]
    found += of_open(case, (o for o in (operation, *steps) if o.open))
    if operation.finished_at is not None:
        took = f"after {span(operation.finished_at - operation.created_at)}"
        level: Level = "problem" if operation.state == "failed" else "ok"
        transfer = view.transfers.get(operation.id)
        ways = [cure(case, transfer)] if transfer and transfer.phase == operation.state == "failed" else []
        title = f"{operation.state} {took}: {operation.progress}".removesuffix(": ")
        found.append(finding(level, "end", title, fixes=ways))
    if new := view.allocations.get(operation.replacement or ""):
        if new.state == "failed":
            found.append(of_failed(case, [new]))
        elif operation.open and not new.finished and not new.healthy and (workload := view.workload_of(new)):
            found += _of_replicas(case, workload, [new], ())
    whose = f" of {operation.workload} slot {operation.slot}" if operation.slot else ""
    summary = f"{operation.id} is the {noun(operation)}{whose}{route(operation)}: {operation.state}"
    past = history(case, (), [operation, *steps], named=bool(steps))
    return _answer(case, "operation", operation.id, summary, found, past)


def _node(case: Case, node: Node) -> Explanation:
    view, name = case.view, node.name
    allocations = [a for a in (*view.live_on[name], *view.finished_on[name]) if case.sees(a.tenant)]
    operations = [o for o in view.operations.values() if name in (o.source, o.target) and case.sees(o.tenant)]
    past = history(case, allocations, operations, named=True)
    return _answer(case, "node", name, f"{name} is {node.state}", of_node(case, node), past)
