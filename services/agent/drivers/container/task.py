"""The container driver: runs a task's image on the node's engine, in a new container for each run."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import TypeVar

from trimtab.model.exec import Terminal
from trimtab.model.reasons import TaskWhy
from trimtab.model.traffic import PRIVATE_HOST
from trimtab.runtime.process import retry, run_together

from ...cgroups.groups import Cgroup
from ...driver import CannotStart, ExecSession, Exit, Meter, Started, Target, Tell
from ...engine.bookings import book_in_place, bookings
from ...engine.config import (
    SCRATCH_ONLY,
    Json,
    PullProgress,
    container_config,
    exit_of,
    network_address,
    published_on,
    publishing_address,
    seconds,
    unenforced,
)
from ...engine.connection import Engine
from ...engine.errors import EngineRefusal, EngineUnreachable
from ...engine.host import fit_to_host
from ...environment.secrets import registry_login
from ...environment.variables import inner_port
from ...health.http_and_tcp import own_hosts
from ...health.listeners import listening_on
from ...logs.files import Allowance
from ...logs.reading import TaskLog
from ...network.neighbours import Neighbours
from ...restarts import counts_after_reboot
from ...state import ContainerRun, Stored, TaskRecord, load, write_atomically
from ...storage import result_file
from ...storage.mount_links import mount_sources
from ...storage.secret_files import mount_for_container
from ...storage.volumes import open_group_volumes, open_volumes
from ...system import pauses
from ...system.procfs import Process, boot_id, uptime_s
from ..stopping import Stop
from .checks import ContainerChecks
from .exec import ContainerGuest
from .image_volumes import ImageVolumes
from .logs import copy_logs
from .meter import EngineSamples, find_cgroup, find_process, processes_of
from .places import binds, give_to_user, mount_given
from .rebooking import rebook_container
from .stop import ask_container

NOTES_FILE = "container.json"

log = logging.getLogger(__name__)

T = TypeVar("T")

# How long an engine that is restarting, or not yet up after a boot, is waited for.
_ENGINE_RETURNS_S = 15.0
_RETRY_S = 0.5
_PROGRESS_EVERY_S = 2.0
_LOG_CATCHES_UP_S = 2.0
_LOOK_FOR_OOM_KILLS_S = 1.0


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    began_s = uptime_s()
    return await retry(
        call, EngineUnreachable, _RETRY_S, as_long_as=lambda: pauses.elapsed_s(began_s) < _ENGINE_RETURNS_S
    )


async def _for_ever(stream: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await stream()
        except OSError as error:
            log.debug("a stream from the engine broke: %s", error)
        await asyncio.sleep(_RETRY_S)


class ContainerRunner:
    def __init__(
        self, engine: Engine, home: Path, record: TaskRecord, *, neighbours: Neighbours, volumes: ImageVolumes
    ) -> None:
        self._neighbours, self._volumes = neighbours, volumes
        assert record.spec and record.spec.image
        self._engine, self._home, self._record = engine, home, record
        self._spec, self._image_name = record.spec, record.spec.image
        self._notes = load(home / NOTES_FILE, Notes) or Notes(
            # If they were lost, the engine knows the rest.
            container=record.run.container if isinstance(record.run, ContainerRun) else "",
            left=bool(record.run) or (home / NOTES_FILE).exists(),
        )
        self._labels = engine.labels_of(home)
        self._image: Json = {}
        self._running = False
        self._following_since_s: float | None = None
        self._cgroup: Cgroup | None = None
        self._samples = EngineSamples()
        self._checks: ContainerChecks | None = None

    async def prepare(self, tell: Tell) -> None:
        try:
            try:
                await self._fetch_image(tell)
            except EngineUnreachable as error:
                if self._engine.socket is None:
                    raise
                await tell(TaskWhy.waiting_for_engine(error=error))
                await patiently(lambda: self._fetch_image(tell))
        except EngineUnreachable as error:
            raise CannotStart(str(error)) from None
        except EngineRefusal as error:
            raise CannotStart(f"cannot pull the image {self._image_name}: {error}") from None
        try:
            await self._rescue()
        except OSError as error:
            raise CannotStart(str(error)) from None
        await self._volumes.prepare(self._image, self._labels, tell)
        await self._neighbours.prepare(self._spec)

    async def _fetch_image(self, tell: Tell) -> None:
        client = await self._engine.client()
        progress, told, due_s = PullProgress(self._image_name), "", 0.0

        async def note(event: Json) -> None:
            nonlocal told, due_s
            progress.note(event)
            if progress.reason != told and uptime_s() >= due_s:
                told, due_s = progress.reason, uptime_s() + _PROGRESS_EVERY_S
                await tell(progress.reason)

        images = self._engine.images
        async with images.removing:
            images.used(self._image_name)
        image, tenant = await client.image(self._image_name), self._spec.tenant
        if not (image and await images.open_to(client, image, tenant, has_run=self._record.runs > 0)):
            await note({})
            image = await images.pull(client, self._image_name, tenant, registry_login(self._record), note)
            if not image:
                raise EngineRefusal("the download ended early")
        self._image = image

    async def start(self, save: Callable[[], Awaitable[None]]) -> None:
        engine, record = self._engine, self._record
        # After its record was lost, the logs of earlier runs are still there.
        record.runs = (record.runs or TaskLog(self._home).last_run()) + 1
        name = f"trimtab-{engine.owner}-{self._home.name}-{record.runs}"
        # After a reboot, tasks start before the node knows its address.
        address = engine.facts.address
        publish_on = publishing_address(address) if address else self._notes.publish_on
        if engine.settings.publish_on:
            publish_on = engine.settings.publish_on.split(",")[0]
        engine.cards.insist_on(record.task)
        config = container_config(
            record.task,
            self._spec,
            self._image,
            node=engine.node,
            publish_on=publish_on,
            settings=engine.settings,
            cards=engine.cards,
            secrets=record.revealed,
            addresses=self._neighbours.variables(self._spec),
        )
        volumes = open_volumes(self._home, record)
        sources = await asyncio.to_thread(mount_sources, self._home, record, engine.settings.engine_root)
        mounts = binds(self._spec, self._image, volumes | open_group_volumes(self._home, record), sources)
        config["HostConfig"].setdefault("Mounts", []).extend(mounts + self._volumes.mounts())
        config["HostConfig"]["ExtraHosts"] = self._neighbours.hosts(self._spec)
        config["Labels"] = (
            self._labels | SCRATCH_ONLY | {"trimtab.node": engine.node, "trimtab.workload": self._spec.id}
        )
        try:
            mounted = config["HostConfig"]["Mounts"]
            await asyncio.to_thread(mount_for_container, self._home, record, self._image, mounted)
            await asyncio.to_thread(result_file.mount_for_container, self._home, record, mounted)
            await asyncio.to_thread(mount_given, self._home, config, self._image)
            config["HostConfig"] |= bookings(record.spec_as_booked, await engine.traits(), engine.parents)
            fit_to_host(config, engine.settings)
            await self.discard()
            record.run, record.data_in = ContainerRun(boot_id=boot_id(), container=name), ""
            await save()
            self._notes = Notes(container=name, publish_on=publish_on, ends_on_oom_kill=True, left=True)
            self._notes.strangers = await asyncio.to_thread(listening_on, record.task.ports.values())
            self._write_notes()
            await (await engine.client()).create(name, config)
            volumes |= self._volumes.for_its_user()
            await give_to_user(await engine.client(), name, self._home, self._spec, self._image, volumes)
        except CannotStart:
            record.run = None
            raise
        except OSError as error:
            record.run = None
            raise CannotStart(f"cannot create the container: {error}") from None

    async def attach(self) -> Started | None:
        run, notes = self._record.run, self._notes
        assert isinstance(run, ContainerRun)
        if notes.container != run.container:
            return None
        if run.boot_id != boot_id():
            notes.process = None
            finished = counts_after_reboot(self._spec, (await self.end(0)).code)
            return (notes.started or Started(0, 0.0, [])) if finished else None
        inherited = notes.started is not None
        if notes.started is None:
            try:
                await patiently(self._begin)
            except (EngineUnreachable, EngineRefusal) as error:
                raise CannotStart(f"cannot start the container: {error}") from None
        elif notes.ended is None:
            self._running = not self._seen_dead()
            if notes.process is None:
                with contextlib.suppress(EngineUnreachable):
                    await self._inspect()
        self._cgroup = find_cgroup(notes.process) if notes.process else None
        if self._cgroup and not self._record.task.stop:
            await asyncio.to_thread(book_in_place, self._cgroup, self._record.spec_as_booked)
        self._samples = EngineSamples()
        self._checks = ContainerChecks(self._engine, notes.container, self._cgroup, inherited=inherited)
        return notes.started

    async def _begin(self) -> None:
        notes, container = self._notes, await self._inspect()
        if container and container["State"]["Status"] == "created":
            await (await self._engine.client()).start(notes.container)
            container = await self._inspect()
        if container:
            state = container["State"]
            began_s = uptime_s() - max(0.0, time.time() - seconds(state["StartedAt"]))
            notes.started = Started(state["Pid"], began_s, unenforced(container, self._spec.limits))
            notes.process = find_process(state["Pid"], container["Id"])
            notes.address = network_address(container)
            private = {p for name, p in self._record.task.ports.items() if name in self._spec.private_ports}
            notes.publish_on = published_on(container, private, notes.publish_on)
            notes.stop_signal = container["Config"].get("StopSignal") or notes.stop_signal
            self._try_to_write_notes()

    async def _inspect(self) -> Json | None:
        container = await (await self._engine.client()).inspect(self._notes.container)
        self._running = bool(container and container["State"]["Running"])
        return container

    def _seen_dead(self) -> bool:
        """Whether the container is known to have ended, without asking the engine."""
        run, process = self._record.run, self._notes.process
        return not run or run.boot_id != boot_id() or bool(process and not process.alive)

    def alive(self) -> bool:
        return self._running

    async def wait(self) -> None:
        # A batch task's exit status is worth waiting for the engine; a service is better restarted.
        await self._watching(self._until_ended(needs_engine=self._spec.type == "batch"))

    def targets(self, port: str) -> list[Target]:
        notes, task = self._notes, self._record.task
        inside, pid = inner_port(task, self._spec, port), notes.process.pid if notes.process else None
        if port in self._spec.private_ports:
            return [Target(PRIVATE_HOST, task.ports[port], inside, pid, notes.strangers)]
        hosts = [notes.publish_on] if notes.publish_on else own_hosts(self._engine.facts.address)
        # Not every engine publishes on IPv6's loopback, which leaves that to others.
        hosts = [host for host in hosts if host != "::1"] or hosts
        targets = [Target(host, task.ports[port], inside, pid, notes.strangers) for host in hosts]
        # An agent that is in a container itself may have no way to the node's ports.
        return [*targets, Target(notes.address, inside)] if notes.address and not pid else targets

    async def execute(
        self, command: str | list[str], timeout_s: float, field: str
    ) -> tuple[int | None, bytes]:
        assert self._checks
        return await self._checks.run(command, timeout_s, field)

    async def admit(
        self, session: str, command: list[str], terminal: Terminal | None, *, confined: bool = False
    ) -> ExecSession:
        guest = ContainerGuest(self._engine, self._notes.container, self._cgroup, session, terminal)
        await guest.start(command)
        return guest

    async def ended(self) -> None:
        container = self._notes.container
        while self._running and self._notes.container == container:
            await asyncio.sleep(_RETRY_S)

    async def _watching(self, *until: Coroutine[None, None, None]) -> None:
        streams = [_for_ever(self._follow_logs)]
        if self._record.data_in is None:
            streams.append(_for_ever(lambda: self._volumes.look_at(self._notes.container)))
        if self._notes.ends_on_oom_kill:
            streams.append(_for_ever(self._die_together))
        if not self._cgroup:
            streams.append(_for_ever(self._sample))
        await run_together(*until, *streams)

    async def _until_ended(self, *, needs_engine: bool = False) -> None:
        while self._running:
            try:
                await (await self._engine.client()).wait(self._notes.container)
                await self._inspect()
            except (EngineUnreachable, EngineRefusal):
                self._running = needs_engine or not self._seen_dead()
            if self._running:
                await asyncio.sleep(_RETRY_S)

    async def _die_together(self) -> None:
        """Kills all of it once the kernel has killed any of it for memory."""
        notes = self._notes
        while not notes.lost_to_oom:
            if self._cgroup:
                await asyncio.sleep(_LOOK_FOR_OOM_KILLS_S)
                if not self._cgroup.oom_kills():
                    continue
            elif not await (await self._engine.client()).hears_of_oom_kill(notes.container):
                return
            notes.lost_to_oom = True
            self._try_to_write_notes()
        await self._kill()

    async def _follow_logs(self) -> None:
        await self._engine.client()
        self._following_since_s = uptime_s()
        try:
            await self._copy_logs(follow=True)
        finally:
            self._following_since_s = None

    async def log_is_current(self) -> bool:
        since_s = self._following_since_s
        if since_s is None or pauses.elapsed_s(since_s) < _LOG_CATCHES_UP_S:
            return False
        # An engine that hangs keeps its streams open.
        await (await self._engine.client()).inspect(self._notes.container)
        return True

    async def _copy_logs(self, *, follow: bool) -> None:
        client, allowance = await self._engine.client(), Allowance.of(self._engine.settings)
        await copy_logs(
            client, self._notes.container, self._home, self._record.runs, allowance, follow=follow
        )

    async def _sample(self) -> None:
        await (await self._engine.client()).stats(self._notes.container, self._samples.receive)

    async def end(self, grace_s: float) -> Exit:
        notes = self._notes
        if notes.ended is None:
            stop = Stop(self._home, self._record.spec, grace_s, notes.stop_signal)
            if self._running:
                await self._watching(self._until_ended(), self._stop(stop))
            try:
                notes.ended = stop.conclude(await patiently(self._last_words))
            except EngineUnreachable as error:
                notes.ended = Exit(None, TaskWhy.engine_unreachable(error=error), self._ran_s())
            # Before the container goes, and its exit status with it.
            self._try_to_write_notes()
        self._running = False
        await self.release()
        return notes.ended

    async def _stop(self, stop: Stop) -> None:
        await ask_container(stop, self._engine, self._notes.container, self._notes.process, self._cgroup)
        await self._kill()

    async def _kill(self) -> None:
        while True:
            try:
                await (await self._engine.client()).signal(self._notes.container, "SIGKILL")
            except (EngineUnreachable, EngineRefusal):
                if self._notes.process:
                    self._notes.process.send(signal.SIGKILL)
            await asyncio.sleep(_RETRY_S)

    async def _last_words(self) -> Exit:
        container = await self._inspect()
        if self._running:
            # The engine has yet to notice.
            await run_together(self._until_ended(), self._kill())
            container = await self._inspect()
        if not container or container["State"]["Status"] == "created":
            return Exit(None, TaskWhy.container_removed(), self._ran_s())
        try:
            await self._copy_logs(follow=False)
        except EngineUnreachable:
            raise
        except OSError as error:
            log.error("task %s: cannot copy the end of its log: %s", self._record.task.id, error)
        notes, state = self._notes, container["State"]
        out_of_memory = state["OOMKilled"] and (notes.ends_on_oom_kill or state["ExitCode"])
        # A job's pipeline exits with 0 though its producer was killed.
        suspect = (128 + signal.SIGKILL, *[0] * (self._spec.type == "batch"))
        if not out_of_memory and state["ExitCode"] in suspect and "memory" in self._spec.limits:
            # A busy engine may hear of the kill only after the exit, and then never sets OOMKilled.
            with contextlib.suppress(TimeoutError, EngineUnreachable, EngineRefusal):
                async with asyncio.timeout(_LOOK_FOR_OOM_KILLS_S):
                    out_of_memory = await (await self._engine.client()).hears_of_oom_kill(notes.container)
        return exit_of(container, self._spec.limits, out_of_memory=bool(out_of_memory or notes.lost_to_oom))

    def _ran_s(self) -> float:
        return uptime_s() - self._notes.started.at_uptime_s if self._notes.started else 0.0

    async def release(self) -> None:
        self._engine.images.used(self._image_name)
        try:
            await self.discard()
        except OSError as error:
            log.warning("task %s: its container stays for now: %s", self._record.task.id, error)

    async def _rescue(self) -> None:
        if self._notes.left:
            await self._volumes.look_at(self._notes.container)
        await self._volumes.rescue(self._labels)

    async def discard(self) -> None:
        await self._rescue()
        if self._notes.left:
            client = await self._engine.client()
            await client.remove_labelled(self._labels, data_is_copied=self._volumes.rescued)
            self._notes.left = False
            self._try_to_write_notes()

    async def pids(self) -> set[int]:
        return await asyncio.to_thread(processes_of, self._notes.process, self._cgroup)

    async def rebook(self) -> bool:
        if not (self._running and self._checks):
            return False
        return await rebook_container(
            self._engine, self._notes.container, self._cgroup, self._record.spec_as_booked
        )

    async def meter(self) -> Meter:
        return self._cgroup.counters if self._cgroup else self._samples.counters

    def _write_notes(self) -> None:
        write_atomically(self._home / NOTES_FILE, self._notes.model_dump_json())

    def _try_to_write_notes(self) -> None:
        try:
            self._write_notes()
        except OSError as error:
            log.error("cannot record task %s: %s", self._record.task.id, error)


class Notes(Stored):
    """What the agent has learned of a task's latest container, which outlasts both it and the engine."""

    container: str = ""
    publish_on: str = "127.0.0.1"
    started: Started | None = None
    process: Process | None = None
    address: str = ""
    stop_signal: str = "SIGTERM"
    # The inodes of the sockets that listened on its ports before it began.
    strangers: tuple[int, ...] = ()
    # False where a kill that the container has outlived may be older than this rule.
    ends_on_oom_kill: bool = False
    lost_to_oom: bool = False
    ended: Exit | None = None
    # The engine may still hold a container of this task's.
    left: bool = False
