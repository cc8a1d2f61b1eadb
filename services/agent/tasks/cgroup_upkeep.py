"""Keeping running tasks in the agent's cgroup, and that group's bookings in step with theirs."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import psutil

from trimtab.model.spec.workload_fields import DEFAULT_LIMITS
from trimtab.runtime.process import wait_for_event

from ..cgroups.groups import Cgroup
from ..cgroups.home import CgroupHome
from ..drivers.process.host import Host
from ..state import Run, TaskRecord
from ..system.procfs import boot_id
from .node import Node

log = logging.getLogger(__name__)

_LOOK_EVERY_S = 0.5
# systemd puts its own values back whenever it reloads, and other agents' bookings share the slice.
_BOOK_AGAIN_S = 5.0
_SWEEPS = 100


def _move(left: Callable[[], Iterable[int]], to: Cgroup) -> None:
    """In several sweeps, since they may fork meanwhile."""
    moved: set[int] = set()
    for _ in range(_SWEEPS):
        if not (pids := set(left()) - moved):
            return
        moved |= pids
        for pid in pids:
            for folder in set(to.folders.values()):
                with contextlib.suppress(ProcessLookupError):
                    Path(folder, "cgroup.procs").write_text(str(pid))


def _shells_of(run: Run) -> list[int]:
    pids = [run.keeper.pid] if run.keeper.alive else []
    if run.logger.alive:
        with contextlib.suppress(psutil.Error):
            pids += [run.logger.pid, *(each.pid for each in psutil.Process(run.logger.pid).children(True))]
    return pids


def _take_in(home: CgroupHome, record: TaskRecord, proper: Cgroup) -> None:
    run, spec, old = record.run, record.spec, record.cgroup
    if not (isinstance(run, Run) and run.boot_id == boot_id() and spec and old):
        return
    # On v1 a group is good wherever it is.
    astray = proper.version == 2 and old.folders != proper.folders
    if astray and not (old.pids() or proper.pids()):
        return
    cgroup = replace(proper, moved_in=True) if astray else old
    if astray:
        cgroup.create()
    # An earlier agent may have set fewer, and systemd clears those below a unit that has stopped.
    cgroup.limit(DEFAULT_LIMITS | spec.limits if run.ends_on_oom_kill else spec.limits)
    cgroup.book(record.resources)
    if astray:
        _move(old.pids, cgroup)
        record.cgroup, run.oom_kills_before = cgroup, 0
        old.remove()
        with contextlib.suppress(OSError):
            Path(old.folders["memory"]).parent.rmdir()
        if home.shells:
            _move(lambda: _shells_of(run), home.shells)


def take_in(home: CgroupHome, host: Host, node: Node) -> None:
    """Brings in the tasks that an earlier agent started in another group, with their limits."""
    for task in node.unfinished():
        try:
            if proper := host.cgroup_of(task.home):
                _take_in(home, task.record, proper)
        except OSError as error:
            log.warning("task %s: its limits may not hold until it restarts: %s", task.record.task.id, error)


async def follow_rebookings(node: Node) -> None:
    """Gives runs that are under way the weights of their new bookings. One that is just starting waits."""
    while True:
        await wait_for_event(node.was_rebooked, _LOOK_EVERY_S if node.rebooked else None)
        tasks, node.rebooked = node.rebooked, set()
        for task in tasks:
            if not task.record.finished and not await task.runner.rebook():
                node.rebooked.add(task)


async def keep_booked(home: CgroupHome, node: Node) -> None:
    booked, due_s = None, 0.0
    while True:
        own = [
            task.record.resources
            for task in node.unfinished()
            if (spec := task.record.spec) and not spec.image
        ]
        total = {name: sum(each.get(name, 0) for each in own) for name in ("cpu", "memory")}
        if total != booked or time.monotonic() > due_s:
            home.book(total)
            booked, due_s = total, time.monotonic() + _BOOK_AGAIN_S
        await asyncio.sleep(_LOOK_EVERY_S)
