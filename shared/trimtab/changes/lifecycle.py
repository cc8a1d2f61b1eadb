"""The steps in the lives of allocations, operations and nodes that more than one service takes."""

from collections.abc import Iterable
from typing import Any

from ..ledger.charges import allocations_on
from ..ledger.draft import Draft
from ..model.reasons import Reason, Why
from ..model.records import (
    Allocation,
    Flag,
    Node,
    Notice,
    Operation,
    OperationKind,
    OperationState,
    Slot,
    Version,
    Workload,
    replace,
)
from ..queries.bookings import resources_for

_MAX_BACK_OFF_S = 60
_REMEMBERED_NODES = 5


def new_allocation(
    draft: Draft, workload: Workload, slot: str, reason: Reason, version: Version | None = None
) -> Allocation:
    """A pending allocation of the workload's current version, or of another, not yet written."""
    source = version or workload
    draft.rely_on(workload)
    return Allocation(
        state="pending",
        id=draft.new_id(),
        tenant=workload.tenant,
        workload=workload.workload,
        run=workload.run,
        uid=workload.uid,
        slot=slot,
        version=source.version,
        digest=source.digest_for(slot),
        resources=resources_for(draft.view, workload, source.spec, slot),
        framework=workload.framework,
        created_at=draft.now,
        reason=reason,
    )


def single_out(draft: Draft, workload_id: str, slot: str, cause: str = "") -> None:
    """Gives the slot's waiting replica a record of its own, if it shares one."""
    for shared in list(draft.view.waiting_of[workload_id]) if slot.isdecimal() else ():
        if shared.more_slots and 0 <= (place := int(slot) - int(shared.slot)) <= shared.more_slots:
            before = [replace(shared, more_slots=place - 1)] if place else []
            draft.write("wait", "running", shared.why, *before, shared.after(place), cause=cause)
            draft.leave_waiting(shared, place + 1, cause)


def stop(draft: Draft, allocation: Allocation, reason: Reason, cause: str, *, at_once: bool = False) -> None:
    """Tells its agent to stop it. Its resources stay booked until the process is gone."""
    if allocation.state == "pending":
        stopped = replace(allocation, state="stopped", reason=reason, finished_at=draft.now)
        draft.write("stop", "done", reason, stopped, cause=cause, source=allocation.node)
    elif allocation.wanted:
        published = (
            allocation.sound and bool(allocation.ports) and draft.view.workload_of(allocation) is not None
        )
        stopping = replace(
            allocation,
            state="stopping",
            reason=reason,
            healthy_since=None,
            withdrawn=published and not at_once,
        )
        draft.write("stop", "requested", reason, stopping, cause=cause, source=allocation.node)


def remove_with_owner(draft: Draft, workload: Workload, reason: Reason, cause: str) -> None:
    """Its tenant is uncharged at once. Each node gets its room back when the process there has gone."""
    draft.write("delete", "done", reason, delete=[workload], cause=cause)
    uncharge(draft, draft.view.live_of[workload.workload_id], reason, cause)


def uncharge(draft: Draft, allocations: Iterable[Allocation], reason: Reason, cause: str) -> None:
    """Stops live allocations whose owner has gone, and takes them off their tenants' totals."""
    for allocation in [a for a in allocations if a.wanted or a.credit != a.resources]:
        uncharged = replace(allocation, credit=allocation.resources)
        if allocation.wanted:
            stop(draft, uncharged, reason, cause)
        else:
            draft.write("stop", "running", reason, uncharged, cause=cause, source=allocation.node)


def memory_of_slot(draft: Draft, allocation: Allocation) -> Slot:
    """The slot's record, or a blank one to start from."""
    return draft.view.slot_of(allocation) or Slot(
        tenant=allocation.tenant,
        workload=allocation.workload,
        run=allocation.run,
        uid=allocation.uid,
        slot=allocation.slot,
    )


def after_failure(draft: Draft, allocation: Allocation, reason: str) -> Slot:
    """The slot's record with one more failure: the first retry is at once, later ones back off."""
    slot = memory_of_slot(draft, allocation)
    if slot.digest != allocation.digest:
        slot = replace(slot, failures=0, failed_on=(), outcome=None)
    wait_s = min(2 ** min(slot.failures - 1, 16), _MAX_BACK_OFF_S) if slot.failures else 0
    failed_on = (*(node for node in slot.failed_on if node != allocation.node), allocation.node or "")
    return replace(
        slot,
        digest=allocation.digest,
        failures=slot.failures + 1,
        failed_on=failed_on[-_REMEMBERED_NODES:],
        failed_at=draft.now,
        not_before=draft.now + wait_s,
        reason=reason,
    )


def request(
    draft: Draft, kind: OperationKind, allocation: Allocation, reason: Reason, cause: str = "", **more: Any
) -> Operation:
    """Asks the evictor to take a replica that is still wanted off its allocation."""
    operation = Operation(
        id=draft.new_id(),
        kind=kind,
        reason=reason,
        requested_by=draft.service,
        created_at=draft.now,
        tenant=allocation.tenant,
        workload=allocation.workload,
        run=allocation.run,
        slot=allocation.slot,
        source=allocation.node,
        allocation=allocation.id,
        **more,
    )
    draft.write_operation(operation, cause=cause)
    return draft.view.operations[operation.id]


def rely_on_calm(draft: Draft) -> None:
    """Refuses the transaction if an emergency has begun that the view has yet to show."""
    draft.rely_on_keys(f"{Flag.TYPE}/{name}" for name in ("emergency", "ledger-in-doubt", "ledger-restored"))


def finish(
    draft: Draft, operation: Operation, state: OperationState, how: Reason, cause: str | None = None
) -> None:
    draft.write_operation(replace(operation, state=state, progress=how, finished_at=draft.now), cause=cause)


def set_notice(draft: Draft, workload: Workload, text: Reason | None, cause: str = "") -> None:
    """Makes `text` this service's notice on the workload; None withdraws it. The same text is said once."""
    said = draft.view.notices.get(f"{workload.workload_id}/{draft.service}")
    if text and (not said or said.text != text):
        notice = Notice(
            tenant=workload.tenant,
            workload=workload.workload,
            run=workload.run,
            author=draft.service,
            text=text,
        )
        draft.rely_on(workload)
        draft.write("notice", "running", text, notice, cause=cause)
    elif said and not text:
        draft.write(
            "notice", "done", Why.notice_withdrawn(text=said.text), delete=[said], cause=cause or said.trace
        )


def end_maintenance(draft: Draft, node: Node, cause: str) -> None:
    reason = Why.maintenance_over(node=node.name)
    draft.write(
        "maintain", "done", reason, replace(node, maintained_until=None), cause=cause, source=node.name
    )


def lose(draft: Draft, node: Node, reason: Reason) -> None:
    returns_as = "cordoned" if node.state == "draining" else node.state
    lost = replace(node, state="lost", returns_as=returns_as, reason=reason, since=draft.now)
    draft.write("lose", "done", reason, lost, source=node.name)
    recover(draft, node, reason, "", may_return=True)


def recover(draft: Draft, node: Node, reason: Reason, cause: str, *, may_return: bool) -> None:
    """Frees all that a node held, in the caller's transaction."""
    view = draft.view
    for allocation in list(view.live_on[node.name]):
        lost = replace(
            allocation,
            state="lost",
            reason=reason,
            healthy_since=None,
            finished_at=draft.now,
            lost_while_stopping=allocation.state == "stopping",
        )
        workload = view.workload_of(allocation)
        spec, waiting = workload.spec if workload else view.spec_of(allocation), []
        # A process that is cut off may still run, so such a slot must not start elsewhere.
        on_lost = "wait" if allocation.image_volumes and not spec.disruption.on_lost else spec.on_lost
        if may_return and on_lost == "wait" and allocation.state != "pending":
            waiting = [replace(memory_of_slot(draft, allocation), waits_for=node.name)]
        draft.write("lose", "done", reason, lost, *waiting, cause=cause, source=node.name)
    rescind_offers(draft, node.name, reason, cause)
    # A placement that raced with this would be left on a node that is gone.
    draft.bound(allocations_on(node.name), 0)


def rescind_offers(draft: Draft, node: str, reason: Reason, cause: str = "") -> None:
    if offers := list(draft.view.offers_on[node]):
        draft.write("rescind", "done", reason, delete=offers, cause=cause, source=node)


def stop_waiting_for(draft: Draft, node: str, reason: Reason, cause: str) -> None:
    for slot in list(draft.view.slots_waiting_for[node]):
        draft.write("release", "done", reason, replace(slot, waits_for=None), cause=cause, source=node)
