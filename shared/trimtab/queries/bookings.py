"""What a slot's next replica books: its document's `resources`, or what `rightsize` has learnt."""

from itertools import pairwise

from ..ledger.view import View
from ..model.records import NEW_SLOTS, Allocation, Booking, Workload
from ..model.spec.rightsize import Ranges
from ..model.spec.workload import WorkloadSpec
from ..model.units import Amounts, from_units, to_units
from .up_to_date import kept_versions


def sized_as(view: View, workload: Workload) -> Workload | None:
    """The applied workload whose bookings it has: for a run its parent, and for a release step none."""
    return _parent(view, workload.applied_id, workload.run) if workload.run else workload


def applied_for(view: View, allocation: Allocation) -> Workload | None:
    """The same for a replica, also once its run is over."""
    if not allocation.run:
        return view.workload_of(allocation)
    return _parent(view, allocation.applied_id, allocation.run)


def _parent(view: View, applied_id: str, run_id: str) -> Workload | None:
    parent, run = view.workloads.get(applied_id), view.runs.get(run_id)
    return parent if parent and run and run.uid == parent.uid and run.trigger != "release" else None


def raised_at(view: View, applied: Workload, resource: str) -> float | None:
    """When its document last asked for more than the version before."""
    steps = pairwise(kept_versions(view, applied))
    raises = (new for old, new in steps if new.spec.resources[resource] > old.spec.resources[resource])
    return max((version.created_at for version in raises), default=None)


def booking_of(view: View, applied: Workload, slot: str) -> Booking | None:
    return view.bookings.get(f"{applied.uid}/{slot}")


def ranges_for(applied: Workload, spec: WorkloadSpec) -> Ranges:
    """The section holds at once for every version, but a replica has the limits of its own."""
    rule = applied.spec.rightsize
    return rule.ranges(spec.limits, applied.spec.autoscale) if rule else {}


def within(resource: str, amount: float, bounds: tuple[float, float]) -> int | float:
    return from_units(resource, to_units(resource, min(max(amount, bounds[0]), bounds[1])))


def resources_for(view: View, workload: Workload, spec: WorkloadSpec, slot: str = NEW_SLOTS) -> Amounts:
    """`spec` is that of the version which the replica is to run."""
    applied = sized_as(view, workload)
    if not applied or not applied.spec.rightsize:
        return spec.resources
    records = [each for name in (slot, NEW_SLOTS) if (each := booking_of(view, applied, name))]
    resources = dict(spec.resources)
    for name, bounds in ranges_for(applied, spec).items():
        amount = written = spec.resources[name]
        learnt = next((each for each in records if name in each.resources), None)
        # What is still as it was written follows the document.
        if learnt and learnt.resources[name] != learnt.start[name]:
            # Whoever raises a figure knows something of the new version that its history does not.
            amount = max(learnt.resources[name], written if written > learnt.start[name] else 0)
            if spec.on_every_node and learnt.slot != slot and (node := view.nodes.get(slot)):
                # It has to run there, and may have learnt its size on far larger nodes.
                amount = min(amount, max(written, node.capacity.get(name, 0) / 2))
        resources[name] = within(name, amount, bounds)
    return resources


def short_of_written(view: View, workload: Workload) -> list[Allocation]:
    """The replicas that `rightsize` has left with less than `resources`, of what it sizes no longer."""
    if not view.bookings_of.count(workload.workload_id):
        return []
    fixed = [name for name in ("cpu", "memory") if name not in workload.spec.rightsized]
    return [
        a
        for a in view.live_of[workload.workload_id]
        if a.node and a.holds_slot and a.uid == workload.uid
        if any(a.resources[name] < view.spec_of(a).resources[name] for name in fixed)
    ]
