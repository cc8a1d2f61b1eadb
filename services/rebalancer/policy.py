"""Decides what should move: to make room, for overload, then for the risk of it, then to tidy up."""

from functools import partial

import numpy as np

from trimtab.changes import lifecycle
from trimtab.changes.policy import News, Policy
from trimtab.ledger.draft import FROM_STATS, Draft
from trimtab.ledger.interest import CREDENTIALS, Interest
from trimtab.ledger.view import View
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Node, Operation, Proposal, RebalanceRequest, Workload, replace
from trimtab.model.settings import Settings
from trimtab.placement.fleet import POOL
from trimtab.queries.mobility import data_rests, why_it_stays
from trimtab.queries.move_cooldown import Cooldowns
from trimtab.queries.volumes import pins, volume_of

from . import balance, drift
from .load_forecast import LoadForecast, Move
from .loads import Loads
from .overload import endangered, evict_one, prevent, relieve
from .room import Limits, RoomMaker

_PASS_EVERY_S = 1.0
_FORECAST_EVERY_S = 15.0
# The load that a request was based on will have changed by then.
_REQUEST_GOOD_FOR_S = 600.0
_MOST_PROPOSED = 100
# A pass looks no further once this many nodes could be given nothing.
_MOST_IN_VAIN = 16


class Rebalancer(Policy):
    interest = Interest(without=CREDENTIALS, running="booking")
    reads_stats = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.loads, self._cooldowns = Loads(settings.rebalancer), Cooldowns(settings.rebalancer)
        self._last: dict[str, float] = {}
        # Workloads whose placement may have drifted.
        self._to_check: set[str] = set()
        # Nodes that may be owed a share, or have replicas that they cannot be trusted with.
        self._watched: set[str] = set()
        self._room = RoomMaker(settings, self.agenda)
        # Where no stats ever come, room is made by bookings alone. Else a node must be heard first.
        self.expects_stats = False

    def decide(self, draft: Draft, news: News) -> None:
        view = draft.view
        self._take_in(draft, news)
        for asked in [asked for asked in view.rebalance_requests.values() if asked.moves is None]:
            self._answer(draft, asked)
        self.expects_stats |= bool(news.samples)
        forecast = partial(self._forecast, draft) if self.expects_stats else None
        self._room.decide(draft, news, Limits(draft, self._cooldowns, forecast))
        elapsed_s = self._due("pass", _PASS_EVERY_S, draft.now) if news.samples else None
        if elapsed_s is None:
            return
        for persistence in self.loads.persistence:
            persistence.fade(elapsed_s)
        if not view.emergency:
            self._pass(draft)

    def _due(self, what: str, every_s: float, now: float) -> float | None:
        """The time since it was last due, if that is long enough. A clock that went back counts too."""
        elapsed_s = abs(now - self._last.get(what, 0.0))
        if elapsed_s < every_s:
            return None
        self._last[what] = now
        return elapsed_s

    def _take_in(self, draft: Draft, news: News) -> None:
        view = draft.view
        if news.sweep:
            self.loads.forget_what_has_gone(view)
            self._cooldowns.forget_old(draft.now)
            self._watched = {name for name, node in view.nodes.items() if _needs_watching(node)}
        if news.sweep or any(isinstance(record, Node) for record in news.records):
            self._to_check = {id for id, workload in view.workloads.items() if drift.has_rules(workload)}
        for record in (*view.operations.values(), *news.records) if news.sweep else news.records:
            if isinstance(record, Allocation):
                self.loads.changed_on(record.node)
                self._to_check.add(record.workload_id)
            elif (
                isinstance(record, Operation)
                and record.kind == "move"
                and record.requested_by == draft.service
            ):
                self._cooldowns.note(record)
            elif isinstance(record, Workload):
                self._to_check.add(record.workload_id)
            elif isinstance(record, Node):
                self._watched.add(record.name)
        self.loads.learn(view, news.samples)

    def _forecast(self, draft: Draft) -> LoadForecast:
        return LoadForecast(draft.view, self.loads, self.settings, draft.now, partial(self._may_move, draft))

    def _may_move(self, draft: Draft, allocation: Allocation) -> bool:
        view, volume = draft.view, volume_of(draft.view, allocation)
        return bool(
            not why_it_stays(view, allocation)
            and not (volume and pins(view, allocation) and data_rests(view, volume, draft.now))
            and (allocation.uid, allocation.slot) not in self.loads.held_back
            and self._cooldowns.moves_left(allocation, draft.now)
        )

    def _pass(self, draft: Draft) -> None:
        view, stuck, moves = draft.view, dict[str, str](), list[Move]()
        if "rebalancing-paused" not in view.flags:
            prevents = self._due("forecast", _FORECAST_EVERY_S, draft.now)
            tidies = self._due("tidying", self.settings.rebalancer.pace, draft.now) and self._is_untidy(view)
            # A forecast looks at every node, so it is made only for a purpose.
            if prevents or tidies or self.loads.over():
                forecast = self._forecast(draft)
                stuck, moves = self._relieve(forecast), forecast.moves
                if prevents:
                    self._prevent(forecast, draft.now)
                if tidies:
                    self._repair(forecast)
                    self._give_shares(draft, forecast)
        self._request(draft, moves)
        for name in [name for name, load in self.loads.over() if "last memory" in load.over]:
            moving_off = any(_frees_memory_soon(view, operation) for operation in view.open_on[name])
            planned = any(move.allocation.node == name for move in moves)
            fresh = self.loads.is_fresh(name, draft.now)
            if fresh and not moving_off and not planned and evict_one(draft, self.loads, name):
                self.loads.nodes[name].over = {}
                draft.cut()
        self._tell_owners(draft, stuck)

    def _is_untidy(self, view: View) -> bool:
        self._to_check = {
            id
            for id in self._to_check
            if self._spreads and (w := view.workloads.get(id)) and drift.has_rules(w)
        }
        self._watched = {
            name for name in self._watched if (node := view.nodes.get(name)) and _needs_watching(node)
        }
        return bool(self._to_check or self._watched)

    def _request(self, draft: Draft, moves: list[Move], asked: RebalanceRequest | None = None) -> None:
        for move in moves:
            deadline = draft.now + _REQUEST_GOOD_FOR_S
            # An operator who gave up waiting has withdrawn the request.
            draft.rely_on(move.allocation, *filter(None, [asked]))
            cause = asked.trace if asked else FROM_STATS
            lifecycle.request(
                draft, "move", move.allocation, move.reason, cause, target=move.target, deadline=deadline
            )
            draft.cut()
            # The next move is judged by what this one achieved.
            if load := self.loads.nodes.get(move.allocation.node or ""):
                load.over = {}

    def _relieve(self, forecast: LoadForecast) -> dict[str, str]:
        """Returns the overloaded nodes that no move would help, with what each is short of."""
        stuck = {}
        for name, load in self.loads.over():
            short = load.sustained(self.settings.rebalancer.sustain)
            row = forecast.fleet.rows.get(name)
            if short and row is not None and forecast.known[row] and name not in forecast.shedding:
                if move := relieve(forecast, name, short):
                    forecast.plan(move)
                elif name not in forecast.sending:
                    stuck[name] = short
        return stuck

    def _prevent(self, forecast: LoadForecast, now: float) -> None:
        for name in endangered(forecast):
            if name not in forecast.shedding:
                # A slot's last move of the day is kept for an overload that has really come.
                candidates = [a for a in forecast.candidates(name) if self._cooldowns.moves_left(a, now) > 1]
                if move := prevent(forecast, name, candidates):
                    forecast.plan(move)

    def _repair(self, forecast: LoadForecast) -> None:
        for out_of_place in drift.exposed(forecast):
            if move := drift.repair(forecast, out_of_place):
                forecast.plan(move)
        workloads = [forecast.view.workloads.get(id) for id in sorted(self._to_check)]
        self._to_check = set()
        for workload in workloads:
            if self._spreads and workload and drift.has_rules(workload):
                out_of_place = drift.drifted(forecast, workload)
                if out_of_place:
                    self._to_check.add(workload.workload_id)
                if move := drift.repair(forecast, out_of_place):
                    forecast.plan(move)

    @property
    def _spreads(self) -> bool:
        return self.settings.allocator.strategy == "spread"

    def _give_shares(self, draft: Draft, forecast: LoadForecast) -> None:
        view = draft.view
        awaited = {operation.target for operation in view.open_of.all()}
        in_vain = 0
        for node in sorted(
            (node for node in view.nodes.values() if node.owed_share), key=lambda node: node.name
        ):
            if self._spreads and node.takes_work and not node.pool:
                # Just after a restart, nodes whose stats are yet to come would seem to have nothing to spare.
                too_soon = forecast.known.sum() * 2 <= forecast.fleet.ready.sum()
                if node.name in awaited or too_soon or not forecast.known[forecast.fleet.rows[node.name]]:
                    continue
                if _has_looked_enough(forecast, in_vain):
                    return
                if move := balance.share_with(forecast, node.name, "has joined"):
                    forecast.plan(move)
                    continue
                in_vain += 1
                if forecast.moves or any(
                    o.requested_by == draft.service for o in view.running_operations["move"]
                ):
                    continue
            if node.state != "lost":
                reason = Why.balanced(node=node.name)
                draft.write("rebalance", "done", reason, replace(node, owed_share=False), cause=node.trace)

    def _answer(self, draft: Draft, asked: RebalanceRequest) -> None:
        """An operator's `rebalance`: a whole pass, paused or not, and then evening out the whole fleet."""
        forecast = self._forecast(draft)
        if not draft.view.emergency:
            self._relieve(forecast)
            self._prevent(forecast, draft.now)
            self._repair(forecast)
            takers = forecast.open & forecast.fleet.ready & (forecast.fleet.labels[POOL] == 0)
            in_vain = 0
            while self._spreads and takers.any() and not _has_looked_enough(forecast, in_vain):
                row = int(np.where(takers, balance.levels(forecast), np.inf).argmin())
                if move := balance.share_with(forecast, forecast.fleet.names[row], "is behind"):
                    forecast.plan(move)
                else:
                    takers[row], in_vain = False, in_vain + 1
        if not asked.dry_run:
            self._request(draft, forecast.moves, asked)
        moves = tuple(_proposal(draft.view, move, asked.dry_run) for move in forecast.moves[:_MOST_PROPOSED])
        reason = Why.moves_proposed(count=len(moves))
        draft.write("rebalance", "done", reason, replace(asked, moves=moves), cause=asked.trace)
        draft.cut()

    def _tell_owners(self, draft: Draft, stuck: dict[str, str]) -> None:
        view = draft.view
        held_back = Why.throttled()
        notices = dict.fromkeys(self.loads.held_back.values(), held_back)
        said = {n.workload_id: n.text for n in view.notices.values() if n.author == draft.service}
        for name, short in stuck.items():
            text = Why.overload_unrelieved(node=name, resource=short)
            figure = 5 if short == "memory" else 0
            uses = [(self.loads.of(a)[figure], a.workload_id) for a in view.live_on[name] if a.holds_slot]
            # On the heaviest replica's workload, and there it stays, however the figures waver.
            if ranked := [(said.get(owner) == text, use, owner) for use, owner in uses]:
                notices.setdefault(max(ranked)[2], text)
        for workload_id in sorted((said.keys() | notices.keys()) & view.workloads.keys()):
            lifecycle.set_notice(draft, view.workloads[workload_id], notices.get(workload_id))


def _needs_watching(node: Node) -> bool:
    return bool(node.owed_share or node.isolation_fault)


def _frees_memory_soon(view: View, operation: Operation) -> bool:
    is_copying = operation.id in view.transfers and not operation.stop_first
    return operation.state == "running" and operation.allocation is not None and not is_copying


def _has_looked_enough(forecast: LoadForecast, in_vain: int) -> bool:
    return in_vain >= _MOST_IN_VAIN or len(forecast.moves) >= _MOST_PROPOSED


def _proposal(view: View, move: Move, dry_run: bool) -> Proposal:
    allocation = move.allocation
    requested = None if dry_run else view.operation_about(allocation.id)
    return Proposal(
        allocation=allocation.id,
        tenant=allocation.tenant,
        workload=allocation.workload,
        slot=allocation.slot,
        source=allocation.node or "",
        target=move.target,
        reason=move.reason,
        measure=move.measure,
        gain=round(move.gain, 4),
        operation=requested.id if requested else None,
    )
