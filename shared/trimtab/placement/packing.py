"""Packs items of several dimensions into as few equal bins as it can, by greedy rules and then a search."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import groupby, product

import numpy as np

from trimtab.model.records import Workload
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.units import in_units, to_units

from .fleet import Floats, Ints, Mask
from .squeeze import MOST_STEPS, Squeeze

# Scores shapes, given the room left in the bin and a weight for each dimension, all in fractions of a bin.
Rule = Callable[[Floats, Floats, Floats], Floats]
Size = dict[str, int]

# Begins the name of a dimension that only keeps items apart: it must fit, but is not worth filling.
_RULE = "#"

# No further greedy rule is tried once they have chosen this many items between them.
_MOST_PICKS = 10_000
# More shapes than this are dealt into parts, since each pick looks at every shape of its part.
_SHAPES_IN_A_PART = 1000
_BINS_SEARCHED = 150
_STEPS_FOR_AN_ITEM = 100

# Those that are most often best come first, since a large problem tries only the first.
_RULES: tuple[Rule, ...] = (
    lambda shapes, room, weights: -((room - shapes) ** 2 @ weights),
    lambda shapes, room, weights: shapes @ (room * weights),
    lambda shapes, room, weights: shapes @ weights,
    lambda shapes, room, weights: shapes.max(axis=1),
    lambda shapes, room, weights: shapes @ (room * weights) / (np.linalg.norm(shapes, axis=1) + 1e-9),
)


def size_of(workload: Workload, spec: WorkloadSpec, cap: int | None = None) -> tuple[Size, Size]:
    """What a replica takes, and how much every node has of the dimensions that stand for its rules."""
    rules = {f"{_RULE}port {port.host}": 1 for port in spec.ports.values() if port.host}
    if cap := cap or workload.spec.placement.max_per_node:
        rules[f"{_RULE}replicas {workload.uid}"] = cap
    return in_units(spec.resources) | dict.fromkeys(rules, 1), rules


class Space:
    """A fixed order of dimensions, in which sizes are arrays."""

    def __init__(self, sizes: Iterable[Size]) -> None:
        self.dimensions = sorted(
            {name for size in sizes for name, amount in size.items() if amount} | {"cpu"}
        )
        self.scored = np.array([not name.startswith(_RULE) for name in self.dimensions])

    def vector(self, size: Size) -> Ints:
        return np.array([size.get(name, 0) for name in self.dimensions], np.int64)

    def shares_cards(self, items: Ints) -> Mask:
        """The items that take part of a GPU. A sum says too little about those to pack them to the brim."""
        if "gpu" not in self.dimensions:
            return np.zeros(len(items), np.bool_)
        return np.asarray(items[:, self.dimensions.index("gpu")] % to_units("gpu", 1) != 0)

    def pack(self, items: Ints, capacity: Ints, *, steps: int = MOST_STEPS) -> list[list[int]]:
        """Bins as lists of row numbers. Every item must fit an empty bin. `steps` bounds the search."""
        if not len(items):
            return []
        shapes, shape_of, counts = np.unique(items, axis=0, return_inverse=True, return_counts=True)
        problem = (np.asarray(each, np.int64).tobytes() for each in (shapes, counts, capacity, self.scored))
        bins = _solve(*problem, steps=0 if self.shares_cards(shapes).any() else steps)
        rows: list[list[int]] = [[] for _ in shapes]
        for row, shape in reversed(list(enumerate(shape_of.ravel()))):
            rows[shape].append(row)
        return [[rows[shape].pop() for shape in contents] for contents in bins]


def fewest_bins(items: Ints, capacity: Ints, counts: Ints | None = None) -> int:
    """No packing needs fewer. `counts` says how many there are of each item."""
    counts = np.ones(len(items), np.int64) if counts is None else counts
    capacity = np.maximum(capacity, 1)
    bounds = [(counts @ (items / capacity)).max()]
    # Count the whole (k + 1)ths of a bin that each item exceeds: a bin holds at most k of those.
    bounds += [(counts @ (np.maximum((k + 1) * items - 1, 0) // capacity)).max() / k for k in range(1, 7)]
    return max(int(np.ceil(max(bounds) - 1e-9)), int(counts.any()))


@lru_cache(maxsize=4)
def _solve(*problem: bytes, steps: int) -> list[list[int]]:
    """Bins as lists of shapes. It takes arrays as bytes, so that a repeated question costs nothing."""
    shapes, counts, capacity, scored = (np.frombuffer(each, np.int64) for each in problem)
    shapes = shapes.reshape(len(counts), -1)
    fractions = (shapes / np.maximum(capacity, 1))[:, scored.astype(np.bool_)]
    bins, parts = list[list[int]](), -(-len(shapes) // _SHAPES_IN_A_PART)
    for first in range(parts):
        part = slice(first, None, parts)
        packed = _greedy(shapes[part], fractions[part], counts[part], capacity, _MOST_PICKS // parts)
        bins += ([first + shape * parts for shape in contents] for contents in packed)
    spare = len(bins) - fewest_bins(shapes, capacity, counts)
    # Items that are all alike pack only one way.
    if steps and spare > 0 and len(shapes) > 1:
        return _squeezed(bins, shapes, fractions.mean(axis=1), capacity, spare, steps)
    return bins


def _greedy(shapes: Ints, fractions: Floats, counts: Ints, capacity: Ints, picks: int) -> list[list[int]]:
    fewest, attempts = fewest_bins(shapes, capacity, counts), []
    for rule, by_demand in product(_RULES, (False, True)):
        attempts.append(bins := _fill(shapes, fractions, counts.copy(), capacity, rule, by_demand))
        picks -= sum(len(contents) for contents, _ in groupby(bins))
        if len(bins) <= fewest or picks <= 0:
            break
    return min(attempts, key=len)


def _squeezed(
    bins: list[list[int]], shapes: Ints, weights: Floats, capacity: Ints, spare: int, steps: int
) -> list[list[int]]:
    """The same items in up to `spare` fewer bins. Only the lightest bins take part."""
    weight_of = weights.tolist()
    bins = sorted(bins, key=lambda contents: -sum(weight_of[shape] for shape in contents))
    settled, loose = bins[:-_BINS_SEARCHED], bins[-_BINS_SEARCHED:]
    items = np.concatenate(loose)
    homes = np.repeat(np.arange(len(loose)), [len(contents) for contents in loose])
    room, steps = np.tile(capacity, (len(loose), 1)), min(steps, _STEPS_FOR_AN_ITEM * len(items))
    squeeze = Squeeze(shapes[items], weights[items], room, homes, steps)
    for _ in range(min(spare, len(loose) - fewest_bins(shapes[items], capacity))):
        if not any(squeeze.empty(row) for row in squeeze.lightest_first()):
            break
    return settled + [items[squeeze.homes == row].tolist() for row in np.unique(squeeze.homes)]


def _fill(
    shapes: Ints, fractions: Floats, left: Ints, capacity: Ints, rule: Rule, by_demand: bool
) -> list[list[int]]:
    """One bin at a time: the largest item, then whatever scores best until nothing more fits."""
    bins: list[list[int]] = []
    while left.any():
        demand = left @ fractions
        weights = (demand / max(demand.max(), 1e-9)) ** 2 if by_demand else np.ones(len(demand))
        room, room_fraction, contents = capacity.copy(), np.ones(len(demand)), list[int]()
        fitting = np.flatnonzero(left)
        while len(fitting):
            choice = fractions[fitting]
            scores = rule(choice, room_fraction, weights) if contents else choice @ weights
            shape = int(fitting[scores.argmax()])
            contents.append(shape)
            left[shape] -= 1
            room -= shapes[shape]
            room_fraction -= fractions[shape]
            fitting = fitting[(left[fitting] > 0) & (shapes[fitting] <= room).all(axis=1)]
        # Many replicas of few workloads make the same bin over and over.
        used, each = np.unique(contents, return_counts=True)
        again = int((left[used] // each).min())
        left[used] -= again * each
        bins += [contents] * (1 + again)
    return bins
