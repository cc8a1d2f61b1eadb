"""`./run soak`: plays many seeds and sums them up, or replays one with its log."""

import argparse
import gc
import os
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count, islice

from tests.faults.soak.cluster import is_about_data, is_about_room
from tests.faults.soak.guards import GUARDS
from tests.faults.soak.history import play


def _at_least(least):
    def number(text):
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return number


def _options():
    parser = argparse.ArgumentParser(
        prog="./run soak", description="The production policies under seeded faults."
    )
    add = parser.add_argument
    add("--seeds", type=_at_least(1), default=2000, help="how many seeds to play (2000)")
    add("--first", type=_at_least(0), default=0, help="the first of them (0)")
    add("--seed", type=_at_least(0), help="replay this seed alone, and print its log")
    add("--jobs", type=_at_least(1), default=os.cpu_count(), help="processes to play in (one a core)")
    add("--data", action="store_true", help="play only seeds that are about data")
    add("--room", action="store_true", help="play only seeds that are about room and bookings")
    add("--break", dest="broken", choices=GUARDS, help="disable this guard, to see the rules fail")
    return parser.parse_args()


def _replay(options):
    outcome = play(options.seed, options.broken, print)
    verdict = outcome.failure or f"every rule held, and it converged in {outcome.converged_s:.1f} s"
    print(f"seed {outcome.seed}, history {outcome.fingerprint}: {verdict}")
    return bool(outcome.failure)


def _soak(options):
    began, tally, failures, times = time.monotonic(), Counter(), Counter(), []
    kinds = [is_about_data] * options.data + [is_about_room] * options.room
    wanted = (seed for seed in count(options.first) if not kinds or any(kind(seed) for kind in kinds))
    seeds = list(islice(wanted, options.seeds))
    # A history makes many short-lived objects and few cycles.
    with ProcessPoolExecutor(options.jobs, initializer=gc.set_threshold, initargs=(100_000,)) as pool:
        for played, outcome in enumerate(pool.map(partial(play, broken=options.broken), seeds), 1):
            tally += outcome.tally
            if outcome.failure:
                failures[outcome.rule] += 1
                print(f"seed {outcome.seed}: {outcome.failure}", flush=True)
            else:
                times.append(outcome.converged_s)
            if played % 100 == 0:
                print(f"{played} seeds played, {failures.total()} failed", flush=True)
    for what, times_seen in sorted(tally.items()):
        print(f"{times_seen:>10,}  {what}")
    if times:
        print(f"converged in {statistics.median(times):.1f} s (median), and {max(times):.1f} s at most")
    print(f"{len(seeds)} seeds in {time.monotonic() - began:.0f} s: {failures.total()} failed")
    for rule, failed in failures.most_common():
        print(f"{failed:>10,}  {rule}")
    if failures:
        print(
            "replay one with: ./run soak --seed N" + (f" --break {options.broken}" if options.broken else "")
        )
    return bool(failures)


if __name__ == "__main__":
    options = _options()
    sys.exit(_soak(options) if options.seed is None else _replay(options))
