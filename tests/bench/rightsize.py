"""Days of measured usage on one vast node: how closely, safely and calmly do bookings follow it?"""

import csv
import gzip
import sys

import numpy as np

from tests.bench.simulator import simulate

DAY = 288
# The first day is learnt from, and the second leaves the first booking behind.
UNSCORED = 2 * DAY
FIRST_BOOKING = {"cpu": 64, "memory": 512 * 2**30}
# The cores and bytes of a trace's unit, by the first word of its name. Google's are % of 4 cores and 16 GiB.
UNITS = {"google": {"cpu": 0.04, "memory": 0.16 * 2**30}}
OTHER_UNITS = {"cpu": 0.001, "memory": 2**20}


def cases(folder):
    for path in sorted(folder.glob("sizes/*.csv.gz")):
        name = path.name.removesuffix(".csv.gz")
        used = read_trace(path, UNITS.get(name.partition("_")[0], OTHER_UNITS))
        jobs, steps = used["cpu"].shape
        booked, changes, took_s = play(used)
        title = f"{name}, {jobs} jobs for {steps // DAY} days"
        yield title, [score(used, booked, changes, slice(None)) | {"seconds": took_s}]
        for first, half in enumerate(("odd", "even")[:jobs]):
            yield f"{name}, its {half} jobs", [score(used, booked, changes, slice(first, None, 2))]


def read_trace(path, units):
    """By resource, a row of whole days for each job."""
    try:
        with gzip.open(path, "rt", newline="") as file:
            rows = {(row["job"], row["resource"]): row for row in csv.DictReader(file)}
        jobs = dict.fromkeys(job for job, _ in rows)
        steps = sum(name[1:].isdecimal() for name in next(iter(rows.values()))) // DAY * DAY
        used = {
            name: unit * np.array([[float(rows[job, name][f"t{t}"]) for t in range(steps)] for job in jobs])
            for name, unit in units.items()
        }
    except (OSError, EOFError, KeyError, TypeError, ValueError, StopIteration) as error:
        sys.exit(
            f"error: {path} is not a gzipped table of `job`, `resource` and numbers from t0 on: {error!r}"
        )
    if steps <= UNSCORED:
        sys.exit(f"error: {path} has less than three days")
    return {"cpu": used["cpu"].round(3), "memory": used["memory"].round()}


def play(used):
    """A booking counts from the sample after the one that caused it."""
    jobs, steps = used["cpu"].shape
    names = [f"w{job}" for job in range(jobs)]
    document = {"command": ["true"], "resources": {"cpu": 64, "memory": "512GiB"}, "rightsize": True}
    events, took_s = simulate(
        {
            "step": "5m",
            "without": ["rebalancer"],
            "nodes": [{"name": "n", "resources": {"cpu": 256 * jobs, "memory": f"{2048 * jobs}GiB"}}],
            "documents": [{"name": name, **document} for name in names],
            "running": [{"workload": name, "node": "n"} for name in names],
            "usage": {name: {r: used[r][job].tolist() for r in used} for job, name in enumerate(names)},
        }
    )
    booked = {name: np.full((jobs, steps), float(first)) for name, first in FIRST_BOOKING.items()}
    changes = np.zeros((jobs, steps))
    for event in events:
        if event["kind"] != "rebook":
            sys.exit(f"error: this is no change of a booking in place: {event}")
        job = names.index(event["workload"])
        changes[job, event["step"]] += 1
        for name, series in booked.items():
            series[job, event["step"] + 1 :] = event["resources"][name]
    return booked, changes, took_s


def score(used, booked, changes, jobs):
    def days(table):
        return table[jobs, UNSCORED:].reshape(-1, DAY)

    busy = {name: np.percentile(days(table), 95, axis=1) for name, table in used.items()}
    mean = {name: days(table).mean(axis=1) for name, table in booked.items()}
    over = {name: days(used[name]) > days(booked[name]) for name in used}
    return {
        "memory slack, %": 100 * (1 - busy["memory"] / mean["memory"]).mean(),
        "clean days, %": 100 * (1 - over["memory"].any(axis=1).mean()),
        "CPU slack, %": 100 * (1 - busy["cpu"].sum() / mean["cpu"].sum()),
        "CPU samples over, %": 100 * over["cpu"].mean(),
        "changes a day": days(changes).sum(axis=1).mean(),
    }
