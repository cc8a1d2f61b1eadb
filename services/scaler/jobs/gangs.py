"""A gang's members share their fate: if one is missing, all stop, and all try again or none does."""

from trimtab.changes import lifecycle
from trimtab.changes.gangs import free_seat, seat
from trimtab.changes.policy import Agenda
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Gang, Slot, Workload, replace
from trimtab.model.settings import Settings
from trimtab.placement.fit import Fit, Need
from trimtab.placement.prospects import Prospects
from trimtab.queries.rollouts import version_for_new

_LOOK_FOR_ROOM_S = 5.0


def forget_if_gone(draft: Draft, workload_id: str) -> None:
    """Only then may the next gang be booked."""
    view = draft.view
    if (gang := view.gangs.get(workload_id)) and not any(a.node for a in view.live_of[workload_id]):
        draft.write("forget", "done", Why.gang_ended(), delete=[gang], cause=gang.trace)


def keep_whole(
    draft: Draft, workload: Workload, slots: list[str], settings: Settings, agenda: Agenda
) -> None:
    view, name = draft.view, workload.workload_id
    gang, short = view.gangs.get(name), None
    placed = [a for a in view.live_of[name] if a.uid == workload.uid and a.node]
    running = [a for a in placed if a.wanted]
    why = _why_broken(view, gang, running) if running else None
    if not placed:
        _share_outcome(draft, workload, slots)
        _forget_verdicts(draft, workload, slots)
    elif running and gang and not why and set(gang.slots) != set(slots):
        short = (
            _why_not_larger(draft, workload, slots, running, settings)
            if set(gang.slots) < set(slots)
            else None
        )
        why = None if short else Why.gang_resized(size=len(slots))
    if why:
        draft.rely_on(workload)
        for member in running:
            lifecycle.stop(draft, member, why, member.trace)
    if not short or f"{name}/{draft.service}" not in view.notices:
        lifecycle.set_notice(draft, workload, short)
    if short:
        agenda.add(name, draft.now + _LOOK_FOR_ROOM_S)


def _why_broken(view: View, gang: Gang | None, running: list[Allocation]) -> Reason | None:
    ids = {member.id for member in running}
    if not gang or not ids.issubset(gang.members):
        return Why.gang_unknown()
    for id, slot in zip(gang.members, gang.slots, strict=True):
        member, memory = view.allocations.get(id), view.slots.get(f"{gang.uid}/{slot}")
        completed = member.state == "complete" if member else memory and memory.outcome == "complete"
        if id not in ids and not completed:
            return Why.gang_broken(slot=slot, why=f"{member.state}: {member.reason}" if member else "gone")
    return None


def _why_not_larger(
    draft: Draft, workload: Workload, slots: list[str], running: list[Allocation], settings: Settings
) -> Reason | None:
    """A gang that runs is not stopped for a larger one that has no room, unless pools can add that."""
    view, version = draft.view, version_for_new(draft.view, workload)
    members = [lifecycle.new_allocation(draft, workload, slot, Why.gang_trial(), version) for slot in slots]
    seating = seat(draft, workload, members, [free_seat(settings)], without=running)
    if not seating.refusal:
        return None
    new_nodes = Fit(view.derived(Prospects).view, Need(workload, version, resources=members[0].resources))
    pools = {
        node.pool or ""
        for node in new_nodes.view.nodes.values()
        if new_nodes.nodes[new_nodes.fleet.rows[node.name]]
    }
    spare = sum(view.pools[pool].spec.max - view.machines_of.count(pool) for pool in pools)
    if seating.pools_may_help and spare >= len(members) - len(seating.seats):
        return None
    return Why.gang_cannot_grow(size=len(running), why=seating.refusal)


def _forget_verdicts(draft: Draft, workload: Workload, slots: list[str]) -> None:
    """That a larger gang could never fit says nothing of this one, so its waiting members are made anew."""
    waiting = [a for a in draft.view.waiting_of[workload.workload_id] if a.uid == workload.uid]
    if len(waiting) > len(slots):
        draft.rely_on(workload)
        for member in waiting:
            lifecycle.stop(draft, member, Why.gang_resized(size=len(slots)), workload.trace)


def _share_outcome(draft: Draft, workload: Workload, slots: list[str]) -> None:
    """Unless all have completed, none has. Each takes the worst's failures, which `retries` counts."""
    memories = [
        draft.view.slots.get(f"{workload.uid}/{slot}")
        or Slot(
            tenant=workload.tenant, workload=workload.workload, run=workload.run, uid=workload.uid, slot=slot
        )
        for slot in slots
    ]
    if all(memory.outcome == "complete" for memory in memories):
        return
    failing = [memory for memory in memories if memory.failures and workload.is_current(memory)]
    worst = max(failing, key=lambda m: (m.outcome == "failed", m.failures, m.not_before), default=None)
    shared = [replace(memory, outcome=None, version=0, result=None) for memory in memories]
    if worst:
        shared = [
            replace(
                memory,
                outcome="failed" if worst.outcome == "failed" else None,
                digest=workload.digest_for(memory.slot),
                failures=worst.failures,
                failed_at=worst.failed_at,
                not_before=worst.not_before,
                reason=(memory.reason if memory.failures == worst.failures else "")
                or Why.gang_member_failed(slot=worst.slot, why=worst.reason),
            )
            for memory in shared
        ]
    if changed := [new for old, new in zip(memories, shared, strict=True) if new != old]:
        draft.rely_on(workload)
        draft.write("gang", "running", Why.gang_shares_outcome(), *changed, cause=workload.trace)
