"""Why a right-sized workload's replicas book what they do, and what holds a booking back."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from trimtab.model.api.explanations import Finding, Fix
from trimtab.model.names import natural_order
from trimtab.model.reasons import SizeWhy, TaskWhy
from trimtab.model.records import NEW_SLOTS, Allocation, Booking, Workload
from trimtab.model.units import Amounts, format_amount, format_size, write_amounts
from trimtab.queries.bookings import booking_of, raised_at, resources_for, short_of_written

from .case import FEW, Case, counted, finding, first_of, fix, listed, span
from .fixes import change_of

_OOM_KILLS = TaskWhy.out_of_memory.code, TaskWhy.node_out_of_memory.code
_KILL_IS_NEWS_S = 3600.0


def of_bookings(case: Case, workload: Workload, only: Allocation | None = None) -> Iterator[Finding]:
    """`workload` is the applied one, also for a run's replica."""
    view = case.view
    own = [b for b in view.bookings_of[workload.workload_id] if b.uid == workload.uid and b.slot != NEW_SLOTS]
    own = [each for each in own if not only or each.slot == only.slot]
    held: dict[str, list[Booking]] = defaultdict(list)
    for booking in own:
        if booking.held:
            held[booking.held_code].append(booking)
    yield from (_held_back(workload, group) for _, group in sorted(held.items()))
    if short := [a for a in short_of_written(view, workload) if not only or a.id == only.id]:
        yield _under_booked(case, short)
    if own or workload.spec.rightsize:
        yield from _kills(case, workload, own, only)
    if workload.spec.rightsize:
        live = (a for a in view.live_of[workload.workload_id] if a.uid == workload.uid and a.holds_slot)
        yield _sizes(case, workload, [only] if only else list(live), own)


def _under_booked(case: Case, short: list[Allocation]) -> Finding:
    details = [
        f"Slot {a.slot} books {_sized(a.resources)}, not {_sized(case.view.spec_of(a).resources)}."
        for a in first_of(short)
    ]
    title = f"{counted(len(short), 'replica')} still {'book' if short[1:] else 'books'} less than `resources`"
    return finding("waiting", "booking-short", title, details, about=short)


def _sized(resources: Amounts) -> str:
    return listed({name: resources[name] for name in ("cpu", "memory")})


def _kills(case: Case, workload: Workload, own: list[Booking], only: Allocation | None) -> Iterator[Finding]:
    """The replica that was killed may have been moved since, and its successor shows nothing of it."""
    view, name = case.view, workload.workload_id
    times = [(each.kill.at, each.slot) for each in own if each.kill]
    for a in (*view.live_of[name], *view.finished_of[name]):
        is_meant = a.uid == workload.uid and (not only or a.slot == only.slot)
        if is_meant and a.crashes and a.crashes.code in _OOM_KILLS:
            times.append((a.crashes.last_at, a.slot))
    latest = {slot: at for at, slot in sorted(times) if case.now - at < _KILL_IS_NEWS_S}
    told = [
        f"{slot} was killed for lack of memory {case.since(latest[slot])} ago"
        for slot in heapq.nlargest(FEW, latest, key=latest.__getitem__)
    ]
    if told:
        yield finding("info", "booking-kill", f"slot {told[0]}", [f"Slot {each}." for each in told[1:]])


def _first(bookings: list[Booking]) -> list[Booking]:
    return heapq.nsmallest(FEW, bookings, key=lambda each: natural_order(each.slot))


def _held_back(workload: Workload, group: list[Booking]) -> Finding:
    first = _first(group)
    is_chosen = first[0].held_code == SizeWhy.booking_at_bound.code
    if len(group) == 1:
        title, details = f"the booking of slot {first[0].slot} is held back: {first[0].held}", []
    else:
        title = f"the bookings of {counted(len(group), 'slot')} are held back"
        details = [f"Slot {each.slot}: {each.held}." for each in first]
    fixes = _higher_bounds(workload, group) if is_chosen else ()
    return finding("info" if is_chosen else "waiting", "booking-held", title, details, fixes=fixes)


def _higher_bounds(workload: Workload, group: list[Booking]) -> Iterator[Fix]:
    for name, (_, most) in workload.spec.rightsized.items():
        if (wanted := max(each.wanted.get(name, 0) for each in group)) > most:
            is_limit = workload.spec.limits.get(name) == most
            field = f"limits.{name}" if is_limit else f"rightsize.{name}.max"
            amount = write_amounts({name: wanted})[name]
            yield fix(f"raise {field} to {amount}", change=change_of(workload, {field: amount}))


def _sizes(case: Case, workload: Workload, replicas: list[Allocation], own: list[Booking]) -> Finding:
    view, names = case.view, workload.spec.rightsized
    new = resources_for(view, workload, workload.spec)
    starts = f"new slot starts at {listed({name: new[name] for name in names}) or 'nothing'}"
    details = [_of_slot(case, a.slot, booking_of(view, workload, a.slot)) for a in first_of(replicas)]
    details = details or [_of_slot(case, each.slot, each) for each in _first(own)]
    if replicas:
        amounts = ", ".join(_from_to(name, [a.resources[name] for a in replicas]) for name in names)
        title, details = f"its bookings follow usage: {amounts}", [*details, f"A {starts}."]
    else:
        title = f"its bookings follow usage: a {starts}"
    return finding("info", "booking", title, [*details, *_rules(case, workload)], about=replicas)


def _from_to(name: str, amounts: list[float]) -> str:
    least, most = format_amount(name, min(amounts)), format_amount(name, max(amounts))
    return f"{name} {least}" + f" to {most}" * (least != most)


def _of_slot(case: Case, slot: str, booking: Booking | None) -> str:
    if booking and booking.reason:
        said = f"Slot {slot}, {case.since(booking.changed_at)} ago: {booking.reason}."
    else:
        said = f"Slot {slot} has the booking that it started with."
    kill = booking.kill if booking else None
    if kill and (left_s := kill.at + case.settings.rightsize.window - case.now) > 0:
        said += f" An OOM kill calls for {format_size(kill.floor)} for {span(left_s)} more."
    return said


def _rules(case: Case, workload: Workload) -> Iterator[str]:
    enough_s, spec = case.settings.rightsize.shrink_after_s, workload.spec
    yield f"A booking grows at once, and shrinks once {span(enough_s)} of its slot's usage is known."
    if workload.update:
        yield "None shrinks during the rollout."
    for name in spec.rightsized:
        if (raised := raised_at(case.view, workload, name)) and (left_s := raised + enough_s - case.now) > 0:
            yield f"resources.{name} was raised, so that does not shrink for {span(left_s)} more."
    for name in spec.autoscale.usage_targets if spec.autoscale else ():
        yield f"Its {name} stays as in `resources`, since autoscale.{name} is measured against that."
