"""Every node's load, now and forecast, as it will be once the moves under way and those planned are done."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trimtab.ledger.view import View
from trimtab.model.reasons import Reason
from trimtab.model.records import Allocation
from trimtab.model.settings import Settings
from trimtab.model.units import to_units
from trimtab.placement.fit import Fit, Need, cargo_of
from trimtab.placement.fleet import Fleet, Floats, Mask
from trimtab.queries.mobility import copy_time_s

from .loads import RESOURCES, Figures, Loads

CPU, MEMORY = 0, 1
RECENT, CLAIMED, MEAN, DEVIATION, VARIANCE = range(5)
_SLACK = 1e-9
_ALL = slice(None)
# Replicas' variances are summed as if they were independent, but real ones tend to rise together.
_TOGETHER = 1.1


@dataclass(frozen=True, slots=True)
class Move:
    allocation: Allocation
    target: str
    reason: Reason
    # What it improves, and by how much of a node or of a probability.
    measure: str
    gain: float


def as_load(figures: Figures) -> Floats:
    """Indexed by resource and figure, with a last axis that broadcasts over nodes."""
    return np.array(figures, np.float64).reshape(2, 5, 1)


class LoadForecast:
    """Methods that take a `load` answer for each node of `rows`, as if that were added to it."""

    def __init__(
        self, view: View, loads: Loads, settings: Settings, now: float, may_move: Callable[[Allocation], bool]
    ) -> None:
        self.view, self.loads, self.settings, self._may_move = view, loads, settings, may_move
        self.fleet = fleet = view.derived(Fleet)
        self.size = np.maximum([fleet.capacity["cpu"] / 1000, fleet.capacity["memory"]], 1e-3)
        self.limit = np.array([[settings.rebalancer.cpu_limit], [settings.rebalancer.memory_limit]])
        self._persistence = np.array([[each.share] for each in loads.persistence])
        # Nodes with fresh stats, and those of them that may be given more.
        self.known = np.zeros(len(fleet), np.bool_)
        totals = np.zeros((len(fleet), len(RESOURCES) * 5))
        heard = [
            name
            for name in loads.nodes
            if (node := view.nodes.get(name)) and node.state != "lost" and loads.is_fresh(name, now)
        ]
        rows = np.array([fleet.rows[name] for name in heard], np.intp)
        totals[rows], self.known[rows] = loads.totals_on(view, heard), True
        contended = fleet.mask_of(*(name for name, load in loads.over() if "contention" in load.over))
        self.open = self.known & ~contended & ~fleet.avoided
        self.totals: Floats = totals.T.reshape(2, 5, -1).copy()
        self.moves: list[Move] = []
        # Nodes that a move is leaving, and bookings that the evictor has yet to make.
        self.shedding: set[str] = set()
        self._promised: dict[str, Counter[int]] = {}
        self._unsettled: set[str] = set()
        # Nodes that data is leaving or coming to. They are not `shedding`, as that may take hours.
        self.sending: set[str] = set()
        self._receiving: set[str] = set()
        for operation in view.open_of.all():
            original = view.allocations.get(operation.allocation or "")
            carries = (
                operation.kind == "move" and original and original.holds_slot and cargo_of(view, original)
            )
            (self.sending if carries else self.shedding).add(operation.source or "")
            if original and original.holds_slot and operation.target in view.nodes:
                self._shift(original, operation.target or "", booked=operation.state == "running")
                if carries:
                    # Until the copy ends, its load is where it was too.
                    self.totals[:, :, fleet.rows[original.node or ""]] += self.load_of(original)[:, :, 0]

    def plan(self, move: Move) -> None:
        self.moves.append(move)
        self.shedding.add(move.allocation.node or "")
        self._shift(move.allocation, move.target, booked=False)

    def _shift(self, allocation: Allocation, target: str, *, booked: bool) -> None:
        load, rows = self.load_of(allocation)[:, :, 0], self.fleet.rows
        self.totals[:, :, rows[allocation.node or ""]] -= load
        self.totals[:, :, rows[target]] += load
        self._unsettled |= {allocation.id, allocation.uid}
        if cargo_of(self.view, allocation) and target != allocation.node:
            self.sending.add(allocation.node or "")
            self._receiving.add(target)
        if not booked:
            for resource, amount in allocation.resources.items():
                self._promised.setdefault(resource, Counter())[rows[target]] += to_units(resource, amount)

    def load_of(self, allocation: Allocation) -> Floats:
        return as_load(self.loads.of(allocation))

    def copy_s(self, allocation: Allocation) -> float | None:
        """How long its volumes would take to copy. None if it has none."""
        cargo = cargo_of(self.view, allocation)
        return copy_time_s(cargo.size, self.settings) if cargo else None

    def candidates(self, node: str) -> list[Allocation]:
        """The replicas that may leave, in the order preferred: with least data, low in priority, young."""
        found = [a for a in self.view.live_on[node] if self.may_move(a)]
        priorities = {a.id: self.view.workloads[a.workload_id].spec.priority for a in found}
        sizes = {a.id: cargo.size for a in found if (cargo := cargo_of(self.view, a))}
        return sorted(
            found, key=lambda a: (sizes.get(a.id, -1), priorities[a.id], -(a.started_at or 0), a.id)
        )

    def may_move(self, allocation: Allocation) -> bool:
        if allocation.id in self._unsettled or not self._may_move(allocation):
            return False
        if allocation.node in self.sending and cargo_of(self.view, allocation):
            return False
        if allocation.uid not in self._unsettled:
            return True
        # Where its siblings are matters to these rules, and one of them is on its way.
        spec = self.view.workloads[allocation.workload_id].spec
        return not (
            spec.placement.spread or spec.placement.max_per_node or any(p.host for p in spec.ports.values())
        )

    def fit(self, allocation: Allocation) -> tuple[Fit, Mask]:
        """The one fit function's answer, and the other nodes in it that are open and not promised away."""
        workload = self.view.workloads[allocation.workload_id]
        version, cargo = self.view.version_of(allocation), cargo_of(self.view, allocation)
        fit = Fit(self.view, Need(workload, version, leaving=allocation, brings=cargo))
        nodes = (
            fit.nodes & self.open & ~self.fleet.mask_of(allocation.node, *(self._receiving if cargo else ()))
        )
        for resource in fit.asked.keys() & self._promised.keys():
            free = fit.free(resource)
            for row, promised in self._promised[resource].items():
                nodes[row] &= free[row] - promised >= fit.asked[resource]
        return fit, nodes

    def recent(self, load: Floats | float = 0.0, rows: slice = _ALL) -> Floats:
        """By resource and node, as fractions of each node's size."""
        return (self.totals[..., rows] + load)[:, RECENT] / self.size[:, rows]

    def expected(self, load: Floats | float = 0.0, rows: slice = _ALL) -> Floats:
        totals = self.totals[..., rows] + load
        return np.asarray((totals[:, MEAN] + self._persistence * totals[:, DEVIATION]) / self.size[:, rows])

    def fullness(self, load: Floats | float = 0.0, rows: slice = _ALL) -> Floats:
        """The worse of the recent and the expected load."""
        return np.maximum(self.recent(load, rows), self.expected(load, rows))

    def under_limits(self, load: Floats, rows: slice = _ALL) -> Mask:
        return np.asarray((self.fullness(load, rows) <= self.limit + _SLACK).all(axis=0))

    def risks(self, load: Floats | float = 0.0, rows: slice = _ALL, wider: float = 1.0) -> Floats:
        """By resource and node, the chance of being over the limit if load is normally distributed."""
        variance = np.maximum((self.totals[..., rows] + load)[:, VARIANCE], 0)
        spread = wider * _TOGETHER * np.sqrt(variance) / self.size[:, rows]
        excess = self.expected(load, rows) - self.limit - _SLACK
        z = np.clip(excess / np.maximum(spread, _SLACK / 100), -6, 6)
        # The normal distribution function, to within 0.0002.
        return np.asarray((1 + np.tanh(0.7978845608 * (z + 0.044715 * z**3))) / 2)

    def added_risk(self, load: Floats, rows: slice = _ALL) -> Floats:
        return np.asarray((self.risks(load, rows) - self.risks(rows=rows)).sum(axis=0))

    def calm_with(self, load: Floats, rows: slice = _ALL) -> Mask:
        """Nodes that could take it without giving the rebalancer a reason to move something off again."""
        is_safe = self.added_risk(load, rows) < self.settings.rebalancer.min_gain / 2
        return self.under_limits(load, rows) & is_safe
