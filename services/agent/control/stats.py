"""Measuring the node and its tasks."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import psutil

from trimtab.model.messages import NodeStats, Usage

from ..driver import Counters, Meter
from ..system import oom
from ..system.disk import measure, space_of
from ..system.procfs import read_small
from ..tasks.node import Node
from ..tasks.supervisor import Supervisor

_DISK_PERIOD_S = 10.0
# The share of the time that walking directories may take.
_DISK_DUTY = 0.005


@dataclass(frozen=True, slots=True)
class _Sample:
    at_s: float
    busy_s: float
    waiting_s: float
    tasks: dict[Supervisor, Counters]


def _waiting_s() -> float:
    """How long some work has waited for a CPU since boot, or 0 if the kernel does not say."""
    try:
        return int(read_small("/proc/pressure/cpu").split()[4].removeprefix(b"total=")) / 1e6
    except OSError:
        return 0.0


def _usage(now: Counters, before: Counters, elapsed_s: float, disk: int) -> Usage:
    periods = now.cpu_periods - before.cpu_periods
    throttled = (now.throttled_periods - before.throttled_periods) / periods if periods > 0 else 0.0
    cpu = max(0.0, now.cpu_s - before.cpu_s) / elapsed_s
    return Usage(round(cpu, 4), now.memory, disk, round(max(0.0, throttled), 4))


class Sampler:
    def __init__(self, node: Node, *, is_slice: bool) -> None:
        self._node, self._is_slice = node, is_slice
        self._cpus = psutil.Process().cpu_affinity()
        self._disk: dict[Supervisor, int] = {}
        self._last = self._read({})
        self._over_booking: set[Supervisor] = set()

    def _read(self, meters: dict[Supervisor, Meter]) -> _Sample:
        tasks = {}
        for task, meter in meters.items():
            with contextlib.suppress(OSError):
                tasks[task] = meter()
        if self._is_slice:
            return _Sample(time.monotonic(), 0.0, 0.0, tasks)
        cores = [core for number, core in enumerate(psutil.cpu_times(percpu=True)) if number in self._cpus]
        busy_s = sum(
            core.user + core.nice + core.system + core.irq + core.softirq + core.steal for core in cores
        )
        return _Sample(time.monotonic(), busy_s, _waiting_s(), tasks)

    async def sample(self) -> NodeStats:
        """Rates are averages since the sample before."""
        running = [task for task in self._node.unfinished() if task.record.run]
        meters = dict(
            zip(running, await asyncio.gather(*(task.runner.meter() for task in running)), strict=True)
        )
        before, now = self._last, await asyncio.to_thread(self._read, meters)
        self._last, elapsed_s = now, now.at_s - before.at_s
        await self._rank_for_oom(now.tasks)
        # A task seen for the first time may be an old one, so its totals so far give no rate.
        allocations = {
            task.status.id: _usage(
                counters, before.tasks.get(task, counters), elapsed_s, self._disk.get(task, 0)
            )
            for task, counters in now.tasks.items()
        }
        disk = measure(self._node.folder.allocations)
        if self._is_slice:
            cpu = sum(each.cpu for each in allocations.values())
            memory, stored = sum(each.memory for each in allocations.values()), sum(self._disk.values())
        else:
            machine = psutil.virtual_memory()
            cpu = min(len(self._cpus), max(0.0, now.busy_s - before.busy_s) / elapsed_s)
            memory, stored = machine.total - machine.available, disk.total.size - disk.free.size
        return NodeStats(
            node=self._node.folder.identity.name,
            time=time.time(),
            usage=Usage(round(cpu, 4), memory, stored),
            contention=round(min(1.0, max(0.0, now.waiting_s - before.waiting_s) / elapsed_s), 4),
            disk_used=disk.used,
            inodes_used=disk.inodes_used,
            allocations=allocations,
        )

    async def _rank_for_oom(self, tasks: dict[Supervisor, Counters]) -> None:
        booked = {task: task.record.resources["memory"] for task in tasks if task.record.spec}
        over = {task for task in booked if tasks[task].memory > booked[task]}
        # Again and again for those that are over, since a process can lower its own score.
        for task in over | (self._over_booking & booked.keys()):
            score = oom.score_for(booked[task], over=task in over)
            await asyncio.to_thread(oom.adjust, await task.runner.pids(), score)
        self._over_booking = over

    async def measure_disk(self) -> None:
        """Walks a new task's directory soon, and again less often the longer that takes."""
        due_s: dict[Supervisor, float] = {}
        while True:
            await asyncio.sleep(1)
            tasks = list(self._node.tasks.values())
            self._disk = {task: self._disk[task] for task in tasks if task in self._disk}
            due_s = {task: due_s.get(task, 0.0) for task in tasks}
            for task in tasks:
                if due_s[task] <= (began_s := time.monotonic()):
                    final = task.record.finished
                    self._disk[task] = (await asyncio.to_thread(space_of, task.home)).size
                    rest_s = max(_DISK_PERIOD_S, (time.monotonic() - began_s) * len(tasks) / _DISK_DUTY)
                    due_s[task] = float("inf") if final else began_s + min(rest_s, 600.0)
