"""Books all of a gang's members in one transaction, or holds room for all of them, or neither.

A gang never holds part of its room, so two gangs cannot each wait for what the other has.
"""

from trimtab.changes.gangs import Seat, Seating, Way, free_seat, seat
from trimtab.changes.policy import Agenda
from trimtab.changes.room import MovesFirst
from trimtab.changes.volumes import pin
from trimtab.ledger.draft import Draft
from trimtab.model.hosts import host_and_port
from trimtab.model.names import natural_order
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Gang, Workload, replace
from trimtab.model.settings import Settings
from trimtab.placement.fit import Fit, Need, booked_on
from trimtab.queries.rollouts import size_for_now
from trimtab.queries.slots import failures_of
from trimtab.queries.waiting import held_back, occupied_slots

from . import claims


def place(draft: Draft, workload: Workload, settings: Settings, agenda: Agenda, moves: MovesFirst) -> bool:
    """Whether its tenant's turn was used."""
    view, name = draft.view, workload.workload_id
    members = sorted(
        (a for a in view.waiting_of[name] if a.uid == workload.uid), key=lambda a: natural_order(a.slot)
    )
    # Until the last gang has gone and the scaler has made every member, whatever room they hold stays held.
    if name in view.gangs or len(members) != size_for_now(workload) or len({a.version for a in members}) > 1:
        return False
    if why := _held_back(draft, workload, members, agenda):
        _wait(draft, members, [why] * len(members), agenda)
        return False
    free = free_seat(settings)
    seating = seat(draft, workload, members, [free])
    if not seating.refusal:
        _book(draft, workload, members, seating.seats, agenda)
        return True
    if any(claims.node_is_coming(view, member) for member in members):
        return False
    if all(a.claims for a in members) and not seat(draft, workload, members, [claims.kept_seat]).refusal:
        return False
    if seating.refusal.code != Why.never_fits.code and not view.emergency:
        ways = _ways_to_make_room(draft, workload, members, settings, agenda)
        if ways and not (made := seat(draft, workload, members, [free, *ways])).refusal:
            preempts = any(found.victims for found in made.seats)
            if not (preempts and moves.waits(draft, workload, members[0])):
                _claim(draft, members, made.seats)
                return True
    _wait(draft, members, _refusals(seating, len(members)), agenda)
    return False


def _held_back(draft: Draft, workload: Workload, members: list[Allocation], agenda: Agenda) -> Reason | None:
    occupied = occupied_slots(draft.view, workload)
    for member in members:
        if why := held_back(draft.view, member, occupied, draft.now):
            if (
                failures := failures_of(draft.view, member, member.digest)
            ) and failures.not_before > draft.now:
                agenda.add(workload.workload_id, failures.not_before)
            return why
    return None


def _ways_to_make_room(
    draft: Draft, workload: Workload, members: list[Allocation], settings: Settings, agenda: Agenda
) -> list[Way]:
    view = draft.view
    ways: list[Way] = [claims.offered_seat] if view.offers else []
    starved_at = min(member.created_at for member in members) + settings.allocator.starved_after
    if starved_at > draft.now:
        agenda.add(workload.workload_id, starved_at)
    # A pool may have room to grow, and yet not for all of them.
    fit = Fit(view, Need(workload, view.version_of(members[0]), resources=members[0].resources))
    if starved_at <= draft.now or not claims.pool_will_grow(view, fit):
        ways.append(claims.seat_by_preemption)
    return [*ways, claims.seat_as_batch_ends] if starved_at <= draft.now else ways


def _refusals(seating: Seating, size: int) -> list[Reason]:
    """Pools grow for the members that have no seat, so those that have one get another code."""
    assert seating.refusal
    hopeless = seating.refusal.code == Why.never_fits.code
    seated = seating.refusal if hopeless else Why.gang_incomplete(others=seating.refusal)
    return [seated] * len(seating.seats) + [seating.refusal] * (size - len(seating.seats))


def _wait(draft: Draft, members: list[Allocation], reasons: list[Reason], agenda: Agenda) -> None:
    """Only the first member follows every change in the figures, which spares a large gang many writes."""
    for member, reason in zip(members, reasons, strict=True):
        if member.claims:
            agenda.add(claims.ROOM_FREED, draft.now)
        if member.prefers or member.code != reason.code or (member is members[0] and member.reason != reason):
            waiting = replace(member, prefers=None, claims=False, reason=reason)
            draft.write("wait", "running", reason, waiting, cause=member.trace)


def _claim(draft: Draft, members: list[Allocation], seats: list[Seat]) -> None:
    for member, found in zip(members, seats, strict=True):
        claims.claim(draft, member, found, Why.gang_room_kept(node=found.node, size=len(members)))
    draft.cut()


def _book(
    draft: Draft, workload: Workload, members: list[Allocation], seats: list[Seat], agenda: Agenda
) -> None:
    view, reason, booked = draft.view, Why.gang_booked(size=len(members)), []
    draft.rely_on(workload)
    if any(member.claims for member in members):
        agenda.add(claims.ROOM_FREED, draft.now)
    for member, found in zip(members, seats, strict=True):
        booked.append(
            placed := booked_on(draft, member, view.spec_of(member), found.node, "starting", reason)
        )
        draft.write(
            "place", "done", reason, placed, *pin(draft, placed), cause=member.trace, target=found.node
        )
    gang = Gang(
        tenant=workload.tenant,
        workload=workload.workload,
        run=workload.run,
        uid=workload.uid,
        members=tuple(a.id for a in booked),
        slots=tuple(a.slot for a in booked),
        peers={
            port: tuple(host_and_port(a.address or "", a.ports[port]) for a in booked)
            for port in booked[0].ports
            if port not in draft.view.spec_of(booked[0]).private_ports
        },
    )
    draft.write("gang", "done", reason, gang, cause=members[0].trace)
    draft.cut()
