"""Packs items of several dimensions into as few equal bins as it can find, by trying several greedy rules."""

from collections.abc import Callable, Iterable

import numpy as np

from trimtab.model.records import Workload
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.units import in_units

from .fleet import Floats, Ints

# Scores shapes, given the room left in the bin and a weight for each dimension, all in fractions of a bin.
Rule = Callable[[Floats, Floats, Floats], Floats]
Size = dict[str, int]

# Begins the name of a dimension that only keeps items apart: it must fit, but is not worth filling.
_RULE = "#"

_RULES: tuple[Rule, ...] = (
    lambda shapes, room, weights: shapes @ weights,
    lambda shapes, room, weights: shapes.max(axis=1),
    lambda shapes, room, weights: shapes @ (room * weights),
    lambda shapes, room, weights: -((room - shapes) ** 2 @ weights),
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

    def pack(self, items: Ints, capacity: Ints) -> list[list[int]]:
        """Bins as lists of row numbers. Every item must fit an empty bin."""
        shapes, shape_of, counts = np.unique(items, axis=0, return_inverse=True, return_counts=True)
        fractions = (shapes / np.maximum(capacity, 1))[:, self.scored]
        fewest = int(np.ceil((counts @ (shapes / np.maximum(capacity, 1))).max() - 1e-9))
        attempts = []
        for rule in _RULES:
            for by_demand in (False, True):
                attempts.append(_fill(shapes, fractions, counts.copy(), capacity, rule, by_demand))
            if min(map(len, attempts)) <= fewest:
                break
        rows: list[list[int]] = [[] for _ in shapes]
        for row, shape in reversed(list(enumerate(shape_of.ravel()))):
            rows[shape].append(row)
        return [[rows[shape].pop() for shape in contents] for contents in min(attempts, key=len)]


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
            scores = (rule if contents else _RULES[0])(fractions[fitting], room_fraction, weights)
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
