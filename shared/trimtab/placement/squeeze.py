"""A local search that empties bins which no greedy rule can, by letting their items displace others.

An item that is out takes a free place, or that of one or two items which together weigh less. Whatever is out
gains weight, so the awkward items end up placed and the easy ones look for the gaps.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from .fleet import Floats, Ints, Mask

# One weight can grow at every step, and a float holds this gain to the power of 24,000.
MOST_STEPS = 15_000
_GAIN = 1.03
# How many of a bin's items may be displaced. A fuller bin offers others each time that it changes.
_OFFERED = 6
# A step that compares more numbers than this counts as several, so that steps stand for time.
_NUMBERS_IN_A_STEP = 20_000
_ITEMS_IN_A_STEP = 20


class Squeeze:
    """`homes` is always a whole packing. All attempts draw on the same `steps`."""

    def __init__(
        self,
        sizes: Ints,
        weights: Floats,
        room: Ints,
        homes: Ints,
        steps: int,
        allowed: Callable[[int], Mask] | None = None,
    ) -> None:
        """`room` has a row for each bin, as if empty. `allowed` gives the bins that an item may enter."""
        self.homes, self.steps, self._allowed = homes.copy(), min(steps, MOST_STEPS), allowed
        self.open = np.ones(len(room), np.bool_)
        binding = sizes.sum(axis=0) > room.min(axis=0)
        # Without any, a closed bin would seem to have room.
        binding[0] = True
        # A last item of no size and no weight fills up the offers of bins that hold few.
        self._nothing = len(sizes)
        self._sizes, self._room = np.pad(sizes[:, binding], ((0, 1), (0, 0))), room[:, binding]
        self._first_weights = np.append(np.maximum(weights, 1e-6), 0.0)
        self._offered = last = min(_OFFERED, int(np.bincount(homes).max()) + 1)
        # The ways into a bin: displacing nothing, one item or two.
        pairs = [(last, last), *((a, b) for b in range(last + 1) for a in range(b))]
        self._first, self._second = np.array(pairs).T
        self._shape = self._room.shape[1], len(room), len(pairs)
        self._step = 1 + int(np.prod(self._shape)) // _NUMBERS_IN_A_STEP

    def lightest_first(self) -> list[int]:
        """The bins that are still open."""
        loads = np.bincount(self.homes, self._first_weights[:-1], len(self.open))
        return [row for row in np.argsort(loads, kind="stable").tolist() if self.open[row]]

    def empty(
        self, target: int, patience: int = MOST_STEPS, accept: Callable[[Ints], bool] | None = None
    ) -> bool:
        """Closes the bin if others take its items within `patience` steps. Otherwise nothing changes."""
        self.steps -= len(self.open) + len(self.homes) // _ITEMS_IN_A_STEP
        if self.steps <= 0:
            return False
        out, stuck, stop = self._begin(target), 0, max(self.steps - patience * self._step, 0)
        # Once nothing that is out fits anywhere, more weight will not help it.
        while stuck < len(out) and self.steps > stop:
            self.steps -= self._step
            stuck = 0 if self._place(out.popleft(), out) else stuck + 1
        if out:
            return False
        homes = self.homes.copy()
        for row, items in enumerate(self._held):
            homes[items] = row
        if accept and not accept(homes):
            return False
        self.homes, self.open[target] = homes, False
        return True

    def _begin(self, target: int) -> deque[int]:
        self._weights, self._free = self._first_weights.copy(), self._room.copy()
        np.subtract.at(self._free, self.homes, self._sizes[:-1])
        self._held: list[list[int]] = [[] for _ in self.open]
        for item, home in enumerate(self.homes.tolist()):
            self._held[home].append(item)
        # For each way into each bin: the room that it gives, and the weight that it puts out.
        self._gaps, self._costs = np.full(self._shape, -1, np.int64), np.zeros(self._shape[1:])
        out, self._held[target] = self._held[target], []
        for row in np.flatnonzero(self.open).tolist():
            if row != target:
                self._offer(row)
        return deque(sorted(out, key=lambda item: -self._weights[item]))

    def _place(self, item: int, out: deque[int]) -> bool:
        """Returns whether there was a way in at any cost."""
        fits = (self._gaps >= self._sizes[item, :, None, None]).all(axis=0)
        if self._allowed:
            fits &= self._allowed(item)[:, None]
        ways = fits.ravel().nonzero()[0]
        costs = self._costs.ravel()[ways]
        if not len(ways) or costs[cheapest := costs.argmin()] >= self._weights[item]:
            self._put_out(item, out)
            return bool(len(ways))
        row, way = divmod(int(ways[cheapest]), len(self._first))
        offered = self._on_offer(row)
        for other in offered[self._first[way]], offered[self._second[way]]:
            if other != self._nothing:
                self._held[row].remove(other)
                self._free[row] += self._sizes[other]
                self._put_out(other, out)
        self._held[row].append(item)
        self._free[row] -= self._sizes[item]
        self._offer(row)
        return True

    def _put_out(self, item: int, out: deque[int]) -> None:
        self._weights[item] *= _GAIN
        out.append(item)

    def _on_offer(self, row: int) -> list[int]:
        items = self._held[row][: self._offered]
        return items + [self._nothing] * (self._offered + 1 - len(items))

    def _offer(self, row: int) -> None:
        offered = np.array(self._on_offer(row))
        a, b = offered[self._first], offered[self._second]
        self._gaps[:, row] = (self._sizes[a] + self._sizes[b] + self._free[row]).T
        self._costs[row] = self._weights[a] + self._weights[b]
