"""How each routed replica has answered: lately, and since a new version began to answer beside it."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

from trimtab.changes.policy import TrafficSample
from trimtab.ledger.view import View
from trimtab.model.records import Allocation, Workload
from trimtab.model.traffic import EDGE, Flow

from .confidence import Tally

# "Lately" is so many seconds in which a replica had requests, of the last five minutes.
_SECONDS_KEPT, _KEPT_FOR_S = 30, 300.0


def total(tallies: Iterable[Tally]) -> Tally:
    return reduce(Tally.plus, tallies, Tally())


@dataclass(slots=True)
class Replica:
    allocation: Allocation
    # By whole second, oldest first.
    lately: deque[tuple[int, Tally]] = field(default_factory=lambda: deque(maxlen=_SECONDS_KEPT))
    # Since the rollout's first answer, so that old and new replicas are compared over the same period.
    on_trial: Tally = field(default_factory=Tally)

    def add(self, at: float, tally: Tally) -> None:
        same_second = self.lately and self.lately[-1][0] == int(at)
        self.lately.append((int(at), tally.plus(self.lately.pop()[1]) if same_second else tally))


@dataclass(slots=True)
class Record:
    """One workload's."""

    # When its last request was reported, whoever answered that.
    asked_at: float
    replicas: dict[str, Replica] = field(default_factory=dict)
    # The start of the rollout that `on_trial` is about.
    trial: float | None = None

    def begin(self, trial: float | None) -> None:
        self.trial = trial
        for replica in self.replicas.values():
            replica.on_trial = Tally()


class Answers:
    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self._second = 0

    def of(self, workload: Workload) -> Record | None:
        return self._records.get(workload.uid)

    def learn(self, view: View, sample: TrafficSample) -> list[Workload]:
        """Returns the workloads that had requests. Only an edge has any to report."""
        self._follow_the_clock(int(sample.at))
        node = view.nodes.get(sample.node)
        asked = []
        for name, flow in sample.traffic.workloads.items() if node and EDGE in node.features else ():
            if flow.requests and (workload := view.workloads.get(name)) and workload.spec.routes:
                self._count(view, workload, flow, sample.at)
                asked.append(workload)
        return asked

    def _follow_the_clock(self, second: int) -> None:
        """If it was set back, answers from before that would pass for the latest."""
        if (back := self._second - second) > 0:
            for record in self._records.values():
                record.asked_at -= back
                for replica in record.replicas.values():
                    earlier = ((then - back, tally) for then, tally in replica.lately)
                    replica.lately = deque(earlier, maxlen=_SECONDS_KEPT)
        self._second = second

    def _count(self, view: View, workload: Workload, flow: Flow, at: float) -> None:
        record = self._records.setdefault(workload.uid, Record(at))
        record.asked_at, rollout = at, workload.update
        answered = [
            (allocation, Tally(answers.requests, min(answers.errors, answers.requests)))
            for id, answers in flow.replicas.items()
            if answers.requests
            and (allocation := view.allocations.get(id))
            and allocation.uid == workload.uid
        ]
        began = rollout and record.trial != rollout.started_at
        if rollout and began and any(workload.is_current(allocation) for allocation, _ in answered):
            record.begin(rollout.started_at)
        for allocation, tally in answered:
            replica = record.replicas.setdefault(allocation.id, Replica(allocation))
            # Requests that are cut off as it stops say nothing of its version.
            if replica.allocation.wanted:
                replica.add(at, tally)
                replica.on_trial = replica.on_trial.plus(tally)
            replica.allocation = allocation

    def forget_what_has_gone(self, view: View, now: float) -> None:
        """A rollout keeps all that was known when it began."""
        workloads = {workload.uid: workload for workload in view.workloads.values()} if self._records else {}
        for uid, record in list(self._records.items()):
            if uid not in workloads:
                del self._records[uid]
                continue
            rollout = workloads[uid].update
            since = (rollout.started_at if rollout else now) - _KEPT_FOR_S
            for id, replica in list(record.replicas.items()):
                while replica.lately and replica.lately[0][0] < since:
                    replica.lately.popleft()
                if not replica.lately:
                    del record.replicas[id]
