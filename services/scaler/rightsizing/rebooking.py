"""Gives one replica as much of the booking that it should have as can be had: in place, or by a move."""

from typing import NamedTuple

from trimtab.changes import lifecycle
from trimtab.ledger.draft import FROM_STATS, Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import Reason, SizeWhy, Why
from trimtab.model.records import Allocation, Booking, Operation, Workload, replace
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.units import Amounts
from trimtab.placement.fit import Fit, Need
from trimtab.queries.bookings import resources_for, within
from trimtab.queries.mobility import data_rests, why_it_stays
from trimtab.queries.shares import rely_on_limits
from trimtab.queries.volumes import pins, volume_of
from trimtab.usage.estimator import RESOURCES

from . import room
from .moves import Moves, fits_elsewhere, waits_in_vain
from .wishes import Case, Wish, at_bound, in_words, reason_for, wishes

# An open move keeps other operations from the replica, so it waits for room no longer than this.
MOVE_WAITS_S = 600.0
# A need that has changed by less is not written down again.
_NEWS = 1.1
# Less than all that it needs is taken only if it is this much more than it has.
_WORTH_TAKING = 1.02
# With these, even a move gives it less than it needs.
_CUT_SHORT = SizeWhy.booking_over_limit.code, SizeWhy.booking_beyond_nodes.code

# What it needs, and why it does not have that.
Hindrance = tuple[Amounts, Reason] | None


class Grant(NamedTuple):
    # What it books where it is, and what a move should give it.
    here: Amounts
    elsewhere: Amounts | None = None
    hindrance: Hindrance = None


def rebook(draft: Draft, case: Case, workload: Workload, moves: Moves) -> bool:
    """Whether it is left with less than it needs. For a run's replica, `workload` is the run's."""
    allocation, move = case.allocation, draft.view.operation_about(case.allocation.id)
    wished = wishes(case)
    if allocation.state == "pending" and not case.booking.resources:
        wished = _like_the_others(case, workload) | wished
    if is_stranded(allocation, case.spec):
        wished |= _cut_to_fit(case, workload)
    if move:
        if _is_still_needed(case, move) and not waits_in_vain(case.view, workload, move, case.now):
            return True
        lifecycle.finish(draft, move, "skipped", SizeWhy.booking_move_withdrawn())
    grant = _grant(case, workload, wished, moves)
    _write(draft, case, workload, wished, grant)
    if grant.elsewhere:
        growth = {name: n for name, n in grant.elsewhere.items() if n != grant.here[name]}
        reason = SizeWhy.booking_outgrew_node(node=allocation.node, wanted=in_words(growth))
        deadline = draft.now + MOVE_WAITS_S
        draft.rely_on(allocation, case.applied)
        lifecycle.request(
            draft, "move", allocation, reason, FROM_STATS, resources=grant.elsewhere, deadline=deadline
        )
    return bool(grant.hindrance or grant.elsewhere)


def _like_the_others(case: Case, workload: Workload) -> dict[str, Wish]:
    learnt = resources_for(case.view, workload, case.spec, case.allocation.slot)
    return {n: Wish(learnt[n], "others") for n in case.ranges if learnt[n] != case.allocation.resources[n]}


def is_stranded(waiting: Allocation, spec: WorkloadSpec) -> bool:
    """It has grown beyond its document, and the nodes that could hold it may have gone since."""
    return waiting.code == Why.never_fits.code and any(
        n > spec.resources[r] for r, n in waiting.resources.items()
    )


def _cut_to_fit(case: Case, workload: Workload) -> dict[str, Wish]:
    waiting, written = case.allocation, case.spec.resources
    least = waiting.resources | {
        n: min(waiting.resources[n], within(n, written[n], r)) for n, r in case.ranges.items()
    }
    most = room.on_best_node(case.view, _need_of_waiting(workload, waiting, least), waiting.resources)
    cut = room.at_most(waiting.resources, most, least) if any(most.values()) else waiting.resources
    return {name: Wish(cut[name], "bounds") for name in case.ranges if cut[name] != waiting.resources[name]}


def _need_of_waiting(workload: Workload, allocation: Allocation, resources: Amounts) -> Need:
    only = allocation.slot if workload.spec.on_every_node else None
    return Need(workload, workload, only=only, waiting=allocation, resources=resources)


def _is_still_needed(case: Case, move: Operation) -> bool:
    """A drain or a rollout would wait behind it."""
    view, allocation = case.view, case.allocation
    if case.applied.update or view.nodes[allocation.node or ""].state == "draining":
        return False
    asked = move.resources or {}
    growing: list[str] = [name for name in RESOURCES if asked[name] > allocation.resources[name]]
    if any(not low <= asked[name] <= high for name, (low, high) in case.ranges.items()):
        return False
    for name in (name for name in RESOURCES if name not in case.ranges):
        written = case.spec.resources[name]
        if asked[name] > written or (asked[name] < written and case.booking.held_code not in _CUT_SHORT):
            return False
    return room.at_most(asked, room.on_its_node(view, allocation, growing), allocation.resources) != asked


def _grant(case: Case, workload: Workload, wished: dict[str, Wish], moves: Moves) -> Grant:
    view, allocation, booked = case.view, case.allocation, case.allocation.resources
    wanted = booked | {name: wish.amount for name, wish in wished.items()}
    growing = [name for name in wished if wanted[name] > booked[name]]
    hindrance = at_bound(case)
    if not growing:
        return Grant(wanted, None, hindrance)

    def lacking(granted: Amounts) -> Amounts:
        return {name: wanted[name] for name in growing if granted[name] < wanted[name]}

    def short_of(granted: Amounts, wording: SizeWhy, **more: object) -> Hindrance:
        most = in_words({name: granted[name] for name in lacking(granted)})
        return lacking(granted), wording(wanted=in_words(lacking(granted)), most=most, **more)

    def worth_taking(granted: Amounts) -> Amounts:
        return granted | {n: booked[n] for n in lacking(granted) if granted[n] < booked[n] * _WORTH_TAKING}

    limits, whose = room.under_limits(view, allocation, growing)
    allowed = worth_taking(room.at_most(wanted, limits, booked))
    if allowed != wanted:
        hindrance = short_of(allowed, SizeWhy.booking_over_limit, tenant=whose)
    here = allowed
    if allocation.holds_resources:
        here = worth_taking(room.at_most(allowed, room.on_its_node(view, allocation, growing), booked))
        if here == allowed:
            return Grant(here, None, hindrance)
        if why := _why_no_move(case, moves):
            return Grant(
                here, None, short_of(here, SizeWhy.booking_cannot_move, node=allocation.node, why=why)
            )
        need = room.need_of(view, workload, allocation, booked)
    else:
        need = _need_of_waiting(workload, allocation, booked)
    possible = worth_taking(room.at_most(allowed, room.on_best_node(view, need, allowed), booked))
    if possible != allowed:
        hindrance = short_of(possible, SizeWhy.booking_beyond_nodes)
    if not allocation.holds_resources:
        # A service that is down must not stay down for a size that nobody has asked for. It grows later.
        learnt = [name for name in growing if wished[name].cause in ("kill", "usage")]
        sure = possible | {name: booked[name] for name in learnt}
        must_run = sure != possible and not case.spec.runs_to_completion
        if must_run and not Fit(view, replace(need, resources=possible)):
            return Grant(sure, None, short_of(sure, SizeWhy.booking_without_room))
        return Grant(sure if must_run and _has_rivals(case) else possible, None, hindrance)
    if all(possible[name] <= here[name] * _WORTH_TAKING for name in growing):
        return Grant(here, None, hindrance)
    need = replace(need, resources=possible)
    if _room_is_coming(view, allocation, need, growing):
        return Grant(here, None, short_of(here, SizeWhy.booking_awaits_room, node=allocation.node))
    if moves.has_somewhere(view, need, case.now):
        return Grant(here | {name: booked[name] for name in lacking(here)}, possible, hindrance)
    return Grant(here, None, short_of(here, SizeWhy.booking_without_room))


def _has_rivals(case: Case) -> bool:
    """Others may count on the same room, as when one shortage of memory has killed several."""
    # Those that failed with it have no successors yet, so it is left to its own.
    if case.allocation.finished or case.spec.gang:
        return True
    return any(a.id != case.allocation.id for a in case.view.waiting_of.all())


def _room_is_coming(view: View, allocation: Allocation, need: Need, growing: list[str]) -> bool:
    """Then a move would be a needless restart. It waits behind a blocked one only if blocked itself."""

    def suffices(blocked_too: bool) -> bool:
        most = room.once_others_have_left(view, allocation, growing, blocked_too=blocked_too)
        return room.at_most(need.asks, most, allocation.resources) == need.asks

    return suffices(blocked_too=True) and (suffices(blocked_too=False) or not fits_elsewhere(view, need))


def _why_no_move(case: Case, moves: Moves) -> str | None:
    view, allocation = case.view, case.allocation
    if case.applied.update:
        return "a rollout is under way"
    if view.nodes[allocation.node or ""].state == "draining":
        return "the drain moves it first"
    if "rebalancing-paused" in view.flags:
        return "rebalancing is paused"
    # One that is killed before it is ever healthy has most need of another node.
    judged = replace(allocation, state="running", healthy_since=case.now) if case.kill else allocation
    if why := why_it_stays(view, judged):
        return why
    volume = volume_of(view, allocation) if pins(view, allocation) else None
    if volume and data_rests(view, volume, case.now):
        return "its data was carried or restored within a day, or a carry was tried"
    return "it has lately tried a move" if moves.rests(allocation, case.now) else None


def _write(draft: Draft, case: Case, workload: Workload, wished: dict[str, Wish], grant: Grant) -> None:
    allocation, known, booked = case.allocation, case.booking, case.allocation.resources
    booking, said = _with_hindrance(replace(known, kill=case.kill, shrunk=False), grant.hindrance)
    cause = allocation.trace if case.kill and case.kill != known.kill else FROM_STATS
    if grant.here != booked:
        reason = reason_for(booked, grant.here, wished)
        shrunk = any(grant.here[name] < booked[name] for name in wished)
        booking = remembering(case, booking, grant.here)
        booking = replace(booking, reason=reason, changed_at=draft.now, shrunk=shrunk)
        draft.rely_on(case.applied)
        rely_on_limits(draft, allocation.tenant)
        if allocation.finished:
            draft.write("rebook", "running", reason, booking, cause=cause)
        elif allocation.node or known.resources or case.kill:
            rebooked = replace(allocation, resources=grant.here)
            draft.write("rebook", "done", reason, rebooked, booking, cause=cause, source=allocation.node)
        else:
            # It has never run, so it goes on following the others.
            draft.write("rebook", "done", reason, replace(allocation, resources=grant.here), cause=cause)
        return
    if allocation.holds_resources and not case.applied.update:
        next_size = resources_for(draft.view, workload, case.spec, allocation.slot)
        if any(next_size[name] != booked[name] for name in case.ranges):
            said = SizeWhy.booking_kept()
            booking = replace(remembering(case, booking, booked), reason=said, changed_at=draft.now)
    if case.kill and case.kill != known.kill:
        said = said or SizeWhy.booking_kill_noted(amount=in_words({"memory": booked["memory"]}))
    if said:
        draft.rely_on(case.applied)
        draft.write("rebook", "running", said, booking, cause=cause)


def remembering(case: Case, booking: Booking, resources: Amounts) -> Booking:
    start = {name: case.spec.resources[name] for name in case.ranges}
    if case.applied.update:
        # A rollback must not look like a raise.
        start = {name: max(amount, booking.start.get(name, 0)) for name, amount in start.items()}
    return replace(booking, resources={name: resources[name] for name in case.ranges}, start=start)


def _with_hindrance(booking: Booking, hindrance: Hindrance) -> tuple[Booking, Reason | None]:
    """With what to say, if that is news."""
    if not hindrance:
        return replace(booking, wanted={}, held=""), SizeWhy.booking_unhindered() if booking.held else None
    wanted, why = hindrance
    is_known = (booking.held_code, booking.wanted.keys()) == (why.code, wanted.keys()) and all(
        amount / _NEWS <= booking.wanted[name] <= amount * _NEWS for name, amount in wanted.items()
    )
    return (booking, None) if is_known else (replace(booking, wanted=wanted, held=why), why)
