"""The shell round the node's roster: its folder, its runners and its tasks' lives. It needs no bus."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path

from trimtab.model.messages import Assignment, NodeFacts, Task
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.runtime.process import wait_for_event
from trimtab.runtime.tracing import Tracing

from ..artifacts.provisioning import Provisioner
from ..driver import CannotStart, Runner
from ..drivers.container.image_volumes import ImageVolumes
from ..drivers.container.salvage import end_stray_containers
from ..drivers.container.task import ContainerRunner
from ..drivers.process.host import Host
from ..drivers.process.salvage import end_strays, rebuilt_record
from ..drivers.process.task import ProcessRunner
from ..engine.connection import Engine
from ..environment import secrets
from ..logs.archive import Archive
from ..logs.files import Allowance, LogFiles
from ..logs.library import Library
from ..logs.stamper import Stamper
from ..network.firewall import Firewall
from ..network.last_endpoints import keep_endpoints, only_endpoints_differ, with_last_endpoints
from ..network.neighbours import Neighbours
from ..network.proxy.upkeep import Proxy
from ..state import LOST_AND_FOUND, Folder, Obeyed, TaskRecord, load, write_atomically
from ..storage.keeper import Keeper
from ..storage.mount_links import written_by_workloads
from ..storage.transfers.duty import Replica, Site
from ..storage.volumes import Volumes
from ..system import disk
from .collector import Collector
from .events import Assigned, Suspend
from .roster import Roster, new_record
from .supervisor import RECORD_FILE, Supervisor

log = logging.getLogger(__name__)

_PARALLEL_STARTS = 8
_WAITS_FOR_NEWS_S, _ORDERS_FOLLOW_S = 10.0, 1.5


class Node(Roster[Supervisor]):
    def __init__(
        self,
        folder: Folder,
        host: Host,
        engine: Engine,
        tracing: Tracing,
        facts: NodeFacts,
        proxy: Proxy | None = None,
    ) -> None:
        self.proxy = proxy
        self.folder, self.news = folder, asyncio.Event()
        super().__init__(lambda: folder.identity, self.news.set)
        self.volumes = Volumes(folder.path, self.outbox.volume_deleted)
        # Set when the assignment changes the pace of heartbeats.
        self.heartbeat_due = asyncio.Event()
        # Tasks whose runs have yet to get the weights of a new booking.
        self.rebooked: set[Supervisor] = set()
        self.was_rebooked = asyncio.Event()
        self._host, self._engine, self._tracing = host, engine, tracing
        self._offer_arrived = asyncio.Event()
        self._starts = asyncio.Semaphore(_PARALLEL_STARTS)
        # Apart, so that a slow engine holds up no process.
        self._container_starts = asyncio.Semaphore(_PARALLEL_STARTS)
        self._lives: dict[Supervisor, asyncio.Task[None]] = {}
        # Processes that lost their record are being ended. Any new task might be a second copy of one.
        self._strays: list[asyncio.Task[None]] = []
        self.provisioner = Provisioner(folder.path, engine.settings)
        self.neighbours = host.neighbours = Neighbours(folder, engine, proxy)
        self.firewall = Firewall(folder.path, engine, self._records, self.neighbours.answered)
        self._endpoints = folder.path / "endpoints.json"
        self.stamper, self.archive = (
            Stamper(Allowance.of(engine.settings)),
            Archive(folder.path / "log-archive"),
        )
        self.library = Library(self.archive, self.stamper)
        self.collector = Collector(self, engine)
        site = Site(
            folder, engine.settings, facts, engine, self.volumes, self._replicas_of, self._until_at_rest
        )
        self.keeper = Keeper(site, self.outbox.storage_changed)
        self.was_heard, self._began_s = asyncio.Event(), time.monotonic()

    @property
    def is_ending_strays(self) -> bool:
        return not all(ending.done() for ending in self._strays)

    def has_ended(self, task: Supervisor) -> bool:
        """Whether nothing will touch its directory again."""
        return task.record.finished and task not in self._lives

    def recover(self) -> None:
        """Reads back what earlier agents recorded. Nothing starts before `follow` or `suspend`."""
        if obeyed := load(self.folder.assignment, Obeyed):
            self.assignment = with_last_endpoints(self._endpoints, obeyed.assignment)
        unrecorded = []
        for home in sorted(self.folder.allocations.iterdir()):
            if home.name == LOST_AND_FOUND:
                continue
            if record := load(home / RECORD_FILE, TaskRecord):
                self._recover(home, record)
            else:
                unrecorded.append(home)
        for home in unrecorded:
            record = rebuilt_record(self._host, home, self.assignment)
            if record and record.task.id not in self.tasks:
                self._recover(home, record)
            else:
                self._strays.append(asyncio.create_task(end_strays(self._host, home)))
                self._strays.append(
                    asyncio.create_task(end_stray_containers(self._engine, home, self._container_runner))
                )

    def _recover(self, home: Path, record: TaskRecord) -> None:
        secrets.reveal(record, self.folder)
        self._add(home, record)
        if record.task.resources:
            # The last agent may have recorded the booking, and got no further.
            self.rebooked.add(self.tasks[record.task.id])
        self.volumes.recover(record)
        self.outbox.changed(record.task.id)
        if record.reclaimed:
            self.outbox.reclaimed(record.task.id, record.reclaimed)

    def offer(self, assignment: Assignment) -> None:
        if self.consider(assignment):
            self._offer_arrived.set()

    async def follow(self) -> None:
        """Obeys assignments. Returns when the node has been removed and its tasks have ended."""
        while True:
            if self.assignment:
                self._obey(self.assignment)
            self._supervise()
            if self.assignment and self.assignment.removed:
                await asyncio.gather(*map(asyncio.shield, self._lives.values()))
                return
            await wait_for_event(self._offer_arrived, None)
            offered = self.offered
            assert offered
            # Compared once here, so that each task finds the very spec that it has.
            for key, known in self.assignment.templates.items() if self.assignment else ():
                if offered.templates.get(key) == known:
                    offered.templates[key] = known
            if offered != self.assignment:
                await self._remember(offered)
            if not self.assignment or offered.heartbeat_s != self.assignment.heartbeat_s:
                self.heartbeat_due.set()
            self.take_up(offered)

    async def _remember(self, assignment: Assignment) -> None:
        if only_endpoints_differ(self.assignment, assignment):
            await asyncio.to_thread(keep_endpoints, self._endpoints, assignment)
            return
        text = Obeyed(assignment=assignment).model_dump_json()
        try:
            self._endpoints.unlink(missing_ok=True)
            await asyncio.to_thread(write_atomically, self.folder.assignment, text, durable=True)
        except OSError as error:
            log.error("cannot record the assignment: %s", error)
            # After a restart, an outdated one would stop the tasks that came since.
            self.folder.assignment.unlink(missing_ok=True)

    def _obey(self, assignment: Assignment) -> None:
        for task, spec, held in self.orders():
            if held:
                if task.resources != held.record.task.resources:
                    self.rebooked.add(held)
                    self.was_rebooked.set()
                held.tell(Assigned(task, spec))
            else:
                self._admit(task, spec)
        written = written_by_workloads(assignment)
        for held in self.unfinished():
            held.record.written = written
            secrets.receive(held.record, assignment, self.folder)
        self.collector.order(assignment.collect, assignment.erase)
        self.volumes.order_deleted(assignment.delete_volumes)
        if not assignment.removed:
            self.keeper.order(assignment.storage)

    def _admit(self, task: Task, spec: WorkloadSpec | None) -> None:
        home = self.folder.allocations / task.id
        # A container works in its own filesystem, and has only its logs here.
        work = None if task.stop else str(home if spec and spec.image else home / "work")
        self._add(home, new_record(task, spec, work))

    def _add(self, home: Path, record: TaskRecord) -> None:
        runner: Runner
        if record.spec and record.spec.image:
            runner, starts = self._container_runner(home, record), self._container_starts
        else:
            runner, starts = ProcessRunner(self._host, home, record), self._starts
        self.tasks[record.task.id] = Supervisor(
            home,
            record,
            runner,
            self._tracing,
            starts,
            self.outbox.changed,
            self._make_way,
            self.provisioner,
            self.firewall,
        )

    def _container_runner(self, home: Path, record: TaskRecord) -> ContainerRunner:
        async def report() -> None:
            if task := self.find(home.name):
                await task.report_again()

        volumes = ImageVolumes(self._engine, home, record, self.volumes, report)
        return ContainerRunner(self._engine, home, record, neighbours=self.neighbours, volumes=volumes)

    async def _make_way(self, record: TaskRecord) -> None:
        await self._until_no_strays()
        if record.spec and record.spec.backup:
            await self._until_told_what_it_missed()
        await self.volumes.take(record)
        try:
            await self._bring_data_home(record.slot_key)
        except OSError as error:
            raise CannotStart(str(error)) from None
        await self.collector.make_room(record)

    async def _until_no_strays(self) -> None:
        if self._strays:
            await asyncio.wait(self._strays)

    async def _until_told_what_it_missed(self) -> None:
        """The slot may have been restored elsewhere while this machine was down."""
        if (
            not self.was_heard.is_set()
            and (left_s := self._began_s + _WAITS_FOR_NEWS_S - time.monotonic()) > 0
        ):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.was_heard.wait(), left_s)
                await asyncio.sleep(_ORDERS_FOLLOW_S)

    async def _bring_data_home(self, key: str) -> None:
        """An earlier task of the slot may have failed to get its data out of the engine. Raises OSError."""
        for task in [task for task in self.tasks.values() if task.record.data_in and task.record.finished]:
            if task.record.slot_key == key:
                await task.runner.discard()

    def _replicas_of(self, key: str) -> list[Replica]:
        return [task for task in self.unfinished() if task.record.slot_key == key]

    async def _until_at_rest(self, key: str) -> None:
        await self._until_no_strays()
        while lives := [life for task, life in self._lives.items() if task.record.slot_key == key]:
            await asyncio.wait(lives)
        await self._bring_data_home(key)

    def _connect(self) -> None:
        specs = (task.record.spec for task in self.unfinished())
        self.neighbours.follow(specs, self.assignment.neighbours if self.assignment else {})
        if self.proxy:
            self.proxy.follow(self.assignment, self._records)
        self.firewall.follow()

    def _records(self) -> list[TaskRecord]:
        return [task.record for task in self.unfinished()]

    async def keep_ports_closed(self) -> None:
        # A process that lost its record may hold a port that only the earlier agent's rules know of.
        await self._until_no_strays()
        await self.firewall.run()

    def _supervise(self) -> None:
        self._connect()
        for task in self.unfinished():
            if task not in self._lives:
                self._lives[task] = asyncio.create_task(self._live(task))

    async def _live(self, task: Supervisor) -> None:
        # A container's engine knows its output's times.
        if task.record.spec and not task.record.spec.image:
            self.stamper.begin(task.home, fresh=not (task.record.runs or task.record.task.reported))
        await task.run()
        await asyncio.to_thread(self.stamper.end, task.home)
        del self._lives[task]
        if task.record.spec and task.record.spec.connect:
            self._connect()
        self.firewall.follow()
        self.collector.wake()

    def forget_logs(self) -> None:
        """Once it is removed: the next cluster's tenants may have the same names. It blocks."""
        self.archive.clear()
        for task in self.tasks.values():
            try:
                disk.remove_tree(LogFiles(task.home).folder, last=RECORD_FILE)
            except OSError as error:
                log.error("cannot delete the log of task %s: %s", task.record.task.id, error)

    async def suspend(self) -> None:
        """Ends every task's processes, to be started again by the next agent."""
        for task in self.unfinished():
            task.tell(Suspend())
        self._supervise()
        await asyncio.gather(*self._lives.values(), self._until_no_strays())

    async def detach(self) -> None:
        """Stops watching, and leaves the processes running."""
        lives = [*self._lives.values(), *self._strays]
        for life in lives:
            life.cancel()
        await asyncio.gather(*lives, return_exceptions=True)
