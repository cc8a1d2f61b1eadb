"""What replicas use, as far as the scaler needs to know it."""

import math
from dataclasses import dataclass

from trimtab.changes.policy import Sample
from trimtab.ledger.view import View
from trimtab.model.records import Allocation
from trimtab.model.stats import LatestStats

_SMOOTHING_S = 5.0
_PEAK_FADES_S = 3600.0


@dataclass(slots=True)
class Used:
    """Cores and bytes: in the last sample, lately, and at a peak that fades."""

    at: float
    latest: dict[str, float]
    recent: dict[str, float]
    peak: dict[str, float]

    def add(self, at: float, now: dict[str, float]) -> None:
        elapsed_s, self.at, self.latest = max(at - self.at, 0.0), at, now
        weight, kept = 1 - math.exp(-elapsed_s / _SMOOTHING_S), math.exp(-elapsed_s / _PEAK_FADES_S)
        for resource, value in now.items():
            self.recent[resource] += weight * (value - self.recent[resource])
            self.peak[resource] = max(self.recent[resource], self.peak[resource] * kept)


class Usages:
    def __init__(self, warm_up_s: float) -> None:
        self._warm_up_s = warm_up_s
        self._latest = LatestStats()
        self._interval_s: dict[str, float] = {}
        # Only for autoscaled workloads and pools' nodes. ("", node) is the load that nobody manages.
        self._followed: dict[tuple[str, str], Used] = {}

    def learn(self, view: View, sample: Sample, autoscaled: set[str]) -> None:
        stats = sample.stats
        if not (node := view.nodes.get(stats.node)):
            return
        if (earlier := self._latest.heard_at(node.name)) is not None:
            self._interval_s[node.name] = sample.at - earlier
        self._latest.keep(sample.at, stats, sample.data)
        if not node.pool and not autoscaled:
            return
        cpu, memory = stats.usage.cpu, float(stats.usage.memory)
        for allocation_id, used in stats.allocations.items():
            cpu, memory = cpu - used.cpu, memory - used.memory
            allocation = view.allocations.get(allocation_id)
            if (
                allocation
                and (node.pool or allocation.uid in autoscaled)
                and self._is_warm(allocation, sample.at)
            ):
                self._follow((allocation.uid, allocation.slot), sample.at, used.cpu, used.memory)
        if node.pool:
            self._follow(("", node.name), sample.at, max(cpu, 0.0), max(memory, 0.0))

    def _is_warm(self, allocation: Allocation, now: float) -> bool:
        """Starting up is not load, and neither is a replacement that runs beside its original."""
        return (
            allocation.holds_slot
            and allocation.healthy
            and now - (allocation.healthy_since or 0) >= self._warm_up_s
        )

    def _follow(self, key: tuple[str, str], at: float, cpu: float, memory: float) -> None:
        now = {"cpu": cpu, "memory": memory}
        if used := self._followed.get(key):
            used.add(at, now)
        else:
            self._followed[key] = Used(at, now, dict(now), dict(now))

    def of(self, allocation: Allocation) -> Used | None:
        return self._followed.get((allocation.uid, allocation.slot))

    def fresh(self, allocation: Allocation, now: float) -> Used | None:
        used, limit_s = self.of(allocation), max(5.0, 2.5 * self._interval_s.get(allocation.node or "", 0.0))
        return used if used and self._is_warm(allocation, now) and now - used.at <= limit_s else None

    def unmanaged_on(self, node: str) -> Used | None:
        return self._followed.get(("", node))

    def busy(self, allocation: Allocation) -> float:
        """In steps of a twentieth of a core, so that idle replicas are equals."""
        stats = self._latest.of(allocation.node or "")
        used = stats.allocations.get(allocation.id) if stats else None
        return round(used.cpu * 20) if used else 0

    def forget_what_has_gone(self, view: View) -> None:
        if self._followed:
            live = {(a.uid, a.slot) for a in view.allocations.values() if not a.finished}
            live |= {("", name) for name in view.nodes}
            self._followed = {key: used for key, used in self._followed.items() if key in live}
        self._latest.keep_only(view.nodes)
        self._interval_s = {node: s for node, s in self._interval_s.items() if node in view.nodes}
