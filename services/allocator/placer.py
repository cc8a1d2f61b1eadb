"""Places one waiting replica, or makes room for it, or says why it waits."""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property

from trimtab.changes.policy import Agenda
from trimtab.changes.room import MovesFirst
from trimtab.changes.volumes import pin
from trimtab.ledger.draft import BATCH_RECORDS, SEPARATE_NOTES, Draft, of_many
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Allocation, Slot, Workload, replace
from trimtab.model.settings import Settings
from trimtab.model.units import format_duration
from trimtab.placement.fit import Fit, Need, booked_on
from trimtab.placement.fleet import Fleet
from trimtab.placement.rank import Choice, choose, choose_several
from trimtab.queries.shares import TenantTotals, Turns
from trimtab.queries.slots import failures_of
from trimtab.queries.volumes import pinned_to
from trimtab.queries.waiting import held_back, occupied_slots, slots_apart

from . import claims, gangs, new_nodes, offers
from .claims import ROOM_FREED, pool_will_grow
from .returns import kept_for_return

_FIGURES = re.compile(r"[\d.]+")
_EFFORT_OF_RANKING = 10


@dataclass(slots=True)
class _Streak:
    # The workload's uid, and the replicas' version and size.
    like: tuple[str, int, tuple[float, float]] | None = None
    fit: Fit | None = None
    choices: deque[Choice] = field(default_factory=deque)
    fleet_updates: int = 0


class Placer:
    """For one pass. What was refused once in it would be refused again, and is not tried."""

    def __init__(
        self, draft: Draft, settings: Settings, agenda: Agenda, turns: Turns, moves: MovesFirst
    ) -> None:
        self._draft, self._settings, self._agenda, self._turns = draft, settings, agenda, turns
        self._moves = moves
        # By uid and version, what preempts without a further search for moves.
        self._preempting: set[tuple[str, int]] = set()
        self._occupied: dict[str, set[str]] = {}
        self._refusals: dict[tuple[str, int, tuple[float, float], str | None], Reason] = {}
        self._streak = _Streak()
        self._gangs_tried: set[str] = set()
        # Whether a replica was kept off a new node until its system replicas exist.
        self.deferred = False
        # The workloads whose one waiting record suits no node, however empty.
        self.unsuited: set[str] = set()
        # Whether several tenants are taking turns.
        self.contested = False
        # What it has done so far, where 1 is the booking of one replica among many.
        self.effort = 0

    @cached_property
    def _not_yet_open(self) -> list[str]:
        return new_nodes.awaiting_system_replicas(self._draft.view)

    def place_as_meant(self, workload: Workload, allocation: Allocation) -> bool:
        """On the node where room was made or bought for it, before anyone else can take that."""
        if workload.spec.gang:
            return self._place_gang(workload)
        if self._is_held_back(workload, allocation):
            return False
        fit = self._fit(workload, allocation, allocation.prefers)
        return self._book(fit, allocation, Why.placed_as_meant())

    def must_let_system_replicas_in(self, allocation: Allocation) -> bool:
        """It waits a moment for the node that was bought for it, rather than take another's room."""
        waits = allocation.prefers is not None and allocation.prefers in self._not_yet_open
        self.deferred |= waits
        return waits

    def place_on_new_node(self, workload: Workload, allocation: Allocation) -> bool:
        """A system replica, ahead of every tenant's turn."""
        if not new_nodes.is_new(self._draft.view, allocation.slot) or self._is_held_back(
            workload, allocation
        ):
            return False
        return self._book(self._fit(workload, allocation, allocation.slot), allocation)

    def place(self, workload: Workload, allocation: Allocation) -> bool:
        """Whether its tenant's turn was used."""
        draft, view = self._draft, self._draft.view
        if workload.spec.gang:
            return self._place_gang(workload)
        if self._is_held_back(workload, allocation):
            return False
        is_coming = claims.node_is_coming(view, allocation)
        # Whichever node joined first would take them all, and nothing would spread them again.
        if is_coming and workload.spec.placement.spread == "zone":
            return False
        only = allocation.slot if workload.spec.on_every_node else None
        only = pinned_to(view, allocation, view.spec_of(allocation)) or only
        like = workload.uid, allocation.version, allocation.size, only
        if like in self._refusals and not allocation.claims:
            if not is_coming:
                self._say_why(allocation, self._refusals[like], exactly=False, refused=True)
            return False
        if not only and self._place_in_streak(workload, allocation):
            return True
        fit = self._fit(workload, allocation, only)
        if not fit and offers.rescind_for(draft, fit, allocation, self._turns):
            fit = self._fit(workload, allocation, only)
        if self._book(fit, allocation):
            return True
        if fit and self._not_yet_open and not fit.outgrown_limit():
            self.deferred = True
            return False
        if is_coming or (allocation.claims and claims.kept_seat(fit, allocation)):
            return False
        refusal = fit.outgrown_limit() or fit.explain()
        if not allocation.canary and not view.emergency and self._make_room(fit, allocation, refusal):
            return True
        self._refusals[like] = refusal
        if view.waiting_of.count(workload.workload_id) == 1 and not fit.eligible().any():
            self.unsuited.add(workload.workload_id)
        self._say_why(allocation, refusal, exactly=True, refused=True)
        return False

    def _place_gang(self, workload: Workload) -> bool:
        """At its first member's turn, and only then."""
        if self._not_yet_open:
            self.deferred = True
        if self._not_yet_open or workload.uid in self._gangs_tried:
            return False
        self._gangs_tried.add(workload.uid)
        return gangs.place(self._draft, workload, self._settings, self._agenda, self._moves)

    def _place_in_streak(self, workload: Workload, allocation: Allocation) -> bool:
        """Like replicas that come one after another share one ranking of the fleet."""
        view, like = self._draft.view, (workload.uid, allocation.version, allocation.size)
        if allocation.claims or allocation.credit or view.slot_of(allocation) or self._not_yet_open:
            return False
        fleet, streak = view.derived(Fleet), self._streak
        most = min(view.waiting_of.count(workload.workload_id) + allocation.more_slots, BATCH_RECORDS)
        if (streak.like, streak.fleet_updates) != (like, fleet.updates):
            # While tenants take turns, a ranking would serve only once.
            streak.like, streak.choices, most = like, deque(), 1 if self.contested else most
        if not streak.choices:
            streak.fit = self._fit(workload, allocation, None)
            streak.choices.extend(choose_several(streak.fit, self._settings, most))
        if not streak.choices or streak.fit is None or (view.tenants and streak.fit.over_limit_now()):
            return False
        if (count := self._placeable_together(workload, allocation, streak.choices)) > SEPARATE_NOTES:
            self._write_together(workload, allocation, [streak.choices.popleft() for _ in range(count)])
        else:
            self._write(workload, allocation, streak.choices.popleft())
        streak.fleet_updates = fleet.updates
        return True

    def _placeable_together(self, workload: Workload, allocation: Allocation, choices: deque[Choice]) -> int:
        """How many of those that it stands for can be booked with no look at the view in between."""
        view, count = self._draft.view, min(1 + allocation.more_slots, len(choices))
        if count <= SEPARATE_NOTES or self.contested or view.spec_of(allocation).volumes:
            return 1
        if view.tenants and view.derived(TenantTotals).limits(workload.tenant):
            return 1
        # Nodes at one address share their ports.
        if view.spec_of(allocation).ports and len({view.nodes[c.node].address for c in choices}) < len(
            choices
        ):
            return 1
        apart, first = slots_apart(view, workload), int(allocation.slot)
        return next((n for n in range(count) if str(first + n) in apart), count) if apart else count

    def _write_together(self, workload: Workload, allocation: Allocation, choices: list[Choice]) -> None:
        draft, spec, first = self._draft, self._draft.view.spec_of(allocation), choices[0].reason
        placed = [
            booked_on(draft, allocation.after(number), spec, choice.node, "starting", choice.reason)
            for number, choice in enumerate(choices)
        ]
        self._rely_on_slots(workload, *placed)
        reason = Reason.of(first.code, of_many(len(placed), first))
        draft.write("place", "done", reason, *placed, cause=allocation.trace)
        draft.leave_waiting(allocation, len(placed), allocation.trace)
        self.effort += len(placed)

    def _rely_on_slots(self, workload: Workload, *allocations: Allocation) -> None:
        draft = self._draft
        draft.rely_on(workload)
        if draft.view.spec_of(allocations[0]).runs_to_completion:
            # A node may be returning just now with word that the slot has completed.
            draft.rely_on_keys(f"{Slot.TYPE}/{each.uid}/{each.slot}" for each in allocations)

    def _write(self, workload: Workload, allocation: Allocation, choice: Choice) -> None:
        draft, spec = self._draft, self._draft.view.spec_of(allocation)
        self._rely_on_slots(workload, allocation)
        self.effort += 2
        reason, lost_on = choice.reason, allocation.lost_on
        if lost_on:
            reason = Why.placed_for_lost(node=choice.node, lost_on=lost_on, why=reason)
        placed = booked_on(draft, allocation, spec, choice.node, "starting", reason)
        records = placed, *pin(draft, placed)
        draft.write(
            "place", "done", reason, *records, cause=allocation.trace, source=lost_on, target=choice.node
        )

    def _fit(self, workload: Workload, allocation: Allocation, only: str | None) -> Fit:
        self.effort += _EFFORT_OF_RANKING
        view = self._draft.view
        return Fit(view, Need(workload, view.version_of(allocation), only=only, waiting=allocation))

    def _book(self, fit: Fit, allocation: Allocation, reason: Reason | None = None) -> bool:
        draft = self._draft
        if fit.outgrown_limit():
            return False
        failures = failures_of(draft.view, allocation, allocation.digest)
        avoid = failures.failed_on if failures else ()
        closed = self._not_yet_open if not fit.need.spec.on_every_node else []
        among = ~fit.fleet.mask_of(*closed) if closed else None
        if choice := choose(fit, self._settings, among=among, avoid=avoid):
            if allocation.claims:
                self._agenda.add(ROOM_FREED, draft.now)
            self._write(fit.need.workload, allocation, Choice(choice.node, reason or choice.reason))
        return bool(choice)

    def _make_room(self, fit: Fit, allocation: Allocation, refusal: Reason) -> bool:
        draft = self._draft
        if pool_will_grow(draft.view, fit):
            return False
        if seat := claims.seat_by_preemption(fit, allocation):
            like = allocation.uid, allocation.version
            if seat.victims and like not in self._preempting:
                if self._moves.waits(draft, fit.need.workload, allocation):
                    return False
                self._preempting.add(like)
            draft.cut()
            claims.claim(draft, allocation, seat, Why.preempting(node=seat.node, count=len(seat.victims)))
            draft.cut()
            return True
        view = draft.view
        # One claim at a time for a workload, or a long queue would hold up every node.
        if refusal.code == Why.never_fits.code or not view.workloads_with.count("runs_to_completion"):
            return False
        if any(
            other.claims and other.id != allocation.id for other in view.waiting_of[allocation.workload_id]
        ):
            return False
        starved_at = allocation.created_at + self._settings.allocator.starved_after
        if starved_at > draft.now:
            self._agenda.add(allocation.workload_id, starved_at)
            return False
        if seat := claims.seat_as_batch_ends(fit, allocation):
            waited = format_duration(round(draft.now - allocation.created_at))
            claims.claim(draft, allocation, seat, Why.room_kept(waited=waited, node=seat.node))
        return bool(seat)

    def _is_held_back(self, workload: Workload, allocation: Allocation) -> bool:
        view, now = self._draft.view, self._draft.now
        if workload.uid not in self._occupied:
            self._occupied[workload.uid] = occupied_slots(view, workload)
        why = held_back(view, allocation, self._occupied[workload.uid], now)
        if why := why or kept_for_return(view, allocation):
            failures = failures_of(view, allocation, allocation.digest)
            if failures and failures.not_before > now:
                self._agenda.add(workload.workload_id, failures.not_before)
            self._say_why(allocation, why, exactly=True)
        return bool(why)

    def _say_why(
        self, allocation: Allocation, reason: Reason, *, exactly: bool, refused: bool = False
    ) -> None:
        """Only the first of many waiting replicas follows every change in the figures.

        One that was `refused` forgets the node that was meant for it, so that a pool may grow for it again.
        """
        alike = (
            not exactly
            and reason.code == allocation.code
            and _FIGURES.sub("", reason) == _FIGURES.sub("", allocation.reason)
        )
        if allocation.claims:
            # Others may fit in the room that was kept.
            self._agenda.add(ROOM_FREED, self._draft.now)
        if allocation.claims or (refused and allocation.prefers):
            allocation = replace(allocation, prefers=None, claims=False)
        elif alike or reason == allocation.reason:
            return
        self._draft.write(
            "wait", "running", reason, replace(allocation, reason=reason), cause=allocation.trace
        )
