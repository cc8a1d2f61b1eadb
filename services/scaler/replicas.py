"""One allocation for every slot that is wanted, and none for any other."""

from trimtab.changes import lifecycle
from trimtab.changes.policy import Agenda
from trimtab.ledger.draft import Draft, of_many
from trimtab.ledger.view import View
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Slot, Workload, replace
from trimtab.queries import trust
from trimtab.queries.bookings import resources_for
from trimtab.queries.numbering import data_has_gaps
from trimtab.queries.rollouts import version_for_new
from trimtab.queries.up_to_date import takes_checks_in_place

from .backlog import Backlog, slots_after

# A slot that has been healthy for this long starts its back-off from the beginning again.
_FORGIVEN_AFTER_S = 60.0


def wind_down(draft: Draft, workload_id: str, cause: str) -> None:
    """Stops and forgets what belongs to a deleted workload of this name."""
    view = draft.view
    workload = view.workloads.get(workload_id)
    uid = workload.uid if workload else None
    for allocation in [a for a in view.live_of[workload_id] if a.uid != uid and a.wanted]:
        lifecycle.stop(draft, allocation, Why.workload_deleted(), cause)
        draft.cut_if_large()
    # A slot that may still run on a lost node keeps that much, to hold up a workload of the same name.
    cut_off = [s for s in view.slots_of[workload_id] if s.uid != uid and s.waits_for]
    if bare := [replace(s, failures=0, outcome=None) for s in cut_off if s.failures or s.outcome]:
        draft.write("forget", "done", Why.owner_deleted(), *bare, cause=cause)
    # Volumes outlive their workload, and its successor needs a roster to find those with gaps between them.
    roster = None if data_has_gaps(view, workload_id) else view.rosters.get(workload_id)
    memories = (*(s for s in view.slots_of[workload_id] if not s.waits_for), roster)
    if stale := [record for record in memories if record and record.uid != uid]:
        draft.write("forget", "done", Why.owner_deleted(), delete=stale, cause=cause)


def converge(draft: Draft, workload: Workload, slots: list[str], agenda: Agenda, cause: str) -> None:
    view = draft.view
    wanted = set(slots) - {s.slot for s in view.slots_of[workload.workload_id] if _is_over(s, workload)}
    served: dict[str, Allocation] = {}
    backlog = Backlog(view, workload)
    for allocation in [a for a in view.live_of[workload.workload_id] if a.wanted]:
        if allocation.slot not in wanted:
            draft.rely_on(workload)
            lifecycle.stop(draft, allocation, Why.slot_not_wanted(slot=allocation.slot), workload.trace)
        else:
            if allocation.more_slots:
                allocation = backlog.trimmed(draft, allocation, wanted)
                served |= dict.fromkeys(slots_after(allocation), allocation)
            # A replacement counts: if its original has gone, the evictor hands it the slot.
            if allocation.holds_slot or not (allocation.slot in served or allocation.canary):
                served[allocation.slot] = allocation
            _bring_up_to_date(draft, workload, allocation)
        draft.cut_if_large()
    missing = [slot for slot in slots if slot in wanted and slot not in served]
    # A gang's next members are made once the last of this one has gone.
    missing = [] if workload.workload_id in view.gangs else missing
    last_stays = _last_stays(view, workload) if missing else {}
    for slot, more in backlog.in_rows(missing, last_stays):
        _fill(draft, workload, slot, more, last_stays.get(slot), cause)
        draft.cut_if_large()
    _forget(draft, workload, wanted, served, agenda, cause)


def _is_over(slot: Slot, workload: Workload) -> bool:
    """One that used up its retries gets another go with a new template. See also changes.completion."""
    return slot.outcome == "complete" or (slot.outcome == "failed" and workload.is_current(slot))


def _forget(
    draft: Draft,
    workload: Workload,
    wanted: set[str],
    served: dict[str, Allocation],
    agenda: Agenda,
    cause: str,
) -> None:
    stale = []
    for slot in draft.view.slots_of[workload.workload_id]:
        holder = served.get(slot.slot)
        if slot.outcome or slot.waits_for:
            continue
        if slot.slot not in wanted or not slot.failures:
            stale.append(slot)
        # A batch slot's failures count against `retries`, however long an attempt lasts.
        elif (
            not workload.spec.runs_to_completion
            and holder
            and holder.healthy_since
            and workload.is_current(holder)
        ):
            forgiven_at = max(holder.healthy_since, slot.not_before) + _FORGIVEN_AFTER_S
            if forgiven_at <= draft.now:
                stale.append(slot)
            else:
                agenda.add(workload.workload_id, forgiven_at)
    if stale:
        draft.write("forget", "done", Why.nothing_to_remember(), delete=stale, cause=cause)


def _last_stays(view: View, workload: Workload) -> dict[str, Allocation]:
    ended = (*view.finished_of[workload.workload_id], *view.live_of[workload.workload_id])
    return {a.slot: a for a in sorted(ended, key=lambda a: (a.created_at, a.id)) if a.uid == workload.uid}


def _fill(
    draft: Draft, workload: Workload, slot: str, more: int, last: Allocation | None, cause: str
) -> None:
    if last and (last.finished_at or draft.now) >= workload.updated_at:
        reason, cause = Why.after_earlier_replica(id=last.id, state=last.state, why=last.reason), last.trace
    else:
        reason, cause = Why.new_slot(), cause if workload.spec.on_every_node and cause else workload.trace
    # The slot may have completed since the view saw it.
    draft.rely_on_keys([f"{Slot.TYPE}/{workload.uid}/{slot}"])
    new = lifecycle.new_allocation(draft, workload, slot, reason, version_for_new(draft.view, workload))
    if last and last.state == "lost":
        new = replace(new, lost_on=last.node)
    new = replace(new, crashes=last.crashes if last else None, more_slots=more)
    said = Reason.of(reason.code, of_many(1 + more, reason)) if more else reason
    draft.write("create", "done", said, new, cause=cause)


def _bring_up_to_date(draft: Draft, workload: Workload, allocation: Allocation) -> None:
    """Gives it the current version where that takes no restart, and its node may have that."""
    if trust.kept_behind(draft.view, workload, allocation):
        return
    if workload.is_current(allocation) and workload.unreleased and allocation.node:
        return
    if workload.is_current(allocation) and not workload.unreleased:
        version, digest, resources = workload.version, allocation.digest, allocation.resources
    elif not allocation.node and not allocation.canary:
        target = version_for_new(draft.view, workload)
        version, digest = target.version, target.digest_for(allocation.slot)
        resources = resources_for(draft.view, workload, target.spec, allocation.slot)
    elif (
        allocation.node
        and not workload.unreleased
        and takes_checks_in_place(draft.view, workload, allocation)
        and not trust.refusal(draft.view.nodes[allocation.node], workload)
    ):
        version, digest, resources = (
            workload.version,
            workload.digest_for(allocation.slot),
            allocation.resources,
        )
    else:
        return
    if (version, digest) != (allocation.version, allocation.digest):
        draft.rely_on(workload)
        if workload.confined and allocation.node:
            draft.rely_on(draft.view.nodes[allocation.node])
        current = replace(allocation, version=version, digest=digest, resources=resources)
        draft.write("update", "done", Why.updated_in_place(version=version), current, cause=workload.trace)
