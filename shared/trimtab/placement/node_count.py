"""How many nodes the replicas need, found by packing them as pools and compaction do."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from ..model.api.advice import NodesNeeded
from ..model.records import Allocation, Node, Workload
from ..model.traffic import EDGE
from ..model.units import Amounts, in_units
from .packing import Size, Space, size_of

# Packing takes more than linear time, so a large fleet is packed in parts.
_NODES_A_PART, _REPLICAS_A_PART = 200, 2000
# Machines of one type report sizes that differ a little.
_ALIKE = 1.03
# Only one item of this dimension fits a node: it stands for all that cannot leave one.
_ANCHOR = "#anchor"

# By allocation, what it would book instead.
Sizes = Mapping[str, Amounts]


class Records(Protocol):
    """A cluster at one moment. `placed` has one replica for each slot that is on one of the nodes."""

    workloads: dict[str, Workload]
    nodes: list[Node]

    @property
    def placed(self) -> list[Allocation]: ...


def kind_of(node: Node, labels: list[str]) -> tuple[object, ...]:
    """Equal for nodes that no workload's requirements tell apart. An edge takes work like any other."""
    features = frozenset(node.features) - {EDGE}
    return node.pool, features, bool(node.isolation_fault), *map(node.labels.get, labels)


class _Part(NamedTuple):
    """Nodes that could take each other's replicas, if they have the room."""

    nodes: list[Node]
    replicas: list[Allocation]


class NodeCounter:
    def __init__(self, records: Records) -> None:
        self._records, self._as_booked = records, dict[int, int]()
        on: dict[str | None, list[Allocation]] = defaultdict(list)
        for a in records.placed:
            on[a.node].append(a)
        names = {a.workload_id for a in records.placed}
        required = sorted(
            {label for name in names for label in records.workloads[name].spec.placement.require}
        )
        kinds: dict[object, list[Node]] = defaultdict(list)
        for node in sorted(records.nodes, key=lambda node: node.name):
            kinds[kind_of(node, required), frozenset(node.capacity)].append(node)
        self._parts: list[_Part] = []
        for nodes in kinds.values():
            replicas = sum(len(on[node.name]) for node in nodes)
            count = min(len(nodes), math.ceil(max(len(nodes) / _NODES_A_PART, replicas / _REPLICAS_A_PART)))
            for some in (nodes[first::count] for first in range(count)):
                self._parts.append(_Part(some, [a for node in some for a in on[node.name]]))
        # Small parts first, so that those which are left out are many of a kind.
        self._parts.sort(key=lambda part: len(part.nodes))

    def needed(self, sizes: Sizes, out_of_time: Callable[[], bool]) -> NodesNeeded:
        packed = as_booked = as_advised = 0
        for number, part in enumerate(self._parts):
            if packed and out_of_time():
                break
            as_advised += self._as_advised(number, sizes)
            as_booked += self._as_booked[number]
            packed += len(part.nodes)
        present = len(self._records.nodes)
        scale = present / packed if packed else 1
        return {
            "present": present,
            "as_booked": round(as_booked * scale),
            "as_advised": round(as_advised * scale),
            "complete": packed == present,
        }

    def freed_by(self, sizes: Sizes, out_of_time: Callable[[], bool]) -> int | None:
        freed = 0
        for number, part in enumerate(self._parts):
            if out_of_time():
                return None
            if any(a.id in sizes for a in part.replicas):
                freed -= self._as_advised(number, sizes) - self._as_booked[number]
        return freed

    def _as_advised(self, number: int, sizes: Sizes) -> int:
        part = self._parts[number]
        if number not in self._as_booked:
            # The way that they lie now is a packing too.
            in_use = {a.node for a in part.replicas if not self._workload(a).spec.on_every_node}
            in_use |= {node.name for node in part.nodes if node.edge_ports}
            self._as_booked[number] = min(self._pack(part, {}), len(in_use))
        before = self._as_booked[number]
        changes = [
            new - a.resources[name] for a in part.replicas for name, new in sizes.get(a.id, {}).items()
        ]
        if not any(changes):
            return before
        # The packer's luck must not make shrinking cost a node, or growing free one.
        after = self._pack(part, sizes)
        return min(after, before) if max(changes) <= 0 else max(after, before) if min(changes) >= 0 else after

    def _workload(self, replica: Allocation) -> Workload:
        return self._records.workloads[replica.workload_id]

    def _pack(self, part: _Part, sizes: Sizes) -> int:
        rules, loose = {_ANCHOR: 1}, []
        anchors = {node.name: Counter({_ANCHOR: 1}) for node in part.nodes if node.edge_ports}
        room = {node.name: Counter(in_units(node.capacity)) for node in part.nodes}
        counts = Counter(a.workload_id for a in part.replicas)
        own_rules = {}
        for name, count in counts.items():
            workload = self._records.workloads[name]
            own = size_of(workload, workload.spec)[1]
            own_rules[name] = {rule: n for rule, n in own.items() if n < count or workload.spec.ports}
            rules |= own_rules[name]
        for a in part.replicas:
            spec, node = self._workload(a).spec, a.node or ""
            size = in_units({**a.resources, **sizes.get(a.id, {})})
            if spec.on_every_node:
                room[node].subtract(size)
                continue
            size |= dict.fromkeys(own_rules[a.workload_id], 1)
            has_data = (spec.pins or a.image_volumes) and spec.disruption.carry != "always"
            if has_data or spec.disruption.move == "never":
                anchors.setdefault(node, Counter({_ANCHOR: 1})).update(size)
            else:
                loose.append(size)
        return _fill(part.nodes, {name: {**each, **rules} for name, each in room.items()}, anchors, loose)


def _fill(nodes: list[Node], room: Mapping[str, Size], anchors: Mapping[str, Size], loose: list[Size]) -> int:
    """Nodes of one size at a time, the largest first. What is left over gets more of the largest."""
    space = Space([*anchors.values(), *loose, {"memory": 1}])
    alike: dict[object, list[str]] = defaultdict(list)
    for node in sorted(
        nodes, key=lambda node: (-node.capacity.get("memory", 0), -node.capacity.get("cpu", 0))
    ):
        alike[tuple(round(math.log(n or 1e-9, _ALIKE)) for _, n in sorted(node.capacity.items()))].append(
            node.name
        )
    sorts = [
        (names, np.min([space.vector(room[n]) for n in names], axis=0).clip(0)) for names in alike.values()
    ]
    left, used = [space.vector(size) for size in loose], 0
    for number, (names, capacity) in enumerate(sorts):
        own = [space.vector(anchors[name]).clip(0, capacity) for name in names if name in anchors]
        fits = [bool((item <= capacity).all()) for item in left]
        items = own + [item for item, fit in zip(left, fits, strict=True) if fit]
        left = [item for item, fit in zip(left, fits, strict=True) if not fit]
        if not items:
            continue
        table = np.array(items)
        bins = space.pack(table, capacity)
        if len(bins) > len(names):
            # Kept are those with an anchor, then those with what fits no smaller node, then the fullest.
            smaller = np.max([each for _, each in sorts[number + 1 :]] or [capacity], axis=0)
            is_large, load = (table > smaller).any(axis=1), (table / np.maximum(capacity, 1)) @ space.scored
            bins.sort(key=lambda rows: (min(rows) >= len(own), not is_large[rows].any(), -load[rows].sum()))
        used += len(bins[: len(names)])
        left += (items[row] for rows in bins[len(names) :] for row in rows)
    largest = sorts[0][1]
    return used + (len(space.pack(np.array(left).clip(0, largest), largest)) if left else 0)
