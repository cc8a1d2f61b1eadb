"""Plans a tighter packing of a pool, as waves of start-first moves that each have room in their turn."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Node, Pool
from trimtab.model.settings import RebalancerSettings
from trimtab.model.units import in_units, to_units
from trimtab.placement.fit import Fit, Need, cargo_of
from trimtab.placement.fleet import Fleet, Ints, Mask
from trimtab.placement.packing import Size, Space, size_of
from trimtab.placement.prospects import is_outdated
from trimtab.queries.mobility import why_data_holds_it
from trimtab.queries.transfers import holds_data
from trimtab.queries.volumes import pins

from ..usage import Usages
from . import data, members

# Repacking is worth it only if each further node that it frees costs at most this many nodes' moves.
_NODES_OF_MOVES_PER_NODE = 20
_REPLICAS_IN_A_PLAN = 1000
_MEASURED = ("cpu", "memory")
# A dimension that must fit and is not worth filling: the disk that is booked, and that volumes take.
_DISK = "#disk"
_ANY_DISK = 2**60


@dataclass(frozen=True, slots=True)
class Plan:
    # Allocations' ids with their destinations.
    waves: list[list[tuple[str, str]]]
    frees: list[str]


def may_move(view: View, allocation: Allocation) -> bool:
    """Saving a node is never worth an outage, so only what can start first moves, or has `carry: always`."""
    workload = view.workload_of(allocation)
    return bool(
        workload
        and not workload.spec.on_every_node
        and (
            not why_data_holds_it(view, allocation)
            if pins(view, allocation)
            else workload.spec.move == "start-first"
        )
        and not workload.update
        and allocation.holds_slot
        and allocation.healthy
        and not view.operation_about(allocation.id)
    )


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


class Layout:
    """A pool's work as items on nodes. Peak usage counts as two more dimensions, bounded by the rebalancer's
    limits, so that no node is filled to where the rebalancer would empty it again.
    """

    def __init__(
        self,
        view: View,
        nodes: list[Node],
        usages: Usages,
        limits: RebalancerSettings,
        portable: Collection[str] = (),
    ) -> None:
        """`portable` names the nodes whose data may be carried."""
        self._view, self._usages, self.nodes = view, usages, nodes
        self._limits = {"cpu": limits.cpu_limit, "memory": limits.memory_limit}
        self._rules: Size = {}
        self._caps: dict[str, int] = {}
        self.items: list[list[Allocation]] = []
        sizes, homes, fixed, pinned = [], [], [], []
        fleet = view.derived(Fleet)
        # What the nodes' disks hold, apart from the volumes of the items.
        self._stored = {node.name: int(fleet.stored["disk"][fleet.rows[node.name]]) for node in nodes}
        self._counts_disk = any(self._stored.values())
        self.laden = [holds_data(view, node.name) for node in nodes]
        self.bytes = [data.bytes_on(view, node.name) for node in nodes]
        for row, node in enumerate(nodes):
            groups: dict[object, list[Allocation]] = {}
            stays = []
            for allocation in sorted(view.live_on[node.name], key=lambda a: a.id):
                if may_move(view, allocation) and (node.name in portable or not pins(view, allocation)):
                    together = view.workloads[allocation.workload_id].spec.placement.together
                    groups.setdefault(
                        (allocation.tenant, together) if together else allocation.id, []
                    ).append(allocation)
                else:
                    stays.append(allocation)
            self.items += groups.values()
            for group in groups.values():
                cargo = sum(to_units("disk", c.size) for a in group if (c := cargo_of(view, a)))
                self._stored[node.name] -= cargo
                sizes.append(self._size(group, cargo))
            homes += [row] * len(groups)
            fixed.append(self._size(stays))
            is_needed = (self.laden[row] and node.name not in portable) or members.is_edge(view, node.name)
            pinned.append(is_needed or any(not view.spec_of(a).on_every_node for a in stays))
        self.space = Space(sizes)
        self.sizes: Ints = np.array([self.space.vector(size) for size in sizes], np.int64).reshape(
            len(sizes), len(self.space.dimensions)
        )
        self.homes: Ints = np.array(homes, np.int64)
        vector = self.space.vector
        self.room: Ints = np.array(
            [vector(self._room(n)) - vector(f) for n, f in zip(nodes, fixed, strict=True)]
        )
        # An item that is too much for its node even alone stays where it is, and nothing joins it.
        too_large = (self.sizes > self.room[self.homes]).any(axis=1)
        self.pinned: Mask = np.array(pinned) | np.isin(np.arange(len(nodes)), self.homes[too_large])
        self._allowed: dict[tuple[str, int, tuple[float, float], int, bool], Mask] = {}

    def _size(self, allocations: list[Allocation], cargo: int = 0) -> Size:
        total = Counter[str]()
        for allocation in allocations:
            total.update(in_units(allocation.resources))
            if workload := self._view.workload_of(allocation):
                cap = self._most_on_one_node(allocation) if workload.spec.placement.spread == "node" else None
                rules = size_of(workload, self._view.spec_of(allocation), cap)[1]
                total.update(dict.fromkeys(rules, 1))
                self._rules |= rules
            used = self._usages.of(allocation)
            for name in _MEASURED:
                unmeasured = allocation.resources.get(name, 0) * self._limits[name]
                total[f"used {name}"] += to_units(name, used.peak[name] if used else unmeasured)
        if self._counts_disk:
            total[_DISK] = total["disk"] + cargo
        return total

    def _most_on_one_node(self, allocation: Allocation) -> int:
        """Compaction leaves a spread no worse than it found it."""
        if allocation.uid not in self._caps:
            homes = Counter(a.node for a in self._view.live_of[allocation.workload_id] if a.node)
            self._caps[allocation.uid] = max(homes.values())
        return self._caps[allocation.uid]

    def _room(self, node: Node) -> Size:
        other = self._usages.unmanaged_on(node.name)
        usable = {
            n: node.capacity.get(n, 0) * self._limits[n] - (other.peak[n] if other else 0) for n in _MEASURED
        }
        disk = to_units("disk", node.capacity.get("disk", 0))
        return (
            in_units(node.capacity)
            | {_DISK: max(disk - self._stored[node.name], 0) if disk else _ANY_DISK}
            | self._rules
            | {f"used {n}": to_units(n, amount) for n, amount in usable.items()}
        )

    def allowed(self, item: int) -> Mask:
        """The nodes that the item could be on if they had room, without changing its spread."""
        allowed = np.ones(len(self.nodes), np.bool_)
        for allocation in self.items[item]:
            cargo = cargo_of(self._view, allocation)
            key = (
                allocation.uid,
                allocation.version,
                allocation.size,
                int(self.homes[item]),
                cargo is not None,
            )
            if key not in self._allowed:
                workload = self._view.workloads[allocation.workload_id]
                version = self._view.version_of(allocation)
                fit = Fit(self._view, Need(workload, version, brings=cargo, resources=allocation.resources))
                eligible, label = fit.eligible(), workload.spec.placement.spread
                if label and label != "node":
                    codes = fit.fleet.labels[label]
                    eligible &= codes == codes[fit.fleet.rows[allocation.node or ""]]
                self._allowed[key] = eligible[[fit.fleet.rows[node.name] for node in self.nodes]]
            allowed &= self._allowed[key]
        return allowed

    def free(self, homes: Ints) -> Ints:
        free = self.room.copy()
        np.subtract.at(free, homes, self.sizes)
        return free


def plan(layout: Layout, most: int, zones_to_keep: set[str | None]) -> Plan | None:
    """The better of two ways to free up to `most` nodes, or None if neither frees any."""
    if not layout.items or most <= 0:
        return None
    best = _ordered(layout, _empty_the_lightest(layout, most, zones_to_keep))
    repacked = _ordered(layout, _repack(layout))
    if repacked and len(repacked.frees) <= most:
        further = len(repacked.frees) - (len(best.frees) if best else 0)
        extra_moves = sum(map(len, repacked.waves)) - (sum(map(len, best.waves)) if best else 0)
        per_node = sum(map(len, layout.items)) / (len(layout.nodes) - len(repacked.frees))
        if further > 0 and extra_moves <= further * per_node * _NODES_OF_MOVES_PER_NODE:
            best = repacked
    return best


def _empty_the_lightest(layout: Layout, most: int, zones_to_keep: set[str | None]) -> Ints:
    """Few moves: whole nodes' work goes into the gaps on others, from the zone with the most nodes first."""
    homes, free, scored = layout.homes.copy(), layout.free(layout.homes), layout.space.scored
    scale = np.maximum(layout.room.max(axis=0), 1)
    weight = (layout.sizes / scale)[:, scored].sum(axis=1)
    load = np.bincount(homes, weight, len(layout.nodes))
    zones = [node.labels.get("zone") for node in layout.nodes]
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


def _repack(layout: Layout) -> Ints:
    """Few nodes: like nodes' work is packed afresh, and each bin goes to the node that has most of it."""
    homes, alike = layout.homes.copy(), dict[str, list[int]]()
    for row, node in enumerate(layout.nodes):
        # Data is carried only off a node that is freed by it.
        if not layout.pinned[row] and not layout.laden[row]:
            takes = node.features, bool(node.isolation_fault), node.document_level
            alike.setdefault(
                str((sorted(node.capacity.items()), sorted(node.labels.items()), takes)), []
            ).append(row)
    for rows in alike.values():
        items, capacity = np.flatnonzero(np.isin(layout.homes, rows)), layout.room[rows].min(axis=0)
        if not (layout.sizes[items] <= capacity).all():
            continue
        bins = [items[contents] for contents in layout.space.pack(layout.sizes[items], capacity)]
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
    now, waves = layout.homes.copy(), []
    while frees and (pending := np.flatnonzero(now != homes)).size:
        free, wave = layout.free(now), []
        for item in pending:
            if (free[homes[item]] >= layout.sizes[item]).all():
                free[homes[item]] -= layout.sizes[item]
                wave.append(item)
        if not wave:
            return None
        now[wave] = homes[wave]
        waves.append([(a.id, layout.nodes[homes[item]].name) for item in wave for a in layout.items[item]])
    return Plan(waves, [layout.nodes[row].name for row in frees]) if frees else None
