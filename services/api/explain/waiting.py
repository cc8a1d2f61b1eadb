"""Replicas that have yet to start. Like ones are examined once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from trimtab.model.api.explanations import Finding
from trimtab.model.names import natural_order
from trimtab.model.records import Allocation, Workload
from trimtab.placement.fit import Fit, Need
from trimtab.placement.rank import choose
from trimtab.queries.rollouts import size_for_now
from trimtab.queries.slots import failures_of
from trimtab.queries.start_order import awaited_workload
from trimtab.queries.volumes import pinned_to, pins, volume_of
from trimtab.queries.waiting import cut_off_on, held_back, occupied_slots

from .case import FEW, Case, counted, finding, first_of, fix, name_of, some, span, who
from .gangs import of_gang
from .making_room import add_prospects, moves_under_way
from .room import no_room


def of_waiting(case: Case, workload: Workload, pending: Iterable[Allocation]) -> Iterator[Finding]:
    occupied = occupied_slots(case.view, workload)
    alike: dict[Hashable, list[Allocation]] = defaultdict(list)
    for allocation in pending:
        alike[_likeness(case, workload, allocation, occupied)].append(allocation)
    groups = sorted(alike.values(), key=len, reverse=True)
    if workload.spec.gang and groups:
        yield _noting_run(case, workload, _of_whole_gang(case, workload, occupied))
        return
    for group in groups[:FEW]:
        yield _noting_run(case, workload, _examine(case, workload, group, occupied))
    if rest := [allocation for group in groups[FEW:] for allocation in group]:
        hint = f"`trimtab why {first_of(rest)[0].id}` explains the first."
        yield finding("waiting", "more", f"{who(rest)} more, waiting for other reasons", [hint], about=rest)


def _noting_run(case: Case, workload: Workload, result: Finding) -> Finding:
    run = case.view.runs.get(workload.run or "")
    edits = any((way["change"] or {}).get("kind") == "workload" for way in result["fixes"])
    if run and run.trigger != "release" and edits:
        note = f"A run keeps the document that it began with: after changing that, `trimtab cancel {run.id}`."
        result["details"].insert(1, note)
    return result


def _of_whole_gang(case: Case, workload: Workload, occupied: set[str]) -> Finding:
    """Whatever holds up one member holds up all."""
    view = case.view
    waiting = (a for a in view.waiting_of[workload.workload_id] if a.uid == workload.uid)
    members = sorted(waiting, key=lambda a: natural_order(a.slot))
    for member in members:
        if view.doubt or held_back(view, member, occupied, case.now):
            alike = _likeness(case, workload, member, occupied)
            group = [a for a in members if _likeness(case, workload, a, occupied) == alike]
            return _examine(case, workload, group, occupied)
    if workload.workload_id in view.gangs or len(members) != size_for_now(workload):
        title = "its gang will start again once all the old members have stopped"
        return finding("waiting", "predecessor", title, about=members)
    if coming := [member for member in members if _machine_is_coming(case, member)]:
        return _on_order(case, coming)
    if all(member.claims for member in members):
        return _examine(case, workload, members, occupied)
    return of_gang(case, workload, members)


def _only(case: Case, workload: Workload, allocation: Allocation) -> str | None:
    pinned = pinned_to(case.view, allocation, case.view.spec_of(allocation))
    return pinned or (allocation.slot if workload.spec.on_every_node else None)


def _back_off_s(case: Case, allocation: Allocation) -> float:
    failures = failures_of(case.view, allocation, allocation.digest)
    return max(0.0, failures.not_before - case.now) if failures else 0.0


def _machine_is_coming(case: Case, allocation: Allocation) -> bool:
    machine = case.view.machines.get(allocation.prefers or "")
    return machine is not None and machine.name not in case.view.nodes and machine.state != "destroying"


def _likeness(case: Case, workload: Workload, allocation: Allocation, occupied: set[str]) -> Hashable:
    if node := cut_off_on(case.view, allocation):
        return "cut off", node
    if allocation.node or allocation.slot in occupied:
        return "in line"
    if _back_off_s(case, allocation):
        return "backing off"
    volume = volume_of(case.view, allocation)
    return (
        allocation.version,
        allocation.canary,
        allocation.claims,
        _only(case, workload, allocation),
        bool(volume and volume.deleting),
        _machine_is_coming(case, allocation),
    )


def _examine(case: Case, workload: Workload, group: Sequence[Allocation], occupied: set[str]) -> Finding:
    view, first, subject = case.view, first_of(group)[0], who(group)
    if view.doubt:
        return finding(
            "problem", "emergency", f"{subject} cannot start while the ledger is in doubt", about=group
        )
    if node := cut_off_on(view, first):
        ways = [
            fix(f"bring back the agent of {node}"),
            fix("if that machine is certainly off, remove it", f"trimtab node remove {node}"),
        ]
        title = f"{subject} may still run on {node}, which is lost"
        rule = "With disruption.on_lost: wait, a second copy is never started."
        pinned = pins(view, first)
        return finding("problem", "lost", title, [rule], about=group, fixes=ways[:1] if pinned else ways)
    if first.node or first.slot in occupied:
        return finding(
            "waiting", "predecessor", f"{subject} will start once the old copy has stopped", about=group
        )
    if wait_s := min(_back_off_s(case, allocation) for allocation in group):
        return finding("waiting", "back-off", f"{subject} will be tried again in {span(wait_s)}", about=group)
    if why := held_back(view, first, occupied, case.now):
        if why == awaited_workload(view, view.spec_of(first)):
            return _after(case, first, group, why)
        topic = "release" if view.version_of(first).unreleased else "volume"
        return finding("waiting", topic, f"{subject} cannot start yet: {why}", about=group)
    if first.claims:
        title = f"room is being made for {subject} on {some({a.prefers or '' for a in group})}"
        details = moves_under_way(case, group) or ["Other work has to leave or finish there first."]
        return finding("waiting", "claim", title, details, about=group)
    if _machine_is_coming(case, first):
        return _on_order(case, group)
    only = _only(case, workload, first)
    fit = Fit(view, Need(workload, view.version_of(first), only=only, waiting=first))
    if not (choice := choose(fit, case.settings)):
        result = no_room(case, fit, group)
        add_prospects(case, workload, first, result)
        return result
    details = [
        f"There is room on {counted(int(fit.nodes.sum()), 'node')}, and {choice.node} is the first choice.",
        "If this lasts more than a few seconds, no allocator is running.",
    ]
    return finding(
        "waiting", "turn", f"{subject} will be placed in the allocator's next turn", details, about=group
    )


def _after(case: Case, first: Allocation, group: Sequence[Allocation], why: str) -> Finding:
    spec, title = case.view.spec_of(first), f"{who(group)} cannot start yet: {why}"
    name = next(
        name for name in spec.after if awaited_workload(case.view, spec.model_copy(update={"after": [name]}))
    )
    if earlier := case.view.workloads.get(f"{spec.tenant}/{name}"):
        return finding(
            "waiting", "after", title, [f"`trimtab why {name_of(earlier)}` goes on from here."], about=group
        )
    ways = [
        fix(f"apply a workload called {name} in tenant {spec.tenant}"),
        fix(f"take {name} out of `after`"),
    ]
    return finding("problem", "after", title, about=group, fixes=ways if len(spec.after) == 1 else ways[:1])


def _on_order(case: Case, group: Sequence[Allocation]) -> Finding:
    machines = [case.view.machines[name] for name in sorted({a.prefers or "" for a in group})]
    details = [
        f"{machine.name} was ordered {case.since(machine.created_at)} ago, and is {machine.state}."
        for machine in machines[:FEW]
    ]
    pools = some({machine.pool for machine in machines})
    title = f"pool {pools} is adding {counted(len(machines), 'node')} for {who(group)}"
    return finding("waiting", "pool", title, details, about=group)
