"""Makes room for work that fits nowhere. It searches once, and again only after something has changed."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from trimtab.changes import room
from trimtab.changes.policy import Agenda, News
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import Why
from trimtab.model.records import (
    Allocation,
    Booking,
    Node,
    Offer,
    Operation,
    Record,
    SetAside,
    Tenant,
    Workload,
)
from trimtab.model.settings import Settings
from trimtab.placement.fleet import Fleet, Mask
from trimtab.placement.room import NoRoom
from trimtab.queries.move_cooldown import Cooldowns
from trimtab.queries.rollouts import size_for_now
from trimtab.queries.volumes import pinned_to

from .load_forecast import LoadForecast

_GO_ON, _LOOK_AGAIN = "room", "room again"
# Fewer in a large fleet, where each costs more.
_SEARCHES_A_SECOND, _FEWEST_SEARCHES, _NODES_SEARCHED_A_SECOND = 32, 4, 32_000
# However much changes, a workload for which nothing was found is searched for no more often.
_PAUSE_S = 1.0
# Where load, health or a rest was in the way. The wait doubles while that lasts.
_FIRST_WAIT_S, _LONGEST_WAIT_S = 2.0, 60.0
# Of one workload's waiting replicas, which may differ in size, version or node.
_NEWCOMERS_SEEN, _SHAPES_TRIED = 256, 8
# What the allocator says of a replica that it has found no room for.
_REFUSED = {why.code for why in (Why.no_room, Why.never_fits, Why.waiting_for_pool, Why.gang_no_room)}


class Limits:
    """What the search has to know of load and rests. Without a forecast, nodes go by their bookings."""

    def __init__(
        self, draft: Draft, cooldowns: Cooldowns, forecast: Callable[[], LoadForecast] | None
    ) -> None:
        self._draft, self._cooldowns, self._make_forecast = draft, cooldowns, forecast
        self._forecast: LoadForecast | None = None

    def rests(self, allocation: Allocation) -> bool:
        return not self._cooldowns.moves_left(allocation, self._draft.now)

    def bear(self, arrivals: Sequence[Allocation]) -> Mask:
        if not self._make_forecast:
            return self._draft.view.derived(Fleet).ready
        forecast = self._forecast = self._forecast or self._make_forecast()
        return forecast.open & forecast.calm_with(np.sum([forecast.load_of(a) for a in arrivals], axis=0))

    def moves_were_requested(self) -> None:
        self._forecast = None


class RoomMaker:
    def __init__(self, settings: Settings, agenda: Agenda) -> None:
        self._settings, self._agenda = settings, agenda
        # Workloads to look at: those with new work waiting, and then those that were tried before.
        self._new: set[str] = set()
        self._again: dict[str, None] = {}
        # When each was searched for in vain.
        self._in_vain: dict[str, float] = {}
        # For those that time alone may help: when to look again, and how long that wait is.
        self._later: dict[str, tuple[float, float]] = {}
        self._second, self._searches_left = 0.0, 0
        self._bookings_at_sweep = 0

    def decide(self, draft: Draft, news: News, limits: Limits) -> None:
        if not self._settings.rebalancer.room_moves:
            return
        view = draft.view
        self._take_in(view, news, draft.now)
        if not (self._new or self._again) or not room.is_on(view, self._settings):
            return
        if abs(draft.now - self._second) >= 1:
            affordable = max(_NODES_SEARCHED_A_SECOND // max(len(view.nodes), 1), _FEWEST_SEARCHES)
            self._second, self._searches_left = draft.now, min(affordable, _SEARCHES_A_SECOND)
        if self._searches_left:
            self._serve_in_turn(draft, limits)
        if self._new or self._again:
            self._agenda.add(_GO_ON, self._second + 1)

    def _take_in(self, view: View, news: News, now: float) -> None:
        freed = False
        if news.sweep:
            lacking = view.waiting_of.groups.keys() | view.open_of.groups.keys()
            self._in_vain = {id: at for id, at in self._in_vain.items() if id in lacking}
            self._later = {id: later for id, later in self._later.items() if id in lacking}
            self._new = set(lacking - self._in_vain.keys()) | (self._new & lacking)
            bookings = hash(tuple(each.tobytes() for each in view.derived(Fleet).booked.arrays.values()))
            freed, self._bookings_at_sweep = bookings != self._bookings_at_sweep, bookings
        for record in news.records:
            if isinstance(record, Allocation | Operation) and _lacks_room(record):
                # The figures in its reason change with every placement, which is no news.
                if record.created_at >= self._in_vain.get(name := record.workload_id or "", 0):
                    self._new.add(name)
            else:
                freed = freed or _may_help(view, record)
        if freed:
            self._again |= dict.fromkeys(self._in_vain)
        if _LOOK_AGAIN in news.due:
            for id, (at, _) in self._later.items():
                if at <= now:
                    self._again[id] = None
                else:
                    self._agenda.add(_LOOK_AGAIN, at)

    def _serve_in_turn(self, draft: Draft, limits: Limits) -> None:
        workloads = draft.view.workloads

        def importance(id: str) -> tuple[int, bool]:
            return -workloads[id].spec.priority if id in workloads else 0, id not in self._new

        for id in sorted(dict.fromkeys([*sorted(self._new), *self._again]), key=importance):
            if not self._searches_left:
                return
            if id not in self._new and id in self._in_vain and abs(draft.now - self._in_vain[id]) < _PAUSE_S:
                continue
            self._new.discard(id)
            self._again.pop(id, None)
            self._in_vain.pop(id, None)
            waited_s = self._later.pop(id, (0.0, 0.0))[1]
            if id in workloads and (refusals := self._serve(draft, workloads[id], limits)):
                self._in_vain[id] = draft.now
                if any(refusal.for_now for refusal in refusals):
                    wait_s = min(max(2 * waited_s, _FIRST_WAIT_S), _LONGEST_WAIT_S)
                    self._later[id] = draft.now + wait_s, wait_s
                    self._agenda.add(_LOOK_AGAIN, draft.now + wait_s)

    def _serve(self, draft: Draft, workload: Workload, limits: Limits) -> list[NoRoom]:
        """One of its replicas after another. What was refused once is not tried for the like."""
        refusals: dict[object, NoRoom] = {}
        for newcomer in list(islice(_newcomers(draft.view, workload), _NEWCOMERS_SEEN)):
            if (shape := _shape(draft.view, newcomer)) in refusals:
                continue
            if not self._searches_left:
                self._again[workload.workload_id] = None
                break
            self._searches_left -= 1
            found = room.plan_room(draft, workload, newcomer, self._settings, limits)
            if isinstance(found, NoRoom):
                refusals[shape] = found
                if len(refusals) == _SHAPES_TRIED:
                    break
            else:
                room.hold(draft, found)
                limits.moves_were_requested()
        return list(refusals.values())


def _lacks_room(record: Allocation | Operation) -> bool:
    if isinstance(record, Allocation):
        return record.code in _REFUSED and record.state == "pending" and not (record.node or record.prefers)
    blocked = record.lacks_room or record.progress_code == Why.cannot_start_first.code
    return blocked and record.state == "requested" and not record.room_on


def _may_help(view: View, record: Record) -> bool:
    """Whether room may have come free, or a rule have changed."""
    if isinstance(record, Allocation):
        return (
            (record.finished and not record.collected_by)
            or record.claims
            or record.id not in view.allocations
        )
    if isinstance(record, Operation):
        return not record.open or record.id not in view.operations
    if isinstance(record, Booking):
        return record.shrunk
    if isinstance(record, Workload):
        return record.version > 1
    return isinstance(record, Node | Tenant | Offer | SetAside)


def _newcomers(view: View, workload: Workload) -> Iterator[room.Newcomer]:
    name = workload.workload_id
    waiting = (a for a in view.waiting_of[name] if a.uid == workload.uid)
    if workload.spec.gang:
        members = list(waiting)
        whole = len(members) == size_for_now(workload) and name not in view.gangs
        if whole and not any(a.prefers or a.code == Why.never_fits.code for a in members):
            yield from islice(filter(_lacks_room, members), 1)
        return
    yield from filter(_lacks_room, waiting)
    # Room for requests that would only wait for their turn would be held for nothing.
    turns = workload.spec.disruption.max_parallel
    turns -= sum(o.holds_room or o.state == "running" for o in view.open_of[name])
    blocked = (o for o in view.open_of[name] if _lacks_room(o) and _is_about_a_holder(view, o))
    yield from islice(blocked, max(turns, 0))


def _is_about_a_holder(view: View, request: Operation) -> bool:
    original = view.allocations.get(request.allocation or "")
    return original is not None and original.holds_slot and view.workload_of(original) is not None


def _shape(view: View, newcomer: room.Newcomer) -> object:
    if isinstance(newcomer, Operation):
        return newcomer.id
    spec = view.spec_of(newcomer)
    only = newcomer.slot if spec.on_every_node else pinned_to(view, newcomer, spec)
    return newcomer.version, tuple(newcomer.resources.items()), only
