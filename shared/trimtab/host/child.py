"""One supervised process, and the record by which a later run can tell it from a stranger with its pid."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..model.errors import TrimtabError
from ..model.settings import variable_for
from ..system.files import write_private

TRIMTAB = (sys.executable, "-m", "trimtab")
POLL_S = 0.05
_FORMAT = 1
_LOG_BYTES = 10 * 2**20
_STOP_WITHIN_S = 10.0


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]
    # What to do if it cannot start because of a file that its own words name.
    cure: str = ""


class Fork(Protocol):
    """A process that waits to become a `trimtab` command, and then answers like a `subprocess.Popen`."""

    pid: int
    returncode: int | None

    def become(
        self, arguments: Sequence[str], cwd: Path, environment: Mapping[str, str], log: Path
    ) -> None: ...

    def poll(self) -> int | None: ...


async def eventually(condition: Callable[[], object], timeout_s: float = float("inf")) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(POLL_S)
    return True


def birth(pid: int) -> str | None:
    """The boot and the tick at which a live process started. No change of the clock alters them."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None
    return None if fields[0] == b"Z" else f"{boot}/{int(fields[19])}"


class Child:
    """Until it is started, it stands for whatever an earlier run left under its name."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.log = folder / "logs" / f"{name}.log"
        self._pid_file = folder / "run" / f"{name}.pid"
        self._record = folder / "run" / f"{name}.process"
        self._process: subprocess.Popen[bytes] | Fork | None = None
        self._log_start = 0
        self._pid, self._born = 0, ""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(self._record.read_text())
            if stored["format"] == _FORMAT:
                self._pid, self._born = int(stored["pid"]), str(stored["born"])

    @staticmethod
    def recorded_names(folder: Path) -> list[str]:
        return sorted(path.stem for path in (folder / "run").glob("*.process"))

    @property
    def recorded(self) -> bool:
        """It was started, by this run or an earlier one, and not cleaned up after."""
        return self._record.exists()

    @property
    def alive(self) -> bool:
        if self._process:
            return self._process.poll() is None
        return birth(self._pid) == self._born

    @property
    def succeeded(self) -> bool:
        return self._process is not None and self._process.poll() == 0

    def start(self, launch: Launch, spare: Fork | None = None) -> None:
        """With a spare, the launch must be one of `TRIMTAB`."""
        try:
            self.rotate_log()
            with self.log.open("ab") as output:
                self._log_start = output.tell()
                if spare:
                    spare.become(launch.command[len(TRIMTAB) :], launch.cwd, launch.environment, self.log)
                # In a session of its own, Ctrl-C does not reach it, and the order of stopping is ours.
                self._process = spare or subprocess.Popen(
                    launch.command,
                    cwd=launch.cwd,
                    env=launch.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            self._pid = self._process.pid
            # No process outlives a power cut, so these need not.
            record = json.dumps({"format": _FORMAT, "pid": self._pid, "born": birth(self._pid)})
            write_private(self._record, record, durable=False)
            write_private(self._pid_file, f"{self._pid}\n", durable=False)
        except OSError as error:
            raise TrimtabError(f"cannot start {self.name}: {error}") from None

    def rotate_log(self) -> None:
        """By copying, as the process keeps the file open. A line written meanwhile may be lost."""
        with contextlib.suppress(OSError):
            if self.log.stat().st_size > _LOG_BYTES:
                # A disk that has no room for the copy needs the rest all the more.
                with contextlib.suppress(OSError):
                    shutil.copyfile(self.log, self.log.with_suffix(".log.1"))
                os.truncate(self.log, 0)
                self._log_start = 0

    def adopt(self, pid: int) -> None:
        """Stands for a process that somebody else started."""
        self._process, self._pid, self._born = None, pid, birth(pid) or ""

    def send(self, number: signal.Signals) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def thread_states(self) -> str:
        """The kernel's letter for each thread: R runs or waits for a core, D for a disk, and T is stopped."""
        states = b""
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{self._pid}/task"):
                with contextlib.suppress(OSError):
                    stat = Path(f"/proc/{self._pid}/task/{thread}/stat").read_bytes()
                    states += stat.rpartition(b") ")[2][:1]
        return states.decode()

    def handles(self, number: signal.Signals) -> bool:
        """Whether it has got far enough to catch the signal, which until then would simply kill it."""
        try:
            caught = Path(f"/proc/{self._pid}/status").read_text().partition("SigCgt:")[2].split()[0]
        except (OSError, IndexError):
            return False
        return bool(int(caught, 16) >> (number - 1) & 1)

    async def ended(self, timeout_s: float = float("inf")) -> bool:
        deadline = time.monotonic() + timeout_s
        # Where the kernel cannot tell of the end, it is looked for.
        with contextlib.suppress(OSError, AttributeError):
            await self._sleep_while_alive(timeout_s)
        return await eventually(lambda: not self.alive, deadline - time.monotonic())

    async def _sleep_while_alive(self, timeout_s: float) -> None:
        loop, over, handle = asyncio.get_running_loop(), asyncio.Event(), os.pidfd_open(self._pid)
        try:
            # Only now is it sure that the handle is not that of a stranger with its pid.
            if self.alive:
                loop.add_reader(handle, over.set)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if timeout_s == float("inf") else timeout_s):
                        await over.wait()
        finally:
            loop.remove_reader(handle)
            os.close(handle)

    async def stop(self) -> None:
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        if not await self.ended(_STOP_WITHIN_S):
            self.send(signal.SIGKILL)
            await self.ended(_STOP_WITHIN_S)

    def forget(self) -> None:
        self._pid_file.unlink(missing_ok=True)
        self._record.unlink(missing_ok=True)

    def how_it_ended(self) -> str:
        status = self._process.returncode if self._process else None
        if status is None:
            return f"{self.name} ended"
        return f"{self.name} " + (
            f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        )

    def last_words(self) -> str:
        """The end of what its latest start logged."""
        try:
            with self.log.open("rb") as file:
                file.seek(max(self._log_start, self.log.stat().st_size - 4096))
                lines = file.read().decode(errors="replace").splitlines()[-12:]
        except OSError:
            lines = []
        return "\n".join([f"see {self.log}", *(f"    {line}" for line in lines)])


def trimtab_launch(folder: Path, arguments: list[str], settings: Mapping[str, str]) -> Launch:
    """This installation's `trimtab`, with these settings and no other TRIMTAB_* variable."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TRIMTAB_")}
    environment = inherited | {variable_for(name): value for name, value in settings.items()}
    # `-m` imports from the working directory first, so that is one with no code in it.
    return Launch([*TRIMTAB, *arguments], folder / "run", environment)
