"""Pinning slots to the nodes that have their data, and letting go of that only when told to."""

from ..ledger.draft import Draft
from ..ledger.view import View
from ..model.errors import Conflict
from ..model.image_volumes import image_volume_name, is_image_volume
from ..model.records import Allocation, Volume, Workload, replace
from ..model.spec import WorkloadSpec


def volume_of(view: View, allocation: Allocation) -> Volume | None:
    return view.volumes.get(f"{allocation.workload_id}/{allocation.slot}") if view.volumes else None


def is_for(volume: Volume | None, spec: WorkloadSpec) -> bool:
    """Whether a replica of this spec would keep data in that slot.

    Only its agent will see the image, so until then it is taken to be like the slot's last.
    """
    if spec.pins or not (volume and spec.image) or volume.image_needs_none:
        return spec.pins
    return bool({*filter(is_image_volume, volume.names)} - {*map(image_volume_name, spec.scratch)})


def pins(view: View, allocation: Allocation) -> bool:
    """Whether the replica keeps data on its node, by its document or by its image."""
    spec = view.spec_of(allocation)
    if allocation.image_volumes is not None or allocation.started_at:
        return spec.pins or bool(allocation.image_volumes)
    return is_for(volume_of(view, allocation), spec)


def would_pin(view: View, allocation: Allocation, spec: WorkloadSpec) -> bool:
    """The same for the replica's own spec, and for any other a forecast of its successor."""
    if not view.volumes:
        return spec.pins
    own = spec is view.spec_of(allocation)
    return pins(view, allocation) if own else is_for(volume_of(view, allocation), spec)


def shares_data(view: View, allocation: Allocation, spec: WorkloadSpec) -> bool:
    """Whether a replica of that spec would need the data that this one keeps."""
    return bool(view.volumes) and pins(view, allocation) and would_pin(view, allocation, spec)


def stops_first(view: View, allocation: Allocation, spec: WorkloadSpec) -> bool:
    """Whether the replica must be gone before one of that spec starts in its slot."""
    return spec.stops_first or shares_data(view, allocation, spec)


def canaries_run_beside(view: View, workload: Workload) -> bool:
    """Work that never runs a second copy has its canaries take the place of replicas."""
    spec = workload.spec
    if spec.type != "service" or spec.move != "start-first":
        return False
    return not any(a.holds_slot and shares_data(view, a, spec) for a in view.live_of[workload.workload_id])


def user_of(view: View, volume: Volume) -> Allocation | None:
    there = (a for a in view.live_of[volume.workload_id] if (a.slot, a.node) == (volume.slot, volume.node))
    return next((allocation for allocation in there if pins(view, allocation)), None)


def pinned_to(view: View, allocation: Allocation, spec: WorkloadSpec) -> str | None:
    """The only node on which the allocation's slot may run this spec, if there is one."""
    volume = volume_of(view, allocation)
    return volume.node if volume and would_pin(view, allocation, spec) else None


def new_volume(draft: Draft, allocation: Allocation) -> Volume:
    return Volume(
        tenant=allocation.tenant,
        workload=allocation.workload,
        slot=allocation.slot,
        node=allocation.node or "",
        created_at=draft.now,
    )


def pin(draft: Draft, starting: Allocation) -> list[Volume]:
    """What must be written together with an allocation that is told to start."""
    spec, volume = draft.view.spec_of(starting), volume_of(draft.view, starting)
    if not is_for(volume, spec):
        return []
    # Written even if it is unchanged, so that a deletion which races with this start is refused.
    volume = volume or new_volume(draft, starting)
    return [replace(volume, names=tuple(sorted({*volume.names, *spec.volumes})))]


def mark_used(view: View, running: Allocation) -> list[Volume]:
    """What must be written together with the report that a replica has run."""
    volume = volume_of(view, running)
    if not volume or volume.node != running.node:
        return []
    used = tuple(sorted({*volume.used, *view.spec_of(running).volumes, *(running.image_volumes or ())}))
    return [replace(volume, used=used)] if used != volume.used else []


def delete_volume(draft: Draft, volume: Volume, cause: str = "") -> None:
    """If the slot is still wanted, it then starts afresh on any node."""
    view, name = draft.view, f"{volume.workload_id} slot {volume.slot}"
    if user := user_of(view, volume):
        raise Conflict(f"{name} is {user.state} on its volume; delete the workload or the slot first")
    if volume.node not in view.nodes or not volume.names:
        reason = f"{name} is no longer tied to {volume.node}"
        draft.write("delete", "done", reason, delete=[volume], cause=cause, source=volume.node)
    elif not volume.deleting:
        draft.rely_on(view.nodes[volume.node])
        reason = f"an operator asked to delete the volume of {name}"
        draft.write(
            "delete", "running", reason, replace(volume, deleting=True), cause=cause, source=volume.node
        )


def volumes_deleted(draft: Draft, node: str, names: list[str]) -> None:
    """Their directories are gone, or their node is."""
    for name in names:
        if (volume := draft.view.volumes.get(name)) and volume.deleting and volume.node == node:
            draft.write(
                "delete", "done", "its volume is gone", delete=[volume], cause=volume.trace, source=node
            )
