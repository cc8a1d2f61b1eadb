"""What the ledger says of the workloads that are to be advised on."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from trimtab.ledger.view import View
from trimtab.model.names import lineage
from trimtab.model.records import Allocation, Booking, Node, Version, Workload
from trimtab.model.units import from_units, to_units
from trimtab.placement.node_count import kind_of
from trimtab.placement.prospects import Prospects
from trimtab.queries.shares import TenantTotals
from trimtab.queries.slots import meets_requirements

MOST_WORKLOADS, MOST_SLOTS = 5000, 100_000


class Records:
    """A copy of what one caller sees. Records are frozen, so a thread may read it while the view moves on."""

    def __init__(self, view: View, sees: Callable[[str], bool]) -> None:
        self._sees, self._allocations = sees, list(view.allocations.values())
        self.workloads, self.versions = dict(view.workloads), dict(view.versions)
        self.bookings = dict(view.bookings)
        self.nodes = [node for node in view.nodes.values() if node.state not in ("lost", "drained")]
        self._new_nodes = list(view.derived(Prospects).view.nodes.values())
        # By tenant and resource, in units.
        self._left_of_limits = {
            (path, name): to_units(name, limit) - view.derived(TenantTotals).committed(path, name)
            for path, tenant in view.tenants.items()
            for name, limit in tenant.spec.limit.items()
        }

    @cached_property
    def placed(self) -> list[Allocation]:
        """One for each slot that has a node: what a rollout or a move adds is gone again soon."""
        return [
            a
            for a in self._allocations
            if a.node and a.holds_slot and not a.canary and self._sees(a.tenant)
            if (workload := self.workloads.get(a.workload_id)) and workload.uid == a.uid
        ]

    @cached_property
    def _kinds_of_node(self) -> list[Node]:
        required = sorted({label for w in self.workloads.values() for label in w.spec.placement.require})
        return list(
            {
                (*kind_of(node, required), *node.capacity.items()): node
                for node in self.nodes + self._new_nodes
            }.values()
        )

    def most_on_a_node(self, workload: Workload, resource: str, wished: float) -> float:
        """The wish, or else the size of the largest node that it may use, a pool's new one too."""
        sizes = [0.0]
        for node in self._kinds_of_node:
            if meets_requirements(workload, node):
                sizes.append(node.capacity.get(resource, 0))
                if sizes[-1] >= wished:
                    return wished
        return max(sizes) or wished

    def most_under_limits(self, subject: "Subject", resource: str) -> tuple[float, str]:
        """What each of its replicas could book, or books already, and whose limit says so."""
        workload, replicas = subject.workload, subject.replicas
        limited = (path for path in lineage(workload.tenant) if (path, resource) in self._left_of_limits)
        if not (whose := min(limited, key=lambda path: self._left_of_limits[path, resource], default="")):
            return math.inf, ""
        own = sum(to_units(resource, a.resources[resource]) for a in replicas)
        count = max(len(replicas), workload.replicas if workload.spec.keeps_a_count else 0, 1)
        each = (self._left_of_limits[whose, resource] + own) // count
        each -= each % 2**20 * (resource == "memory")
        return max(from_units(resource, each), workload.spec.resources[resource]), whose

    def subjects(self, only: str | None) -> tuple[list["Subject"], int]:
        """Those that book most, and how many others there are."""
        subjects = {
            name: Subject(workload)
            for name, workload in self.workloads.items()
            if only in (None, name) and self._sees(workload.tenant)
            if not (workload.run or workload.framework)
        }
        for a in self.placed:
            if subject := subjects.get(a.applied_id):
                subject.replicas.append(a)
        parts: list[Version | Booking] = [*self.versions.values(), *self.bookings.values()]
        for record in parts:
            if (subject := subjects.get(record.workload_id)) and record.uid == subject.workload.uid:
                subject.take(record)
        ranked = sorted(subjects.values(), key=lambda s: -sum(a.resources["memory"] for a in s.replicas))
        _share_out_slots(ranked[:MOST_WORKLOADS])
        return ranked[:MOST_WORKLOADS], max(0, len(ranked) - MOST_WORKLOADS)


@dataclass
class Subject:
    workload: Workload
    replicas: list[Allocation] = field(default_factory=list)
    versions: dict[int, Version] = field(default_factory=dict)
    bookings: dict[str, Booking] = field(default_factory=dict)
    # The slots whose history is read. "" is the average replica.
    read: list[str] = field(default_factory=list)

    def take(self, record: Version | Booking) -> None:
        if isinstance(record, Version):
            self.versions[record.version] = record
        else:
            self.bookings[record.slot] = record

    @cached_property
    def slots(self) -> list[str]:
        """Those that run, or else those that would: one that sleeps wakes in slot 0."""
        spec = self.workload.spec
        if self.replicas and not (spec.runs_to_completion or spec.slots):
            return list(dict.fromkeys(a.slot for a in self.replicas))
        if spec.on_every_node:
            return [""]
        return list(spec.slots or map(str, range(min(max(1, self.workload.replicas), MOST_SLOTS))))


def _share_out_slots(subjects: list[Subject]) -> None:
    """One each, and then all of their slots to the first, since a workload shrinks only if all are read."""
    left = MOST_SLOTS - len(subjects)
    for subject in subjects:
        subject.read = subject.slots[: 1 + left]
        left -= len(subject.read[1:])
