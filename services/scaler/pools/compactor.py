"""Decides when a pool is compacted, and feeds the plan to the evictor a wave at a time.

It cordons nothing, so a plan that is abandoned, or lost with the scaler, leaves nothing to undo.
"""

from trimtab.changes import lifecycle
from trimtab.changes.policy import Agenda
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.reasons import Why
from trimtab.model.records import Node, Pool
from trimtab.model.settings import Settings
from trimtab.placement.fit import cargo_of
from trimtab.queries.mobility import copy_time_s
from trimtab.queries.transfers import holds_data

from ..usage import Usages
from . import compaction, data, members
from .layout import Layout, may_move

_LEAST_PAUSE_S = 10.0
_WAVE_WITHIN_S = 3600.0


class Compactor:
    """One pool's."""

    def __init__(self, settings: Settings, usages: Usages, agenda: Agenda) -> None:
        self._settings, self._usages, self._agenda = settings, usages, agenda
        self._plan: compaction.Plan | None = None
        self._requested: list[str] = []
        # The allocations that have taken over from those which the plan has moved.
        self._successors: dict[str | None, str | None] = {}
        self._plan_at: float | None = None
        self._fruitless: int | None = None
        self._loose_since: float | None = None

    def decide(self, draft: Draft, pool: Pool, zones_to_keep: set[str | None]) -> list[str]:
        """Returns the nodes that a plan has just finished emptying."""
        if not self._plan:
            self._consider(draft, pool, zones_to_keep)
        return self._advance(draft, pool, self._plan) if self._plan else []

    def _consider(self, draft: Draft, pool: Pool, zones_to_keep: set[str | None]) -> None:
        view = draft.view
        nodes = compaction.working_nodes(view, pool)
        if len(nodes) <= pool.spec.min or not compaction.looks_loose(view, nodes):
            self._plan_at = self._loose_since = None
            return
        self._loose_since = draft.now if self._loose_since is None else min(self._loose_since, draft.now)
        if self._plan_at is None:
            self._plan_at = draft.now + pool.spec.idle
        if self._plan_at <= draft.now:
            self._plan_at = draft.now + max(pool.spec.idle, _LEAST_PAUSE_S)
            busy = any(
                view.open_on.count(m.name) or members.on_its_way(m) for m in members.staying(view, pool)
            )
            portable = self._portable(draft, nodes, draft.now - self._loose_since)
            resting = self._resting(draft, nodes)
            state = hash((self._fingerprint(view, pool, nodes), portable, resting))
            if not busy and state != self._fruitless:
                loosest = compaction.loosest(view, nodes)
                layout = Layout(view, loosest, self._usages, self._settings.rebalancer, portable, resting)
                self._plan = compaction.plan(layout, len(nodes) - pool.spec.min, zones_to_keep)
                self._fruitless = None if self._plan else state
        self._agenda.add(pool.key, self._plan_at)

    def _resting(self, draft: Draft, nodes: list[Node]) -> frozenset[str | None]:
        """The replicas that have lately been moved to make room."""
        names, since = {node.name for node in nodes}, draft.now - self._settings.rebalancer.cooldown
        moves = (o for o in draft.view.operations.values() if o.makes_room and o.target in names)
        return frozenset(o.replacement for o in moves if o.state == "done" and (o.finished_at or 0) > since)

    def _portable(self, draft: Draft, nodes: list[Node], loose_s: float) -> frozenset[str]:
        """The nodes whose data takes less time to copy than the pool has had a node too many."""
        laden = (node.name for node in nodes if holds_data(draft.view, node.name))
        times = {name: data.time_to_free_s(draft.view, name, draft.now, self._settings) for name in laden}
        return frozenset(name for name, copy_s in times.items() if copy_s is not None and copy_s <= loose_s)

    def _fingerprint(self, view: View, pool: Pool, nodes: list[Node]) -> int:
        """Planning is costly, and gives the same answer until replicas or their usage have changed."""
        parts: list[object] = [pool.version]
        for node in nodes:
            replicas = list(view.live_on[node.name])
            peaks = [used.peak for a in replicas if (used := self._usages.of(a))]
            parts += (
                round(20 * sum(p[r] for p in peaks) / (node.capacity.get(r) or 1)) for r in ("cpu", "memory")
            )
            parts.append(frozenset((a.id, a.version, a.size, may_move(view, a)) for a in replicas))
        return hash(tuple(parts))

    def _advance(self, draft: Draft, pool: Pool, plan: compaction.Plan) -> list[str]:
        view = draft.view
        moves = [view.operations.get(operation_id) for operation_id in self._requested]
        if any(move and move.open for move in moves):
            return []
        self._requested = []
        succeeded = all(move and move.state == "done" for move in moves)
        self._successors |= {move.allocation: move.replacement for move in moves if move}
        planned = plan.waves.pop(0) if plan.waves and succeeded else []
        wave = [(view.allocations.get(self._successors.get(id) or id), target) for id, target in planned]
        still_holds = all(a and may_move(view, a) and target in view.nodes for a, target in wave)
        if not wave or not still_holds:
            self._plan, self._plan_at, self._successors = None, None, {}
            self._agenda.add(pool.key, draft.now + _LEAST_PAUSE_S)
            return plan.frees
        reason = Why.compacting(pool=pool.name, count=len(plan.frees))
        # A move may have to wait for the others' copies.
        size = sum(cargo.size for a, _ in wave if a and (cargo := cargo_of(view, a)))
        deadline = draft.now + _WAVE_WITHIN_S + 2 * copy_time_s(size, self._settings)
        for allocation, target in wave:
            if allocation:
                move = lifecycle.request(draft, "move", allocation, reason, target=target, deadline=deadline)
                self._requested.append(move.id)
                draft.cut_if_large()
        return []
