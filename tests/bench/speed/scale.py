"""Trimtab alone with 10,000 simulated nodes and 200,000 allocations, and with a tenth of that."""

import json
import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil

from tests.bench.speed import meters
from tests.bench.speed.meters import MiB, until
from tests.bench.speed.ours import Trimtab
from tests.bench.speed.report import figure
from tests.bench.speed.trials import REPLICAS_A_WORKLOAD, submit_all

_REPLICAS_A_NODE = 20
_LOST_AT_ONCE = 50
_RESTARTED = ("allocator", "scaler", "registrar")
_PASS_EVERY_S = 30.0
_NEVER_FITTING, _NEVER_FITTING_WORKLOADS = 50_000, 50


def add_arguments(parser):
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000], help="fleets' sizes")
    parser.add_argument("--hold", type=float, default=300, metavar="SECONDS", help="for the last fleet")


class Fleet:
    def __init__(self, cluster, nodes):
        self._cluster, self._names = cluster, [f"sim-{number}" for number in range(nodes)]
        self._sizes = [REPLICAS_A_WORKLOAD] * math.ceil(nodes * _REPLICAS_A_NODE / REPLICAS_A_WORKLOAD)
        self._turns = count()

    def memory(self):
        return meters.memory(self._cluster.control_plane().values())

    def _is_placed(self):
        return self._cluster.committed() >= sum(self._sizes)

    def _until_steady(self, number):
        return until(lambda: self._cluster.is_settled(f"work-{number}"), f"work-{number}", poll_s=0.1)

    def fill(self):
        cluster, empty = self._cluster, self.memory()
        cluster.simulate(len(self._names))
        joined = self._nodes_since()
        cluster.simulated.longest_silence_s()
        processes = cluster.control_plane() | {
            "simulated nodes": psutil.Process(cluster.simulated.process.pid)
        }
        began, used_s = time.time(), {name: meters.cpu_s([process]) for name, process in processes.items()}
        submit_all(cluster, len(self._sizes))
        committed_at = until(self._is_placed, "every replica", 900, 0.05)
        used_s = {name: meters.cpu_s([processes[name]]) - before for name, before in used_s.items()}
        running_at = max(map(self._until_steady, range(len(self._sizes))))
        yield "time to commit, per allocation", (committed_at - began) / sum(self._sizes) * 1e6, "µs"
        for name, seconds in used_s.items():
            yield f"  CPU of {name} meanwhile, per allocation", seconds / sum(self._sizes) * 1e6, "µs"
        yield "time until all are reported running", running_at - began, "s"
        yield from self._losses("nodes falsely lost meanwhile", joined)
        yield (
            "memory above an empty cluster, per allocation",
            (self.memory() - empty) / sum(self._sizes) / 1024,
            "KiB",
        )

    def _add_one(self, poll_s=0.002):
        """Returns the workload's number, once the new replica is placed."""
        number = next(self._turns) % len(self._sizes)
        self._sizes[number] += 1
        self._cluster.call("POST", f"workloads/work-{number}/scale", json={"count": self._sizes[number]})
        until(self._is_placed, "one more replica", poll_s=poll_s)
        return number

    def _nodes_since(self):
        """When each joined, returned or was lost."""
        records = self._cluster.redis.hmget("trimtab:records", [f"node/{name}" for name in self._names])
        return [json.loads(record)["since"] for record in records]

    def _losses(self, title, before):
        yield title, sum(a != b for a, b in zip(before, self._nodes_since(), strict=True)), ""
        yield "  a simulated node's longest silence", self._cluster.simulated.longest_silence_s(), "s"

    def hold(self, seconds):
        plane, before = self._cluster.control_plane().values(), self._nodes_since()
        waits, passes, sizes = [], [], []
        began, used_s = time.time(), meters.cpu_s(plane)
        while (now := time.time()) < began + seconds:
            if now - began >= len(passes) * _PASS_EVERY_S:
                passes.append(_timed(self._cluster.call, "POST", "rebalance", json={"dry_run": True}))
                sizes.append(self.memory())
            waits.append(_timed(self._add_one))
            time.sleep(0.5)
        waits.sort()
        yield from self._losses("nodes falsely lost", before)
        yield "one more replica placed, median", 1000 * waits[len(waits) // 2], "ms"
        yield "one more replica placed, p99", 1000 * waits[int(len(waits) * 0.99)], "ms"
        yield "a rebalancing pass, slowest", max(passes), "s"
        yield "control plane, most memory", max(*sizes, self.memory()) / MiB, "MiB"
        yield (
            "control plane, CPU",
            100 * (meters.cpu_s(plane) - used_s) / (time.time() - began),
            "% of a core",
        )

    def restart_services(self):
        before = self._nodes_since()
        for service in _RESTARTED:
            began = time.time()
            self._cluster.cluster.kill(service)
            yield (
                f"kill -9 of the {service} to a new replica running",
                self._until_steady(self._add_one(poll_s=0.05)) - began,
                "s",
            )
        yield from self._losses("nodes lost through those restarts", before)

    def _another_tenants_start(self):
        name = f"single-{next(self._turns)}"
        began = time.time()
        self._cluster.submit(name, 1, "exec sleep 3600", tenant="other")
        until(
            lambda: self._cluster.call("GET", "workloads", params={"name": name})[0]["running"],
            name,
            poll_s=0.01,
        )
        return time.time() - began

    def _slowest_start_while(self, disturb):
        """Starts follow each other while `disturb` runs, and for a few seconds more."""
        with ThreadPoolExecutor(1) as beside:
            disturbing, waits = beside.submit(disturb), []
            while not disturbing.done():
                waits.append(self._another_tenants_start())
                time.sleep(0.1)
            disturbing.result()
        for _ in range(20):
            waits.append(self._another_tenants_start())
            time.sleep(0.2)
        return max(waits)

    def crowd(self):
        cluster, each = self._cluster, _NEVER_FITTING // _NEVER_FITTING_WORKLOADS

        def ask_too_much():
            for number in range(_NEVER_FITTING_WORKLOADS):
                cluster.submit(f"giant-{number}", each, "exec sleep 3600", resources={"cpu": 1000})

        def burst():
            cluster.submit("burst", 10_000, "exec sleep 3600")
            until(lambda: cluster.is_settled("burst"), "the burst", poll_s=1)

        yield "another tenant's start, slowest, with nothing else", self._slowest_start_while(list), "s"
        before = self.memory()
        yield f"  with {_NEVER_FITTING:,} that never fit", self._slowest_start_while(ask_too_much), "s"
        if (pending := sum(row["pending"] for row in cluster.call("GET", "workloads"))) != _NEVER_FITTING:
            sys.exit(f"{pending} replicas wait")
        yield "  the memory that those add", (self.memory() - before) / MiB, "MiB"
        yield "  with a burst of 10,000 that fit", self._slowest_start_while(burst), "s"

    def lose_nodes(self):
        redis, names = self._cluster.redis, self._names[:_LOST_AT_ONCE]
        self._cluster.simulated.silence(names)
        held = [f"node/{name}/#" for name in names]
        placed_at = until(
            lambda: not any(redis.hmget("trimtab:counters", held)) and self._is_placed(), "their work"
        )
        records = map(json.loads, redis.hmget("trimtab:records", [f"node/{name}" for name in names]))
        first_at = min(record["since"] for record in records)
        yield f"{len(names)} nodes lost: first detection to all their work placed", placed_at - first_at, "s"

    def check(self):
        findings = self._cluster.cluster.run("audit", status=None)
        if findings.returncode:
            sys.exit(f"the audit is not clean:\n{findings.stdout[-2000:]}{findings.stderr[-2000:]}")


def _timed(act, *arguments, **options):
    began = time.time()
    act(*arguments, **options)
    return time.time() - began


def run(arguments):
    for nodes in arguments.nodes:
        print(f"{nodes:,} nodes, {nodes * _REPLICAS_A_NODE:,} allocations", flush=True)
        with tempfile.TemporaryDirectory(prefix="trimtab-bench-") as folder, Trimtab(folder, 0) as cluster:
            fleet = Fleet(cluster, nodes)
            stages = [fleet.fill()]
            if nodes == arguments.nodes[-1]:
                stages += fleet.hold(arguments.hold), fleet.restart_services(), fleet.lose_nodes()
            if nodes == arguments.nodes[0]:
                stages.append(fleet.crowd())
            for stage in stages:
                for title, value, unit in stage:
                    print(f"  {title}: {figure(value)} {unit}", flush=True)
            fleet.check()
