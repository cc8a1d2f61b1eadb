"""One seed's history: a storm of faults, a calm in which it must settle, an outage, and a clear-out."""

import logging
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from unittest.mock import patch

from tests.faults.soak import endings, ledger_trial, outages, room_trials, traffic_trials
from tests.faults.soak.client import Client
from tests.faults.soak.cluster import Cluster, GiB
from tests.faults.soak.data_client import DataClient
from tests.faults.soak.faults import DataFaults, Faults, RoomFaults, WebFaults
from tests.faults.soak.guards import GUARDS
from tests.faults.soak.job_client import JobClient
from tests.faults.soak.room_client import RoomClient
from tests.faults.soak.violations import Violation, require
from tests.faults.soak.web_client import WebClient
from trimtab_services.allocator import placer
from trimtab_services.scaler import backlog

CONVERGE_WITHIN_S = 30
# Bookings are learnt first, and a pool is compacted only after that.
_TIGHT_CONVERGES_WITHIN_S = 60
_WARM_UP_S = 4
_FAULTS_S = 28
_STILL_S = 7
_STILL_FOR_COMPACTION_S = 18
# Longer than `rightsize.window`.
_STILL_WHEN_TIGHT_S = 25
_AFTER_OUTAGE_S = 4
_CLEAR_OUT_S = 40


@dataclass(frozen=True)
class Outcome:
    seed: int
    # The rule that was broken, and how.
    rule: str | None
    failure: str | None
    converged_s: float | None
    # The hash of the log, chained over every transaction.
    fingerprint: str
    tally: Counter


def client_for(cluster):
    if cluster.has_data:
        return DataClient(cluster)
    if cluster.is_tight:
        return RoomClient(cluster)
    return (WebClient if cluster.has_traffic else JobClient if cluster.seed % 2 else Client)(cluster)


@contextmanager
def _short_rows(seed):
    """The workloads here are small, so in some seeds two replicas already wait and are placed as one."""
    with ExitStack() as stack:
        if seed % 5 < 2:
            stack.enter_context(patch.object(backlog, "FEWEST_IN_A_ROW", 2))
            stack.enter_context(patch.object(placer, "SEPARATE_NOTES", 1))
        yield


def play(seed, broken=None, log=None):
    cluster, rule, failure, converged_s = Cluster(seed, log), None, None, None
    # The services warn of the very faults that are played, and each warning reads the real clock.
    logging.disable(logging.ERROR)
    try:
        with GUARDS[broken]() if broken else nullcontext(), _short_rows(seed):
            client = client_for(cluster)
            _storm(cluster, client)
            converged_s = _calm(cluster, client)
            if cluster.has_traffic:
                _trial(cluster, client, traffic_trials.KINDS[seed % 2])
            elif cluster.is_tight:
                _trial(cluster, client, room_trials.KINDS[seed // 12 % 2])
            elif cluster.has_data:
                ledger_trial.play(cluster, client)
                _calm(cluster, client)
            _outage(cluster)
            _clear_out(cluster, client)
    except Violation as violation:
        rule, failure = violation.rule, f"at {cluster.timeline.now:.3f} s, {violation}"
    except Exception:
        rule, failure = "no service crashes", f"at {cluster.timeline.now:.3f} s, {traceback.format_exc(-4)}"
    finally:
        logging.disable(logging.NOTSET)
    return Outcome(seed, rule, failure, converged_s, cluster.ledger.position.hash, cluster.tally)


def _storm(cluster, client):
    for number in range(cluster.chance.randint(4, 5)):
        capacity = {"cpu": 4.0, "memory": 8 * GiB} | ({"gpu": 2} if number < 3 else {})
        cluster.add_machine(f"n{number + 1}", capacity, {"zone": "ab"[number % 2], "fixed": "yes"})
    cluster.timeline.run_for(_WARM_UP_S / 2)
    client.begin()
    cluster.timeline.run_for(_WARM_UP_S / 2)
    kind = WebFaults if cluster.has_traffic else DataFaults if cluster.has_data else Faults
    faults, client.busy = (RoomFaults if cluster.is_tight else kind)(cluster), True
    faults.begin()
    client.keep_busy()
    for _ in range(_FAULTS_S // 7):
        cluster.timeline.run_for(7)
        endings.check_books(cluster)
    client.busy = False
    faults.end()
    cluster.say("CALM", "the last fault is over")


def _calm(cluster, client):
    """Returns how long after the last fault the cluster converged and made its last decision."""
    converged_s = _settle(cluster, client, _STILL_S)
    endings.check_books(cluster)
    endings.check_views(cluster)
    cluster.is_calm = True
    client.check_writes()
    cluster.rules.promises.check_current()
    traffic_trials.check_proxies(cluster)

    # Services that remember nothing, and look at everything, must find nothing to do either.
    before = cluster.rules.last_decision
    for copy in cluster.copies:
        copy.kill()
        copy.start()
    if cluster.is_tight or endings.may_compact(cluster):
        # The exception: bookings and compaction go by the usage that a scaler has seen, and take their time.
        _settle(cluster, client, _STILL_FOR_COMPACTION_S)
    else:
        cluster.timeline.run_for(cluster.settings.ledger.lease + 2)
        _, service, note = latest = cluster.rules.last_decision
        require(latest is before, "rule 10, it settles", f"a new {service}: {note.kind}, {note.reason}")
    return converged_s


def _settle(cluster, client, still_s):
    timeline = cluster.timeline
    began = settled_at = timeline.now
    within_s = CONVERGE_WITHIN_S
    if cluster.is_tight:
        within_s, still_s = _TIGHT_CONVERGES_WITHIN_S, _STILL_WHEN_TIGHT_S
    while timeline.now < settled_at + still_s:
        client.make_possible()
        timeline.run_for(1)
        why = endings.unconverged(cluster)
        decided_at, service, note = cluster.rules.last_decision
        settled_at = timeline.now if why else max(settled_at, decided_at)
        if settled_at > began + within_s:
            require(not why, f"convergence within {within_s} s", why)
            raise Violation("rule 10, it settles", f"the {service} still decides: {note.kind}, {note.reason}")
    return settled_at - began


def _trial(cluster, client, trial):
    what = trial.__name__.replace("_", " ")
    cluster.say("TRIAL", what)
    cluster.tally[f"trial: {what}"] += 1
    trial(cluster, client)
    _settle(cluster, client, _STILL_FOR_COMPACTION_S if endings.may_compact(cluster) else _STILL_S)
    traffic_trials.check_proxies(cluster)


def _outage(cluster):
    rules, before = cluster.rules, list(cluster.rules.running)
    outage = cluster.chance.choice(outages.KINDS)
    what = outage.__name__.replace("_", " ")
    cluster.say("OUTAGE", what)
    cluster.tally[f"outage: {what}"] += 1
    outage(cluster)
    cluster.timeline.run_for(_AFTER_OUTAGE_S)
    disturbed = [p for p in (*before, *rules.running) if (p in before) != (p in rules.running)]
    why = f"{disturbed[0]} started or ended" if disturbed else endings.unconverged(cluster)
    require(not why, "rule 9, doubt stops movement and not work", f"{what}: {why}")


def _clear_out(cluster, client):
    cluster.say("CLEAR-OUT", "everything is deleted")
    client.delete_everything()
    deadline = cluster.timeline.now + _CLEAR_OUT_S
    while what := endings.leftover(cluster):
        require(cluster.timeline.now < deadline, "rule 8, nothing leaks", f"{what} remains")
        client.delete_volumes(lambda volume: True)
        cluster.timeline.run_for(2)
