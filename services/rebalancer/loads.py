"""What each slot and node has been using, learnt from stats."""

from array import array
from dataclasses import dataclass, field

import numpy as np

from trimtab.changes.policy import Sample
from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Node
from trimtab.model.settings import RebalancerSettings
from trimtab.placement.fleet import Floats
from trimtab.queries.mobility import limits_crossed

from .series import SeriesTable

RESOURCES = ("cpu", "memory")
# For CPU and then memory: recent usage, the greater of that and the booking, mean, deviation and variance.
Figures = tuple[float, ...]

_SUSTAINED_SAMPLES = 3
_HELD_BACK_ABOVE = 0.2
_NODES_SUMMED_AT_ONCE = 250


@dataclass(slots=True)
class NodeLoad:
    # That of the load which belongs to no allocation.
    row: int
    at: float
    interval_s: float = 0.0
    # For each limit that it is over: since when, and for how many samples in a row.
    over: dict[str, tuple[float, int]] = field(default_factory=dict)
    # The sum of the Figures of all that runs there, until something changes.
    total: bytes = b""

    def sustained(self, sustain_s: float) -> str | None:
        """What it is plainly short of: memory, cpu or contention. Memory that is running out cannot wait."""
        if "last memory" in self.over:
            return "memory"
        for what, (since, samples) in self.over.items():
            if samples >= _SUSTAINED_SAMPLES and self.at - since >= sustain_s:
                return what
        return None

    def lasted_s(self, what: str) -> float:
        return self.at - self.over[what][0] if what in self.over else 0.0


class _Batch:
    """What has been heard and is yet to go into the table, which takes many rows at the cost of few."""

    def __init__(self) -> None:
        self.nodes: set[str] = set()
        # With each row, its time, CPU, memory and throttling, and its replica if it has one.
        self.rows: list[int] = []
        self.values: list[float] = []
        self.replicas: list[Allocation | None] = []
        self.new_rows: list[int] = []
        self.new_values: list[float] = []


class Loads:
    def __init__(self, settings: RebalancerSettings) -> None:
        self._settings = settings
        self.series = SeriesTable()
        self.persistence = self.series.persistence
        self.nodes: dict[str, NodeLoad] = {}
        # Those that have been over a limit since they were last found under all.
        self._over: set[str] = set()
        # From the recorder, the rows of nodes that have yet to be heard.
        self.recalled: dict[str, int] = {}
        # Rows by uid and slot rather than by allocation, so that what is known follows a replica that moves.
        self._slots: dict[str, dict[str, int]] = {}
        self._workloads: dict[str, str] = {}
        # Slots that their own CPU limit holds back, with their workloads.
        self.held_back: dict[tuple[str, str], str] = {}

    def _row_of(self, allocation: Allocation) -> int:
        slots = self._slots.get(allocation.uid)
        return slots.get(allocation.slot, -1) if slots else -1

    def add_slot(self, allocation: Allocation) -> int:
        if allocation.uid not in self._slots:
            self._slots[allocation.uid], self._workloads[allocation.uid] = {}, allocation.workload_id
        row = self._slots[allocation.uid][allocation.slot] = self.series.take_row()
        return row

    def of(self, allocation: Allocation) -> Figures:
        """Until it has been measured, a replica is taken to use what it booked."""
        (cpu, memory), row = allocation.size, self._row_of(allocation)
        if row < 0:
            return cpu, cpu, 0, 0, 0, memory, memory, 0, 0, 0
        return self.series.figures_of(row, cpu, memory)

    def memory_of(self, allocation: Allocation) -> float:
        return self.of(allocation)[5] if self._row_of(allocation) >= 0 else 0.0

    def over(self) -> list[tuple[str, NodeLoad]]:
        """The nodes that are over a limit, by name."""
        self._over = {name for name in self._over if name in self.nodes and self.nodes[name].over}
        return [(name, self.nodes[name]) for name in sorted(self._over)]

    def totals_on(self, view: View, nodes: list[str]) -> Floats:
        """For each, the sum of the Figures of all that runs there."""
        loads = self.nodes
        stale = [name for name in nodes if not loads[name].total]
        for first in range(0, len(stale), _NODES_SUMMED_AT_ONCE):
            self._sum_up(view, stale[first : first + _NODES_SUMMED_AT_ONCE])
        return np.frombuffer(b"".join([loads[name].total for name in nodes])).reshape(-1, 5 * len(RESOURCES))

    def _sum_up(self, view: View, nodes: list[str]) -> None:
        rows, starts, booked = list[int](), [], list[float]()
        for name in nodes:
            starts.append(len(rows))
            rows.append(self.nodes[name].row)
            booked += 0, 0
            for allocation in view.live_on[name]:
                if allocation.holds_slot:
                    rows.append(self._row_of(allocation))
                    booked += allocation.size
        figures = self.series.figures(np.array(rows), _by_row(booked, 2)).reshape(len(rows), -1)
        # With spare digits, so that equal nodes come out equal in whatever order their replicas came.
        totals = np.add.reduceat(figures.astype(np.longdouble), starts).astype(np.float64)
        for name, total in zip(nodes, totals, strict=True):
            self.nodes[name].total = total.tobytes()

    def changed_on(self, node: str | None) -> None:
        if load := self.nodes.get(node or ""):
            load.total = b""

    def is_fresh(self, node: str, now: float) -> bool:
        load = self.nodes.get(node)
        return load is not None and (now - load.at <= 5.0 or now - load.at <= 2.5 * load.interval_s)

    def learn(self, view: View, samples: list[Sample]) -> None:
        batch = _Batch()
        for sample in samples:
            if node := view.nodes.get(sample.stats.node):
                if node.name in batch.nodes:
                    self._take(batch)
                    batch = _Batch()
                batch.nodes.add(node.name)
                self._hear(view, node, sample, batch)
        self._take(batch)

    def _hear(self, view: View, node: Node, sample: Sample, batch: _Batch) -> None:
        stats, at, name = sample.stats, sample.at, node.name
        cpu, memory = stats.usage.cpu, float(stats.usage.memory)
        for allocation_id, used in stats.allocations.items():
            cpu, memory = cpu - used.cpu, memory - used.memory
            replica = view.allocations.get(allocation_id)
            if replica is None or replica.node != name or replica.state != "running" or replica.replaces:
                continue
            if (row := self._row_of(replica)) < 0:
                batch.new_rows.append(self.add_slot(replica))
                batch.new_values += at, used.cpu, used.memory
            else:
                batch.rows.append(row)
                batch.values += at, used.cpu, used.memory, used.throttled
                batch.replicas.append(replica)
        other = at, max(cpu, 0.0), max(memory, 0.0)
        if load := self.nodes.get(name):
            if load.interval_s and not self.is_fresh(name, at):
                # What was true before a silence says nothing about how long an overload has lasted.
                load.over = {}
            load.interval_s, load.at, load.total = at - load.at, at, b""
        elif name in self.recalled:
            load = self.nodes[name] = NodeLoad(self.recalled.pop(name), at)
        if load:
            batch.rows.append(load.row)
            batch.values += *other, 0.0
            batch.replicas.append(None)
        else:
            load = self.nodes[name] = NodeLoad(self.series.take_row(), at)
            batch.new_rows.append(load.row)
            batch.new_values += other
        if (crossed := limits_crossed(node, stats, self._settings)) or load.over:
            runs = ((what, *load.over.get(what, (at, 0))) for what in crossed)
            load.over = {what: (since, samples + 1) for what, since, samples in runs}
            self._over.add(name)

    def _take(self, batch: _Batch) -> None:
        if batch.new_rows:
            values = _by_row(batch.new_values, 3)
            self.series.begin(np.array(batch.new_rows), values[:, 0], values[:, 1:])
        if not batch.rows:
            return
        values = _by_row(batch.values, 4)
        throttled = self.series.add(np.array(batch.rows), values[:, 0], values[:, 1:3], values[:, 3])
        if self.held_back or throttled.max() > _HELD_BACK_ABOVE:
            for replica, share in zip(batch.replicas, throttled.tolist(), strict=True):
                if replica and share > _HELD_BACK_ABOVE:
                    self.held_back[replica.uid, replica.slot] = replica.workload_id
                elif replica and share < _HELD_BACK_ABOVE / 2:
                    self.held_back.pop((replica.uid, replica.slot), None)

    def forget_what_has_gone(self, view: View) -> None:
        for uid, slots in list(self._slots.items()):
            for slot in slots.keys() - {a.slot for a in view.live_of[self._workloads[uid]] if a.uid == uid}:
                self.series.free(slots.pop(slot))
                self.held_back.pop((uid, slot), None)
            if not slots:
                del self._slots[uid], self._workloads[uid]
        for name in self.nodes.keys() - view.nodes.keys():
            self.series.free(self.nodes.pop(name).row)


def _by_row(values: list[float], width: int) -> Floats:
    return np.frombuffer(array("d", values)).reshape(-1, width)
