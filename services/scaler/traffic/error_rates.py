"""Whether a new version fails more requests than it may, and more than the old one; and how long to watch."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

from trimtab.ledger.view import View
from trimtab.model.reasons import Reason, Why
from trimtab.model.records import Watch, Workload
from trimtab.model.spec.sections import USUAL_ERROR_RATE
from trimtab.queries.carriers import edges
from trimtab.queries.rollouts import LONGEST_WATCH_S, is_judged_by_errors

from .answers import Answers, Replica, total
from .confidence import Tally
from .demand import Demand

# Failures come in bursts, which the statistics know nothing of, so a handful never decides.
LEAST_REQUESTS = 20
# The old version's latest answers stand for it, if they are twenty times as likely under their own rate.
_SIGN_OF_AN_OUTAGE = math.log(20) - 1e-9
# How long a version that looks well is watched, and how long a pause in its requests ends that.
_WATCH_S, _QUIET_S = 10.0, 5.0
_QUIET_WHILE_SUSPECT_S = 15.0


def _excused(old: Tally) -> float:
    """The rate that the old version may have. One that failed no request, or had none, is no excuse."""
    return old.at_most() if old.errors else 0.0


def fails(new: Tally, old: Tally, limit: float) -> bool:
    return new.requests >= LEAST_REQUESTS and new.surely_above(max(limit, _excused(old)))


def _is_cleared(new: Tally, limit: float) -> bool:
    """To be sure of a very low limit would hold up every rollout."""
    return new.rate <= limit and new.surely_below(max(limit, USUAL_ERROR_RATE))


def _baseline(old: Sequence[Replica], limit: float) -> Tally:
    """What the old version did over the same period or just before, whichever looks more like an outage.

    One that began a second ago must not drown in the good minute before it.
    """
    seconds: dict[int, Tally] = defaultdict(Tally)
    for replica in old:
        for second, tally in replica.lately:
            seconds[second] = seconds[second].plus(tally)
    latest = list(accumulate((seconds[second] for second in sorted(seconds, reverse=True)), Tally.plus))
    same_period = total(replica.on_trial for replica in old)
    candidates = [same_period, *latest]
    worst = max(candidates, key=lambda tally: (tally.excess_over(limit), tally.requests))
    if worst.excess_over(limit) >= _SIGN_OF_AN_OUTAGE:
        # A long partial outage has more evidence than the total one that it has just become.
        worse = (tally for tally in candidates if tally.surely_above(worst.rate))
        return max(worse, key=lambda tally: tally.excess_over(worst.rate), default=worst)
    return max(candidates, key=lambda tally: tally.requests)


def _on_trial(replicas: Iterable[Replica]) -> Tally:
    return total(replica.on_trial for replica in replicas)


class ErrorRates:
    def __init__(self, answers: Answers, demand: Demand, stats_interval_s: float) -> None:
        self._answers, self._demand = answers, demand
        self._lag_s = 2 * stats_interval_s
        self._listening_since = math.inf

    def listen(self, now: float) -> None:
        self._listening_since = min(self._listening_since, now)

    def failure(self, view: View, workload: Workload) -> Reason | None:
        new, old = self._replicas(view, workload)
        limit, tally = workload.spec.update.error_limit, _on_trial(new)
        if not tally.surely_above(limit):
            return None
        before = self._before(workload, old)
        if not fails(tally, before, limit) or not fails(*self._on_sound_nodes(new, old, limit), limit):
            return None
        assert workload.rollout
        nodes = {replica.allocation.node for replica in new if replica.on_trial.errors}
        return Why.too_many_errors(
            errors=tally.errors,
            requests=tally.requests,
            rate=f"{tally.rate:.1%}",
            where=f" on {nodes.pop()}" if len(nodes) == 1 else "",
            limit=f"{limit * 100:g}%",
            old=workload.rollout.stable,
            old_errors=before.errors,
            old_requests=before.requests,
        )

    def _on_sound_nodes(self, new: list[Replica], old: list[Replica], limit: float) -> tuple[Tally, Tally]:
        """Both versions' figures without the nodes on which the old one fails as badly."""
        bad = set()
        for node in {replica.allocation.node for replica in new if replica.on_trial.errors}:
            before = _baseline([replica for replica in old if replica.allocation.node == node], limit)
            tally = _on_trial(replica for replica in new if replica.allocation.node == node)
            if before.rate > limit and not fails(tally, before, limit):
                bad.add(node)
        return (
            _on_trial(replica for replica in new if replica.allocation.node not in bad),
            _baseline([replica for replica in old if replica.allocation.node not in bad], limit),
        )

    def begin_again(self, workload: Workload) -> None:
        if record := self._answers.of(workload):
            record.begin(record.trial)

    def forget_a_bad_spell(self, view: View, workload: Workload) -> None:
        """Or a halted version would need twenty good answers for each error of an outage that is over."""
        if _on_trial(self._replicas(view, workload)[0]).surely_above(workload.spec.update.error_limit):
            self.begin_again(workload)

    def is_cleared(self, view: View, workload: Workload) -> bool:
        return _is_cleared(_on_trial(self._replicas(view, workload)[0]), workload.spec.update.error_limit)

    def watch(self, view: View, workload: Workload, now: float) -> Watch:
        before = self._before(workload, self._replicas(view, workload)[1])
        return Watch(since=now, requests=before.requests, errors=before.errors)

    def watched_until(self, view: View, workload: Workload, now: float) -> float:
        """For a version whose replicas have all proved healthy. With no traffic, that time has passed."""
        if not is_judged_by_errors(view, workload):
            return 0.0
        assert workload.rollout
        since = workload.rollout.watch.since if workload.rollout.watch else now
        record, (new, old) = self._answers.of(workload), self._replicas(view, workload)
        limit, tally = workload.spec.update.error_limit, _on_trial(new)
        if _is_cleared(tally, limit):
            return 0.0
        asked_at = record.asked_at if record else 0.0
        # A scaler that has just started must not take its ignorance for quiet.
        if any(e.state != "lost" and self._demand.heard_at(e.name) < 0 for e in edges(view)):
            asked_at = max(asked_at, self._listening_since)
        # Nor may it pass a version on the little that it has seen itself.
        since = max(since, self._listening_since)
        # To tell a shade worse than the old version from the same would take far longer than any watch.
        suspect = tally.rate > limit + _excused(self._before(workload, old))
        watch_s, quiet_s = (LONGEST_WATCH_S, _QUIET_WHILE_SUSPECT_S) if suspect else (_WATCH_S, _QUIET_S)
        return min(since + max(watch_s, self._lag_s), asked_at + max(quiet_s, self._lag_s))

    def _before(self, workload: Workload, old: list[Replica]) -> Tally:
        watch = workload.rollout and workload.rollout.watch
        if watch and not any(replica.lately for replica in old):
            return Tally(watch.requests, watch.errors)
        return _baseline(old, workload.spec.update.error_limit)

    def _replicas(self, view: View, workload: Workload) -> tuple[list[Replica], list[Replica]]:
        """Those of the new version, and of the one that it would go back to. A lost node's do not count."""
        record, rollout = self._answers.of(workload), workload.rollout
        new: list[Replica] = []
        old: list[Replica] = []
        if not record or not rollout or not is_judged_by_errors(view, workload):
            return new, old
        if record.trial != rollout.started_at:
            record.begin(None)
        stable = view.versions[f"{workload.uid}/{rollout.stable}"]
        for replica in record.replicas.values():
            allocation = replica.allocation
            if (node := view.nodes.get(allocation.node or "")) and node.state == "lost":
                continue
            if workload.is_current(allocation) and rollout.concerns(allocation.slot):
                new.append(replica)
            elif allocation.digest == stable.digest_for(allocation.slot):
                old.append(replica)
        return new, old
