"""Why a replica waits, other than for room. It is not placed then, and no pool grows for it."""

from ..ledger.view import View
from ..model.reasons import DataWhy, Reason, Why
from ..model.records import Allocation, Slot, Transfer, Volume, Workload
from .slots import failures_of
from .start_order import awaited
from .transfers import under_way
from .volumes import group_volume_of, pinned_to, pins, volume_of


def occupied_slots(view: View, workload: Workload) -> set[str]:
    """Slots in which a waiting replica must let an earlier process end first.

    They go by name, so that a deleted workload's last process holds up its successor too.
    """
    one_copy = workload.spec.move != "start-first" or workload.spec.on_every_node
    live = view.live_of[workload.workload_id]
    waiting = view.waiting_of[workload.workload_id]
    following = {
        a.slot for a in waiting if a.follows or (volume_of(view, a) and not a.canary and pins(view, a))
    }
    if not one_copy and not following:
        return set()
    return {
        a.slot for a in live if a.state != "pending" and (one_copy or a.slot in following) and not a.canary
    }


def slots_apart(view: View, workload: Workload) -> set[str]:
    """Those with a memory or data of their own, whose replicas are therefore not like any other."""
    own: tuple[Slot | Volume | Transfer, ...] = (
        *view.slots_of[workload.workload_id],
        *view.volumes_of[workload.applied_id],
        *view.transfers_of[workload.applied_id],
    )
    return {record.slot for record in own}


def cut_off_on(view: View, allocation: Allocation) -> str | None:
    """The lost node on which the slot may still run, also as a deleted workload's of the same name."""
    if not view.slots_cut_off.groups:
        return None
    slots = view.slots_cut_off[f"{allocation.workload_id}/{allocation.slot}"]
    return min((slot.waits_for or "" for slot in slots), default=None)


def has_completed(view: View, allocation: Allocation) -> bool:
    """Its slot's last process succeeded though it was told to stop. The scaler is about to withdraw it."""
    slot = view.slot_of(allocation)
    return slot is not None and slot.outcome == "complete"


def is_shut_in(view: View, workload: Workload, allocation: Allocation) -> bool:
    """Whether its replacement could run only on its own node, and that takes no work."""
    spec, node = workload.spec, view.nodes.get(allocation.node or "")
    if not node or node.takes_work:
        return False
    return spec.stays_on_its_node or pinned_to(view, allocation, spec) is not None


def held_back(view: View, allocation: Allocation, occupied: set[str], now: float) -> Reason | None:
    if allocation.slot in occupied:
        return Why.predecessor_running()
    if has_completed(view, allocation):
        return Why.predecessor_completed()
    if node := cut_off_on(view, allocation):
        return Why.predecessor_on_lost_node(node=node)
    if (volume := volume_of(view, allocation)) and volume.deleting:
        return Why.volume_being_deleted(node=volume.node)
    # A restore may come before the slot has any volume to close.
    transfer = under_way(view, allocation.applied_id, allocation.slot) if view.transfers else None
    if (volume and volume.closed_by) or (transfer and transfer.phase == "stopping"):
        return DataWhy.data_in_transit()
    if view.volumes and (shared := group_volume_of(view, view.spec_of(allocation))) and shared.deleting:
        return Why.volume_being_deleted(node=shared.node)
    # A job's own replicas and its runs have the same slots, and so the same data.
    if not allocation.run and any(run.exclusive for run in view.running_runs_of[allocation.workload_id]):
        return Why.run_in_progress()
    if why := awaited(view, view.version_of(allocation)):
        return why
    failures = failures_of(view, allocation, allocation.digest)
    if failures and failures.not_before > now:
        return Why.backing_off(failures=failures.failures, why=failures.reason)
    return None
