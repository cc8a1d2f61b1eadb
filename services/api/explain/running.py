"""Replicas that have a node: why there, and whether they would be moved."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from trimtab.model.api.explanations import Finding
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Node, Operation, Workload
from trimtab.model.units import format_duration
from trimtab.placement.fit import Fit, Need
from trimtab.placement.rank import choose
from trimtab.queries.mobility import data_rests, limits_crossed, why_it_stays
from trimtab.queries.move_cooldown import Cooldowns
from trimtab.queries.volumes import pins, volume_of

from .case import FEW, Case, counted, finding, first_of, some, who
from .making_room import made_room_for


def of_unsettled(case: Case, replicas: Iterable[Allocation]) -> Iterator[Finding]:
    """Those that are starting, stopping, or up and not yet healthy."""
    by_state: dict[str, list[Allocation]] = defaultdict(list)
    for allocation in replicas:
        by_state["not healthy yet" if allocation.state == "running" else allocation.state].append(allocation)
    for state, group in by_state.items():
        details = (_unsettled(case, allocation) for allocation in first_of(group))
        title = f"{who(group)} {'are' if len(group) > 1 else 'is'} {state}"
        yield finding("waiting", "starting" if group[0].wanted else "stopping", title, details, about=group)


def _unsettled(case: Case, allocation: Allocation) -> str:
    spec = case.view.spec_of(allocation)
    where, check = f"Slot {allocation.slot} on {allocation.node}", spec.health or spec.ready
    if allocation.state == "starting" and not allocation.reported:
        return f"{where}: its agent has yet to report."
    agent_is_silent = not allocation.placed_because or allocation.code == Why.started.code
    if allocation.state == "running" and check and agent_is_silent:
        started = case.since(allocation.started_at or case.now)
        allowed = format_duration(check.start_within)
        return f"{where}: its check has not passed in {started}, of {allowed} allowed."
    return f"{where}: {allocation.reason}"


def of_running(
    case: Case, workload: Workload, healthy: Sequence[Allocation], operations: Sequence[Operation]
) -> Iterator[Finding]:
    arrivals = {o.replacement: o for o in operations if o.replacement}
    nodes = Counter(a.node or "" for a in healthy)
    if len(healthy) <= FEW:
        details = [_home(a, _arrival(case, a, arrivals.get(a.id))) for a in first_of(healthy)]
    else:
        fewest, most = min(nodes.values()), max(nodes.values())
        moved = sum(a.id in arrivals and arrivals[a.id].kind != "replace" for a in healthy)
        details = [
            f"{most if fewest == most else f'{fewest} to {most}'} a node, on {some(nodes)}.",
            f"{moved:,} came there by a move." if moved else "",
            f"`trimtab why {first_of(healthy)[0].id}` says why the first is where it is.",
        ]
    if len(healthy) == 1:
        details.append(_afresh(case, workload, healthy[0]))
    where = next(iter(nodes)) if len(nodes) == 1 else counted(len(nodes), "node")
    title = f"{who(healthy)} {'are' if len(healthy) > 1 else 'is'} healthy on {where}"
    yield finding("ok", "placement", title, details, about=healthy)
    yield _prospects(case, healthy, operations)


def _home(allocation: Allocation, why: str) -> str:
    subject = "The canary of slot" if allocation.canary else "Slot"
    return f"{subject} {allocation.slot} is on {allocation.node}: {why}."


def _arrival(case: Case, allocation: Allocation, operation: Operation | None) -> str:
    spec, ago = case.view.spec_of(allocation), case.since(allocation.started_at or allocation.created_at)
    if spec.on_every_node:
        return "it runs on every node that meets its requirements"
    if operation:
        how = "replaced its predecessor on" if operation.kind == "replace" else "moved from"
        why = made_room_for(case, operation) or f"as {operation.reason}"
        return f"{how} {operation.source} {ago} ago, {why}"
    if allocation.adopts:
        return "its process was adopted when the node returned"
    if allocation.image_volumes:
        return f"its data is there, in {', '.join(allocation.image_volumes)}, which its image asks for"
    if spec.pins:
        return "its data is there"
    return f"{allocation.placed_because or allocation.reason} ({ago} ago)"


def _afresh(case: Case, workload: Workload, allocation: Allocation) -> str:
    spec = case.view.spec_of(allocation)
    if spec.on_every_node or pins(case.view, allocation):
        return ""
    need = Need(workload, case.view.version_of(allocation), leaving=allocation, without=(allocation,))
    choice = choose(Fit(case.view, need), case.settings)
    if not choice:
        return "Were it placed now, no node would take it."
    again = " again" * (choice.node == allocation.node)
    return f"Were it placed now, it would go to {choice.node}{again}: {choice.reason}."


def overload(case: Case, node: Node) -> str | None:
    """By its latest stats, where the rebalancer also asks how long that has lasted."""
    if not (stats := case.stats_of(node.name)):
        return None
    limits = case.settings.rebalancer
    crossed = limits_crossed(node, stats, limits)
    if {"memory", "last memory"} & set(crossed):
        share = stats.usage.memory / node.capacity["memory"]
        return f"{share:.0%} of its memory (limit {limits.memory_limit:.0%})"
    if "cpu" in crossed:
        return f"{stats.usage.cpu / node.capacity['cpu']:.0%} of its CPU (limit {limits.cpu_limit:.0%})"
    return (
        f"{stats.contention:.0%} contention for CPU (limit {limits.contention_limit:.0%})"
        if crossed
        else None
    )


def _prospects(case: Case, healthy: Sequence[Allocation], operations: Sequence[Operation]) -> Finding:
    view, settings = case.view, case.settings.rebalancer
    if view.emergency or "rebalancing-paused" in view.flags:
        why = (
            "there is an emergency"
            if view.emergency
            else "it is paused (`trimtab rebalance --resume` ends that)"
        )
        return finding("info", "rebalancer", f"the rebalancer moves nothing: {why}")
    them = "them" if len(healthy) > 1 else "it"
    rests, moved = Cooldowns(settings), set()
    for operation in operations:
        if operation.kind == "move" and operation.requested_by == "rebalancer":
            rests.note(operation)
            moved.add(operation.slot)
    resting = (
        f"it rests after a move (cooldown {format_duration(settings.cooldown)}, {settings.moves_a_day} a day)"
    )
    staying, movable = Counter[str](), []
    # Healthy replicas differ in nothing else that bears on it.
    verdicts: dict[tuple[int, str | None, bool, str | None], str | None] = {}
    for allocation in healthy:
        volume = volume_of(view, allocation) if pins(view, allocation) else None
        busy = allocation.id in view.open_about.groups
        like = allocation.version, allocation.replaces, busy, volume.slot if volume else None
        if like not in verdicts:
            verdicts[like] = why_it_stays(view, allocation)
            if volume and not verdicts[like] and data_rests(view, volume, case.now):
                verdicts[like] = "its data rests after a carry or a restore"
        rested = allocation.slot not in moved or rests.moves_left(allocation, case.now)
        if reason := verdicts[like] or (None if rested else resting):
            staying[reason] += 1
        else:
            movable.append(allocation)
    if not movable and len(staying) == 1:
        return finding("info", "rebalancer", f"the rebalancer would not move {them}: {next(iter(staying))}")
    details = [f"{counted(count, 'replica')} would stay: {reason}." for reason, count in staying.items()]
    homes = {a.node or "" for a in movable}
    if hot := {name: load for name in sorted(homes) if (load := overload(case, view.nodes[name]))}:
        at_risk = [a for a in movable if a.node in hot]
        details[:0] = [f"{name} is at {load}." for name, load in list(hot.items())[:FEW]]
        details.append("`trimtab rebalance --dry-run` shows which move it would choose, if any helps.")
        sustain = format_duration(settings.sustain)
        title = f"the rebalancer may move {who(at_risk)}, if the overload lasts {sustain}"
        return finding("info", "rebalancer", title, details, about=at_risk)
    if unmeasured := [name for name in homes if not case.stats_of(name)]:
        details.append(f"There are no fresh stats from {some(unmeasured)}.")
    details.append("A forecast, a placement rule or a node that joins may still cause a move.")
    return finding("info", "rebalancer", f"no overload gives the rebalancer a reason to move {them}", details)
