"""The process driver: runs a task's command as a process tree, and makes sure that all of it ends."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from trimtab.model.errors import BadInput
from trimtab.model.exec import Terminal
from trimtab.model.messages import Task
from trimtab.model.settings import AgentSettings
from trimtab.model.spec import WorkloadSpec

from . import provisioning
from .census import Census, Snapshot
from .cgroups import Cgroup
from .driver import (
    CannotStart,
    CheckFailed,
    Counters,
    Exit,
    Guest,
    Meter,
    Started,
    Target,
    describe_exit,
    describe_out_of_memory,
)
from .environment import check_words, environment_for
from .gpus import Cards
from .launch import KeeperRecord, Launch, command_for, launch
from .logs import TaskLog
from .neighbours import Neighbours
from .places import lay_out
from .probes import own_hosts
from .process_checks import run_check
from .process_exec import ProcessGuest
from .procfs import Process, Stat, boot_id, uptime_s
from .shells import PATH
from .state import Folder, Run, TaskRecord
from .stopping import end_tree
from .user import User, named_user

_SHELLS_FINISH_S = 2.0


@dataclass(slots=True)
class Host:
    """What all of a node's process trees share."""

    node: str
    cgroup: Cgroup | None
    census: Census
    settings: AgentSettings
    # None when tasks run as the agent does.
    user: User | None = None
    # Empty until the node knows it.
    address: Callable[[], str] = str
    cards: Cards = field(default_factory=Cards)
    neighbours: Neighbours | None = field(default=None, kw_only=True)
    # The agent's, to which a workload's own user must be admitted.
    folder: Folder | None = None
    # Where keepers and loggers go, if they must not stay in the agent's cgroup.
    shell_entrances: list[str] = field(default_factory=list)

    def user_of(self, spec: WorkloadSpec) -> User | None:
        """Raises CannotStart."""
        return named_user(spec.user) if spec.user else self.user

    def admit(self, spec: WorkloadSpec) -> User | None:
        """The user, once it can reach its directory. Raises CannotStart."""
        user = self.user_of(spec)
        if user and user.uid and spec.user and self.folder:
            try:
                user.admit_to(self.folder)
            except BadInput as error:
                raise CannotStart(f"user: {error}") from None
        return user

    def environment(self, task: Task, spec: WorkloadSpec, secrets: dict[str, str]) -> dict[str, str]:
        addresses = self.neighbours.variables(spec) if self.neighbours else {}
        return environment_for(
            task, spec, self.node, {"PATH": PATH} | addresses, self.cards.variables(task), secrets
        )


class ProcessRunner:
    def __init__(self, host: Host, home: Path, record: TaskRecord) -> None:
        self._host, self._home, self._record = host, home, record
        self._launch: Launch | None = None
        self._kept = KeeperRecord()
        # Only a session whose leader this agent has seen is known not to be a stranger's with a reused id.
        self._session: int | None = None
        self._known: set[Process] = set()

    async def prepare(self, tell: Callable[[str], Awaitable[None]]) -> None:
        if self._host.neighbours and self._record.spec:
            await self._host.neighbours.prepare(self._record.spec)

    async def start(self, save: Callable[[], Awaitable[None]]) -> None:
        self._record.runs += 1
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
        record, work, log = self._record, self._home / "work", TaskLog(self._home)
        assert record.spec
        user = self._host.admit(record.spec)
        provisioning.hand_over(self._home, work, user)
        work.mkdir(parents=True, exist_ok=True)
        if user:
            user.give(work)
        prefix = log.prefix_for(record.runs)
        environment = self._host.environment(record.task, record.spec, record.revealed)
        try:
            self._host.cards.insist_on(record.task)
            lay_out(self._home, record, user)
            command = command_for(record.spec, environment, None if user else work)
        except CannotStart as error:
            prefix.write_text(f"trimtab: {error}\n")
            raise
        (self._home / "run").unlink(missing_ok=True)
        (self._home / "run").touch(0o600)
        cgroup = self._make_cgroup()
        unenforced = cgroup.limit(record.spec.limits) if cgroup else list(record.spec.limits)
        launched = launch(
            command,
            environment,
            work=work,
            record=self._home / "run",
            cgroup_entrances=cgroup.entrances if cgroup else [],
            log_prefix=prefix,
            settings=self._host.settings,
            shell_entrances=self._host.shell_entrances,
            user=user,
            spec=record.spec,
        )
        keeper, logger = launched.identify()
        return launched, Run(
            boot_id=boot_id(),
            marker=record.task.id,
            keeper=keeper,
            logger=logger,
            oom_kills_before=cgroup.oom_kills() if cgroup else 0,
            unenforced=unenforced,
        )

    def _make_cgroup(self) -> Cgroup | None:
        cgroup = self._host.cgroup.child(f"task-{self._home.name}") if self._host.cgroup else None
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
        assert isinstance(run, Run) and self._record.spec
        this_boot, pause_s = run.boot_id == boot_id(), 0.002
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
        # A machine that shuts down signals everything, which is no fault of the task's.
        if not this_boot and (code is None or code > 128 or self._record.spec.type != "batch"):
            return None
        if kept or self.alive():
            self._session = run.keeper.pid
        unenforced = list(self._record.spec.limits) if self._kept.outside_cgroup else run.unenforced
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
        if self._run and self._kept.process:
            await self._kept.process.ended()

    async def log_is_current(self) -> bool:
        """Its logger writes straight to the files."""
        return True

    def targets(self, port: str) -> list[Target]:
        record = self._record
        return [
            Target(host, record.task.ports[port])
            for host in own_hosts(record.answered_at, self._host.address())
        ]

    async def execute(self, command: str | list[str], timeout_s: float) -> tuple[int | None, bytes]:
        record, host, environment = self._record, self._host, self._environment()
        assert record.spec
        try:
            user = host.user_of(record.spec)
        except CannotStart as error:
            raise CheckFailed(str(error)) from None
        return await run_check(
            check_words(command, environment),
            environment,
            timeout_s,
            work=self._home / "work",
            user=user,
            spec=record.spec,
            cgroup=self._inner_cgroup("check"),
            census=host.census,
        )

    async def admit(self, session: str, command: list[str], terminal: Terminal | None) -> Guest:
        spec = self._record.spec
        assert spec
        return ProcessGuest(
            command,
            self._environment() | ({"TERM": terminal.term} if terminal else {}),
            terminal,
            work=self._home / "work",
            user=self._host.user_of(spec),
            spec=spec,
            cgroup=self._inner_cgroup(f"exec-{session[:16]}"),
            census=self._host.census,
        )

    async def ended(self) -> None:
        await self.wait()

    def _environment(self) -> dict[str, str]:
        """As the run was given it, before any adoption."""
        record = self._record
        assert isinstance(record.run, Run) and record.spec
        task = record.task.model_copy(update={"id": record.run.marker})
        return self._host.environment(task, record.spec, record.revealed)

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
        if run := self._run:
            await end_tree(self._members, self._kept.process, signal.SIGTERM, grace_s)
            for shell in (run.keeper, run.logger):
                # The logger is held up only by a process that escaped with the pipe.
                if not await shell.ends_within(_SHELLS_FINISH_S) and shell.alive:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(shell.pid, signal.SIGKILL)
                    await shell.ended()
        if self._launch:
            self._launch.reap()
        self._launch, self._session, self._known = None, None, set()
        return self._exit()

    async def _members(self) -> set[Process]:
        if not (cgroup := self._cgroup):
            return self._found_in(await self._host.census.take())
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
        self._known = snapshot.with_descendants(roots) - {run.keeper}
        return self._known

    def _exit(self) -> Exit:
        kept, record = KeeperRecord.read(self._home / "run"), self._record
        reason = describe_exit(kept.exit_code)
        run, cgroup = self._run, self._cgroup
        if kept.exit_code and run and cgroup and record.spec and cgroup.oom_kills() > run.oom_kills_before:
            reason = describe_out_of_memory(kept.exit_code, record.spec.limits)
        return Exit(kept.exit_code, reason, (kept.ended_at_uptime_s or uptime_s()) - kept.started_at_uptime_s)

    async def release(self) -> None:
        await asyncio.to_thread(self._remove_cgroup)

    async def discard(self) -> None:
        """A finished process tree has left nothing."""

    def _remove_cgroup(self) -> None:
        if self._record.cgroup:
            self._record.cgroup.remove()
        self._record.cgroup = None

    async def meter(self) -> Meter:
        if cgroup := self._cgroup:
            return cgroup.counters
        snapshot = await self._host.census.take()
        stats = [snapshot.stats[process] for process in self._found_in(snapshot)]
        return lambda: Counters(sum(stat.cpu_s for stat in stats), sum(map(_private_memory, stats)))


def _private_memory(stat: Stat) -> int:
    try:
        memory = psutil.Process(stat.process.pid).memory_info()
    except psutil.Error:
        return 0
    return max(0, int(memory.rss - memory.shared))
