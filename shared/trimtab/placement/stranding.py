"""How much a placement strands: what it leaves free that the requests seen so far could not use.

With GPUs this follows the fragmentation measure of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023),
with the mix of requests learnt from the workloads that exist.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..ledger.view import View
from ..model.records import Node, Record, Workload
from ..model.units import CARD, to_units
from .fleet import Fleet, Floats, Ints, Mask

_COMMONEST = 128
# The arrays are made again once this share of the mix is new.
_STALE = 0.02


class Shape(NamedTuple):
    cpu: int
    memory: int
    gpu: int
    require: tuple[tuple[str, tuple[str, ...]], ...]


class Mix:
    """Get it with `view.derived(Mix)`."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._counts = Counter[Shape]()
        self._changes = 0
        self._arrays: _Arrays | None = None
        for workload in view.workloads.values():
            self.update(None, workload)

    def update(self, old: Record | None, new: Record | None) -> None:
        if isinstance(old or new, Node):
            self._arrays = None
        # The end of a rollout rewrites a workload, and asks for nothing new.
        if (
            isinstance(old, Workload)
            and isinstance(new, Workload)
            and (old.version, old.replicas) == (new.version, new.replicas)
        ):
            return
        for record, sign in ((old, -1), (new, 1)):
            if isinstance(record, Workload):
                resources, require = record.spec.resources, record.spec.placement.require
                cpu, memory, gpu = (to_units(r, resources.get(r, 0)) for r in ("cpu", "memory", "gpu"))
                labels = tuple(sorted((label, tuple(values)) for label, values in require.items()))
                shape = Shape(cpu, memory, gpu, labels)
                self._counts[shape] += sign * max(record.replicas, 1)
                self._changes += max(record.replicas, 1)
                if not self._counts[shape]:
                    del self._counts[shape]

    def arrays(self) -> "_Arrays":
        fleet = self._view.derived(Fleet)
        # The first request for a GPU changes what is measured, however small a part of the mix it is.
        first_gpu = (
            self._arrays and not self._arrays.for_gpus and self._changes and any(s.gpu for s in self._counts)
        )
        if (
            not self._arrays
            or first_gpu
            or len(self._arrays.allowed) != len(fleet)
            or self._changes > _STALE * self._arrays.total
        ):
            self._arrays, self._changes = _Arrays(self._counts, fleet), 0
        return self._arrays


class _Threshold:
    """Which shapes ask for no more than each node has. Looking a row up is quicker than comparing."""

    def __init__(self, asked: list[int]) -> None:
        self._steps = np.array(sorted(set(asked)), np.int64)
        self._table: Mask = np.array(asked, np.int64) <= np.concatenate([[-1], self._steps])[:, None]

    def within(self, free: Ints) -> Mask:
        return self._table.take(self._steps.searchsorted(free, "right"), axis=0)


class _Arrays:
    def __init__(self, counts: Counter[Shape], fleet: Fleet) -> None:
        self.total = counts.total()
        self.for_gpus = bool(fleet.capacity["gpu"].any()) and any(shape.gpu for shape in counts)
        relevant = [(shape, n) for shape, n in counts.items() if shape.gpu or not self.for_gpus]
        common = sorted(relevant, key=lambda item: (-item[1], item[0]))[:_COMMONEST]
        self._cpu = _Threshold([shape.cpu for shape, _ in common])
        self._memory = _Threshold([shape.memory for shape, _ in common])
        masks = {require: _meeting(fleet, require) for require in {shape.require for shape, _ in common}}
        self.allowed: Mask = (
            np.array([masks[shape.require] for shape, _ in common], np.bool_).reshape(-1, len(fleet)).T.copy()
        )
        # Column j: how often each shape is asked for, if it wants at most `sizes[j - 1]` of GPU.
        self.sizes = np.array(sorted({shape.gpu for shape, _ in common}), np.int64)
        at_most = np.array([shape.gpu for shape, _ in common])[:, None] <= np.concatenate([[-1], self.sizes])
        self.weights = (at_most * np.array([n / self.total for _, n in common])[:, None]).astype(np.float32)
        self._column_for_part = self.sizes.searchsorted(np.arange(CARD), "right")

    def demand(self, rows: Ints, cpu: Ints, memory: Ints) -> NDArray[np.float32]:
        """For each node and size of GPU, the share of requests up to that size that its free room allows."""
        runs = self.allowed.take(rows, axis=0) & self._cpu.within(cpu) & self._memory.within(memory)
        return np.asarray(runs.astype(np.float32) @ self.weights)

    def usable_parts(self, demand: NDArray[np.float32], parts: Ints) -> Floats:
        """What is free on shared cards, weighted by the requests that could use it. A column is a node."""
        return parts * _of_each_node(demand, self._column_for_part.take(parts, mode="clip"))

    def usable_whole(self, demand: NDArray[np.float32], cards: Ints) -> Floats:
        """The same for each node's whole cards, together."""
        units = cards * CARD
        return units * _of_each_node(demand, self.sizes.searchsorted(units, "right"))


def _of_each_node(demand: NDArray[np.float32], columns: NDArray[np.intp]) -> Floats:
    return demand.take(columns + np.arange(0, demand.size, demand.shape[1])).astype(np.float64)


def _meeting(fleet: Fleet, require: tuple[tuple[str, tuple[str, ...]], ...]) -> Mask:
    meets = np.ones(len(fleet), np.bool_)
    for label, values in require:
        meets &= fleet.labelled(label, values)
    return meets


def added_stranding(view: View, asked: dict[str, int], rows: Ints) -> Floats:
    """For each of these nodes, which must fit: how much more is stranded there.

    It is counted in cards where GPUs are asked for, and otherwise in nodes.
    """
    fleet, mix = view.derived(Fleet), view.derived(Mix).arrays()
    cpu, memory = _free_room(fleet, rows)
    cpu_after, memory_after = cpu - asked.get("cpu", 0), memory - asked.get("memory", 0)
    before, after = mix.demand(rows, cpu, memory), mix.demand(rows, cpu_after, memory_after)
    if not mix.for_gpus:
        sizes = np.maximum(fleet.capacity["cpu"][rows], 1), np.maximum(fleet.capacity["memory"][rows], 1)
        stranded = (cpu / sizes[0] + memory / sizes[1]) / 2 * (1 - before[:, -1])
        left: Floats = (cpu_after / sizes[0] + memory_after / sizes[1]) / 2 * (1 - after[:, -1])
        return left - stranded

    (free, parts, whole), gpu = _free_cards(fleet, rows), asked.get("gpu", 0)
    usable: Floats = mix.usable_parts(before, parts).sum(axis=0) + mix.usable_whole(before, whole)
    if 0 < gpu < CARD:
        left = _usable_by_card(mix, after, free, parts, whole, gpu).max(axis=0)
    else:
        left = mix.usable_parts(after, parts).sum(axis=0) + mix.usable_whole(after, whole - gpu // CARD)
    return np.asarray((usable - left - gpu) / CARD)


def card_to_share(view: View, asked: dict[str, int], row: int) -> int:
    """The one on which a fraction of a GPU strands least."""
    fleet, mix, gpu = view.derived(Fleet), view.derived(Mix).arrays(), asked["gpu"]
    if not mix.for_gpus:
        return 0
    each: list[int] = fleet.cards.free[row].tolist()
    if len(different := {free for free in each if free >= gpu}) == 1:
        return each.index(*different)
    rows = np.array([row])
    cpu, memory = _free_room(fleet, rows)
    after = mix.demand(rows, cpu - asked.get("cpu", 0), memory - asked.get("memory", 0))
    return int(_usable_by_card(mix, after, *_free_cards(fleet, rows), gpu).argmax())


def _free_room(fleet: Fleet, rows: Ints) -> list[Ints]:
    return [(fleet.capacity[name] - fleet.booked[name]).take(rows) for name in ("cpu", "memory")]


def _free_cards(fleet: Fleet, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """What is free on each card, the same on shared cards alone, and how many are whole.

    A column is a node, since numpy is slow to add along short rows.
    """
    free = fleet.cards.free.take(rows, axis=0).T.copy()
    return free, free * (free < CARD), fleet.cards.whole.take(rows)


def _usable_by_card(
    mix: _Arrays, after: NDArray[np.float32], free: Ints, parts: Ints, whole: Ints, gpu: int
) -> Floats:
    """What stays usable on the node if the fraction goes on that card."""
    each_part, rest = mix.usable_parts(after, parts), np.maximum(free - gpu, 0)
    wholes_left = np.where(
        free == CARD, mix.usable_whole(after, np.maximum(whole - 1, 0)), mix.usable_whole(after, whole)
    )
    by_card = each_part.sum(axis=0) - each_part + mix.usable_parts(after, rest) + wholes_left
    # Among equals, the card that it fills best.
    return np.where(free >= gpu, by_card - rest * 1e-6, -np.inf)
