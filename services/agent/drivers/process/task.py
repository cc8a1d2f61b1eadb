"""The process driver: runs a task's command as a process tree, and makes sure that all of it ends."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

import psutil

from trimtab.model.exec import Terminal
from trimtab.model.reasons import Reason, TaskWhy
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.spec.workload_fields import DEFAULT_LIMITS
from trimtab.model.traffic import PRIVATE_HOST
from trimtab.runtime.process import run_together

from ...artifacts import provisioning
from ...cgroups.groups import Cgroup
from ...driver import (
    CannotStart,
    CheckFailed,
    Counters,
    ExecSession,
    Exit,
    Meter,
    Started,
    Target,
    Tell,
    describe_exit,
    describe_out_of_memory,
)
from ...environment.variables import check_words
from ...health.http_and_tcp import own_hosts
from ...logs.reading import TaskLog
from ...restarts import counts_after_reboot
from ...state import Run, TaskRecord
from ...system import oom
from ...system.process_discovery import Snapshot
from ...system.procfs import Process, Stat, boot_id, uptime_s
from ..stopping import Stop, end_tree
from .checks import run_check
from .exec import ProcessGuest
from .host import Host
from .launch import KeeperRecord, Launch, Surroundings, command_for, launch
from .places import given_paths, lay_out

_SHELLS_FINISH_S = 2.0
_LOOK_FOR_OOM_KILLS_S = 1.0
_NOT_EXECUTABLE = 126
_KILLED = 128 + signal.SIGKILL


class ProcessRunner:
    def __init__(self, host: Host, home: Path, record: TaskRecord) -> None:
        self._host, self._home, self._record = host, home, record
        self._launch: Launch | None = None
        self._kept = KeeperRecord()
        # Only a session whose leader this agent has seen is known not to be a stranger's with a reused id.
        self._session: int | None = None
        self._known: set[Process] = set()

    async def prepare(self, tell: Tell) -> None:
        if self._host.neighbours and self._record.spec:
            await self._host.neighbours.prepare(self._record.spec)

    async def start(self, save: Callable[[], Awaitable[None]]) -> None:
        # A task whose record was lost has logs already.
        self._record.runs = (self._record.runs or TaskLog(self._home).last_run()) + 1
        try:
            self._launch, self._record.run = await asyncio.to_thread(self._spawn)
            recorded = False
            try:
                await save()
                recorded = True
            finally:
                self._launch.decide(go=recorded)
        except OSError as error:
            self._record.run = None
            raise CannotStart(f"cannot start the command: {error}") from None
        self._session = self._launch.keeper.pid

    def _spawn(self) -> tuple[Launch, Run]:
        host, home, record = self._host, self._home, self._record
        spec, work = record.spec, home / "work"
        assert spec
        home.mkdir(exist_ok=True)
        prefix = TaskLog(home).prefix_for(record.runs)
        try:
            user = host.admit(record.task, spec)
            provisioning.hand_over(home, work)
            host.cards.insist_on(record.task)
            lay_out(home, record, user)
            around = host.for_run(home, record, user, given := given_paths(home, record))
            command = command_for(spec, around.environment, None if user else work)
        except CannotStart as error:
            prefix.write_text(f"trimtab: {error}\n")
            raise
        (home / "run").unlink(missing_ok=True)
        (home / "run").touch(0o600)
        refused = None
        host.expect_task(record.resources, record.cgroup is not None)
        if cgroup := self._make_cgroup():
            refused = cgroup.limit(DEFAULT_LIMITS | spec.limits)
            cgroup.book(record.resources)
            cgroup.die_together()
        launched = launch(
            command,
            around,
            cgroup_entrances=cgroup.entrances if cgroup else [],
            log_prefix=prefix,
            settings=host.settings,
            shell_entrances=host.shell_entrances,
        )
        return launched, Run(
            boot_id=boot_id(),
            marker=record.task.id,
            keeper=Process.of_child(launched.keeper.pid),
            logger=Process.of_child(launched.logger.pid),
            given=given,
            oom_kills_before=cgroup.oom_kills() if cgroup else 0,
            refused_forks_before=cgroup.refused_forks() if cgroup else 0,
            ends_on_oom_kill=True,
            unenforced=self._unenforced(refused),
        )

    def _unenforced(self, refused: list[str] | None) -> list[str]:
        """Of the limits that its document names; None if no cgroup holds it. Open files need none."""
        spec = self._record.spec
        named = [name for name in spec.limits if name != "open_files"] if spec else []
        return named if refused is None else [name for name in named if name in refused]

    def _make_cgroup(self) -> Cgroup | None:
        cgroup = self._host.cgroup_of(self._home)
        if self._record.cgroup not in (None, cgroup):
            self._remove_cgroup()
        if cgroup:
            try:
                cgroup.create()
            except OSError:
                cgroup.remove()
                cgroup = None
        self._record.cgroup = cgroup
        return cgroup

    async def attach(self) -> Started | None:
        run = self._record.run
        assert isinstance(run, Run)
        spec, this_boot, pause_s = self._record.spec, run.boot_id == boot_id(), 0.002
        while True:
            # Asked first: once the keeper is gone, its record is final.
            kept = this_boot and run.keeper.alive
            self._kept = KeeperRecord.read(self._home / "run")
            if self._kept.process or not kept:
                break
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 2, 0.1)
        code = self._kept.exit_code
        if self._kept.process is None:
            if self._launch:
                await self.end(0)
                raise CannotStart("cannot start the command: its pid could not be recorded")
            return None
        if not this_boot and not counts_after_reboot(spec, code):
            return None
        if kept or self.alive():
            self._session = run.keeper.pid
        unenforced = self._unenforced(None) if self._kept.outside_cgroup else run.unenforced
        return Started(self._kept.process.pid, self._kept.started_at_uptime_s, unenforced)

    @property
    def _run(self) -> Run | None:
        """The current run, if its pids mean anything in this boot."""
        run = self._record.run
        return run if isinstance(run, Run) and run.boot_id == boot_id() else None

    @property
    def _cgroup(self) -> Cgroup | None:
        return None if self._kept.outside_cgroup else self._record.cgroup

    def alive(self) -> bool:
        return bool(self._run and self._kept.process and self._kept.process.alive)

    async def wait(self) -> None:
        if self._cgroup and self._cgroup.version == 1:
            await run_together(self.ended(), self._die_together())
        else:
            await self.ended()

    async def _die_together(self) -> None:
        """What the kernel does by itself on cgroups v2. It never returns."""
        while True:
            await asyncio.sleep(_LOOK_FOR_OOM_KILLS_S)
            if self._run and self._run.ends_on_oom_kill and self._lost_to_oom() and self._kept.process:
                self._kept.process.send(signal.SIGKILL)

    def _lost_to_oom(self) -> bool:
        return bool(self._run and self._cgroup and self._cgroup.oom_kills() > self._run.oom_kills_before)

    async def log_is_current(self) -> bool:
        """Its logger writes straight to the files."""
        return True

    def targets(self, port: str) -> list[Target]:
        if self._record.spec and port in self._record.spec.private_ports:
            # The proxy tries no other.
            return [Target(PRIVATE_HOST, self._record.task.ports[port])]
        hosts = own_hosts(self._record.answered_at, self._host.address())
        return [Target(host, self._record.task.ports[port]) for host in hosts]

    async def execute(
        self, command: str | list[str], timeout_s: float, field: str
    ) -> tuple[int | None, bytes]:
        try:
            around = await self._beside_run()
        except CannotStart as error:
            raise CheckFailed(str(error)) from None
        words = check_words(command, around.environment)
        cgroup = self._inner_cgroup("check" if field == "health" else field)
        return await run_check(words, around, timeout_s, cgroup=cgroup, finder=self._host.finder)

    async def admit(
        self, session: str, command: list[str], terminal: Terminal | None, *, confined: bool = False
    ) -> ExecSession:
        around = await self._beside_run(terminal=bool(terminal), for_tenant=confined)
        if terminal:
            around = replace(around, environment=around.environment | {"TERM": terminal.term})
        cgroup = self._inner_cgroup(f"exec-{session[:16]}")
        return ProcessGuest(command, around, terminal, cgroup=cgroup, finder=self._host.finder)

    async def _beside_run(self, **how: bool) -> Surroundings:
        return await asyncio.to_thread(
            self._host.beside_run, self._home, self._record, self._kept.init, **how
        )

    async def ended(self) -> None:
        if self._run and self._kept.process:
            await self._kept.process.ended()

    def _inner_cgroup(self, name: str) -> Cgroup | None:
        """Below the task's, so that it counts against the limits and ends with the task."""
        cgroup = self._cgroup.child(name) if self._cgroup else None
        try:
            if cgroup:
                cgroup.create()
        except OSError:
            return None
        return cgroup

    async def end(self, grace_s: float) -> Exit:
        stop = Stop(self._home, self._record.spec, grace_s)
        if run := self._run:
            await end_tree(stop, self._members, self._kept.process)
            if init := self._kept.init:
                # The keeper is outside its namespace, and so lives to record the exit.
                init.send(signal.SIGKILL)
            for shell in (run.keeper, run.logger):
                # The logger is held up only by a process that escaped with the pipe.
                if not await shell.ends_within(_SHELLS_FINISH_S) and shell.alive:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(shell.pid, signal.SIGKILL)
                    await shell.ended()
        if self._launch:
            self._launch.reap()
        self._launch, self._session, self._known = None, None, set()
        return stop.conclude(self._exit())

    async def _members(self) -> set[Process]:
        if not (cgroup := self._cgroup):
            return self._found_in(await self._host.finder.take())
        while True:
            # A member may fork and exit just after the listing, so only an empty list will do.
            pids = cgroup.pids()
            members = {stat.process for pid in pids if (stat := Stat.of(pid)) and not stat.ended}
            if self._kept.process and self.alive():
                members.add(self._kept.process)
            if members or not pids:
                return members
            await asyncio.sleep(0.002)

    def _found_in(self, snapshot: Snapshot) -> set[Process]:
        if not (run := self._run):
            return set()
        marked = snapshot.by_allocation.get(run.marker, ())
        roots = self._known | {process for process in marked if process.start_ticks >= run.keeper.start_ticks}
        if self._session is not None:
            roots.update(snapshot.by_session.get(self._session, ()))
        if self._kept.process:
            roots.add(self._kept.process)
        # Remembered, because a child with its own session and environment is known only by its parent.
        self._known = snapshot.with_descendants(roots) - {run.keeper, self._kept.init}
        return self._known

    def _exit(self) -> Exit:
        kept, spec = KeeperRecord.read(self._home / "run"), self._record.spec
        code, reason = kept.exit_code, describe_exit(kept.exit_code)
        if self._run and spec and (code or self._run.ends_on_oom_kill) and self._lost_to_oom():
            # A pipeline exits as its last command does, whichever was killed.
            code = code or _KILLED
            reason = describe_out_of_memory(code, spec.limits)
        elif code and spec:
            reason = self._with_likely_cause(reason, code, spec)
        return Exit(code, reason, (kept.ended_at_uptime_s or uptime_s()) - kept.started_at_uptime_s)

    def _with_likely_cause(self, reason: Reason, code: int, spec: WorkloadSpec) -> Reason:
        if self._run and self._cgroup and self._cgroup.refused_forks() > self._run.refused_forks_before:
            most = (DEFAULT_LIMITS | spec.limits)["processes"]
            return TaskWhy.too_many_processes(exit=reason, most=most)
        if code == _NOT_EXECUTABLE and self._host.tenancy.means.users == "tenants":
            with contextlib.suppress(OSError, KeyError):
                return TaskWhy.user_lacks_access(exit=reason, user=(self._home / "work").owner())
        return reason

    async def release(self) -> None:
        await asyncio.to_thread(self._remove_cgroup)

    async def discard(self) -> None:
        """A finished process tree has left nothing."""

    def _remove_cgroup(self) -> None:
        if self._record.cgroup:
            self._record.cgroup.remove()
        self._record.cgroup = None

    async def pids(self) -> set[int]:
        return {member.pid for member in await self._members()}

    async def rebook(self) -> bool:
        record = self._record
        if not record.run:
            return False
        if record.cgroup:
            record.cgroup.book(record.resources)
        await asyncio.to_thread(oom.adjust, await self.pids(), oom.score_for(record.resources["memory"]))
        return True

    async def meter(self) -> Meter:
        if cgroup := self._cgroup:
            return cgroup.counters
        snapshot = await self._host.finder.take()
        stats = [snapshot.stats[process] for process in self._found_in(snapshot)]
        return lambda: Counters(sum(stat.cpu_s for stat in stats), sum(map(_private_memory, stats)))


def _private_memory(stat: Stat) -> int:
    try:
        memory = psutil.Process(stat.process.pid).memory_info()
    except psutil.Error:
        return 0
    return max(0, int(memory.rss - memory.shared))
