"""Decides how many: each workload's replicas and their version, and each pool's nodes."""

from trimtab.changes import lifecycle
from trimtab.changes.policy import News, Policy
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.records import (
    Allocation,
    Booking,
    Flag,
    Node,
    OfWorkload,
    Operation,
    Record,
    Run,
    Workload,
)
from trimtab.model.settings import Settings
from trimtab.queries import start_order
from trimtab.queries.shares import in_turns

from . import rollout
from .autoscale import Autoscaler, wake_up
from .jobs import gangs, runs, schedules
from .pools.tending import Pools
from .replicas import converge, wind_down
from .rightsizing.policy import Rightsizer
from .roster import wanted_slots
from .traffic.answers import Answers
from .traffic.demand import Demand
from .traffic.error_rates import ErrorRates
from .usage import Usages

_AUTOSCALE_EVERY_S = 1.0
# One look at a rollout takes in the reports of all the edges.
_JUDGED_AFTER_S = 0.2
_SWEPT_AT_ONCE = 2000
# A pass ends at either, so that news waits for little. A replica counts as 1.
_TRANSACTIONS_IN_A_PASS, _EFFORT_IN_A_PASS, _EFFORT_OF_A_WORKLOAD = 8, 20_000, 100
_PASSES_THAT_POOLS_WAIT = 25


class Scaler(Policy):
    reads_stats = reads_traffic = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._usages = Usages(settings.scaler.warm_up)
        self._demand, self._answers = Demand(settings.registrar.stats_interval), Answers()
        self._rates = ErrorRates(self._answers, self._demand, settings.registrar.stats_interval)
        self.rightsizer = Rightsizer(settings, self.agenda)
        self._pools = Pools(settings, self._usages, self.agenda)
        # By uid, with the workload's id.
        self._autoscalers: dict[str, tuple[str, Autoscaler]] = {}
        self._autoscaled_at = 0.0
        # Workloads with an outdated replica, as after an adoption. Its turn depends on how the others do.
        self._outdated: set[str] = set()
        self._deployed: dict[str, Workload] = {}
        self._unswept: dict[str, None] = {}
        # With their causes. The allocator can start on a pass's replicas while the next pass makes more.
        self._put_off: dict[str, str] = {}
        self._passes_behind = 0

    def needs_stats(self, view: View) -> bool:
        """Any workload may be scaled in, and its idlest replicas must be known by then."""
        return bool(view.workloads or view.pools)

    def decide(self, draft: Draft, news: News) -> None:
        view = draft.view
        # What led to looking at each workload, as a traceparent.
        causes = {key: "" for key in news.due if key in view.workloads}
        self._hear_traffic(draft, news)
        # Before replicas are made, so that the one that follows an OOM kill has the larger size.
        self.rightsizer.decide(draft, news)
        if news.sweep:
            self._usages.forget_what_has_gone(view)
            self._demand.forget_what_has_gone(view)
            self._answers.forget_what_has_gone(view, draft.now)
            self._unswept |= dict.fromkeys(
                (*view.workloads, *view.live_of.groups, *view.slots_of.groups, *view.rosters)
            )
            self._unswept |= dict.fromkeys((*view.gangs, *view.jobs, *view.queued_runs_of.groups))
            running = (run for group in view.running_runs_of.groups.values() for run in group.values())
            self._unswept |= dict.fromkeys(name for run in running for name in (run.workload_id, run.job_id))
        causes |= dict.fromkeys(self._next_to_sweep(draft), "")
        for record in news.records:
            if isinstance(record, Allocation):
                if record.run and record.state == "pending" and record.slot == runs.RELEASE_SLOT:
                    causes[record.applied_id] = record.trace
                if not _is_routine(view, record) or record.workload_id in self._outdated:
                    causes[record.workload_id] = record.trace
                elif record.healthy_since and (workload := view.workloads[record.workload_id]).rollout:
                    proven_at = record.healthy_since + workload.spec.update.min_healthy
                    self.agenda.add(rollout.DEPLOYED + record.workload_id, proven_at)
            elif not (isinstance(record, Workload) and self._is_own_news(view, record)):
                causes |= dict.fromkeys(_concerned(view, record), record.trace)
        if any(isinstance(record, Node) for record in news.records):
            # A rollout may have been waiting for that node to take work again, or for its upgrade.
            causes = dict.fromkeys(self._outdated, "") | causes
        if view.rolling_together.groups and any(isinstance(record, Workload) for record in news.records):
            # One of a group may have left it, and the others be free to go on.
            causes = {name: "" for group in view.rolling_together.groups.values() for name in group} | causes
        if self._outdated:
            changed = {record.workload_id for record in news.records if isinstance(record, OfWorkload)}
            causes = dict.fromkeys(start_order.starting_after(view, self._outdated, changed), "") | causes
        causes, self._put_off = self._put_off | causes, {}
        effort = 0
        for workload_id in in_turns(causes):
            if effort < _EFFORT_IN_A_PASS and len(draft.transactions) < _TRANSACTIONS_IN_A_PASS:
                known = view.workloads.get(workload_id)
                effort += _EFFORT_OF_A_WORKLOAD + (known.replicas if known else 0)
                self._converge(draft, workload_id, causes[workload_id])
                draft.cut_if_large()
            else:
                self._put_off[workload_id] = causes[workload_id]
        for key in news.due:
            if key.startswith(rollout.DEPLOYED) and (
                due := view.workloads.get(key.removeprefix(rollout.DEPLOYED))
            ):
                rollout.judge(draft, due, self.agenda, self._rates)
                judged = view.workloads[due.workload_id]
                # One that may sleep now has a replica too many, so its news is not passed over.
                if due.rollout and not due.update and not judged.rollout and not judged.asleep:
                    self._deployed[due.workload_id] = judged
                draft.cut_if_large()
        if self._put_off or self._unswept:
            self.agenda.add("unfinished", draft.now)
        draft.cut()
        self._autoscale(draft, news)
        # Nodes that were ordered for a part of what waits would be packed worse.
        self._passes_behind = self._passes_behind + 1 if self._put_off else 0
        if not self._passes_behind % _PASSES_THAT_POOLS_WAIT:
            self._pools.decide(draft, news)

    def _hear_traffic(self, draft: Draft, news: News) -> None:
        """It comes first in a pass, and makes a woken workload's replica itself: somebody is waiting."""
        view = draft.view
        self._rates.listen(draft.now)
        for sample in news.traffic:
            for workload in self._demand.learn(view, sample):
                if wake_up(draft, workload):
                    self._converge(draft, workload.workload_id, view.workloads[workload.workload_id].trace)
                    draft.cut()
            for workload in self._answers.learn(view, sample):
                if workload.update:
                    self.agenda.add(workload.workload_id, draft.now + _JUDGED_AFTER_S)

    def _is_own_news(self, view: View, workload: Workload) -> bool:
        """The end of a first deployment, once committed, is no reason to look at all its replicas again."""
        return (
            self._deployed.pop(workload.workload_id, None)
            is workload
            is view.workloads.get(workload.workload_id)
        )

    def _next_to_sweep(self, draft: Draft) -> list[str]:
        """A large cluster is swept a part at a time, so that news does not wait behind all of it."""
        part, replicas = [], 0
        while self._unswept and replicas < _SWEPT_AT_ONCE:
            part.append(self._unswept.popitem()[0])
            replicas += 1 + draft.view.live_of.count(part[-1])
        return part

    def _converge(self, draft: Draft, workload_id: str, cause: str) -> None:
        view = draft.view
        wind_down(draft, workload_id, cause)
        gangs.forget_if_gone(draft, workload_id)
        runs.cancel_orphans(draft, workload_id)
        self._outdated.discard(workload_id)
        if workload_id in view.workloads:
            rollout.judge(draft, view.workloads[workload_id], self.agenda, self._rates)
            workload = view.workloads[workload_id]
            slots = wanted_slots(draft, workload, self._usages)
            if workload.spec.gang:
                gangs.keep_whole(draft, workload, slots, self.settings, self.agenda)
            converge(draft, workload, slots, self.agenda, cause)
            rollout.roll(draft, workload, self._usages, self.agenda)
            self._follow(draft, workload)
            wanted = (a for a in view.live_of[workload_id] if a.wanted)
            if any(a.version != workload.version or not workload.is_current(a) for a in wanted):
                self._outdated.add(workload_id)
            if workload.spec.schedule or workload_id in view.jobs:
                schedules.tick(draft, workload, self.agenda)
            for started in runs.start_queued(draft, workload):
                self._converge(draft, started.job_id, started.trace)
                draft.cut_if_large()
        if run := view.runs.get(workload_id.partition("~")[2]):
            runs.end_if_over(draft, run)

    def _follow(self, draft: Draft, workload: Workload) -> None:
        if workload.spec.gang:
            return
        if not workload.spec.autoscale:
            lifecycle.set_notice(draft, workload, None)
        elif workload.uid not in self._autoscalers:
            self._autoscalers[workload.uid] = workload.workload_id, Autoscaler(workload, draft.now)

    def _autoscale(self, draft: Draft, news: News) -> None:
        view, autoscaled = draft.view, set(self._autoscalers)
        for sample in news.samples:
            self._usages.learn(view, sample, autoscaled)
        due = {reading.uid for reading in news.readings} & autoscaled
        for reading in news.readings:
            if reading.uid in due:
                self._autoscalers[reading.uid][1].hear(reading, draft.now)
        has_news = news.samples or news.traffic or news.sweep
        if has_news and abs(draft.now - self._autoscaled_at) >= _AUTOSCALE_EVERY_S:
            self._autoscaled_at, due = draft.now, autoscaled
            self._demand.forget_the_silent(draft.view, draft.now)
        for uid in sorted(due):
            workload_id, autoscaler = self._autoscalers[uid]
            workload = view.workloads.get(workload_id)
            if not workload or workload.uid != uid or not workload.spec.autoscale:
                del self._autoscalers[uid]
            elif not view.emergency:
                autoscaler.decide(draft, workload, workload.spec.autoscale, self._usages, self._demand)
                draft.cut()


def _concerned(view: View, record: Record) -> list[str]:
    if isinstance(record, Node):
        return [workload.workload_id for workload in view.workloads_with["on_every_node"]]
    if isinstance(record, Run):
        return [] if record.key_kept_until else [record.workload_id]
    if isinstance(record, Booking):
        return []
    if isinstance(record, Flag):
        return list(view.queued_runs_of.groups)
    if isinstance(record, OfWorkload) or (isinstance(record, Operation) and record.allocation):
        return [record.workload_id or ""]
    return []


def _is_routine(view: View, allocation: Allocation) -> bool:
    """A current replica being placed, started or restarted changes nothing about how many there are."""
    workload, current = view.workload_of(allocation), view.allocations.get(allocation.id)
    if (
        not workload
        or not current
        or workload.update
        or (workload.rollout and workload.rollout.together)
        or view.slot_of(allocation)
    ):
        return False
    return allocation.wanted and current.version == workload.version and not allocation.adopts
