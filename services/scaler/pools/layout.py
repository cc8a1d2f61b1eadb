"""A pool's nodes and their work, as arrays for compaction to plan with."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Node
from trimtab.model.settings import RebalancerSettings
from trimtab.model.units import in_units, to_units
from trimtab.placement.fit import Fit, Need, cargo_of
from trimtab.placement.fleet import Fleet, Floats, Ints, Mask
from trimtab.placement.packing import Size, Space, size_of
from trimtab.queries.mobility import why_data_holds_it
from trimtab.queries.transfers import holds_data
from trimtab.queries.volumes import pins

from ..usage import Usages
from . import data, members

_MEASURED = ("cpu", "memory")
# A dimension that must fit and is not worth filling: the disk that is booked, and that volumes take.
_DISK = "#disk"
_ANY_DISK = 2**60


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
        resting: Collection[str | None] = (),
    ) -> None:
        """`portable` names the nodes whose data may be carried, and `resting` allocations that stay."""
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
                is_free = allocation.id not in resting and may_move(view, allocation)
                if is_free and (node.name in portable or not pins(view, allocation)):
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
        self.too_large = (self.sizes > self.room[self.homes]).any(axis=1)
        self.pinned: Mask = np.array(pinned) | np.isin(np.arange(len(nodes)), self.homes[self.too_large])
        self.scale: Ints = np.maximum(self.room.max(axis=0), 1)
        self.weights: Floats = (self.sizes / self.scale)[:, self.space.scored].sum(axis=1)
        self.zones = [node.labels.get("zone") for node in nodes]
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
