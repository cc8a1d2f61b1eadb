"""What the agent needs from a way of running tasks."""

import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from trimtab.model.exec import Terminal
from trimtab.model.reasons import Reason, TaskWhy
from trimtab.model.units import Amounts, format_size

_SHELL_CODES = {126: TaskWhy.command_not_executable, 127: TaskWhy.command_not_found}

# Hears how the preparations for a run are going.
Tell = Callable[[Reason], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Counters:
    """Totals since the task began, and the memory that it holds now."""

    cpu_s: float
    memory: int
    cpu_periods: int = 0
    throttled_periods: int = 0


# Reads a task's counters. It may block, and raises OSError if the task has just ended.
Meter = Callable[[], Counters]


@dataclass(frozen=True, slots=True)
class Exit:
    # None when nothing was left to record it.
    code: int | None
    reason: str
    ran_s: float = 0.0
    # Beside the words, since those are read back from disk as plain text.
    reason_code: str = TaskWhy.exited.code

    def __post_init__(self) -> None:
        if isinstance(self.reason, Reason):
            object.__setattr__(self, "reason_code", self.reason.code)


def describe_exit(code: int | None) -> Reason:
    if code is None:
        return TaskWhy.no_exit_status()
    if code - 128 in tuple(signal.Signals):
        return TaskWhy.killed(signal=signal.Signals(code - 128).name, status=code)
    return _SHELL_CODES.get(code, TaskWhy.exited)(status=code)


def describe_out_of_memory(code: int, limits: Amounts) -> Reason:
    if limit := limits.get("memory"):
        return TaskWhy.out_of_memory(limit=format_size(limit), status=code)
    return TaskWhy.node_out_of_memory(status=code)


@dataclass(frozen=True, slots=True)
class Started:
    pid: int
    at_uptime_s: float
    # The limits that it runs without.
    unenforced: list[str]


class CannotStart(Exception):
    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.exit = Exit(code, TaskWhy.start_failed(error=reason))


@dataclass(frozen=True, slots=True)
class Target:
    """Somewhere that a run may accept connections."""

    host: str
    port: int
    # For a port that an engine publishes: the port inside, and a process there if the agent can see one.
    proxied_to: int | None = None
    pid: int | None = None
    # The inodes of the sockets that listened on the port before the engine did.
    strangers: tuple[int, ...] = ()


class CheckFailed(Exception):
    """The fault is the replica's, where an OSError is the node's."""


Stream = Literal["stdout", "stderr"]
# A terminal cannot be half closed, so it is sent Ctrl-D.
END_OF_INPUT = b"\x04"


class ExecSession(Protocol):
    """A user's command inside a run. All but `end` may raise OSError."""

    async def follow(self, keep: Callable[[Stream, bytes], Awaitable[None]]) -> int:
        """Hands over its output, as fast as `keep` takes it, and returns its exit code."""

    async def write(self, data: bytes) -> None: ...

    async def close_input(self) -> None: ...

    async def resize(self, terminal: Terminal) -> None: ...

    async def end(self) -> None:
        """Kills it and all that it started. It may be called again."""


class Runner(Protocol):
    """Runs one task, one run at a time. All that must outlast the agent goes in the task's `run`."""

    async def prepare(self, tell: Tell) -> None:
        """Fetches what a run needs, telling how that goes. It may be cancelled. Raises CannotStart."""

    async def start(self, save: Callable[[], Awaitable[None]]) -> None:
        """Begins a run, which does nothing until `save` has recorded it. Raises CannotStart."""

    async def attach(self) -> Started | None:
        """The recorded run, ended or not; None if it never began, or a reboot cut it short."""

    def alive(self) -> bool: ...

    async def wait(self) -> None:
        """Returns when the run's main process has ended."""

    def targets(self, port: str) -> list[Target]:
        """Where to try that named port, the likeliest first."""

    async def execute(
        self, command: str | list[str], timeout_s: float, field: str
    ) -> tuple[int | None, bytes]:
        """A check's exit code and the end of its output. Raises CheckFailed or TimeoutError.

        The checks of different `field`s run at the same time, and the end of one must spare the other.
        """

    async def admit(
        self, session: str, command: list[str], terminal: Terminal | None, *, confined: bool = False
    ) -> ExecSession:
        """Starts a user's command inside the live run. `confined`: not an admin's. Raises CannotStart."""

    async def ended(self) -> None:
        """Like `wait`, for an onlooker: it does none of the work of watching a run."""

    async def log_is_current(self) -> bool:
        """Whether what the run has written is in its log, so that a quiet log means a quiet run."""

    async def end(self, grace_s: float) -> Exit:
        """Ends whatever is left of the run, and returns once all of it is gone."""

    async def release(self) -> None:
        """Frees what was kept from one run to the next."""

    async def discard(self) -> None:
        """Removes what a finished task has left outside its directory. Raises OSError if it cannot yet."""

    async def rebook(self) -> bool:
        """Gives the run the weights of the record's booking. False if that has to be tried again."""

    async def meter(self) -> Meter: ...

    async def pids(self) -> set[int]:
        """The run's processes, as far as the agent can see them."""
