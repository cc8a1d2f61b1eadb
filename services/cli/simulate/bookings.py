"""Right-sizing in a simulation: the usage and sizes that it starts from, and the nodes that it needs."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, Protocol, cast

from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.advice import NodesNeeded
from trimtab.model.errors import BadInput
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Booking, Kill, Workload
from trimtab.model.units import Amounts
from trimtab.placement.node_count import NodeCounter
from trimtab.queries.bookings import applied_for
from trimtab.simulation.scenario import Running
from trimtab.simulation.world import World
from trimtab.usage.estimator import RESOURCES, Estimator, Step

# Of up to 200 nodes each. The rest of a larger fleet is taken to pack as well as these.
_MOST_PARTS_PACKED = 20


class _Learning(Protocol):
    """The scaler's memory of usage, which in a real cluster is filled from the recorder's history."""

    def know(self, applied: Workload, slot: str, steps: Iterable[Step], now: float) -> None: ...

    def estimator_of(self, applied: Workload, slot: str) -> Estimator | None: ...


class Past:
    """A scenario's `history`."""

    def __init__(self, world: World, history: Mapping[str, list[list[float]]]) -> None:
        self._world, self._history, self._began = world, history, world.now
        self._told: set[tuple[str, str]] = set()

    @property
    def _scaler(self) -> _Learning | None:
        driver = self._world.drivers.get("scaler")
        return cast(Any, driver.policy).rightsizer.learning if driver else None

    def tell_scaler(self) -> None:
        """Each slot's, once it is right-sized and has a node."""
        view = self._world.view
        if not (self._history and view.rightsized.groups and (scaler := self._scaler)):
            return
        for a in view.live_on.all():
            name = a.applied_id
            if name in view.rightsized.groups and (name, a.slot) not in self._told:
                rows = self._history.get(f"{name}:{a.slot}") or self._history.get(name)
                if rows and (applied := applied_for(view, a)):
                    self._told.add((name, a.slot))
                    steps = sorted(Step(self._began - row[0], *row[1:]) for row in rows)
                    scaler.know(applied, a.slot, steps, self._world.now)

    def too_short_for(self, replicas: Iterable[Allocation]) -> int:
        """How many of the right-sized ones cannot shrink yet."""
        view, scaler, short = self._world.view, self._scaler, 0
        for a in replicas:
            if scaler and (applied := applied_for(view, a)) and applied.spec.rightsize:
                estimator = scaler.estimator_of(applied, a.slot)
                short += not (estimator and estimator.can_shrink)
        return short


def of(allocation: Allocation) -> Amounts:
    return {name: allocation.resources[name] for name in RESOURCES}


def already_learnt(draft: Draft, applied: Workload, slot: str, entry: Running) -> Amounts:
    """What a replica that is running at the start books."""
    spec, needs = applied.spec, entry.needs_memory
    given = [*entry.resources, *["memory"] * bool(needs)]
    if fixed := [name for name in given if name not in spec.rightsized]:
        raise BadInput(f"{applied.workload_id} does not right-size {fixed[0]!r}, so its document gives that")
    resources = spec.resources | entry.resources
    if given:
        booking = Booking(
            tenant=applied.tenant,
            workload=applied.workload,
            uid=applied.uid,
            slot=slot,
            resources={name: resources[name] for name in spec.rightsized},
            start={name: spec.resources[name] for name in spec.rightsized},
            kill=Kill(at=draft.now, floor=needs, before=needs) if needs else None,
        )
        draft.write("rebook", "running", Why.in_scenario(), booking)
    return resources


class Census:
    """The nodes and their replicas at one moment."""

    def __init__(self, view: View) -> None:
        self.workloads = dict(view.workloads)
        self.nodes = [node for node in view.nodes.values() if node.state not in ("lost", "drained")]
        self.placed = [
            a
            for node in self.nodes
            for a in view.live_on[node.name]
            if a.holds_slot and not a.canary and view.workload_of(a)
        ]

    def booked(self) -> tuple[float, float]:
        cpu, memory = (sum(a.resources[name] for a in self.placed) for name in RESOURCES)
        return round(cpu, 3), memory

    def nodes_needed(self) -> NodesNeeded:
        """If the replicas were packed as tightly as pools do it, whether or not the nodes are in one."""
        packed = count(1)
        return NodeCounter(self).needed({}, lambda: next(packed) >= _MOST_PARTS_PACKED)
