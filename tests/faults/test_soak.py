"""The fault simulator: a quick batch, exact replay, and that it notices each broken guard."""

import os
import subprocess
import sys
from functools import cache
from itertools import chain, count, islice
from unittest.mock import patch

import pytest

from tests.faults.soak import (
    data_rules,
    gang_rules,
    promises,
    release_rules,
    room_rules,
    room_trials,
    run_rules,
    traffic_rules,
    traffic_trials,
)
from tests.faults.soak.cluster import Cluster
from tests.faults.soak.data_client import DataClient
from tests.faults.soak.guards import GUARDS
from tests.faults.soak.history import client_for, play
from tests.faults.soak.room_client import RoomClient
from tests.support.checkout import CHECKOUT

# How a failure's rule may begin when that guard is gone.
NOTICED_BY = {
    "fencing": "rule 2, a deposed leader",
    "versions": ("an allocation's state", "rule 1,", "rule 8,"),
    "bounds": ("rule 2,", "rule 7, one budget", "rule 8,"),
    "waits-for": "one copy of a stop-first slot",
    "emergency": "rule 9,",
    "trust": "only an admin's work",
    "assignment-order": "rule 9, agents keep their work",
    "volume-first": "data stays with its slot",
    "template": promises.CURRENT,
    "secrets": promises.CURRENT,
    "rerun": promises.COMPLETE,
    "after": promises.AFTER,
    "highest-first": promises.DATA,
    "adoption-limit": promises.LIMITS,
    "ticks": run_rules.ONE_RUN_A_TICK,
    "keys": run_rules.ONE_RUN_A_KEY,
    "whole-gang": gang_rules.WHOLE,
    "release-gate": release_rules.GATE,
    "together": release_rules.TOGETHER,
}
NOTICED_WITH_TRAFFIC_BY = {
    "all-proxies": traffic_rules.LET_GO,
    "confirmation": traffic_trials.PROMPT,
    "longest-wait": traffic_rules.ENDS,
    "host-owners": traffic_rules.OWNED,
    "needs-proxy": traffic_rules.NEEDS_PROXY,
    "private": traffic_rules.PRIVATE,
    "pushes": traffic_trials.IN_STEP,
    "removed-nodes": traffic_trials.REFUSED,
    "waking": traffic_trials.WAKES,
    "open-connections": traffic_trials.STAYS_AWAKE,
    "sleeping": "convergence",
    "error-rate": traffic_trials.BAD_GOES,
    "shared-outage": traffic_rules.GOOD_STAYS,
}
NOTICED_WITH_DATA_BY = {
    "generations": data_rules.NOT_STALE,
    "set-aside": data_rules.NOT_LOST,
    "last-pass": data_rules.NOT_LOST,
    "going-back": data_rules.GOES_BACK,
    "leftovers": "convergence",
}
NOTICED_WHEN_TIGHT_BY = {
    "making-room": room_trials.ONE_MOVE,
    "held-room": room_rules.HELD,
    "shrinking": room_trials.SHRINKS,
    "booking-bounds": room_rules.IN_BOUNDS,
    "autoscale-apart": room_rules.NO_FIGHT,
    # The ledger has the limit too, and refuses.
    "booking-limit": "rule 5,",
    "oom-raise": room_trials.GROWS,
    "one-raise": room_rules.NO_SPIRAL,
}
NOTICED_BY |= NOTICED_WITH_TRAFFIC_BY | NOTICED_WITH_DATA_BY | NOTICED_WHEN_TIGHT_BY

# Other histories would seldom show it, and are not played.
NEEDS_FAVOURITE = {
    "rerun": ("migrate", "train"),
    "after": ("app",),
    "highest-first": ("files", "store"),
    "adoption-limit": ("app", "infer", "train"),
    "volume-first": ("store",),
    "ticks": ("report", "dump"),
    "keys": ("convert",),
    "whole-gang": ("ring", "mpi", "sweep"),
    "release-gate": ("shop", "wiki"),
    "together": ("shop",),
}

# Tried first, to save a long search. A change to the policies may mean that another seed shows it.
LAST_SHOWN_BY = {
    "bounds": 5,
    "waits-for": 15,
    "template": 6,
    "secrets": 228,
    "rerun": 72,
    "highest-first": 54,
    "adoption-limit": 138,
    "keys": 201,
    "together": 277,
    "confirmation": 11,
    "needs-proxy": 11,
    "private": 8,
    "removed-nodes": 5,
    "error-rate": 5,
    "shared-outage": 5,
    "generations": 7,
    "set-aside": 7,
    "last-pass": 16,
    "emergency": 2,
    "held-room": 34,
    "shrinking": 22,
    "oom-raise": 22,
    "booking-limit": 70,
    "booking-bounds": 70,
    "autoscale-apart": 34,
}


unbroken = cache(play)


def is_promising(guard, client):
    if isinstance(client, RoomClient) or guard in NOTICED_WHEN_TIGHT_BY:
        return isinstance(client, RoomClient) and guard in NOTICED_WHEN_TIGHT_BY
    if isinstance(client, DataClient) or guard in NOTICED_WITH_DATA_BY:
        return isinstance(client, DataClient) and guard in NOTICED_WITH_DATA_BY
    if guard in NOTICED_WITH_TRAFFIC_BY:
        return client.runs("site")
    if guard == "secrets":
        # It takes a rollback while replicas still hold the old value, and a system workload's do longest.
        return client.runs("logs") and client.often("set_secret", "roll_back")
    return guard not in NEEDS_FAVOURITE or client.favourite in NEEDS_FAVOURITE[guard]


def promising_seeds(guard):
    seeds = chain([LAST_SHOWN_BY[guard]] if guard in LAST_SHOWN_BY else [], count())
    return islice((seed for seed in seeds if is_promising(guard, client_for(Cluster(seed, None)))), 100)


def soak(*options, **environment):
    return subprocess.run(
        [sys.executable, "-m", "tests.faults.soak", *options],
        cwd=CHECKOUT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("seed", range(16))
def test_every_rule_holds(seed):
    outcome = unbroken(seed)
    assert outcome.failure is None, f"replay it with: ./run soak --seed {seed}"
    assert outcome.tally["processes started"] and outcome.tally["writes acknowledged"]


def test_tight_histories_make_room_rebook_and_compact():
    outcomes = [unbroken(seed) for seed in (10, 22)]
    assert [outcome.failure for outcome in outcomes] == [None, None]
    seen = outcomes[0].tally + outcomes[1].tally
    assert seen["tight moves done: makes_room"] and seen["tight moves done: compacting"]
    assert seen["bookings: memory shrank in place"] and seen["bookings: raised after an OOM kill"]


@pytest.mark.parametrize("guard", GUARDS)
def test_a_broken_guard_is_noticed(guard):
    # Which seed shows it changes with the policies, so the first is looked for.
    failed = (outcome for seed in promising_seeds(guard) if (outcome := play(seed, guard)).failure)
    outcome = next((outcome for outcome in failed if outcome.rule.startswith(NOTICED_BY[guard])), None)
    assert outcome, "no seed noticed"
    assert unbroken(outcome.seed).failure is None


def test_a_failure_replays_line_for_line_whatever_the_hash_seed():
    outcome = next(o for seed in promising_seeds("emergency") if (o := play(seed, "emergency")).failure)
    options = "--seed", str(outcome.seed), "--break", "emergency"
    first, second = (soak(*options, PYTHONHASHSEED=hash_seed) for hash_seed in "12")
    assert first.returncode == second.returncode == 1
    assert first.stdout == second.stdout
    assert first.stdout.endswith(f"history {outcome.fingerprint}: {outcome.failure}\n")


def test_no_policy_reads_a_clock():
    expected = unbroken(2)
    with (
        patch("time.time", side_effect=AssertionError),
        patch("time.monotonic", side_effect=AssertionError),
        patch("time.perf_counter", side_effect=AssertionError),
    ):
        outcome = play(2)
    assert outcome == expected
