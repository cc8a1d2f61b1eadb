"""A node: whether it takes work, how full it is, and with what."""

from collections import defaultdict
from collections.abc import Iterator

from trimtab.changes.node_silence import is_silent
from trimtab.model.api.explanations import Finding
from trimtab.model.names import natural_order
from trimtab.model.records import Allocation, Node, Volume
from trimtab.model.units import format_amount, format_size
from trimtab.queries.transfers import why_no_carry

from .case import FEW, Case, counted, finding, fix, listed, name_of, some, span
from .data import of_lost_data
from .fixes import way_to_open
from .operations import of_open
from .proxies import of_node_without_proxy
from .running import overload
from .trust import of_limited_node
from .usage import node_load

_MOST_FOLLOWED = 50


def of_node(case: Case, node: Node) -> Iterator[Finding]:
    view = case.view
    yield _state(case, node)
    yield from of_limited_node(node)
    yield from of_node_without_proxy(node)
    if node.avoided_until:
        # The reason quotes a failure, which may be any tenant's.
        title = (
            f"it is the last choice for {span(node.avoided_until - case.now)}, as starts keep failing on it"
        )
        yield finding("info", "avoided", title, [node.reason] * case.sees(None))
    if load := overload(case, node):
        hint = "`trimtab rebalance --dry-run` shows what the rebalancer would move."
        yield finding("problem", "overload", f"it is overloaded, at {load}", [hint])
    arriving = (view.operations[t.id] for t in view.transfers_to[node.name] if t.source != node.name)
    yield from of_open(case, (o for o in (*view.open_on[node.name], *arriving) if case.sees(o.tenant)))
    if slots := [slot for slot in view.slots_waiting_for[node.name] if case.sees(slot.tenant)]:
        title = f"{counted(len(slots), 'slot')} will not start elsewhere until it returns or is removed"
        if view.volumes_on.count(node.name):
            title += ", and those with volumes only once they are restored"
        yield finding("problem", "lost", title, [some({f"{name_of(s)} slot {s.slot}" for s in slots})])
    if whereabouts := _whereabouts(case, node):
        title = f"{counted(len(whereabouts), 'replica')} went with it when it was lost"
        rest = len(whereabouts) - _MOST_FOLLOWED
        more = f"`trimtab get allocations` has the other {rest}." if rest > 0 else None
        yield finding("info", "lost", title, [*whereabouts[:_MOST_FOLLOWED], more])
    if volumes := [volume for volume in view.volumes_on[node.name] if case.sees(volume.tenant)]:
        yield _data(case, node, volumes)
        yield from of_lost_data(case, volumes)
    if node.state != "lost":
        yield _room(case, node)
    if replicas := [a for a in view.live_on[node.name] if case.sees(a.tenant)]:
        yield _tenancy(replicas)


def _data(case: Case, node: Node, volumes: list[Volume]) -> Finding:
    alike: dict[str, set[str]] = defaultdict(set)
    for volume in volumes:
        why = why_no_carry(case.view, volume)
        fate = f"cannot be carried: {why}" if why else "would be carried by a drain"
        alike[fate].add(f"{name_of(volume)} slot {volume.slot}")
    size = sum(volume.size or 0 for volume in volumes)
    title = f"it has the data of {counted(len(volumes), 'slot')}" + f" ({format_size(size)})" * bool(size)
    return finding("info", "pin", title, [f"{some(slots)} {fate}" for fate, slots in alike.items()][:FEW])


def _whereabouts(case: Case, node: Node) -> list[str]:
    """What has become of each slot that was lost with the node, those that are down first."""
    view, found = case.view, []
    lost = [a for a in view.finished_on[node.name] if a.state == "lost" and case.sees(a.tenant)]
    last_loss = max((a.finished_at or 0 for a in lost), default=0)
    lost = [a for a in lost if a.finished_at == last_loss and not a.replaces and view.workload_of(a)]
    live = (a for name in {a.workload_id for a in lost} for a in view.live_of[name])
    holders = {(a.uid, a.slot): a for a in live if a.holds_slot}
    for gone in lost:
        now, memory = holders.get((gone.uid, gone.slot)), view.slot_of(gone)
        if not now:
            where = f"is {memory.outcome}" if memory and memory.outcome else "was not replaced"
        elif now.state == "pending":
            where = f"waits: {now.reason}"
        else:
            where = f"is now on {now.node}" + ", and not healthy yet" * (not now.healthy)
        order = not now or now.healthy, gone.workload_id, natural_order(gone.slot)
        found.append((order, f"{name_of(gone)} slot {gone.slot} {where}"))
    return [line for _, line in sorted(found)]


def _state(case: Case, node: Node) -> Finding:
    removal = fix("if it is gone for good, remove it", f"trimtab node remove {node.name}")
    if node.state == "lost":
        title, ways = f"it was lost {case.since(node.since)} ago", [fix("start its agent again"), removal]
        return finding("problem", "state", title, [node.reason], fixes=ways)
    if is_silent(case.view, node):
        title = "it is silent, and keeps its work during the emergency"
        ways = [fix("repair its network, or start its agent again"), removal]
        return finding("problem", "state", title, fixes=ways)
    if node.takes_work:
        labels = ", ".join(f"{label}={value}" for label, value in sorted(node.labels.items()))
        details = [labels and f"Its labels are {labels}.", node.pool and f"It belongs to pool {node.pool}."]
        return finding("ok", "state", f"it takes work, and joined {case.since(node.since)} ago", details)
    machine = case.view.machines.get(node.name)
    details = [
        None if node.avoided_until else node.reason,
        f"Its maintenance ends in {span(node.maintained_until - case.now)}."
        if node.maintained_until
        else None,
        f"Pool {machine.pool} is removing it: {machine.leaving}" if machine and machine.leaving else None,
    ]
    title = f"it takes no new work: it is {'under maintenance' if node.state == 'ready' else node.state}"
    return finding("waiting", "state", title, details, fixes=filter(None, [way_to_open(case, node)]))


def _room(case: Case, node: Node) -> Finding:
    load, details = node_load(case, node), []
    for name, capacity in node.capacity.items():
        booked, used = load["booked"][name], load["used"].get(name)
        in_use = "" if used is None else f", {format_amount(name, used)} in use"
        details.append(
            f"{name}: {format_amount(name, booked)} of {format_amount(name, capacity)} booked{in_use}"
        )
    free = listed({name: max(0, n - load["booked"][name]) for name, n in node.capacity.items()})
    return finding("info", "room", f"it has {free or 'nothing'} free", details)


def _sizes(replicas: list[Allocation]) -> str:
    largest = max(replicas, key=lambda a: a.size[::-1])
    return "up to " * any(a.size != largest.size for a in replicas) + listed(largest.resources)


def _tenancy(replicas: list[Allocation]) -> Finding:
    by_workload: dict[str, list[Allocation]] = defaultdict(list)
    for allocation in replicas:
        by_workload[name_of(allocation)].append(allocation)
    largest = sorted(by_workload.items(), key=lambda item: -sum(a.resources.get("cpu", 0) for a in item[1]))
    details = [f"{name}: {counted(len(own), 'replica')} of {_sizes(own)}" for name, own in largest[:FEW]]
    if len(largest) > FEW:
        details.append(f"`trimtab get allocations {replicas[0].node}` lists the rest.")
    title = f"it holds {counted(len(replicas), 'replica')} of {counted(len(largest), 'workload')}"
    return finding("info", "replicas", title, details)
