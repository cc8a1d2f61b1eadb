"""Orders nodes for waiting work, by packing it, and records on each replica which node is meant for it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from trimtab.changes import machines
from trimtab.changes.room import MovesFirst
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.names import natural_order
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Pool, Workload, replace
from trimtab.model.units import Amounts, in_units, to_units
from trimtab.placement.fit import Cargo, Fit, Need, cargo_of
from trimtab.placement.fleet import Fleet
from trimtab.placement.packing import Size, Space, size_of
from trimtab.placement.prospects import is_outdated
from trimtab.queries import proxies, trust
from trimtab.queries.bookings import resources_for
from trimtab.queries.shares import TenantTotals
from trimtab.queries.transfers import why_data_stays
from trimtab.queries.volumes import pinned_to
from trimtab.queries.waiting import held_back, occupied_slots

from . import data, members

Zones = tuple[str | None, ...]
# For moves, in one pass. So many waiting workloads need nodes anyway.
_MOST_SEARCHES = 32


@dataclass(frozen=True, slots=True)
class _Item:
    # Each replica that a record stands for is an item, with that record.
    allocation: Allocation
    priority: int
    size: Size
    rules: Size
    zones: Zones


def grow(draft: Draft, pool: Pool, in_vain: set[str], moves: MovesFirst) -> None:
    """`in_vain` has the carries that a new node did not help, and is added to."""
    view = draft.view
    carries = _blocked_carries(view, pool, in_vain)
    staying = members.staying(view, pool)
    coming = [machine for machine in staying if members.on_its_way(machine)]
    allowed = pool.spec.max - len(staying) if pool.not_before <= draft.now else 0
    if allowed <= 0 and not coming:
        return
    # A move that waits for room has nowhere to note its node, so it counts only when none is coming.
    items = _waiting(draft, pool) or ([] if coming else _once_each(_blocked_moves(view, pool) + carries))
    if not (items := _not_helped_by_moves(draft, items, moves)):
        return
    room = members.room_on_new_node(view, pool)
    space = Space(item.size for item in items)
    capacity = space.vector(room | {name: amount for item in items for name, amount in item.rules.items()})
    items = [item for item in items if (space.vector(item.size) <= capacity).all()]
    free = {machine.name: capacity.copy() for machine in coming if not is_outdated(pool, machine)}
    for promised in view.waiting_of.all():
        if promised.prefers in free and (workload := view.workload_of(promised)):
            free[promised.prefers] -= space.vector(size_of(workload, view.spec_of(promised))[0])

    turns = Counter[str]()

    # Work that only some zones can take goes first, and the rest fills what it leaves.
    for zones in sorted({item.zones for item in items}, key=lambda zones: (len(zones), str(zones))):
        left = []
        for item in (item for item in items if item.zones == zones):
            size = space.vector(item.size)
            fitting = (n for n, has in free.items() if view.machines[n].zone in zones and (size <= has).all())
            if name := next(fitting, None):
                free[name] -= size
                _promise(draft, _next_of(draft, item, turns), name)
                turns[item.allocation.id] += 1
            else:
                left.append(item)
        if not left or allowed <= 0:
            continue
        sizes = np.array([space.vector(item.size) for item in left])
        bins = sorted(space.pack(sizes, capacity), key=lambda rows: -max(left[row].priority for row in rows))
        for rows in bins[:allowed]:
            first = _next_of(draft, left[rows[0]], turns)
            reason = f"slot {first.slot} of {first.applied_id}" + (
                f" and {len(rows) - 1} more" if rows[1:] else ""
            )
            zone = members.emptiest_zone(view, pool, zones)
            machine = machines.order(draft, pool, zone, f"no room for {reason}", first.trace)
            free[machine.name], allowed = capacity - sizes[rows].sum(axis=0), allowed - 1
            for row in rows:
                _promise(draft, _next_of(draft, left[row], turns), machine.name)
                turns[left[row].allocation.id] += 1
            draft.cut_if_large()


def _once_each(moves: list[_Item]) -> list[_Item]:
    """One whose data the document has dropped is both a plain move and a carry. The later item stands."""
    return list({item.allocation.id: item for item in moves}.values())


def _not_helped_by_moves(draft: Draft, items: list[_Item], moves: MovesFirst) -> list[_Item]:
    """A few moves cost less than a node. One replica stands for its workload."""
    view, waits, left = draft.view, dict[str, bool](), []
    for item in items:
        request, name = view.operation_about(item.allocation.id), item.allocation.workload_id
        if request and request.room_on:
            continue
        if name not in waits:
            newcomer = request or item.allocation
            waits[name] = len(waits) < _MOST_SEARCHES and moves.waits(draft, view.workloads[name], newcomer)
        if not waits[name]:
            left.append(item)
    return left


def _next_of(draft: Draft, item: _Item, turns: Counter[str]) -> Allocation:
    """Of the replicas that its record stood for, the first that has been promised no node."""
    turn = turns[item.allocation.id]
    return draft.view.allocations[item.allocation.id_after(turn)] if turn else item.allocation


def _promise(draft: Draft, allocation: Allocation, node: str) -> None:
    if not allocation.node:
        reason = Why.node_coming(node=node)
        promised = replace(allocation, prefers=node, reason=reason)
        draft.write("wait", "running", reason, promised, cause=allocation.trace, target=node)


def _waiting(draft: Draft, pool: Pool) -> list[_Item]:
    view, items = draft.view, []
    for workload_id in sorted(view.waiting_of.groups):
        workload = view.workloads.get(workload_id)
        if not workload or workload.spec.on_every_node:
            continue
        occupied = occupied_slots(view, workload)
        unprovided = [
            a
            for a in view.waiting_of[workload_id]
            if a.uid == workload.uid
            and not _is_provided_for(view, a)
            and (not workload.spec.gang or a.code == Why.gang_no_room.code)
            and not pinned_to(view, a, view.spec_of(a))
            and not held_back(view, a, occupied, draft.now)
        ]
        items += _items(
            view, pool, workload, unprovided, {a.id: (a.version, a.resources) for a in unprovided}
        )
    return items


def _is_provided_for(view: View, allocation: Allocation) -> bool:
    """The allocator forgets a preferred node once it has found that the replica does not fit there."""
    return members.on_its_way(view.machines.get(allocation.prefers or "")) or allocation.prefers in view.nodes


def _blocked_moves(view: View, pool: Pool) -> list[_Item]:
    items = []
    for workload_id in sorted(view.open_of.groups):
        workload = view.workloads.get(workload_id)
        blocked = [o for o in view.open_of[workload_id] if o.state == "requested" and o.lacks_room]
        originals = [
            (o, a) for o in blocked if (a := view.allocations.get(o.allocation or "")) and a.holds_slot
        ]
        originals = [(o, a) for o, a in originals if workload and not pinned_to(view, a, workload.spec)]
        if workload and not workload.spec.stays_on_its_node:
            versions = {
                a.id: (workload.version, resources_for(view, workload, workload.spec, a.slot))
                if o.kind == "replace"
                else (a.version, o.resources or a.resources)
                for o, a in originals
            }
            items += _items(view, pool, workload, [a for _, a in originals], versions)
    return items


def _blocked_carries(view: View, pool: Pool, in_vain: set[str]) -> list[_Item]:
    items = []
    moves = (o for o in view.open_of.all() if o.kind == "move" and o.state == "requested" and o.lacks_room)
    for move in sorted(moves, key=lambda move: move.id) if view.volumes else ():
        replica = view.allocations.get(move.allocation or "")
        workload = view.workload_of(replica) if replica and replica.holds_slot else None
        if not (replica and workload and (cargo := cargo_of(view, replica))) or why_data_stays(view, replica):
            continue
        need = Need(
            workload, view.version_of(replica), brings=cargo, resources=move.resources or replica.resources
        )
        if move.id in in_vain or Fit(view, need):
            continue
        zones = members.zones_that_hold(view, pool, need)
        if data.lacks_rsync(view, pool) or _new_node_would_not_help(view, pool, zones, need):
            # The node that shows this will be given up as spare, and another would be no better.
            in_vain.add(move.id)
        else:
            items += _items(
                view, pool, workload, [replica], {replica.id: (replica.version, need.asks)}, cargo
            )
    return items


def _items(
    view: View,
    pool: Pool,
    workload: Workload,
    allocations: list[Allocation],
    versions: dict[str, tuple[int, Amounts]],
    cargo: Cargo | None = None,
) -> list[_Item]:
    """`versions` has, for each allocation, what the replica that needs room runs and books."""
    items = []
    alike: dict[tuple[int, float, float], list[Allocation]] = {}
    for allocation in allocations:
        version, resources = versions[allocation.id]
        alike.setdefault((version, resources.get("cpu", 0), resources.get("memory", 0)), []).append(
            allocation
        )
    holdings, more = view.derived(TenantTotals), _promised(view, workload) if alike else Counter[str]()
    for _, group in sorted(alike.items()):
        version, resources = versions[group[0].id]
        if not (kept := view.versions.get(f"{workload.uid}/{version}")):
            continue
        need = Need(workload, kept, brings=cargo, resources=resources)
        zones = members.zones_that_hold(view, pool, need)
        # Where there is room, the allocator has yet to take its turn.
        if (
            not zones
            or (not workload.spec.gang and Fit(view, need))
            or _new_node_would_not_help(view, pool, zones, need)
        ):
            continue
        size, rules = size_of(workload, kept.spec)
        size |= in_units(resources)
        if cargo and pool.spec.node.resources.get("disk"):
            size["disk"] = size.get("disk", 0) + to_units("disk", cargo.size)
        spread = _zone_counts(view, workload) if workload.spec.placement.spread == "zone" else None
        in_order = sorted(group, key=lambda a: natural_order(a.slot))
        for allocation in (a for a in in_order for _ in range(1 + a.more_slots)):
            # No node would help what its tenant's limit holds back.
            charged = {} if allocation.node or allocation.credit else size
            if holdings.over_limit(workload.tenant, more + Counter(charged)):
                break
            more.update(charged)
            chosen = zones if spread is None else (min(zones, key=spread.__getitem__),)
            if spread is not None:
                spread[chosen[0]] += 1
            items.append(_Item(allocation, workload.spec.priority, size, rules, chosen))
    return [] if workload.spec.gang and not _has_nodes_for(view, pool, items, len(allocations)) else items


def _has_nodes_for(view: View, pool: Pool, items: list[_Item], count: int) -> bool:
    """Nodes for part of a gang would stand idle, be given up, and be ordered again."""
    if not items or len(items) < count:
        return False
    space = Space(item.size for item in items)
    capacity = space.vector(members.room_on_new_node(view, pool) | items[0].rules)
    sizes = np.array([space.vector(item.size) for item in items])
    spare = pool.spec.max - len(members.staying(view, pool))
    return bool((sizes <= capacity).all()) and len(space.pack(sizes, capacity)) <= spare


def _promised(view: View, workload: Workload) -> Counter[str]:
    """What the workload's replicas will book once the nodes that are meant for them are there."""
    promised = Counter[str]()
    for waiting in view.waiting_of[workload.workload_id]:
        if _is_provided_for(view, waiting) and not waiting.claims:
            promised.update(in_units(waiting.resources))
    return promised


def _new_node_would_not_help(view: View, pool: Pool, zones: Zones, need: Need) -> bool:
    """An empty node of this very template has no room for it, so real ones are not what the pool declares."""
    fleet, needs_disk = view.derived(Fleet), need.brings or need.spec.resources.get("disk")
    return any(
        machine.zone in zones
        and not is_outdated(pool, machine)
        and (node := view.nodes.get(machine.name)) is not None
        and node.takes_work
        and not trust.refusal(node, need.version)
        and not proxies.refusal(view, node, need.spec)
        and not members.work_on(view, node.name)
        and not (needs_disk and fleet.stored["disk"][fleet.rows[node.name]])
        # A gang leaves a node empty until all its members fit.
        and not (need.workload.spec.gang and Fit(view, replace(need, only=node.name)))
        for machine in view.machines_of[pool.name]
    )


def _zone_counts(view: View, workload: Workload) -> Counter[str | None]:
    homes = (a.node or a.prefers or "" for a in view.live_of[workload.workload_id] if a.holds_slot)
    places = (view.nodes.get(home) or view.machines.get(home) for home in homes)
    return Counter(place.labels.get("zone") for place in places if place)
