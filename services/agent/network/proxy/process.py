"""HAProxy itself: a master that outlives the agent, and a worker for each configuration still in use."""

import asyncio
import contextlib
import fcntl
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from trimtab.model.settings import AgentSettings
from trimtab.system.files import write_private

from ...logs.files import RUN_DIGITS
from ...logs.logger import start_logger
from ...state import Stored, load
from ...system.procfs import Process, Stat, boot_id
from ...system.shells import TOOLS, entering, start_shell
from .config import WAKE_SOCKET
from .plan import Bind

CONFIGURATION = "haproxy.cfg"
_MASTER_SOCKET = "master"
_ARGUMENTS = ["-W", "-S", f"unix@{_MASTER_SOCKET},mode,600", "-f", f"../{CONFIGURATION}"]
_PATIENCE_S = 30.0
# A command line must fit one of the proxy's buffers.
_MOST_BYTES_A_LINE = 12_000
# Access lines that do not fit are dropped, so a burst needs room.
_PIPE_BYTES = 2**20


class _Running(Stored):
    # A process that is hidden from the agent's files can still connect to a socket whose path it knows.
    sockets: str
    port: int = 0
    boot_id: str = ""
    master: Process | None = None
    binds: list[Bind] = []


class Haproxy:
    def __init__(self, program: str, folder: Path, settings: AgentSettings, entrances: list[str]) -> None:
        self._program, self._folder, self._settings, self._entrances = program, folder, settings, entrances
        self._file = folder / "proxy.json"
        # The file may have been lost, and a full disk may have no room for another folder.
        earlier = min((path.name for path in folder.glob("sockets-*")), default=None)
        self._saved = load(self._file, _Running) or _Running(
            sockets=earlier or f"sockets-{secrets.token_hex(16)}"
        )
        self._sockets = folder / self._saved.sockets
        self._sockets.mkdir(exist_ok=True)
        # Whatever the umask, since the workers may be another user's.
        self._sockets.chmod(0o711)
        # A socket's path may have only 107 bytes.
        self._near = f"/proc/self/fd/{os.open(self._sockets, os.O_PATH)}"
        self._children: list[subprocess.Popen[bytes]] = []

    @property
    def master(self) -> Process | None:
        self._children = [child for child in self._children if child.poll() is None]
        master = self._saved.master
        return master if master and self._saved.boot_id == boot_id() and master.alive else None

    @property
    def binds(self) -> set[Bind]:
        """Those that it listens on."""
        return set(self._saved.binds) if self.master else set()

    @property
    def port(self) -> int:
        """The one that other nodes were last told of."""
        return self._saved.port

    def remember(self, **fields: object) -> None:
        self._saved = self._saved.model_copy(update=fields)
        write_private(self._file, self._saved.model_dump_json(), durable=False)

    def wake_socket(self) -> socket.socket:
        """A datagram arrives on it whenever the proxy begins to hold something."""
        path, listener = Path(self._near, WAKE_SOCKET), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        listener.setblocking(False)
        path.chmod(0o666)
        return listener

    async def ask(self, *commands: str, worker: int | None = None) -> str:
        """Without `worker` it asks the master. Raises OSError."""
        async with asyncio.timeout(_PATIENCE_S):
            reader, writer = await asyncio.open_unix_connection(f"{self._near}/{_MASTER_SOCKET}")
            with contextlib.closing(writer):
                writer.write("; ".join([*[f"@!{worker}"] * bool(worker), *commands, "quit\n"]).encode())
                return (await reader.read()).decode(errors="replace")

    async def tell(self, worker: int, commands: Iterable[str]) -> str:
        """Any number of commands."""
        answers, line, length = "", list[str](), 0
        for command in commands:
            if length + len(command) > _MOST_BYTES_A_LINE:
                answers, line, length = answers + await self.ask(*line, worker=worker), [], 0
            line, length = [*line, command], length + len(command) + 2
        return answers + await self.ask(*line, worker=worker) if line else answers

    async def workers(self) -> list[int]:
        """The newest first."""
        return (await self._processes())[1]

    async def _processes(self) -> tuple[int, list[int]]:
        """How often the master has been reloaded, and its workers."""
        rows = [line.split() for line in (await self.ask("show proc")).splitlines() if line[:1].isdigit()]
        if not rows:
            raise ConnectionError("the proxy's master does not answer")
        workers = sorted((int(row[2]), int(row[0])) for row in rows if row[1] == "worker")
        return int(rows[0][2]), [pid for _, pid in workers]

    async def stamp(self, worker: int) -> str:
        lines = (await self.ask("show info", worker=worker)).splitlines()
        return next((line.split()[1] for line in lines if line.startswith("description: ")), "")

    async def load(self, files: Mapping[str, str], binds: set[Bind], stamp: str) -> None:
        """Starts or reloads it, and cuts no connection. Raises OSError, and what ran then still does."""
        await asyncio.to_thread(self.write, files)
        for stale in self._folder.glob("site-*.pem"):
            if stale.name not in files:
                stale.unlink()
        if master := self.master:
            reloads, _ = await self._processes()
            master.send(signal.SIGUSR2)
        else:
            reloads, master = -1, self._start()
        deadline = time.monotonic() + _PATIENCE_S
        while master.alive and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
            # The master answers nobody while it reads the configuration.
            with contextlib.suppress(ConnectionError, FileNotFoundError):
                if (now := await self._processes())[0] > reloads:
                    if now[1] and await self.stamp(now[1][0]) == stamp:
                        # A master that waited for a port has paused the listeners that this worker took over.
                        self._signal_worker(now[1][0], signal.SIGTTIN)
                        self.remember(binds=sorted(binds))
                        return
                    break
        raise OSError(await asyncio.to_thread(self._fault))

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            write_private(self._folder / name, text, durable=False)

    def _start(self) -> Process:
        logs = self._folder / "logs"
        logs.mkdir(exist_ok=True)
        reader, writer = os.pipe()
        try:
            with contextlib.suppress(PermissionError):
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            # Always the same name, so that the files sort by their places in the stream.
            self._children.append(
                start_logger(reader, logs / ("0" * RUN_DIGITS), self._settings, self._entrances)
            )
            script = entering(self._entrances) + 'exec "$0" "$@"'
            words = [self._program, *_ARGUMENTS]
            child = start_shell(script, words, {}, self._sockets, subprocess.DEVNULL, writer)
        finally:
            os.close(reader)
            os.close(writer)
        master = Process.of_child(child.pid)
        self._children.append(child)
        try:
            self.remember(master=master, boot_id=boot_id(), binds=[])
        except OSError:
            # The next agent would not find it.
            child.kill()
            raise
        return master

    def _fault(self) -> str:
        words = [self._program, "-c", "-f", f"../{CONFIGURATION}"]
        check = subprocess.run(words, cwd=self._sockets, env=TOOLS, capture_output=True, text=True)
        alerts = [
            line.partition(" : ")[2] for line in check.stderr.splitlines() if line.startswith("[ALERT]")
        ]
        return (
            f"HAProxy did not start: {alerts[0] if alerts else f'try it on {self._folder / CONFIGURATION}'}"
        )

    def end_worker(self, pid: int) -> None:
        self._signal_worker(pid, signal.SIGTERM)

    def _signal_worker(self, pid: int, number: signal.Signals) -> None:
        if (stat := Stat.of(pid)) and (master := self.master) and stat.parent == master.pid:
            stat.process.send(number)

    async def stop(self) -> None:
        if master := self.master:
            master.send(signal.SIGTERM)
            if not await master.ends_within(_PATIENCE_S):
                master.send(signal.SIGKILL)
        for secret in self._folder.glob("*.pem"):
            secret.unlink()
        for left in self._folder.glob("sockets-*"):
            if left != self._sockets:
                shutil.rmtree(left, ignore_errors=True)
