"""What must hold of room that is made by moves, and of bookings that follow usage."""

import math
from collections import Counter

from tests.faults.soak.violations import require
from trimtab.model.reasons import SizeWhy, Why
from trimtab.model.records import Allocation, Operation, Workload

HELD = "room that is made is held for its newcomer"
HELD_AT_ONCE = "no move makes room for nobody"
STARTS_FIRST = "a move that makes room starts first"
IN_BOUNDS = "a booking stays within its bounds"
IN_PLACE = "a rebooking restarts nothing"
NO_FIGHT = "rightsize leaves alone what autoscale aims at"
NO_SPIRAL = "OOM kills do not feed on themselves"

_SLACK = 1e-6
# Of the most that a workload has ever used or been written to book. It is above any margin of one step.
_MOST_GROWTH = 1.7


class RoomRules:
    def __init__(self, cluster, view):
        self._cluster, self._view = cluster, view

    def committed(self, entry, changes):
        tally = self._cluster.tally
        for old, new in changes:
            if isinstance(new, Allocation):
                if old and old.resources != new.resources:
                    self._rebooked(entry, old, new)
                if old and old.code == Why.making_room.code and old.claims and not new.claims:
                    tally["room: taken by its newcomer" if new.node else "room: given up"] += 1
            elif isinstance(new, Operation) and new.kind == "move":
                self._move(old, new)
            elif isinstance(new, Workload) and old and new.spec.autoscale and new.spec.rightsize:
                tally["bookings: autoscaled beside rightsize"] += (
                    entry.service == "scaler" and old.replicas != new.replicas
                )
        for note in entry.notes if self._cluster.is_tight else ():
            if note.code in _COUNTED:
                tally[_COUNTED[note.code]] += 1

    def _move(self, old, new):
        view, tally = self._view, self._cluster.tally
        if new.state == "done" and old and old.open and self._cluster.is_tight:
            tally[f"tight moves done: {'outgrew its node' if new.resources else new.code}"] += 1
        if not new.makes_room:
            return
        if not old:
            waiting, request = view.allocations.get(new.beneficiary), view.operations.get(new.beneficiary)
            held_on = (waiting and waiting.claims and waiting.prefers) or (request and request.room_on)
            require(
                held_on == new.source, HELD_AT_ONCE, f"{new.id} leaves {new.source}, and {held_on} is held"
            )
            tally[f"room: asked for {(waiting or request).workload}"] += self._cluster.is_tight
        if new.state == "running" and new.stop_first and not (old and old.stop_first):
            original = view.allocations[new.allocation]
            specs = view.spec_of(original), (view.workload_of(original) or view.version_of(original)).spec
            is_allowed = any(spec.move == "stop-first" or spec.pins or spec.image for spec in specs)
            require(is_allowed or not original.healthy, STARTS_FIRST, f"{new.id} stops {original.id} first")

    def _rebooked(self, entry, old, new):
        view, tally = self._view, self._cluster.tally
        spec, applied = view.spec_of(new), view.workloads[new.applied_id].spec
        changed = [name for name in ("cpu", "memory") if old.resources[name] != new.resources[name]]
        for name in changed:
            amount, written = new.resources[name], spec.resources[name]
            # For lack of room it may get only part of the way back to its document.
            is_returning = amount == written or old.resources[name] < amount < written
            about = f"{new.id} of {new.workload_id} comes to book {amount} {name}"
            if old.node:
                tally[
                    f"bookings: {name} {'grew' if amount > old.resources[name] else 'shrank'} in place"
                ] += 1
            aims_at_it = applied.autoscale and getattr(applied.autoscale, name)
            require(is_returning or not aims_at_it, NO_FIGHT, about)
            if aims_at_it or not applied.rightsize:
                require(is_returning, IN_BOUNDS, f"{about}, without rightsize")
                continue
            bounds = getattr(applied.rightsize, name)
            most = min(bounds.max or math.inf, spec.limits.get(name, math.inf))
            # One that is out of bounds may get only part of the way back, for lack of room.
            least = min(bounds.min or 0, most, old.resources[name])
            require(least - _SLACK <= amount <= most + _SLACK, IN_BOUNDS, about)
            if name == "memory" and amount > old.resources[name]:
                ever = self._cluster.appetites.most_memory(spec)
                require(amount <= _MOST_GROWTH * ever, NO_SPIRAL, f"{about}, and never used over {ever}")
        if old.node:
            same = (old.state, old.node, old.pid, old.restarts) == (
                new.state,
                new.node,
                new.pid,
                new.restarts,
            )
            require(same, IN_PLACE, f"{new.id} was {old.state}, and is {new.state}")

    def booked(self, new):
        """On a node, or more of it. What stays there must leave the newcomers their room."""
        view, node = self._view, new.node
        claims = [a for a in view.waiting_of.all() if a.prefers == node and a.code == Why.making_room.code]
        moves = [o for o in view.open_on[node] if o.makes_room and o.source == node]
        # A service whose view is stale may not have heard of the claim, and then the room is made anew.
        if not (claims and moves and self._cluster.is_calm):
            return
        leaving, used = {move.allocation for move in moves}, Counter()
        for each in (*claims, *(a for a in view.live_on[node] if a.wanted and a.id not in leaving)):
            used.update(each.resources)
        for name in new.resources:
            is_kept = used[name] <= view.nodes[node].capacity[name] + _SLACK
            require(is_kept, HELD, f"{new.id} takes the {name} of {node}, which is held for {claims[0].id}")


_COUNTED = {
    SizeWhy.booking_after_oom_kill.code: "bookings: raised after an OOM kill",
    SizeWhy.booking_at_bound.code: "bookings: held at max or limits",
    SizeWhy.booking_over_limit.code: "bookings: held by a tenant's limit",
}
