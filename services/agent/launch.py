"""Starting a command so that it needs no agent afterwards.

Two small shells stand by each run. The keeper is the command's parent, and writes its pid and exit
status to a file. The logger cuts its output into numbered files. Output goes through a pipe, because
a command that opens /dev/stderr would empty a plain file.
"""

import errno
import functools
import os
import resource
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from trimtab.model.settings import AgentSettings
from trimtab.model.spec import WorkloadSpec

from .driver import CannotStart, CheckFailed
from .environment import words_for
from .logger import start_logger
from .mounts import read_only_words
from .places import starting_directory
from .procfs import TICKS_PER_S, Process, Stat
from .shells import TOOLS, entering, gnu, start_shell
from .user import User

_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_ENV = gnu("env")

# It waits for a line from the agent, and so starts nothing if the agent dies before recording it.
# Traps, unlike ignored signals, are not inherited. Users' text arrives in variables, never as code.
# The user changes before `env`, or a workload's LD_PRELOAD would be loaded by root.
_KEEPER = """read -r _ || exit
trap : HUP INT QUIT TERM USR1 USR2 ALRM
(
ulimit -S -n {open_files}
for entrance; do echo 0 >"$entrance" || echo outside >>"$RECORD"; done
read -r stat </proc/self/stat
printf 'start %s\\n' "$stat" >>"$RECORD" || exit 125
exec {become} {env} -i {enter} {words} </dev/null 2>&1
)
code=$?
read -r now _ </proc/uptime
echo "exit $code $now" >>"$RECORD"
"""
# Its input closes when the agent dies, and then the check dies too.
_CHECK = """exec 3<&0
{{ read -r _ <&3; kill -KILL 0; }} >/dev/null &
(
ulimit -S -n {open_files}
for entrance; do echo 0 >"$entrance"; done
exec {become} {env} -i {enter} {words} </dev/null 2>&1 3<&-
)
code=$?
kill -KILL $!
wait
exit $code
"""
# A session's leader gains a terminal by opening it.
_GUEST = """[ -z "$TERMINAL" ] || exec <>"$TERMINAL"
ulimit -S -n {open_files}
for entrance; do echo 0 >"$entrance" || exit 126; done
exec {become} {env} -i {enter} {words}
"""
# It is told a process group, and kills that and the cgroups once its input closes, as the agent dies.
_WATCHDOG = """read -r group || exit
read -r _
kill -KILL "-$group"
for entrance; do kill -KILL $(cat "${entrance%/*}/cgroup.procs"); done
"""


def prepare_to_be_a_parent() -> None:
    """Keeps however the agent was started from reaching its tasks. Call before any thread exists."""
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN and number not in (signal.SIGTTIN, signal.SIGTTOU):
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Each task costs the agent a descriptor.
    resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES[1], _OPEN_FILES[1]))


def command_for(spec: WorkloadSpec, environment: dict[str, str], work: Path | None) -> list[str]:
    """The arguments to execute. Raises CannotStart, with a shell's exit code, if there is no such program.

    `work` is None when the directory is another user's, whose links the agent must not follow.
    """
    command, arguments = words_for(spec, environment)
    command, program = command + arguments, command[0]
    places = [""] if "/" in program else environment["PATH"].split(":")
    paths = [os.path.join(work or "", starting_directory(spec), place, program) for place in places]
    if all(map(os.path.isabs, paths)):
        if not any(map(os.path.exists, paths)):
            raise CannotStart(f"cannot execute {program!r}: not found", 127)
        if not any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths):
            raise CannotStart(f"cannot execute {program!r}: permission denied", 126)
    return _for_env(command)


def _for_env(command: list[str]) -> list[str]:
    # env would take a program with "=" in its name for a variable.
    return [shutil.which("nice") or "nice", "-n", "0", "--", *command] if "=" in command[0] else command


@dataclass(slots=True)
class Launch:
    """A keeper that waits to be let go, and its logger."""

    keeper: subprocess.Popen[bytes]
    logger: subprocess.Popen[bytes]

    def identify(self) -> tuple[Process, Process]:
        keeper, logger = Stat.of(self.keeper.pid), Stat.of(self.logger.pid)
        assert keeper and logger, "a child stays in /proc until it is waited for"
        return keeper.process, logger.process

    def decide(self, *, go: bool) -> None:
        assert self.keeper.stdin
        with self.keeper.stdin as gate:
            if go:
                gate.write(b"\n")

    def reap(self) -> None:
        self.keeper.poll()
        self.logger.poll()


@functools.cache
def _env_reads_variables() -> bool:
    """Whether `env -S` takes values from its own environment, which keeps them out of its command line."""
    probe = [_ENV, "-i", "-S", "-- ${N}=${V}"]
    done = subprocess.run(probe, env=TOOLS | {"N": "n", "V": "a ${N}"}, capture_output=True)
    return done.stdout == b"n=a ${N}\n"


def _fill(
    script: str, command: list[str], environment: dict[str, str], user: User | None, spec: WorkloadSpec
) -> tuple[str, dict[str, str]]:
    """The script that executes the command, and the variables that it needs."""
    # A shell would drop some names and add others, so env builds the environment from numbered variables.
    variables: dict[str, str] = {}
    words = []
    for number, (name, value) in enumerate(environment.items()):
        variables |= {f"N{number}": name, f"V{number}": value}
        words.append(f"${{N{number}}}=${{V{number}}}")
    if _env_reads_variables():
        words = ["-S", f"'-- {' '.join(words)}'"]
    else:
        words = ["--", *(f'"{word}"' for word in words)]
    for number, word in enumerate(command):
        variables[f"A{number}"] = word
        words.append(f'"$A{number}"')
    # Entered as the user, since the way there may be a link of the task's making.
    variables["WORKDIR"] = starting_directory(spec)
    script = script.format(
        become=f"{read_only_words(spec)} {user.become if user else ''}",
        env=_ENV,
        enter='-C "$WORKDIR"' if spec.workdir else "",
        words=" ".join(words),
        open_files=_OPEN_FILES[0],
    )
    return script, variables


def launch_check(
    command: list[str],
    environment: dict[str, str],
    work: Path,
    cgroup_entrances: list[str],
    user: User | None,
    spec: WorkloadSpec,
) -> tuple[subprocess.Popen[bytes], int]:
    """A shell that leads a session and exits as the command does, and a descriptor to read its output."""
    script, variables = _fill(_CHECK, _for_env(command), environment, user, spec)
    reader, writer = os.pipe()
    try:
        os.set_blocking(reader, False)
        if user:
            os.fchown(writer, user.uid, user.gid)
        arguments = ["trimtab-check", *cgroup_entrances]
        return start_shell(script, arguments, variables, work, subprocess.PIPE, writer), reader
    except OSError as error:
        os.close(reader)
        if error.errno in (errno.E2BIG, errno.ENOENT, errno.EACCES):
            raise CheckFailed(f"cannot execute it in the replica's directory: {error.strerror}") from None
        raise
    finally:
        os.close(writer)


def launch_guest(
    command: list[str],
    environment: dict[str, str],
    work: Path,
    cgroup_entrances: list[str],
    user: User | None,
    spec: WorkloadSpec,
    streams: list[int],
) -> subprocess.Popen[bytes]:
    """The command, leading a session. `streams` is its input, output and error, or one terminal."""
    script, variables = _fill(_GUEST, _for_env(command), environment, user, spec)
    if len(streams) == 1:
        variables["TERMINAL"], streams = os.ttyname(streams[0]), streams * 3
    return start_shell(script, ["trimtab-exec", *cgroup_entrances], variables, work, *streams)


def launch_watchdog(cgroup_entrances: list[str]) -> subprocess.Popen[bytes]:
    arguments = ["trimtab-watchdog", *cgroup_entrances]
    return start_shell(_WATCHDOG, arguments, {}, Path("/"), subprocess.PIPE, subprocess.DEVNULL)


def launch(
    command: list[str],
    environment: dict[str, str],
    *,
    work: Path,
    record: Path,
    cgroup_entrances: list[str],
    log_prefix: Path,
    settings: AgentSettings,
    shell_entrances: list[str],
    user: User | None,
    spec: WorkloadSpec,
) -> Launch:
    keeper, variables = _fill(_KEEPER, command, environment, user, spec)
    variables["RECORD"] = str(record)
    reader, writer = os.pipe()
    try:
        if user:
            # Or it could not open /dev/stderr.
            os.fchown(writer, user.uid, user.gid)
        logger = start_logger(reader, log_prefix, settings, shell_entrances)
        arguments = ["trimtab-keeper", *cgroup_entrances]
        return Launch(
            start_shell(
                entering(shell_entrances) + keeper, arguments, variables, work, subprocess.PIPE, writer
            ),
            logger,
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise CannotStart("cannot execute the command: it or its environment is too long", 126) from None
        raise
    finally:
        os.close(reader)
        os.close(writer)


@dataclass(slots=True)
class KeeperRecord:
    """What the keeper has written so far."""

    process: Process | None = None
    outside_cgroup: bool = False
    exit_code: int | None = None
    ended_at_uptime_s: float | None = None

    @property
    def started_at_uptime_s(self) -> float:
        return self.process.start_ticks / TICKS_PER_S if self.process else 0.0

    @classmethod
    def read(cls, path: Path) -> "KeeperRecord":
        record = cls()
        try:
            for line in path.read_bytes().split(b"\n")[:-1]:
                kind, _, rest = line.partition(b" ")
                if kind == b"outside":
                    record.outside_cgroup = True
                elif kind == b"start":
                    record.process = Stat.parse(rest).process
                elif kind == b"exit":
                    code, now = rest.split()
                    record.exit_code, record.ended_at_uptime_s = int(code), float(now)
        except (FileNotFoundError, ValueError, IndexError):
            # Not written yet, or torn by a power cut.
            pass
        return record
