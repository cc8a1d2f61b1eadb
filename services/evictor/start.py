"""The first step of a move or replacement: the budget, a destination, and the booking, in one transaction."""

from functools import partial

from trimtab.changes import lifecycle
from trimtab.ledger.charges import DISTURBED
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.names import within
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Operation, Workload, replace
from trimtab.model.settings import Settings
from trimtab.queries.crashes import after_crash
from trimtab.queries.rollouts import awaits_promotion, time_to_prove_s
from trimtab.queries.shares import TenantTotals
from trimtab.queries.start_order import awaited
from trimtab.queries.up_to_date import is_stale
from trimtab.queries.volumes import is_for, pins, stops_first, volume_of

from . import budget
from .gangs import restart_whole
from .room import book, find_way, is_awaited, let_go_if_in_vain, without_room
from .successors import successor, version_for
from .volumes.moves import may_carry, start_carry


def try_to_start(draft: Draft, request: Operation, settings: Settings) -> bool:
    """Starts or ends a requested operation. False if it has to wait."""
    view = draft.view
    original = view.allocations.get(request.allocation or "")
    workload = view.workload_of(original) if original else None
    if not original or not workload or not original.holds_slot:
        lifecycle.finish(draft, request, "skipped", _what_became_of(original, workload))
    elif request.kind == "replace" and workload.is_current(original):
        lifecycle.finish(draft, request, "skipped", Why.up_to_date_again())
    elif request.renews and not (awaits_promotion(workload) and is_stale(view, workload, original)):
        lifecycle.finish(draft, request, "skipped", Why.no_canaries())
    elif request.kind == "replace" and (why := awaited(view, version_for(view, request, workload, original))):
        # The scaler asks again when the way is open, so the wait does not count against `update.deadline`.
        lifecycle.finish(draft, request, "skipped", why)
    elif request.parent and not ((parent := view.operations.get(request.parent)) and parent.open):
        lifecycle.finish(draft, request, "skipped", Why.drain_over())
    elif request.beneficiary and not is_awaited(view, request):
        lifecycle.finish(draft, request, "skipped", Why.room_not_needed())
    elif request.kind == "move" and pins(view, original) and not may_carry(view, request, workload, original):
        # Its image has shown a volume, or its document has changed, since this was asked for.
        lifecycle.finish(draft, request, "failed", Why.pinned(node=original.node))
    elif request.kind == "evict":
        _evict(draft, request, original)
    elif request.deadline and request.deadline <= draft.now:
        lifecycle.finish(draft, request, "skipped", Why.request_expired(why=request.progress))
    elif obstacle := _start(draft, request, workload, original, settings):
        waiting = let_go_if_in_vain(view, request, obstacle)
        if request.progress != obstacle or waiting is not request:
            draft.write_operation(replace(waiting, progress=obstacle))
        return False
    return True


def _what_became_of(replica: Allocation | None, workload: Workload | None) -> Reason:
    if not replica:
        return Why.replica_ended()
    if not workload:
        return Why.workload_deleted()
    if replica.state == "complete":
        return Why.replica_completed()
    what = {"failed": "has failed", "lost": "was lost"}.get(replica.state, "was stopped")
    return Why.replica_gone(what=what, why=replica.reason)


def _evict(draft: Draft, request: Operation, victim: Allocation) -> None:
    """Outside the budget, since the kernel would not wait. The slot starts again, elsewhere if it can."""
    crashed = replace(victim, crashes=after_crash(victim, draft.now, f"evicted: {request.reason}"))
    lifecycle.stop(draft, crashed, request.why, request.trace, at_once=True)
    done = replace(request, state="done", progress=Why.stopped(), finished_at=draft.now)
    draft.write_operation(done, lifecycle.after_failure(draft, victim, request.why))


def _start(
    draft: Draft, request: Operation, workload: Workload, original: Allocation, settings: Settings
) -> Reason | None:
    """Returns what it waits for, if anything."""
    view = draft.view
    if view.emergency:
        return Why.paused_for_emergency()
    lifecycle.rely_on_calm(draft)
    broken = budget.is_broken(original)
    if not broken and (obstacle := budget.no_turn(view, workload, settings)):
        return obstacle
    version = version_for(view, request, workload, original)
    spec = version.spec
    # A replica that has to leave whatever happens leaves, and its slot waits for `after` like any other.
    if (gate := awaited(view, version)) and request.kind == "move" and not (broken and request.parent):
        return gate
    if request.kind == "move" and pins(view, original):
        return gate or start_carry(draft, request, workload, original, settings)
    volume = volume_of(view, original) if request.kind == "replace" else None
    if volume and volume.deleting and is_for(volume, spec):
        return Why.volume_being_deleted(node=volume.node)
    if workload.spec.gang and request.kind != "preempt":
        successor_of = partial(successor, draft, request, workload)
        short = gate or restart_whole(draft, request, workload, successor_of, settings)
        return short and without_room(draft, request, workload, original, short)
    canary = view.allocations.get(request.replacement or "")
    if canary and canary.canary and canary.wanted and canary.node and workload.is_current(canary):
        return _promote(draft, request, workload, original, canary, settings)
    way = gate or find_way(draft, request, workload, original, settings)
    if request.kind == "preempt" and (
        isinstance(way, Reason)
        or broken
        or workload.spec.move != "start-first"
        or _needs_quota_of(view, request, original)
    ):
        _preempt(draft, request, original, settings, broken)
        return None
    if isinstance(way, Reason) and not (broken and request.parent):
        return without_room(draft, request, workload, original, way)
    if isinstance(way, Reason) or broken:
        # Unless somebody chose its destination, the allocator places it like any other waiting replica.
        chosen = request.kind == "move" and not request.parent
        target = way.choice.node if chosen and not isinstance(way, Reason) else None
        replacement = replace(successor(draft, request, workload, original), prefers=target, follows=True)
        lifecycle.stop(draft, original, request.why, request.trace)
        done = replace(request, state="done", progress=Why.left_broken(), finished_at=draft.now)
        draft.write_operation(replace(done, target=target, replacement=replacement.id), replacement)
        return None
    rules = spec if request.renews else workload.spec
    stop_first = way.in_its_place or stops_first(view, original, rules) or view.spec_of(original).pins
    if stop_first and (obstacle := budget.no_gap(view, workload, original)):
        if original.image_volumes and not workload.spec.disruption.max_unavailable:
            obstacle = Why.image_keeps_data(why=obstacle)
        return Why.cannot_start_first(why=obstacle) if way.in_its_place else obstacle
    draft.bound(DISTURBED, settings.evictor.max_parallel)
    book(draft, request, workload, original, way, stop_first)
    return None


def _needs_quota_of(view: View, request: Operation, victim: Allocation) -> bool:
    """A move would free the victim's room, but nothing under a limit that it shares with the newcomer."""
    newcomer, holdings = view.allocations.get(request.beneficiary or ""), view.derived(TenantTotals)
    return newcomer is not None and any(
        within(victim.tenant, path)
        and victim.resources.get(name)
        and newcomer.resources.get(name)
        and holdings.committed(path, name) > limit
        for path, name, limit in holdings.limits(newcomer.tenant)
    )


def _preempt(draft: Draft, request: Operation, victim: Allocation, settings: Settings, broken: bool) -> None:
    """It cannot start elsewhere first, so it stops, and its slot waits like any other."""
    lifecycle.stop(draft, victim, Why.preempted(why=request.reason), request.trace)
    if broken:
        lifecycle.finish(draft, request, "done", Why.left_broken())
    else:
        draft.bound(DISTURBED, settings.evictor.max_parallel)
        draft.write_operation(replace(request, state="running", progress=Why.stopping(), stop_first=True))


def _promote(
    draft: Draft,
    request: Operation,
    workload: Workload,
    original: Allocation,
    canary: Allocation,
    settings: Settings,
) -> Reason | None:
    """The replacement is already running."""
    if obstacle := budget.no_turn(draft.view, workload, settings):
        return obstacle
    deadline = draft.now + time_to_prove_s(workload.spec)
    running = replace(
        request, state="running", progress=Why.canary_takes_over(), target=canary.node, deadline=deadline
    )
    draft.rely_on(original)
    draft.bound(DISTURBED, settings.evictor.max_parallel)
    draft.write_operation(running, replace(canary, canary=False, replaces=original.id))
    return None
