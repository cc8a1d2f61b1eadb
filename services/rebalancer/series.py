"""CPU and memory over time: their levels just now, and running means and variances to forecast them by."""

import math

import numpy as np
from numpy.typing import NDArray

from trimtab.placement.fleet import Floats

Rows = NDArray[np.intp]

_RECENT_S = 4.0
# Samples are averaged over this long first, so that a spike of seconds hardly counts.
BUCKET_S = 60.0
# How far back persistence is learnt, and a restart recalls.
WINDOW_S = 6000.0
# A level drifts within the hour. How much it varies changes slowly, and a rare burst is seen only over hours.
_MEAN_WINDOW_S, _VARIANCE_WINDOW_S = 3000.0, 20_000.0
_BUCKETS_TO_FORECAST = 3
# The first rise of this many standard deviations is taken for a spike, and the next one is believed.
_SPIKE_DEVIATIONS = 20.0
_NOT_ZERO = math.ulp(1.0)

# A row's columns. Each of the pairs is CPU and then memory.
_AT, _THROTTLED, _CLOSED_AT, _SAMPLES, _BUCKETS = range(5)
_RECENT, _MEAN, _DEVIATION, _VARIANCE, _PEAK, _TOTAL = (slice(at, at + 2) for at in range(5, 17, 2))
_WIDTH = _TOTAL.stop


def _weights(elapsed_s: Floats, window_s: float) -> Floats:
    return np.asarray(1 - np.exp(np.maximum(elapsed_s, 0.0) / -window_s))


class Persistence:
    """How much of a deviation from the mean is still there a bucket later, learnt over the whole fleet."""

    def __init__(self) -> None:
        self.carried = self.deviated = 0.0

    def fade(self, elapsed_s: float) -> None:
        kept = math.exp(-max(elapsed_s, 0.0) / WINDOW_S)
        self.carried *= kept
        self.deviated *= kept

    @property
    def share(self) -> float:
        """Half of what was learnt: a move has to pay off for longer than one bucket."""
        return min(max(self.carried / self.deviated, 0.0), 1.0) / 2 if self.deviated else 0.0


class SeriesTable:
    """A row for each thing that is measured. No method may be given the same row twice at once."""

    def __init__(self) -> None:
        self.persistence = Persistence(), Persistence()
        self._table: Floats = np.zeros((0, _WIDTH))
        self._used = 0
        self._free: list[int] = []

    def take_row(self) -> int:
        """It means nothing until `begin`."""
        if self._free:
            return self._free.pop()
        if self._used == len(self._table):
            # In place, since no view of it outlives a method.
            self._table.resize((self._used + max(self._used // 8, 64), _WIDTH), refcheck=False)
        self._used += 1
        return self._used - 1

    def free(self, row: int) -> None:
        self._free.append(row)

    def begin(self, rows: Rows, at: Floats | float, values: Floats, *, is_mean: bool = False) -> None:
        """`is_mean` says that the values are a whole bucket's, rather than one sample."""
        block = np.zeros((len(rows), _WIDTH))
        block[:, _AT] = block[:, _CLOSED_AT] = at
        block[:, _RECENT] = block[:, _MEAN] = values
        block[:, _BUCKETS], block[:, _PEAK] = 1, _NOT_ZERO * is_mean
        self._table[rows] = block

    def add(self, rows: Rows, at: Floats, values: Floats, throttled: Floats) -> Floats:
        """Returns how much each has been throttled lately."""
        block = self._table[rows]
        weight = _weights(at - block[:, _AT], _RECENT_S)
        block[:, _AT] = at
        block[:, _THROTTLED] += weight * (throttled - block[:, _THROTTLED])
        change = values - block[:, _RECENT]
        # Memory is a level rather than a rate, so its latest reading needs no smoothing.
        change[:, 0] *= weight
        block[:, _RECENT] += change
        block[:, _TOTAL] += values
        block[:, _SAMPLES] += 1
        if (full := at - block[:, _CLOSED_AT] >= BUCKET_S).any():
            block[full] = self._closed(block[full])
        self._table[rows] = block
        return block[:, _THROTTLED]

    def _closed(self, block: Floats) -> Floats:
        average = block[:, _TOTAL] / block[:, _SAMPLES, None]
        # The very first sample stood for a whole bucket, though it was only a moment of start-up.
        first = (block[:, _BUCKETS] == 1) & (block[:, _SAMPLES] > 1) & (block[:, _PEAK.start] == 0)
        block[first, _MEAN], block[first, _PEAK] = average[first], _NOT_ZERO
        elapsed_s = block[:, _AT, None] - block[:, _CLOSED_AT, None]
        block[~first] = self._learnt(block[~first], average[~first], elapsed_s[~first])
        block[:, _CLOSED_AT], block[:, _TOTAL], block[:, _SAMPLES] = block[:, _AT], 0, 0
        return block

    def recall(self, rows: Rows, averages: Floats) -> None:
        """Takes in a bucket that was recorded before these rows began."""
        block = self._table[rows]
        block[:, _RECENT] = averages
        self._table[rows] = self._learnt(block, averages, np.array(BUCKET_S))

    def backdate(self, rows: Rows, at: float) -> None:
        """So that the next sample counts for all that is recent."""
        self._table[rows, _AT] = at

    def _learnt(self, block: Floats, average: Floats, elapsed_s: Floats) -> Floats:
        block[:, _BUCKETS] += 1
        buckets = block[:, _BUCKETS, None]
        weight, slow_weight, peak_weight = (
            np.maximum(1 / buckets, _weights(elapsed_s, window_s))
            for window_s in (_MEAN_WINDOW_S, _VARIANCE_WINDOW_S, WINDOW_S)
        )
        mean, deviation, variance, peak = (block[:, each] for each in (_MEAN, _DEVIATION, _VARIANCE, _PEAK))
        change = average - mean
        believable = np.maximum(_SPIKE_DEVIATIONS * np.sqrt(variance), peak)
        believed = (change <= believable) | (buckets <= _BUCKETS_TO_FORECAST)
        peak[:] = np.maximum(peak * (1 - peak_weight), 1.5 * change)
        carried, deviated = ((deviation * by * believed).sum(axis=0).tolist() for by in (change, deviation))
        for resource, persistence in enumerate(self.persistence):
            persistence.carried += carried[resource]
            persistence.deviated += deviated[resource]
        np.copyto(mean, mean + weight * change, where=believed)
        widened = (1 - slow_weight) * variance + slow_weight * (1 - weight) * change**2
        np.copyto(variance, widened, where=believed)
        np.copyto(deviation, average - mean, where=believed)
        return block

    def figures(self, rows: Rows, booked: Floats) -> Floats:
        """By row and resource: recent usage, the greater of that and the booking, mean, deviation, variance.

        The last three are zeros until there is enough history. The row -1 is taken to use what it booked.
        """
        block, measured = self._table[rows], (rows >= 0)[:, None]
        recent = np.where(measured, block[:, _RECENT], booked)
        has_history = measured & (block[:, _BUCKETS, None] >= _BUCKETS_TO_FORECAST)
        forecast = (block[:, each] * has_history for each in (_MEAN, _DEVIATION, _VARIANCE))
        return np.stack([recent, np.maximum(recent, booked), *forecast], axis=2)

    def figures_of(self, row: int, booked_cpu: float, booked_memory: float) -> tuple[float, ...]:
        """The same for one row, flat."""
        values = self._table[row].tolist()
        cpu, memory = values[_RECENT]
        forecast = (
            values[_MEAN.start : _VARIANCE.stop] if values[_BUCKETS] >= _BUCKETS_TO_FORECAST else [0] * 6
        )
        return cpu, max(cpu, booked_cpu), *forecast[::2], memory, max(memory, booked_memory), *forecast[1::2]
