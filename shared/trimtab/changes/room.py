"""Making room by moving: who lacks it, the plan, holding it, and how long the dearer remedies wait."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..ledger.draft import Draft
from ..ledger.view import View
from ..model.names import natural_order
from ..model.reasons import Why
from ..model.records import Allocation, Operation, Record, Workload, replace
from ..model.settings import Settings
from ..placement.fit import Fit, Need, booked_on, cargo_of
from ..placement.movers import LoadLimits, RoomMove
from ..placement.room import NoRoom, Room, find_room
from ..queries.volumes import stops_first
from . import lifecycle
from .gangs import Seat, free_seat, seat
from .policy import Agenda

# How long preemption and the pools wait for the rebalancer to take up moves that would do.
PATIENCE_S = 10.0
# After a move for a workload has failed, none is tried for so long, and the other remedies have their turn.
RETRY_AFTER_S = 60.0
# A move that has not had its turn by then is dropped, and the room with it.
_START_WITHIN_S = 120.0
_GIVEN_UP = Why.request_expired.code, Why.all_unready.code, Why.replacement_stopped.code

# A waiting replica, or the request of a drain, a rollout or a grown booking whose replacement has no room.
Newcomer = Allocation | Operation


@dataclass(frozen=True, slots=True)
class Claim:
    newcomer: Newcomer
    room: Room


class RoomMoves:
    """The moves that make room. Get it with `view.derived(RoomMoves)`."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.open: dict[str, Operation] = {}
        # By the newcomer's workload, when a move for it last came to nothing.
        self.failed_at: dict[str, float] = {}
        for operation in view.operations.values():
            self.update(None, operation)

    def update(self, old: Record | None, new: Record | None) -> None:
        if isinstance(old, Workload) and not new:
            self.failed_at.pop(old.workload_id, None)
        if isinstance(old, Operation):
            self.open.pop(old.id, None)
        if not (isinstance(new, Operation) and new.makes_room):
            return
        if new.open:
            self.open[new.id] = new
        elif new.state == "failed" or new.progress_code in _GIVEN_UP:
            id = new.beneficiary or ""
            newcomer = self._view.allocations.get(id) or self._view.operations.get(id)
            if newcomer and (name := newcomer.workload_id) in self._view.workloads and name:
                self.failed_at[name] = max(self.failed_at.get(name, 0), new.finished_at or 0)


def is_on(view: View, settings: Settings) -> bool:
    return (
        bool(settings.rebalancer.room_moves) and "rebalancing-paused" not in view.flags and not view.emergency
    )


def plan_room(
    draft: Draft, workload: Workload, newcomer: Newcomer, settings: Settings, limits: LoadLimits | None = None
) -> list[Claim] | NoRoom:
    """For a gang's member, a claim for each of them. It writes nothing, but may end the open transaction."""
    view = draft.view
    moves = view.derived(RoomMoves)
    if abs(draft.now - moves.failed_at.get(workload.workload_id, float("-inf"))) < RETRY_AFTER_S:
        return NoRoom(Why.room_moves_failed(), for_now=True)
    if len(moves.open) >= settings.evictor.max_parallel:
        turn = Why.waiting_for_turn(setting="evictor.max_parallel", limit=settings.evictor.max_parallel)
        return NoRoom(turn, for_now=True)
    if workload.spec.gang:
        return _for_gang(draft, workload, settings, limits)
    refusals = []
    for need in _needs(view, workload, newcomer):
        found = find_room(view, need, settings, draft.now, limits)
        # A request keeps its room only while moves of its own are open.
        if isinstance(found, Room) and (found.moves or isinstance(newcomer, Allocation)):
            return [Claim(newcomer, found)]
        refusals.append(found if isinstance(found, NoRoom) else NoRoom(Why.room_coming(node=found.node)))
    return NoRoom(refusals[0].reason, any(refusal.for_now for refusal in refusals))


def _needs(view: View, workload: Workload, newcomer: Newcomer) -> Iterator[Need]:
    """As the allocator or the evictor will ask, the better way first."""
    if isinstance(newcomer, Allocation):
        only = newcomer.slot if workload.spec.on_every_node else None
        yield Need(workload, view.version_of(newcomer), only=only, waiting=newcomer)
        return
    original, updating = view.allocations[newcomer.allocation or ""], newcomer.kind == "replace"
    need = Need(
        workload,
        workload if updating and not newcomer.renews else view.version_of(original),
        only=original.node if workload.spec.stays_on_its_node else newcomer.target,
        leaving=original,
        brings=None if updating else cargo_of(view, original),
        resources=newcomer.resources,
    )
    in_place = replace(need, without=(original,))
    if updating and stops_first(view, original, workload.spec):
        yield in_place
        return
    yield need
    if updating and newcomer.lacks_room and workload.spec.disruption.max_unavailable:
        yield in_place


def _for_gang(
    draft: Draft, workload: Workload, settings: Settings, limits: LoadLimits | None
) -> list[Claim] | NoRoom:
    """Room for every member, or for none."""
    view = draft.view
    waiting = (a for a in view.waiting_of[workload.workload_id] if a.uid == workload.uid)
    members = sorted(waiting, key=lambda a: natural_order(a.slot))
    planned: list[RoomMove] = []
    rooms: dict[str, Room] = {}
    refusals: list[NoRoom] = []

    def by_moves(fit: Fit, member: Allocation) -> Seat | None:
        found = find_room(view, fit.need, settings, draft.now, limits, planned)
        if isinstance(found, Room) and len(planned) + len(found.moves) > settings.evictor.max_parallel:
            found = NoRoom(Why.room_for_gang_too_dear(most=settings.evictor.max_parallel))
        if isinstance(found, NoRoom):
            refusals.append(found)
            return None
        for move in found.moves:
            _book_on_trial(draft, move)
        planned.extend(found.moves)
        rooms[member.id] = found
        return Seat(found.node, [*found.leaving, *(move.allocation for move in found.moves)])

    seating = seat(draft, workload, members, [free_seat(settings), by_moves])
    if refusals or not planned:
        return refusals[0] if refusals else NoRoom(Why.room_exists())
    seated = zip(members, seating.seats, strict=True)
    return [Claim(member, rooms.get(member.id) or Room(found.node, ())) for member, found in seated]


def _book_on_trial(draft: Draft, move: RoomMove) -> None:
    original, why = move.allocation, Why.gang_trial()
    copy = replace(original, id=f"{original.id}-trial", replaces=original.id, credit=None)
    booked = booked_on(draft, copy, draft.view.spec_of(original), move.target, "starting", why)
    draft.write("trial", "done", why, replace(booked, devices=move.devices or booked.devices))


def hold(draft: Draft, claims: Sequence[Claim]) -> None:
    """Keeps the room and asks for the moves, in one transaction."""
    draft.cut()
    lifecycle.rely_on_calm(draft)
    count = sum(len(claim.room.moves) or len(claim.room.leaving) for claim in claims)
    for claim in claims:
        newcomer, room = claim.newcomer, claim.room
        reason = Why.making_room(node=room.node, count=count)
        holder: Newcomer
        if isinstance(newcomer, Allocation):
            holder = replace(newcomer, prefers=room.node, claims=True, reason=reason)
        else:
            holder = replace(newcomer, room_on=room.node, room=room.amounts)
        trace = draft.write("wait", "running", reason, holder, cause=newcomer.trace, target=room.node)
        for move in room.moves:
            # The owner of what is moved may not see other tenants.
            own = move.allocation.tenant == newcomer.tenant
            why = Why.makes_room(node=room.node, who=newcomer.workload if own else "another tenant's work")
            draft.rely_on(move.allocation)
            lifecycle.request(
                draft,
                "move",
                move.allocation,
                why,
                trace,
                target=move.target,
                devices=move.devices,
                beneficiary=newcomer.id,
                deadline=draft.now + _START_WITHIN_S,
            )
    draft.cut()


class MovesFirst:
    """Keeps preemption or a pool from acting, for a moment, where moves would do instead.

    Nothing tells it whether a rebalancer runs, or what that knows of load, so the wait ends by itself.
    """

    def __init__(self, settings: Settings, agenda: Agenda) -> None:
        self._settings, self._agenda = settings, agenda
        self._since: dict[str, float] = {}

    def waits(self, draft: Draft, workload: Workload, newcomer: Newcomer) -> bool:
        now = draft.now
        if not is_on(draft.view, self._settings):
            return False
        since = self._since.get(workload.workload_id)
        # A wait that has run out is not begun again for the same replicas, however late this is asked.
        if since is None or since > now or newcomer.created_at > since + PATIENCE_S:
            since = now
        if now >= since + PATIENCE_S or isinstance(
            plan_room(draft, workload, newcomer, self._settings), NoRoom
        ):
            return False
        if workload.workload_id not in self._since:
            lacking = draft.view.waiting_of.groups, draft.view.open_of.groups
            self._since = {id: at for id, at in self._since.items() if any(id in each for each in lacking)}
        self._since[workload.workload_id] = since
        self._agenda.add(workload.workload_id, since + PATIENCE_S)
        return True
