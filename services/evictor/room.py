"""Room for a replica's successor: finding it, booking it, and what happens when there is none."""

from dataclasses import dataclass

from trimtab.changes import lifecycle
from trimtab.changes.room import RoomMoves
from trimtab.ledger.charges import per_card
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Operation, Workload, replace
from trimtab.model.settings import Settings
from trimtab.model.units import format_duration
from trimtab.placement.fit import Fit, Need, booked_on
from trimtab.placement.rank import Choice, choose
from trimtab.queries.rollouts import time_to_prove_s
from trimtab.queries.slots import failures_of
from trimtab.queries.waiting import is_shut_in

from .successors import digest_for, resources_for_successor, successor, version_for


@dataclass(frozen=True, slots=True)
class Way:
    """How the replacement gets its room."""

    choice: Choice
    # The room is the original's own, so it can be booked only once that has stopped.
    in_its_place: bool = False


def find_way(
    draft: Draft, request: Operation, workload: Workload, original: Allocation, settings: Settings
) -> Way | Reason:
    """A destination, or why there is none."""
    view, updating = draft.view, request.kind == "replace"
    version, digest = (
        version_for(view, request, workload, original),
        digest_for(view, request, workload, original),
    )
    stays = workload.spec.stays_on_its_node
    only = original.node if stays else request.target
    need = Need(
        workload,
        version,
        only=only,
        leaving=original,
        resources=resources_for_successor(view, request, workload, original),
    )
    failures = failures_of(view, original, digest)
    avoid = failures.failed_on if failures else ()

    fit = Fit(view, need)
    if (
        request.devices
        and fit
        and fit.fleet.free_cards()[fit.nodes][0, request.devices[0]] >= per_card(original)
    ):
        return Way(Choice(request.target or "", request.why))
    elsewhere = None if updating else ~fit.fleet.mask_of(original.node)
    prefers = original.node if updating and workload.spec.stops_first else None
    if fit.pinned and not updating:
        return Why.pinned(node=original.node)
    if choice := choose(fit, settings, among=elsewhere, avoid=avoid, prefers=prefers):
        return Way(choice)
    if updating:
        fit = Fit(view, replace(need, without=(original,)))
        if choice := choose(fit, settings):
            return Way(choice, in_its_place=True)
    return fit.explain() or Why.no_other_node()


def book(
    draft: Draft, request: Operation, workload: Workload, original: Allocation, way: Way, stop_first: bool
) -> None:
    target = way.choice.node
    new = successor(draft, request, workload, original)
    spec = draft.view.spec_of(new)
    allowed_s = time_to_prove_s(workload.spec)
    if way.in_its_place:
        progress = Why.stopping_in_place()
        new = replace(new, prefers=target, follows=True)
    elif stop_first:
        progress = Why.stopping_first(node=target)
        new = booked_on(draft, new, spec, target, "pending", request.why)
    else:
        progress = Why.starting_replacement(node=target)
        new = replace(
            booked_on(draft, new, spec, target, "starting", request.why),
            replaces=original.id,
            credit=original.resources,
        )
        new = replace(new, devices=request.devices or new.devices)
    draft.rely_on(original)
    if stop_first:
        allowed_s += workload.spec.disruption.grace
        lifecycle.stop(
            draft,
            replace(original, credit=new.resources if new.node else None),
            request.why,
            request.trace,
        )
    running = replace(
        request,
        state="running",
        progress=progress,
        target=target,
        replacement=new.id,
        stop_first=stop_first,
        deadline=draft.now + allowed_s,
    )
    draft.write_operation(running, new)


def is_awaited(view: View, request: Operation) -> bool:
    """Whether its beneficiary still holds the room that it is to make."""
    if newcomer := view.allocations.get(request.beneficiary or ""):
        return newcomer.phase == "claiming" and (request.kind != "move" or newcomer.prefers == request.source)
    other = view.operations.get(request.beneficiary or "")
    return other is not None and other.holds_room and other.room_on == request.source


def let_go_if_in_vain(view: View, request: Operation, obstacle: Reason) -> Operation:
    """The request without the room that is held for it, once no move is left that could make it start."""
    if not request.room_on or any(o.beneficiary == request.id for o in view.derived(RoomMoves).open.values()):
        return request
    return request if obstacle.code == Why.waiting_for_turn.code else replace(request, room_on=None, room={})


def without_room(
    draft: Draft, request: Operation, workload: Workload, original: Allocation, way: Reason
) -> Reason | None:
    """A drain, a rollout or a booking that has grown waits for room, and any other request fails."""
    if (
        request.parent
        or request.resources
        or (request.kind == "replace" and not _is_overdue(draft, request, workload, original, way))
    ):
        never = way.code == Why.never_fits.code
        return Why.replacement_never_fits(never=way) if never else Why.waiting_for_room(why=way)
    lifecycle.finish(draft, request, "failed", Why.no_destination(why=way))
    return None


def _is_overdue(draft: Draft, request: Operation, workload: Workload, original: Allocation, why: str) -> bool:
    """A new version that finds no room by its deadline has failed on this slot."""
    if draft.now < request.created_at + workload.spec.update.deadline or is_shut_in(
        draft.view, workload, original
    ):
        return False
    reason = Why.no_room_in_time(time=format_duration(workload.spec.update.deadline), why=why)
    unborn = replace(original, digest=digest_for(draft.view, request, workload, original), node=None)
    draft.write("fail", "failed", reason, lifecycle.after_failure(draft, unborn, reason), cause=request.trace)
    return True
