"""A lost node has returned: each process that it still runs is booked anew, to stay or to be stopped.

One that is to stop is booked too, because it holds its ports and its slot's turn until it has gone.
"""

from ..ledger.charges import slot_holders
from ..ledger.draft import Draft
from ..ledger.view import View
from ..model.messages import TaskStatus
from ..model.reasons import DataWhy, Reason, Why
from ..model.records import FINISHED, Allocation, Node, replace
from ..queries.volumes import group_volume_of, pins, volume_of
from . import lifecycle
from .completion import completed
from .limits import charge_in_full
from .volumes import pin


def take_back(draft: Draft, node: Node, tasks: list[TaskStatus]) -> None:
    """`node` is its record from while it was lost."""
    view = draft.view
    for status in sorted(tasks, key=lambda task: task.state != "complete"):
        lost = view.allocations.get(status.id)
        if not lost or lost.node != node.name or lost.state != "lost":
            continue
        if status.state == "complete":
            _completed_meanwhile(draft, lost, status.result)
        elif status.state not in FINISHED:
            _book_again(draft, node, lost, status, Why.replaced_while_lost(node=node.name))
    for lost in _unaccounted_for(view, node, {status.id for status in tasks}):
        status = TaskStatus(id=lost.id, number=lost.reported, state="stopping")
        _book_again(draft, node, lost, status, Why.not_reported_on_return(node=node.name))
    lifecycle.stop_waiting_for(draft, node.name, Why.node_returned(node=node.name), "")


def _unaccounted_for(view: View, node: Node, reported: set[str]) -> list[Allocation]:
    """What was lost with the node and may yet run: an assignment can cross the report on its way."""
    # Until its data has arrived, a carried replica is in no assignment.
    carries = (t for t in view.transfers.values() if t.target == node.name and t.phase != "done")
    reported = reported | {view.operations[each.id].replacement or "" for each in carries}
    return sorted(
        (
            a
            for a in view.finished_on[node.name]
            if a.state == "lost" and a.finished_at == node.since and not reported & {a.id, a.adopts}
        ),
        key=lambda a: a.id,
    )


def _was_told_to_stop(view: View, lost: Allocation) -> bool:
    """Under this id or a later one. The order may be on its way still, and an agent takes none back."""
    return any(
        a.lost_while_stopping and lost.id in (a.id, a.adopts) for a in view.finished_on[lost.node or ""]
    )


def _completed_meanwhile(draft: Draft, lost: Allocation, result: str | None) -> None:
    slot, workload = lifecycle.memory_of_slot(draft, lost), draft.view.workload_of(lost)
    # The rest of a gang was stopped meanwhile, and may be on its next attempt.
    if not workload or slot.outcome == "complete" or workload.spec.gang:
        return
    if done := completed(draft, workload, replace(slot, result=result), lost.digest, lost.version):
        draft.write("exit", "done", Why.completed_while_lost(node=lost.node), done, source=lost.node)


def _book_again(draft: Draft, node: Node, lost: Allocation, status: TaskStatus, why_stop: Reason) -> None:
    view = draft.view
    if not (version := view.versions.get(f"{lost.uid}/{lost.version}")):
        return
    draft.rely_on(version)
    lifecycle.single_out(draft, lost.workload_id, lost.slot)
    rivals = [
        a
        for a in view.live_of[lost.workload_id]
        if a.wanted and not a.canary and (a.uid, a.slot) == (lost.uid, lost.slot)
    ]
    slot = view.slot_of(lost)
    stays = (
        status.state != "stopping"
        and not lost.canary
        and not version.spec.gang
        and view.workload_of(lost) is not None
        and all(rival.state == "pending" for rival in rivals)
        and not (slot and slot.outcome)
    )
    if stays and _was_told_to_stop(view, lost):
        stays, why_stop = False, Why.stopping_when_lost(node=node.name)
    volume = volume_of(view, lost) if pins(view, lost) else None
    volumes = filter(None, (volume, group_volume_of(view, version.spec)))
    if stays and volume and (volume.closed_by or (volume.generation and volume.node != node.name)):
        stays, why_stop = False, DataWhy.data_superseded(node=node.name)
    if stays and any(each.deleting or each.node != node.name for each in volumes):
        stays, why_stop = False, Why.volume_deleted_while_lost(node=node.name)
    # Its quota was freed with its node, and other work may have taken that since.
    if stays and (over_limit := charge_in_full(draft, lost, rivals)):
        stays, why_stop = False, Why.not_adopted(node=node.name, why=over_limit)
    reason = Why.adopted(node=node.name) if stays else why_stop
    if stays:
        for rival in rivals:
            lifecycle.stop(draft, rival, Why.slot_taken_by_adopted(node=node.name, why=reason), "")
    running = status.state == "running"
    again = replace(
        lost,
        id=draft.new_id(),
        adopts=lost.id,
        lost_while_stopping=False,
        replaces=None,
        canary=False,
        credit=None if stays else lost.resources,
        collected_by=None,
        state=("running" if running else "starting") if stays else "stopping",
        reason=reason,
        created_at=draft.now,
        finished_at=None,
        reported=status.number,
        healthy_since=draft.now if stays and running and status.healthy else None,
        unready_since=draft.now if stays and running and status.unready else None,
        was_ready=status.was_ready,
        restarts=status.restarts,
        pid=status.pid,
        dir=status.dir,
    )
    # The process exists whatever its node's bounds say, but its slot must still have one holder.
    draft.write(
        "adopt" if stays else "stop",
        "done" if stays else "requested",
        reason,
        again,
        *(pin(draft, again) if stays and pins(view, lost) else ()),
        target=node.name,
        bounded=False,
    )
    if stays:
        draft.bound(slot_holders(lost.uid, lost.slot), 1)
