"""What is heard during one fine step, and the frames that it comes to. No I/O, and no clock."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trimtab.changes.policy import Sample, TrafficSample
from trimtab.ledger.interest import Seat
from trimtab.ledger.view import View
from trimtab.model.records import Allocation, job_id
from trimtab.model.settings import Settings
from trimtab.model.traffic import EDGE
from trimtab.model.units import Amounts
from trimtab.usage.frames import COLUMNS, MEASURED, Frame, Ids, Table, series_id
from trimtab.usage.layout import Plane

_OF_A_REPLICA = [COLUMNS[name] for name in ("cpu", "memory", "throttled", "cpu_booked", "memory_booked")]
_OF_ITS_USE, _OF_ITS_BOOKING = _OF_A_REPLICA[:3], _OF_A_REPLICA[3:]
_USED = [COLUMNS["cpu"], COLUMNS["memory"]]
_PEAKS = [COLUMNS["cpu_peak"], COLUMNS["memory_peak"]]
_THROTTLED, _REPLICAS = COLUMNS["throttled"], COLUMNS["replicas"]
_NO_SLOT = 0
_LONGEST_INTERVAL_S = 300.0
_LIST_AGAIN_S = 3600
_OWN_BYTES = 16
# Of replicas in messages. A step is summed in parts, which needs little memory.
_ROWS_AT_ONCE = 8192


class _Seating(NamedTuple):
    """Whom a node's stats are about. Most messages share it with the one before."""

    # For each id in them.
    found: list[Seat | Allocation | None]
    # Which of those are replicas of this node, unless all are.
    counted: list[bool] | None
    # For each that is, its workload's series and its slot's; and its bookings of CPU and memory.
    ids: bytes
    booked: bytes


class _Heard(NamedTuple):
    """One message of stats."""

    seating: _Seating
    # The node's CPU and memory, and the part of each that is no replica's. Then each replica's _OF_ITS_USE.
    figures: bytes


class _Latest(NamedTuple):
    at: float
    # Since the one before.
    interval_s: float
    heard: _Heard


class Step(NamedTuple):
    start: int
    frames: dict[Plane, Frame]
    # Workloads and slots that the directory may lack.
    names: list[tuple[str, str]]


class Tally:
    def __init__(self, settings: Settings, now: float) -> None:
        self.step_s = settings.history.step_s
        self.start = self._start_at(now)
        # A node that sends far more often than it was asked to is not listened to.
        self._most_heard = int(2 * self.step_s / settings.registrar.stats_interval) + 2
        self._heard: dict[str, list[_Heard]] = defaultdict(list)
        self._latest: dict[str, _Latest] = {}
        self._counts: dict[Plane, dict[tuple[int, int], float]] = {"totals": {}, "slots": {}}
        # By workload and slot, where "" is the whole workload.
        self._ids: dict[str, dict[str, int]] = defaultdict(dict)
        self._names: list[tuple[str, str]] = []

    def _start_at(self, now: float) -> int:
        return int(now // self.step_s) * self.step_s

    def is_over(self, now: float) -> bool:
        """Also when the clock has gone back."""
        return self._start_at(now) != self.start

    def hear(self, view: View, sample: Sample) -> None:
        stats = sample.stats
        if stats.node not in view.nodes or len(heard := self._heard[stats.node]) >= self._most_heard:
            return
        before, seats = self._latest.get(stats.node), view.seats
        found = [seats.get(id) or view.allocations.get(id) for id in stats.allocations]
        if before and found and before.heard.seating.found == found:
            seating = before.heard.seating
        else:
            seating = self._seating(view, stats.node, found)
        figures: list[float] = []
        for used in stats.allocations.values():
            figures += used.cpu, used.memory, used.throttled
        cpu, memory = stats.usage.cpu, stats.usage.memory
        own = [cpu, memory, max(cpu - sum(figures[::3]), 0.0), max(memory - sum(figures[1::3]), 0.0)]
        if counted := seating.counted:
            figures = [figure for at, figure in enumerate(figures) if counted[at // 3]]
        heard.append(_Heard(seating, array("f", own + figures).tobytes()))
        interval_s = min(sample.at - before.at, _LONGEST_INTERVAL_S) if before else 0.0
        self._latest[stats.node] = _Latest(sample.at, interval_s, heard[-1])

    def _seating(self, view: View, node: str, found: list[Seat | Allocation | None]) -> _Seating:
        ids, booked, counted = array("Q"), array("f"), []
        for replica in found:
            is_here = replica and replica.node == node and (isinstance(replica, Seat) or not replica.finished)
            counted.append(bool(is_here))
            if replica and is_here:
                workload = replica.applied_id
                ids.extend((self._id(workload, ""), self._slot_id(view, workload, replica)))
                booked.extend((replica.resources.get("cpu", 0), replica.resources.get("memory", 0)))
        return _Seating(found, None if all(counted) else counted, ids.tobytes(), booked.tobytes())

    def hear_traffic(self, view: View, sample: TrafficSample) -> None:
        """Only an edge sees requests, and it speaks for replicas wherever they are."""
        if not (node := view.nodes.get(sample.node)) or EDGE not in node.features:
            return
        for name, flow in sample.traffic.workloads.items():
            if flow.requests and (workload := view.workloads.get(name)) and workload.spec.routes:
                self._add("totals", self._id(workload.applied_id, ""), "requests", flow.requests)
                self._add("totals", series_id("node", node.name), "requests", flow.requests)
                for allocation_id, answers in flow.replicas.items():
                    replica = view.seats.get(allocation_id) or view.allocations.get(allocation_id)
                    if replica and job_id(replica.applied_id, replica.run) == name:
                        self._add("slots", self._slot_id(view, name, replica), "requests", answers.requests)

    def count(self, view: View, allocation: Allocation, column: str, times: int) -> None:
        workload = allocation.applied_id
        self._add("totals", self._id(workload, ""), column, times)
        self._add("slots", self._slot_id(view, workload, allocation), column, times)
        if allocation.node:
            self._add("totals", series_id("node", allocation.node), column, times)

    def _add(self, plane: Plane, series: int, column: str, amount: float) -> None:
        if series != _NO_SLOT:
            counts, key = self._counts[plane], (series, COLUMNS[column])
            counts[key] = counts.get(key, 0) + amount

    def _id(self, workload: str, slot: str) -> int:
        known = self._ids[workload]
        if slot not in known:
            known[slot] = series_id("slot" if slot else "workload", workload, slot)
            self._names.append((workload, slot))
        return known[slot]

    def _slot_id(self, view: View, workload: str, allocation: Seat | Allocation) -> int:
        """A job's runs share its slots. A release step is another program than the service's replicas."""
        if allocation.run and not ((own := view.workloads.get(workload)) and own.spec.runs_to_completion):
            return _NO_SLOT
        return self._id(workload, allocation.slot)

    def close(self, view: View, now: float) -> Step:
        """Ends this step, and begins the one that `now` is in."""
        end = self.start + self.step_s
        self._latest = {name: latest for name, latest in self._latest.items() if name in view.nodes}
        heard = {
            name: self._heard.get(name) or [latest.heard]
            for name, latest in self._latest.items()
            # A node whose turn fell just outside the step must not be missing from the sums.
            if self._heard.get(name) or 0 <= end - latest.at < 2 * latest.interval_s
        }
        totals, slots = [self._counted("totals")], [self._counted("slots")]
        if heard:
            workloads, of_slots, by_node = _of_replicas(list(heard.values()), self.step_s)
            nodes, rests = _of_nodes(view, heard, by_node, self.step_s)
            totals += workloads, nodes
            slots += *of_slots, rests
        step = Step(self.start, {"totals": Frame.merged(totals), "slots": Frame.merged(slots)}, self._names)
        self.start, self._heard, self._names = self._start_at(now), defaultdict(list), []
        if self.start // _LIST_AGAIN_S != step.start // _LIST_AGAIN_S:
            self._ids.clear()
            for latest in self._latest.values():
                latest.heard.seating.found.clear()
        return step

    def _counted(self, plane: Plane) -> Frame:
        counts, self._counts[plane] = self._counts[plane], {}
        rows = _table(len(counts))
        rows[range(len(counts)), [column for _, column in counts]] = list(counts.values())
        return Frame.folded(np.array([series for series, _ in counts], np.uint64), rows)


def _table(length: int) -> Table:
    return np.zeros((length, len(COLUMNS)), np.float32)


def _of_replicas(nodes: list[list[_Heard]], step_s: int) -> tuple[Frame, list[Frame], Table]:
    """The workloads' sums, the slots, and the sums of each node in turn."""
    parts = [_of_some_replicas(some, step_s) for some in _in_parts(nodes)]
    workloads, of_workload = np.unique(np.concatenate([part[0].ids for part in parts]), return_inverse=True)
    sums = _table(len(workloads))
    for column in (*_OF_A_REPLICA, _REPLICAS, *_PEAKS):
        of_parts = np.concatenate([part[0].rows[:, column] for part in parts])
        sums[:, column] = np.bincount(of_workload, of_parts, len(workloads))
    by_node = np.concatenate([part[2] for part in parts])
    for rows in (sums, by_node):
        rows[:, _THROTTLED] /= np.maximum(rows[:, _REPLICAS], 1e-9)
        rows[:, MEASURED] = step_s
    return Frame(workloads, sums), [part[1] for part in parts], by_node


def _in_parts(nodes: list[list[_Heard]]) -> Iterator[list[list[_Heard]]]:
    first = rows = 0
    for after, heard in enumerate(nodes, 1):
        rows += len(heard) * len(heard[-1].seating.ids) // 16
        if rows >= _ROWS_AT_ONCE or after == len(nodes):
            yield nodes[first:after]
            first, rows = after, 0


def _of_some_replicas(nodes: list[list[_Heard]], step_s: int) -> tuple[Frame, Frame, Table]:
    messages = [message for heard in nodes for message in heard]
    ids = np.frombuffer(b"".join([message.seating.ids for message in messages]), np.uint64).reshape(-1, 2)
    rows = _table(len(ids))
    rows[:, _OF_ITS_USE] = _floats([message.figures[_OWN_BYTES:] for message in messages], 3)
    rows[:, _OF_ITS_BOOKING] = _floats([message.seating.booked for message in messages], 2)
    rows[:, _THROTTLED] = np.minimum(rows[:, _THROTTLED], 1)
    of_message = np.repeat(np.arange(len(messages)), [len(message.seating.ids) // 16 for message in messages])
    lengths = np.array([len(heard) for heard in nodes])
    node_of = np.repeat(np.arange(len(nodes)), lengths)
    # A replica that is in half of its node's messages ran for half of the step.
    share = 1 / lengths[node_of[of_message]]
    rows[:, _PEAKS], rows[:, _REPLICAS], rows[:, MEASURED] = rows[:, _USED], 1, share * step_s

    workloads, of_workload = np.unique(ids[:, 0], return_inverse=True)
    sums = _sums(rows, share, of_workload, len(workloads))
    # A workload's peak: the most that it used at once on each node, added up.
    moments, of_moment = np.unique(of_workload * len(messages) + of_message, return_inverse=True)
    homes, of_home = np.unique(
        moments // len(messages) * len(nodes) + node_of[moments % len(messages)], return_inverse=True
    )
    for used, peak in zip(_USED, _PEAKS, strict=True):
        most = np.zeros(len(homes))
        np.maximum.at(most, of_home, np.bincount(of_moment, rows[:, used]))
        sums[:, peak] = np.bincount(homes // len(nodes), most)

    slots = Frame.folded(ids[:, 1], rows)
    first = int(len(slots.ids) > 0 and slots.ids[0] == _NO_SLOT)
    by_node = _sums(rows, share, node_of[of_message], len(nodes))
    return Frame(workloads, sums), Frame(slots.ids[first:], slots.rows[first:]), by_node


def _floats(parts: list[bytes], width: int) -> Table:
    return np.frombuffer(b"".join(parts), np.float32).reshape(-1, width)


def _sums(rows: Table, share: NDArray[np.float64], group: NDArray[np.intp], groups: int) -> Table:
    sums = _table(groups)
    for column in (*_OF_A_REPLICA, _REPLICAS):
        sums[:, column] = np.bincount(group, rows[:, column] * share, groups)
    return sums


def _of_nodes(view: View, heard: dict[str, list[_Heard]], rows: Table, step_s: int) -> tuple[Frame, Frame]:
    """Each node as a whole, and its load outside its replicas. `rows` has the sums of those replicas."""
    own = _floats([each.figures[:_OWN_BYTES] for each in chain(*heard.values())], 4).astype(np.float64)
    lengths = np.array([len(messages) for messages in heard.values()])
    starts, rests = np.cumsum(lengths) - lengths, _table(len(heard))
    means, peaks = np.add.reduceat(own, starts) / lengths[:, None], np.maximum.reduceat(own, starts)
    rows[:, _USED], rows[:, _PEAKS] = means[:, :2], peaks[:, :2]
    rests[:, _USED], rests[:, _PEAKS], rests[:, MEASURED] = means[:, 2:], peaks[:, 2:], step_s
    # Room that is booked for a replica yet to start counts too, and so do those that have just left.
    booked_on: dict[str | None, list[Amounts]] = defaultdict(list)
    live: Iterator[Seat | Allocation] = chain(view.seats.values(), view.live_on.all())
    for replica in live:
        booked_on[replica.node].append(replica.resources)
    for resource in ("cpu", "memory"):
        booked = [sum([amounts.get(resource, 0) for amounts in booked_on[name]]) for name in heard]
        column = COLUMNS[f"{resource}_booked"]
        rows[:, column] = np.maximum(rows[:, column], booked)
        rows[:, COLUMNS[f"{resource}_capacity"]] = [view.nodes[n].capacity.get(resource, 0) for n in heard]
    node_ids: Ids = np.array([series_id("node", name) for name in heard], np.uint64)
    rest_ids: Ids = np.array([series_id("rest", name) for name in heard], np.uint64)
    return Frame.folded(node_ids, rows), Frame.folded(rest_ids, rests)
