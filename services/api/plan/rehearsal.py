"""A change played out on a copy of a live cluster, by the policies that would carry it out."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from trimtab.changes import runs, versions
from trimtab.ledger.draft import Draft
from trimtab.model.reasons import Why
from trimtab.model.records import Allocation, Machine, Operation, Pool, Record, Workload, replace
from trimtab.model.settings import Settings
from trimtab.placement.pool_status import pool_status
from trimtab.queries.bookings import short_of_written
from trimtab.queries.rollouts import awaits_promotion, canary_health, time_to_prove_s
from trimtab.queries.status import workload_status
from trimtab.simulation.world import POLICIES, World, obey

# Given no stats, the rebalancer only makes room, and goes by bookings.
_PLAYED = ("scaler", "allocator", "evictor", "rebalancer")
# Beyond a workload's own deadlines: for a back-off, or for clients to forget an endpoint.
_MARGIN_S = 600.0
_SUCCESS = {"state": "complete", "exit_code": 0}


class _OutOfTimeError(Exception):
    pass


def _suspend_schedules(draft: Draft) -> None:
    for workload in draft.view.applied:
        if workload.spec.schedule:
            runs.suspend(draft, workload, True)
        if (backup := workload.spec.backup) and backup.schedule:
            on_demand = backup.model_copy(update={"cron": None, "every": None})
            spec = workload.spec.model_copy(update={"backup": on_demand})
            draft.write("copy", "done", Why.copied(), replace(workload, spec=spec))


class Rehearsal(World):
    """New replicas are healthy, release steps succeed, data arrives and providers deliver, all at once.

    Healthy canaries are promoted. Schedules stand still, as the time that passes here is not real.
    """

    def __init__(
        self, settings: Settings, records: Iterable[Record], now: float, out_of_time: Callable[[], bool]
    ) -> None:
        # Ids that are drawn here must not be those of a simulated cluster that is being copied.
        super().__init__(settings, without=POLICIES, seed=-(2**61))
        self.now, self._out_of_time = now, out_of_time
        # A record's charges look at the others, so allocations and operations go last.
        ordered = sorted(records, key=lambda record: isinstance(record, Allocation | Operation))
        self.change(lambda draft: draft.write("copy", "done", Why.copied(), *ordered, bounded=False))
        self.placed: dict[str, Allocation] = {}
        self.added: dict[str, Machine] = {}
        self.stopped_first: set[str] = set()
        # Each workload as its rollback left it.
        self.rolled_back: dict[str, Workload] = {}
        self._changed_at: dict[str, float] = {}
        self.view.listeners.append(self._note)
        self.agent = lambda a: _SUCCESS if a.state == "starting" and self._is_release_step(a) else obey(a)

    @property
    def labels(self) -> dict[str, str]:
        """What to call each node that was added, as its real name is not known yet."""
        numbers, labels = Counter[str](), {}
        for name, machine in self.added.items():
            numbers[machine.pool] += 1
            labels[name] = f"new {machine.pool} node {numbers[machine.pool]}"
        return labels

    def _begin(self) -> None:
        for machine in [machine for machine in self.view.machines.values() if machine.state == "joining"]:
            self.deliver(machine)
        self.change(_suspend_schedules)
        for step in [
            a for a in self.view.allocations.values() if a.state == "running" and self._is_release_step(a)
        ]:
            self.report(step, **_SUCCESS)
        for name in _PLAYED:
            self.start(name)

    def _next_wake(self) -> float:
        wakes = (driver.policy.agenda.next_at for driver in self.drivers.values())
        return min(filter(None, wakes), default=math.inf)

    def play_out(self, operation: Operation) -> bool:
        """Until it has ended, or gets no further. False if the time for that ran out."""
        started_at = self.now
        patience_s = _MARGIN_S + max((time_to_prove_s(each.spec) for each in self.view.applied), default=0)
        self._begin()
        try:
            self.settle()
            while self.view.operations[operation.id].open:
                if (wake := self._next_wake()) > max(started_at, *self._changed_at.values(), 0) + patience_s:
                    break
                self.now = max(self.now, wake)
                self.settle()
        except _OutOfTimeError:
            return False
        return True

    def play(self, subjects: list[Workload | Pool]) -> bool:
        """The same until these are as asked."""
        started_at = self.now
        self._begin()
        try:
            while True:
                self.settle()
                if sum(self._promote(subject) for subject in subjects if isinstance(subject, Workload)):
                    continue
                wake = self._next_wake()
                subjects = [subject for subject in subjects if not self._is_over(subject)]
                if all(wake > self._hope_ends(subject, started_at) for subject in subjects):
                    return True
                self.now = max(self.now, wake)
        except _OutOfTimeError:
            return False

    def turn(self, name: str) -> bool:
        if self._out_of_time():
            raise _OutOfTimeError
        return super().turn(name)

    def _is_release_step(self, allocation: Allocation) -> bool:
        run = self.view.runs.get(allocation.run or "")
        return run is not None and run.trigger == "release"

    def _promote(self, subject: Workload) -> bool:
        workload = self.view.workloads[subject.workload_id]
        if not awaits_promotion(workload):
            return False
        healthy, wanted = canary_health(self.view, workload)
        if healthy >= wanted:
            self.change(partial(versions.promote_workload, workload=workload))
        return healthy >= wanted

    def _is_over(self, subject: Workload | Pool) -> bool:
        view = self.view
        if isinstance(subject, Pool):
            return pool_status(view, view.pools[subject.name]).status == "steady"
        workload = view.workloads[subject.workload_id]
        if workload_status(view, workload, self.now).outcome == "failed" and not workload.update:
            return True
        busy = workload.update or workload.unreleased or view.waiting_of.count(workload.workload_id)
        if view.open_of.count(workload.workload_id) and short_of_written(view, workload):
            busy = True
        return not busy or workload.workload_id in self.rolled_back

    def _hope_ends(self, subject: Workload | Pool, started_at: float) -> float:
        if isinstance(subject, Pool):
            return self._changed_at.get(subject.spec.id, started_at) + _MARGIN_S
        patience_s = time_to_prove_s(subject.spec) + _MARGIN_S
        return self._changed_at.get(subject.spec.id, started_at) + patience_s

    def _note(self, old: Record | None, new: Record | None) -> None:
        if isinstance(new, Allocation) and new.node:
            self._changed_at[new.applied_id] = self.now
            if not (isinstance(old, Allocation) and old.node):
                self.placed[new.id] = new
        elif isinstance(new, Machine):
            self._changed_at[f"pool {new.pool}"] = self.now
            if not old:
                self.added[new.name] = new
        elif isinstance(new, Operation) and new.kind == "replace" and new.stop_first:
            self.stopped_first.add(new.replacement or "")
        elif (
            isinstance(new, Workload)
            and isinstance(old, Workload)
            and new.rolled_back
            and not old.rolled_back
        ):
            self.rolled_back[new.workload_id] = new
