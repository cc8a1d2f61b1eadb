"""What one slot should book, learnt from what it has used. `advise` and `rightsize` both ask this.

Usage is kept in spans of time that are parts of `rightsize.window`, so it hardly matters whether it comes
every second or as the recorder's steps. It ages as new spans follow it: a pause forgets nothing.
"""

import math
from array import array
from typing import Literal, NamedTuple

from ..model.settings import RightsizeSettings

Resource = Literal["cpu", "memory"]
RESOURCES: tuple[Resource, ...] = ("cpu", "memory")
Confidence = Literal["none", "low", "medium", "high"]

# By default, memory's peaks in spans of six hours for two weeks, and CPU's means in ten minutes for two days.
MEMORY_SPANS, CPU_SPANS_A_WINDOW, CPU_SPANS = 56, 2016, 288
LEAST: dict[Resource, float] = {"cpu": 0.01, "memory": 16 * 2**20}
_UNIT: dict[Resource, float] = {"cpu": 0.001, "memory": 2**20}
_GROW: dict[Resource, float] = {"cpu": 1.04, "memory": 1.02}
_SHRINK: dict[Resource, float] = {"cpu": 0.88, "memory": 0.9}
# A longer silence between two samples is a gap, not usage.
_LONGEST_SAMPLE_S = 3600.0


class Step(NamedTuple):
    """A step of the recorded history, in cores and bytes."""

    start: float
    step_s: float
    measured_s: float
    cpu: float
    cpu_peak: float
    memory: float
    memory_peak: float


class Estimator:
    __slots__ = (
        "_cpu", "_cpu_s", "_cpu_span", "_cpu_span_s", "_cpu_sum", "_interval_s", "_means", "_memory_s",
        "_memory_span", "_memory_span_s", "_peaks", "_settings", "_wishes", "at", "history_s",
    )  # fmt: skip

    def __init__(self, settings: RightsizeSettings) -> None:
        self._settings = settings
        self._memory_span_s = settings.window / MEMORY_SPANS
        self._cpu_span_s = settings.window / CPU_SPANS_A_WINDOW
        # When the last usage was measured, and for how long usage has been measured in all.
        self.at, self.history_s, self._interval_s = -math.inf, 0.0, 0.0
        self._peaks, self._means, self._cpu = array("f"), array("f"), array("f")
        self._memory_span = self._cpu_span = -math.inf
        self._memory_s = self._cpu_s = self._cpu_sum = 0.0
        self._wishes: dict[Resource, float] = {}

    def add(self, at: float, cpu: float, memory: float) -> None:
        """A sample, which stands for the time since the last."""
        elapsed_s = at - self.at
        # After a gap, a sample counts for no more than twice the one before it.
        measured_s = min(elapsed_s, 2 * self._interval_s) if elapsed_s > 0 else 0.0
        if 0 < elapsed_s < math.inf:
            self._interval_s = min(elapsed_s, _LONGEST_SAMPLE_S, 2 * self._interval_s or math.inf)
        self.at = at
        self.history_s += measured_s
        self._add_memory(at, measured_s or 1e-3, memory, memory)
        self._add_cpu(at, measured_s or 1e-3, cpu)

    def add_step(self, step: Step) -> None:
        """Each later than the last."""
        self.at = step.start + step.step_s
        self.history_s += step.measured_s
        spans = max(1, min(round(step.measured_s / self._memory_span_s), MEMORY_SPANS))
        for number in range(spans):
            at = step.start + (number + 0.5) * step.step_s / spans
            self._add_memory(at, step.measured_s / spans, step.memory, step.memory_peak)
        spans = max(1, min(round(step.measured_s / self._cpu_span_s), CPU_SPANS))
        for number in range(spans):
            self._add_cpu(
                step.start + (number + 0.5) * step.step_s / spans, step.measured_s / spans, step.cpu
            )

    def needed(self, memory: float) -> None:
        """It needed this much just now, whatever the samples say: it was killed there."""
        if self._peaks:
            self._peaks[-1] = max(self._peaks[-1], memory)
        else:
            self._add_memory(0.0, 1e-3, memory, memory)
        self._wishes.pop("memory", None)

    def _add_memory(self, at: float, measured_s: float, mean: float, peak: float) -> None:
        if (span := at // self._memory_span_s) != self._memory_span:
            self._memory_span, self._memory_s = span, 0.0
            self._peaks.append(0.0)
            self._means.append(0.0)
            del self._peaks[: -MEMORY_SPANS - 1], self._means[: -MEMORY_SPANS - 1]
        self._memory_s += measured_s
        self._means[-1] += (mean - self._means[-1]) * measured_s / self._memory_s
        if peak > self._peaks[-1]:
            self._peaks[-1] = peak
            self._wishes.pop("memory", None)

    def _add_cpu(self, at: float, measured_s: float, cpu: float) -> None:
        if (span := at // self._cpu_span_s) != self._cpu_span:
            if self._cpu_s:
                self._cpu.append(self._cpu_sum / self._cpu_s)
                del self._cpu[:-CPU_SPANS]
            self._cpu_span, self._cpu_s, self._cpu_sum = span, 0.0, 0.0
            self._wishes.clear()
        self._cpu_s += measured_s
        self._cpu_sum += cpu * measured_s

    @property
    def can_shrink(self) -> bool:
        return self.history_s >= self._settings.shrink_after_s

    @property
    def confidence(self) -> Confidence:
        """`low` is too little history to shrink on. `high` is half the window: by default, a whole week."""
        if not self._peaks:
            return "none"
        if not self.can_shrink:
            return "low"
        return "high" if self.history_s >= self._settings.window / 2 else "medium"

    @property
    def memory_peak(self) -> float:
        return max(self._peaks, default=0.0)

    @property
    def cpu_busy(self) -> float:
        """The cores that it uses when it is busy: the 98th percentile of its spans."""
        if not self._cpu:
            return self._cpu_sum / self._cpu_s if self._cpu_s else 0.0
        return sorted(self._cpu)[len(self._cpu) * 98 // 100]

    def wish(self, resource: Resource) -> float | None:
        """In cores or bytes. None before the first usage."""
        if resource not in self._wishes:
            if not (self._cpu_s if resource == "cpu" else self._peaks):
                return None
            amount = 1.07 * self.cpu_busy if resource == "cpu" else self._memory_wish()
            unit = _UNIT[resource]
            self._wishes[resource] = round(math.ceil(max(amount, LEAST[resource]) / unit) * unit, 3)
        return self._wishes[resource]

    def _memory_wish(self) -> float:
        peak = self.memory_peak
        return 1.05 * peak + 0.3 * (peak - sum(self._means) / len(self._means))

    def change(
        self, resource: Resource, booked: float, least: float = 0.0, most: float = math.inf
    ) -> float | None:
        """The new booking, within the bounds, if it is worth a change. It shrinks only on enough history."""
        if (wish := self.wish(resource)) is None:
            return None
        bounded = min(max(wish, least), most)
        if wish > booked * _GROW[resource] and bounded > booked:
            return bounded
        if wish < booked * _SHRINK[resource] and bounded < booked and self.can_shrink:
            return bounded
        return None
