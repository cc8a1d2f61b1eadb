"""What one slot should book, learnt from what it has used. `advise` and `rightsize` both ask this.

Usage is kept in spans of time that are parts of `rightsize.window`, so it hardly matters whether it comes
every second or as the recorder's steps. It ages as new spans follow it: a pause forgets nothing.
The constants were chosen on public traces, as docs/reference/benchmarks.md describes.
"""

import math
from array import array
from typing import Literal, NamedTuple

import numpy as np

from ..model.settings import RightsizeSettings

Resource = Literal["cpu", "memory"]
RESOURCES: tuple[Resource, ...] = ("cpu", "memory")
Confidence = Literal["none", "low", "medium", "high"]

# By default, memory in spans of six hours for two weeks, and CPU in spans of five minutes for three days.
MEMORY_SPANS, CPU_SPANS_A_WINDOW, CPU_SPANS = 56, 4032, 864
_BUSY_PERCENTILE = 98
_UNIT: dict[Resource, float] = {"cpu": 0.001, "memory": 2**20}
# A wish is worth a change when it is so many times the booking.
_GROW: dict[Resource, float] = {"cpu": 1.05, "memory": 1.025}
_SHRINK: dict[Resource, float] = {"cpu": 0.8, "memory": 0.85}
# A nearly idle replica's CPU varies by large factors, and by amounts that nobody would miss.
_NEGLIGIBLE: dict[Resource, float] = {"cpu": 0.02, "memory": 0}
# A longer silence between two samples is a gap, not usage.
_LONGEST_SAMPLE_S = 3600.0
# A span's cores are kept in two bytes, on a scale that is good to 0.02% up to 8,000 cores.
_LEVELS_AN_E, _TOP_LEVEL = 4096, 2**16 - 1
_MOST_BYTES = 2.0**60


def memory_after_kill(seen: float) -> int:
    """What to book when nothing says how much more than this was needed."""
    return int(max(seen * 1.25, seen + 64 * 2**20) // 2**20 * 2**20)


class Step(NamedTuple):
    """A step of the recorded history, in cores and bytes."""

    start: float
    step_s: float
    measured_s: float
    cpu: float
    cpu_peak: float
    memory: float
    memory_peak: float


class _Memory:
    """Running short of it kills, so it goes by peaks."""

    __slots__ = ("means", "measured_s", "peaks", "span", "span_s", "wished")

    def __init__(self, span_s: float) -> None:
        self.span_s, self.span, self.measured_s = span_s, -math.inf, 0.0
        self.peaks, self.means = array("f"), array("f")
        self.wished: float | None = None

    def add(self, at: float, measured_s: float, mean: float, peak: float) -> None:
        # Neighbouring nodes' clocks, or a recorded step and the first sample, may differ a little.
        if (span := at // self.span_s) not in (self.span, self.span - 1):
            self.span, self.measured_s, self.wished = span, 0.0, None
            self.peaks.append(0.0)
            self.means.append(0.0)
            del self.peaks[: -MEMORY_SPANS - 1], self.means[: -MEMORY_SPANS - 1]
        self.measured_s += measured_s
        self.means[-1] += (min(mean, _MOST_BYTES) - self.means[-1]) * measured_s / self.measured_s
        if peak > self.peaks[-1] or len(self.peaks) == 1:
            self.reach(peak)

    def reach(self, peak: float) -> None:
        self.peaks[-1], self.wished = max(self.peaks[-1], min(peak, _MOST_BYTES)), None

    def wish(self) -> float | None:
        if self.wished is None and self.peaks:
            highest = sorted(self.peaks)[-2:]
            closed = self.means[:-1] or self.means
            mean, peak, repeated = sum(closed) / len(closed), highest[-1], highest[0]
            # A spike that has come twice is likely to be outdone, and one that came once much less so.
            margin = 0.06 * peak + 0.05 * max(peak - mean, 0) + 0.28 * max(repeated - mean, 0)
            self.wished = _rounded(max(peak + margin + 2**20, 16 * 2**20), "memory")
        return self.wished


class _Cpu:
    """Running short of it only slows, so it goes by a percentile of the spans' means."""

    __slots__ = ("level", "levels", "open_cores_s", "open_s", "span_s", "wished")

    def __init__(self, span_s: float) -> None:
        self.span_s, self.open_s, self.open_cores_s = span_s, 0.0, 0.0
        self.levels = array("H")
        self.level: int | None = None
        self.wished: float | None = None

    def add(self, measured_s: float, mean: float, peak: float) -> None:
        self.open_s += measured_s
        self.open_cores_s += mean * measured_s
        if not (spans := min(int(self.open_s / self.span_s + 0.01), CPU_SPANS)):
            return
        cores = self.open_cores_s / self.open_s
        self.open_s = self.open_cores_s = 0.0
        level = _level(cores)
        if spans == 1:
            self._close(level)
            return
        # A long step hides its busiest spans. Its peak may have lasted a second, so it only bounds them.
        busiest = _level(max(cores, min(peak, cores * (1 + 0.03 * math.log2(spans) ** 1.5))))
        count = 1 + spans // 32
        self.levels += array("H", [level]) * (spans - count) + array("H", [busiest]) * count
        del self.levels[:-CPU_SPANS]
        self.level = self.wished = None

    def _close(self, level: int) -> None:
        """Most spans come and go below the percentile, and leave it as it is."""
        self.levels.append(level)
        known = self.level
        if len(self.levels) > CPU_SPANS:
            gone = self.levels.pop(0)
            stays = known is not None and (gone == level or max(gone, level) < known)
        else:
            same_rank = _above(len(self.levels)) == _above(len(self.levels) - 1)
            stays = known is not None and level <= known and same_rank
        if not stays:
            self.level = self.wished = None

    def busy(self) -> float:
        if not self.levels:
            return self.open_cores_s / self.open_s if self.open_s else 0.0
        if self.level is None:
            place = len(self.levels) - 1 - _above(len(self.levels))
            self.level = int(np.partition(np.frombuffer(self.levels, np.uint16), place)[place])
        return math.expm1(self.level / _LEVELS_AN_E) * _UNIT["cpu"]

    def wish(self) -> float | None:
        if self.wished is not None or not (self.levels or self.open_s):
            return self.wished
        wished = _rounded(1.03 * self.busy() + 0.02, "cpu")
        self.wished = wished if self.levels else None
        return wished


def _level(cores: float) -> int:
    return round(min(math.log1p(max(cores, 0.0) / _UNIT["cpu"]) * _LEVELS_AN_E, _TOP_LEVEL))


def _above(spans: int) -> int:
    return spans - 1 - spans * _BUSY_PERCENTILE // 100


def _rounded(amount: float, resource: Resource) -> float:
    return round(math.ceil(amount / _UNIT[resource]) * _UNIT[resource], 3)


class Estimator:
    __slots__ = ("_cpu", "_interval_s", "_memory", "_settings", "at", "history_s")

    def __init__(self, settings: RightsizeSettings) -> None:
        self._settings = settings
        self._memory = _Memory(settings.window / MEMORY_SPANS)
        self._cpu = _Cpu(settings.window / CPU_SPANS_A_WINDOW)
        # When the last usage was measured, and for how long usage has been measured in all.
        self.at, self.history_s, self._interval_s = -math.inf, 0.0, 0.0

    def add(self, at: float, cpu: float, memory: float) -> None:
        """A sample, which stands for the time since the last."""
        elapsed_s, self.at, measured_s = at - self.at, at, 0.0
        if 0 < elapsed_s < math.inf:
            # After a gap, a sample counts for no more than twice the one before it.
            measured_s = min(elapsed_s, 2 * self._interval_s)
            self._interval_s = min(elapsed_s, _LONGEST_SAMPLE_S, 2 * self._interval_s or math.inf)
        self.history_s += measured_s
        self._memory.add(at, measured_s or 1e-6, memory, memory)
        self._cpu.add(measured_s or 1e-6, cpu, cpu)

    def add_step(self, step: Step) -> None:
        """Each later than the last."""
        self.at = step.start + step.step_s
        self.history_s += step.measured_s
        spans = max(1, min(round(step.measured_s / self._memory.span_s), MEMORY_SPANS))
        for number in range(spans):
            at = step.start + (number + 0.5) * step.step_s / spans
            self._memory.add(at, step.measured_s / spans, step.memory, step.memory_peak)
        self._cpu.add(step.measured_s, step.cpu, step.cpu_peak)

    def needed(self, memory: float) -> None:
        """It needed this much just now, whatever the samples say: it was killed there."""
        if not self._memory.peaks:
            self._memory.add(0.0, 1e-6, memory, memory)
        self._memory.reach(memory)

    @property
    def _known_s(self) -> float:
        """What runs now and then, such as a nightly job, is known by how often it has been seen."""
        return max(self.history_s, (len(self._memory.peaks) - 2) * self._memory.span_s / 2)

    @property
    def can_shrink(self) -> bool:
        return self._known_s >= self._settings.shrink_after_s

    @property
    def confidence(self) -> Confidence:
        """`low` is too little history to shrink on. `high` is half the window: by default, a whole week."""
        if not self._memory.peaks:
            return "none"
        if not self.can_shrink:
            return "low"
        return "high" if self._known_s >= self._settings.window / 2 else "medium"

    @property
    def memory_peak(self) -> float:
        return max(self._memory.peaks, default=0.0)

    @property
    def cpu_busy(self) -> float:
        """The cores that it uses when it is busy: the 98th percentile of its spans."""
        return self._cpu.busy()

    def wish(self, resource: Resource) -> float | None:
        """In cores or bytes. None before the first usage."""
        return self._cpu.wish() if resource == "cpu" else self._memory.wish()

    def change(
        self, resource: Resource, booked: float, least: float = 0.0, most: float = math.inf
    ) -> float | None:
        """The new booking, within the bounds, if it is worth a change. It shrinks only on enough history."""
        if (wish := self.wish(resource)) is None:
            return None
        if wish > booked * _GROW[resource]:
            # Not for CPU before its first whole span: starting up is not load.
            is_known = resource == "memory" or self._cpu.levels
            return bounded if is_known and (bounded := min(max(wish, least), most)) > booked else None
        if wish < booked * _SHRINK[resource] - _NEGLIGIBLE[resource] and self.can_shrink:
            return bounded if (bounded := min(max(wish, least), most)) < booked else None
        return None
