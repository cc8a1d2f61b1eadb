"""Plans a tighter packing of a pool, as waves of start-first moves that each have room in their turn."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np

from trimtab.ledger.view import View
from trimtab.model.records import Node, Pool
from trimtab.model.units import in_units
from trimtab.placement.fleet import Ints
from trimtab.placement.packing import fewest_bins
from trimtab.placement.prospects import is_outdated
from trimtab.placement.squeeze import MOST_STEPS, Squeeze

from . import members
from .layout import Layout
from .waves import waves_to

# Freeing a node takes a node's worth of moves. A tighter packing may cost this many more for each.
_EXTRA_MOVES_FOR_A_NODE = 20
# Of the search from where the replicas are. An attempt that takes longer has moved too many of them.
_STEPS, _STEPS_FOR_A_NODE = 8000, 300
_REPLICAS_IN_A_PLAN = 1000


@dataclass(frozen=True, slots=True)
class Plan:
    # Allocations' ids, as they were when it was made, with their destinations. One may move twice.
    waves: list[list[tuple[str, str]]]
    frees: list[str]

    @property
    def moves(self) -> int:
        return sum(map(len, self.waves))


def working_nodes(view: View, pool: Pool) -> list[Node]:
    nodes = (view.nodes.get(m.name) for m in members.staying(view, pool) if not is_outdated(pool, m))
    return [n for n in nodes if n and n.takes_work and not n.avoided_until and members.work_on(view, n.name)]


def looks_loose(view: View, nodes: list[Node]) -> bool:
    """Whether, by totals alone, the bookings would fit on one node fewer."""
    spare = Counter[str]()
    for node in nodes:
        spare.update(in_units(node.capacity))
        for allocation in members.work_on(view, node.name):
            spare.subtract(in_units(allocation.resources))
    return len(nodes) > 1 and any(
        all(spare[r] >= n for r, n in in_units(node.capacity).items()) for node in nodes
    )


def loosest(view: View, nodes: list[Node]) -> list[Node]:
    """As many as one plan can take on without holding up the scaler. Later plans get to the rest."""

    def booked(node: Node) -> float:
        replicas = list(view.live_on[node.name])
        shares = (sum(a.resources.get(r, 0) for a in replicas) / n for r, n in node.capacity.items() if n)
        return max(shares, default=0.0)

    nodes = sorted(nodes, key=booked)
    totals = accumulate(view.live_on.count(node.name) for node in nodes)
    return sorted(
        nodes[: max(2, sum(total <= _REPLICAS_IN_A_PLAN for total in totals))], key=lambda node: node.name
    )


def plan(layout: Layout, most: int, zones_to_keep: set[str | None]) -> Plan | None:
    """Frees up to `most` nodes: in few moves, or in more if that frees enough more. None if it cannot."""
    if not layout.items or most <= 0:
        return None
    best = _ordered(layout, _empty_the_lightest(layout, most, zones_to_keep))
    best = best or _displace(layout, most, zones_to_keep)
    repacked = _ordered(layout, _repack(layout, len(best.frees) if best else 0, most))
    return repacked if repacked and len(repacked.frees) <= most and _pays(layout, repacked, best) else best


def _pays(layout: Layout, plan: Plan, rival: Plan | None) -> bool:
    further = len(plan.frees) - (len(rival.frees) if rival else 0)
    extra_moves = plan.moves - (rival.moves if rival else 0)
    per_node = sum(map(len, layout.items)) / (len(layout.nodes) - len(plan.frees))
    return further > 0 and extra_moves <= further * (per_node + _EXTRA_MOVES_FOR_A_NODE)


def _empty_the_lightest(layout: Layout, most: int, zones_to_keep: set[str | None]) -> Ints:
    """Few moves: whole nodes' work goes into the gaps on others, from the zone with the most nodes first."""
    homes, free, scored = layout.homes.copy(), layout.free(layout.homes), layout.space.scored
    scale, weight, zones = layout.scale, layout.weights, layout.zones
    load = np.bincount(homes, weight, len(layout.nodes))
    in_zone, open_nodes = Counter(zones), np.ones(len(zones), np.bool_)
    untried = {row for row in range(len(zones)) if not layout.pinned[row]}
    while untried and (~open_nodes).sum() < most:
        row = min(
            untried,
            key=lambda row: (layout.laden[row], -in_zone[zones[row]], layout.bytes[row], load[row], -row),
        )
        untried.remove(row)
        if in_zone[zones[row]] == 1 and zones[row] in zones_to_keep:
            continue
        open_nodes[row], trial, targets = False, free.copy(), {}
        for item in sorted(np.flatnonzero(homes == row), key=lambda item: -weight[item]):
            fitting = np.flatnonzero(
                open_nodes & layout.allowed(int(item)) & (trial >= layout.sizes[item]).all(axis=1)
            )
            if not len(fitting):
                open_nodes[row] = True
                break
            targets[item] = int(fitting[(trial[fitting] / scale)[:, scored].sum(axis=1).argmin()])
            trial[targets[item]] -= layout.sizes[item]
        else:
            free, homes[list(targets)] = trial, list(targets.values())
            in_zone[zones[row]] -= 1
            untried -= set(targets.values())
    return homes


def _displace(layout: Layout, most: int, zones_to_keep: set[str | None]) -> Plan | None:
    """When no node's work fits the gaps as they are: it takes the place of replicas that do fit them."""
    stays = np.array(layout.laden)[layout.homes] | layout.too_large | layout.space.shares_cards(layout.sizes)
    items, kept = np.flatnonzero(~stays), layout.pinned | layout.laden
    kept[layout.homes[stays]] = True
    room = layout.room.copy()
    np.subtract.at(room, layout.homes[stays], layout.sizes[stays])
    if kept.all() or not len(items):
        return None
    most = min(most, len(room) - fewest_bins(layout.sizes[items], room.max(axis=0)))
    allowed = cache(lambda number: layout.allowed(int(items[number])))
    squeeze = Squeeze(layout.sizes[items], layout.weights[items], room, layout.homes[items], _STEPS, allowed)
    best: Plan | None = None

    def accept(found: Ints) -> bool:
        nonlocal best
        homes = layout.homes.copy()
        homes[items] = found
        # Ordering the moves is work too.
        squeeze.steps -= _STEPS_FOR_A_NODE
        if (plan := _ordered(layout, homes)) and _pays(layout, plan, best):
            best = plan
            return True
        return False

    in_zone = Counter(layout.zones)
    for row in sorted(squeeze.lightest_first(), key=lambda row: -in_zone[layout.zones[row]]):
        zone = layout.zones[row]
        may_go = not kept[row] and (in_zone[zone] > 1 or zone not in zones_to_keep)
        if may_go and (~squeeze.open).sum() < most and squeeze.empty(row, _STEPS_FOR_A_NODE, accept):
            in_zone[zone] -= 1
    return best


def _repack(layout: Layout, to_beat: int, most: int) -> Ints:
    """Few nodes: like nodes' work is packed afresh, and each bin goes to the node that has most of it."""
    homes, alike = layout.homes.copy(), dict[str, list[int]]()
    for row, node in enumerate(layout.nodes):
        # Data is carried only off a node that is freed by it.
        if not layout.pinned[row] and not layout.laden[row]:
            takes = node.features, bool(node.isolation_fault), node.document_level
            alike.setdefault(
                str((sorted(node.capacity.items()), sorted(node.labels.items()), takes)), []
            ).append(row)
    groups = []
    for rows in alike.values():
        items, capacity = np.flatnonzero(np.isin(layout.homes, rows)), layout.room[rows].min(axis=0)
        if (layout.sizes[items] <= capacity).all():
            groups.append((len(rows) - fewest_bins(layout.sizes[items], capacity), rows, items, capacity))
    groups = sorted((group for group in groups if group[0] > 0), key=lambda group: -group[0])
    if min(sum(spare for spare, *_ in groups), most) <= to_beat:
        return homes
    for spare, rows, items, capacity in groups:
        steps = MOST_STEPS * spare // sum(group[0] for group in groups)
        bins = [items[contents] for contents in layout.space.pack(layout.sizes[items], capacity, steps=steps)]
        if len(bins) >= len(rows):
            continue
        shared = Counter(
            (number, int(home)) for number, contents in enumerate(bins) for home in layout.homes[contents]
        )
        nodes: dict[int, int] = {}
        unused = dict.fromkeys(rows)
        for (number, home), _ in shared.most_common():
            if number not in nodes and home in unused:
                nodes[number] = home
                del unused[home]
        for number, contents in enumerate(bins):
            homes[contents] = nodes[number] if number in nodes else unused.popitem()[0]
    return homes


def _ordered(layout: Layout, homes: Ints) -> Plan | None:
    """None if it frees nothing, or if some moves could only ever wait for each other's room."""
    frees = sorted(
        set(layout.homes.tolist()) - set(homes.tolist()) - set(np.flatnonzero(layout.pinned).tolist())
    )
    if not frees or (waves := waves_to(layout, homes)) is None:
        return None
    names = [node.name for node in layout.nodes]
    moves = [[(a.id, names[row]) for item, row in wave for a in layout.items[item]] for wave in waves]
    return Plan(moves, [names[row] for row in frees])
