"""One measure over time: its level just now, and a running mean and variance to forecast it by."""

import math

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


def weight_of(elapsed_s: float, window_s: float = _RECENT_S) -> float:
    return 1 - math.exp(-max(elapsed_s, 0.0) / window_s)


class Persistence:
    """How much of a deviation from the mean is still there a bucket later, learnt over the whole fleet."""

    def __init__(self) -> None:
        self.carried = self.deviated = 0.0

    def fade(self, elapsed_s: float) -> None:
        kept = 1 - weight_of(elapsed_s, WINDOW_S)
        self.carried *= kept
        self.deviated *= kept

    @property
    def share(self) -> float:
        """Half of what was learnt: a move has to pay off for longer than one bucket."""
        return min(max(self.carried / self.deviated, 0.0), 1.0) / 2 if self.deviated else 0.0


class Series:
    __slots__ = (
        "_buckets",
        "_closed_at",
        "_deviation",
        "_mean",
        "_peak",
        "_samples",
        "_total",
        "_variance",
        "recent",
    )

    def __init__(self, value: float, at: float, *, is_mean: bool = False) -> None:
        """`is_mean` says that the value is a whole bucket's, rather than one sample."""
        self.recent = self._mean = value
        self._variance = self._deviation = self._total = 0.0
        self._peak = math.ulp(1.0) if is_mean else 0.0
        self._closed_at, self._samples, self._buckets = at, 0, 1

    @property
    def forecast(self) -> tuple[float, float, float]:
        """The mean, the latest deviation from it, and the variance; zeros until there is enough history."""
        if self._buckets < _BUCKETS_TO_FORECAST:
            return 0.0, 0.0, 0.0
        return self._mean, self._deviation, self._variance

    def add(self, value: float, at: float, recent_weight: float, persistence: Persistence) -> None:
        self.recent += recent_weight * (value - self.recent)
        self._total += value
        self._samples += 1
        elapsed_s = at - self._closed_at
        if elapsed_s < BUCKET_S:
            return
        average = self._total / self._samples
        if self._buckets == 1 and self._samples > 1 and not self._peak:
            # The very first sample stood for a whole bucket, though it was only a moment of start-up.
            self._mean, self._peak = average, math.ulp(1.0)
        else:
            self._learn(average, elapsed_s, persistence)
        self._closed_at, self._total, self._samples = at, 0.0, 0

    def recall(self, average: float, persistence: Persistence) -> None:
        """Takes in a bucket that was recorded before this series began."""
        self.recent = average
        self._learn(average, BUCKET_S, persistence)

    def _learn(self, average: float, elapsed_s: float, persistence: Persistence) -> None:
        self._buckets += 1
        weight = max(1 / self._buckets, weight_of(elapsed_s, _MEAN_WINDOW_S))
        slow_weight = max(1 / self._buckets, weight_of(elapsed_s, _VARIANCE_WINDOW_S))
        change = average - self._mean
        believable = max(_SPIKE_DEVIATIONS * math.sqrt(self._variance), self._peak)
        self._peak = max(
            self._peak * (1 - max(1 / self._buckets, weight_of(elapsed_s, WINDOW_S))), 1.5 * change
        )
        if change > believable and self._buckets > _BUCKETS_TO_FORECAST:
            return
        persistence.carried += change * self._deviation
        persistence.deviated += self._deviation**2
        self._mean += weight * change
        self._variance = (1 - slow_weight) * self._variance + slow_weight * (1 - weight) * change**2
        self._deviation = average - self._mean
