"""Vector packing instances with known optima: how many nodes does a pool end with, after how many moves?"""

import csv
import math
import random
import sys
from collections import Counter

from tests.bench.simulator import simulate

STEPS = 576
STILL_FROM_STEP = 500


def sizing(folder):
    """Every item waits for an empty pool."""
    return cases(folder / "packing", scattered=False)


def compaction(folder):
    """Every item starts on a node of its own."""
    return cases(folder / "packing", scattered=True)


def room(folder):
    """Items arrive one by one on fixed machines: with the default settings, and with no moves."""
    instances = [(path, optimum, *read_instance(path)) for path, optimum in read_optima(folder / "packing")]
    for title, settings in (
        (("with moves", {}), ("without", {"rebalancer.room_moves": 0})) if instances else ()
    ):
        totals = Counter()
        for path, optimum, capacity, items in instances:
            held = {f"n{n:03}": [] for n in range(math.ceil(1.1 * optimum))}
            events, took_s = simulate(build_arrivals(capacity, items, held) | {"settings": settings})
            try:
                moves = replay(events, capacity, items, held, len(items) + 50, may_wait=True)
            except ValueError as error:
                sys.exit(f"error: {path.name}: {error}")
            totals.update(running=sum(map(len, held.values())), moves=moves, items=len(items), seconds=took_s)
        figures = {
            "left waiting, %": 100 * (1 - totals["running"] / totals["items"]),
            "moves per item": totals["moves"] / totals["items"],
            "seconds in all": totals["seconds"],
        }
        yield f"{len(instances)} instances, {totals['items']} items, {title}", [figures]


def cases(folder, scattered):
    instances = [(path, optimum, *read_instance(path)) for path, optimum in read_optima(folder)]
    totals = Counter()
    for path, optimum, capacity, items in instances:
        held = {f"n{n}": [name] for n, name in enumerate(items)} if scattered else {}
        events, took_s = simulate(build_scenario(capacity, items, held))
        try:
            moves = replay(events, capacity, items, held)
        except ValueError as error:
            sys.exit(f"error: {path.name}: {error}")
        totals.update(nodes=len(held), moves=moves, items=len(items), optimum=optimum, seconds=took_s)
    if instances:
        title = f"{len(instances)} instances, {totals['items']} items that need {totals['optimum']} nodes"
        figures = {
            "nodes over the optimum, %": 100 * (totals["nodes"] / totals["optimum"] - 1),
            "moves per item": totals["moves"] / totals["items"],
            "seconds in all": totals["seconds"],
        }
        yield title, [figures]


def read_optima(folder):
    path = folder / "optima.csv"
    if not path.exists():
        return []
    try:
        with path.open(newline="") as file:
            return [(folder / row["file"], int(row["optimum"])) for row in csv.DictReader(file)]
    except (OSError, KeyError, TypeError, ValueError) as error:
        sys.exit(f"error: {path} is not a table with the columns file and optimum: {error!r}")


def read_instance(path):
    """A node's capacity, and each item's size by name."""
    try:
        lines = [list(map(int, line.split())) for line in path.read_text().splitlines() if line.strip()]
        _, (cpu, memory, disk), _, *rows = lines
        sizes = [(a, b, c) for a, b, c, copies in rows for _ in range(copies)]
    except (OSError, ValueError) as error:
        sys.exit(f"error: {path} is not a three-dimensional packing instance: {error!r}")
    # Some files list their items in an order that packs perfectly.
    random.Random(0).shuffle(sizes)
    return (cpu, memory, disk), {f"w{number}": size for number, size in enumerate(sizes)}


def resources(size):
    cpu, memory, disk = size
    return {"cpu": cpu, "memory": f"{memory}GiB", "disk": f"{disk}GiB"}


def workloads(items):
    return [{"name": name, "command": ["true"], "resources": resources(s)} for name, s in items.items()]


def build_arrivals(capacity, items, nodes):
    return {
        "step": "5m",
        "steps": len(items) + 100,
        "nodes": [{"name": node, "resources": resources(capacity)} for node in nodes],
        "timeline": [{"at": step, "apply": [workload]} for step, workload in enumerate(workloads(items))],
    }


def build_scenario(capacity, items, held):
    pool = {"kind": "pool", "name": "fleet", "max": len(items), "node": {"resources": resources(capacity)}}
    return {
        "step": "5m",
        "steps": STEPS,
        "nodes": [{"name": node, "pool": "fleet", "resources": resources(capacity)} for node in held],
        "documents": [pool, *workloads(items)],
        "running": [{"workload": name, "node": node} for node, names in held.items() for name in names],
    }


def replay(events, capacity, items, held, still_from=STILL_FROM_STEP, *, may_wait=False):
    """Brings `held`, each node's items, to the end of the run, and returns the number of moves."""
    copies, moves = Counter(name for names in held.values() for name in names), 0
    for event in events:
        node, name = event["node"], event.get("workload")
        if event["step"] >= still_from:
            raise ValueError(f"it had not settled: {event}")
        if event["kind"] == "node_added":
            held[node] = []
        elif event["kind"] == "node_removed":
            if held.pop(node):
                raise ValueError(f"{node} was removed with work on it")
        elif event["kind"] == "start":
            held[node].append(name)
            copies[name] += 1
            if any(sum(items[each][d] for each in held[node]) > room for d, room in enumerate(capacity)):
                raise ValueError(f"{node} was overbooked")
        else:
            held[node].remove(name)
            copies[name] -= 1
            moves += 1
            if not copies[name]:
                raise ValueError(f"{name} stopped before its replacement started")
    if wrong := [name for name in items if copies[name] > 1 or not (copies[name] or may_wait)]:
        raise ValueError(f"these did not end with one copy: {', '.join(wrong)}")
    return moves
