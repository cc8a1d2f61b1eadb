"""Starting a command so that it needs no agent afterwards.

Two small shells stand by each run. The keeper is the command's parent, and writes its pid and exit
status to a file. The logger cuts its output into numbered files. Output goes through a pipe, because
a command that opens /dev/stderr would empty a plain file.
"""

import errno
import os
import resource
import shlex
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from trimtab.model.settings import AgentSettings
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.spec.workload_fields import DEFAULT_LIMITS

from ...driver import CannotStart, CheckFailed
from ...environment.variables import words_for
from ...isolation.enclosures import Enclosure
from ...isolation.user import User
from ...logs.logger import start_logger
from ...storage.mounts import read_only_words
from ...system.oom import score_for
from ...system.procfs import TICKS_PER_S, Process, Stat
from ...system.shells import entering, gnu, start_shell
from .places import starting_directory

_ENV = gnu("env")

# It waits for a line from the agent, and so starts nothing if the agent dies before recording it.
# Traps, unlike ignored signals, are not inherited. Users' text arrives in variables, never as code.
# It stays in the task's home, from where relative paths lead out of any enclosure.
# The user changes before `env`, or a workload's LD_PRELOAD would be loaded by root.
_KEEPER = """read -r _ || exit
trap : HUP INT QUIT TERM USR1 USR2 ALRM
(
for entrance; do echo 0 >"$entrance" || echo outside >>run; done
read -r stat <"$PROC/self/stat"
printf 'start %s\\n' "$stat" >>run || exit 125
{prepare}
exec {become} {env} -i {enter} {words} </dev/null 2>&1
)
code=$?
read -r now _ <"$PROC/uptime"
echo "exit $code $now" >>run
"""
# Its input closes when the agent dies, and then the check dies too.
_CHECK = """exec 3<&0
{{ read -r _ <&3; kill -KILL 0; }} >/dev/null &
(
for entrance; do echo 0 >"$entrance"; done
{prepare}
exec {become} {env} -i {enter} {words} </dev/null 2>&1 3<&-
)
code=$?
kill -KILL $!
wait
exit $code
"""
# A session's leader gains a terminal by opening it.
_GUEST = """[ -z "$TERMINAL" ] || exec <>"$TERMINAL"
for entrance; do echo 0 >"$entrance" || exit 126; done
{prepare}
exec {become} {env} -i {enter} {words}
"""
_PREPARE = """echo {oom_score} >/proc/self/oom_score_adj
ulimit -n {open_files}
cd "$WORK" 2>&1 || exit 126"""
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
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def open_files_for(spec: WorkloadSpec) -> int:
    """The default gives way to a node that allows fewer. Raises CannotStart."""
    wanted = int((DEFAULT_LIMITS | spec.limits)["open_files"])
    if wanted > (most := resource.getrlimit(resource.RLIMIT_NOFILE)[1]):
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, wanted))
        except (ValueError, OSError):
            if "open_files" in spec.limits:
                raise CannotStart(f"limits.open_files: this node's agent may allow {most} at most") from None
            return most
    return wanted


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What a task's command shares with its checks and its guests."""

    spec: WorkloadSpec
    home: Path
    # None for the agent's own.
    user: User | None
    environment: dict[str, str]
    enclosure: Enclosure
    open_files: int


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

    def decide(self, *, go: bool) -> None:
        assert self.keeper.stdin
        with self.keeper.stdin as gate:
            if go:
                gate.write(b"\n")

    def reap(self) -> None:
        self.keeper.poll()
        self.logger.poll()


def _fill(script: str, command: list[str], around: Surroundings) -> tuple[str, dict[str, str]]:
    """The script that executes the command, and the variables that it needs."""
    spec, user = around.spec, around.user
    # A shell would drop some names and add others, so env builds the environment from numbered variables.
    variables: dict[str, str] = {}
    words = []
    for number, (name, value) in enumerate(around.environment.items()):
        variables |= {f"N{number}": name, f"V{number}": value}
        words.append(f"${{N{number}}}=${{V{number}}}")
    # It takes them from its own environment, which keeps secrets out of its command line.
    words = ["-S", f"'-- {' '.join(words)}'"]
    for number, word in enumerate(command):
        variables[f"A{number}"] = word
        words.append(f'"$A{number}"')
    # Entered as the user, since the way there may be a link of the task's making.
    variables |= {"WORK": str(around.home / "work"), "WORKDIR": starting_directory(spec)}
    script = script.format(
        prepare=_PREPARE.format(oom_score=score_for(spec.resources["memory"]), open_files=around.open_files),
        become=f"{read_only_words(spec)} {shlex.join(around.enclosure.words)} {user.become if user else ''}",
        env=_ENV,
        enter='-C "$WORKDIR"' if spec.workdir else "",
        words=" ".join(words),
    )
    return script, variables


def launch_check(
    command: list[str], around: Surroundings, cgroup_entrances: list[str]
) -> tuple[subprocess.Popen[bytes], int]:
    """A shell that leads a session and exits as the command does, and a descriptor to read its output."""
    script, variables = _fill(_CHECK, _for_env(command), around)
    reader, writer = os.pipe()
    try:
        os.set_blocking(reader, False)
        if user := around.user:
            os.fchown(writer, user.uid, user.gid)
        arguments, start = ["trimtab-check", *cgroup_entrances], around.enclosure.start
        shell = start_shell(script, arguments, variables, around.home, subprocess.PIPE, writer, start=start)
        return shell, reader
    except OSError as error:
        os.close(reader)
        if error.errno in (errno.E2BIG, errno.ENOENT, errno.EACCES):
            raise CheckFailed(f"cannot execute it in the replica's directory: {error.strerror}") from None
        raise
    finally:
        os.close(writer)


def launch_guest(
    command: list[str], around: Surroundings, cgroup_entrances: list[str], streams: list[int]
) -> subprocess.Popen[bytes]:
    """The command, leading a session. `streams` is its input, output and error, or one terminal."""
    script, variables = _fill(_GUEST, _for_env(command), around)
    if len(streams) == 1:
        variables["TERMINAL"] = "" if around.enclosure.takes_terminal else os.ttyname(streams[0])
        streams = streams * 3
    arguments = ["trimtab-exec", *cgroup_entrances]
    return start_shell(script, arguments, variables, around.home, *streams, start=around.enclosure.start)


def launch_watchdog(cgroup_entrances: list[str]) -> subprocess.Popen[bytes]:
    arguments = ["trimtab-watchdog", *cgroup_entrances]
    return start_shell(_WATCHDOG, arguments, {}, Path("/"), subprocess.PIPE, subprocess.DEVNULL)


def launch(
    command: list[str],
    around: Surroundings,
    *,
    cgroup_entrances: list[str],
    log_prefix: Path,
    settings: AgentSettings,
    shell_entrances: list[str],
) -> Launch:
    outside = "/".join([".."] * len(around.home.parents))
    script, variables = _fill(_KEEPER, command, around)
    script = entering([outside + entrance for entrance in shell_entrances]) + script
    variables["PROC"] = f"{outside}/proc"
    reader, writer = os.pipe()
    try:
        if user := around.user:
            # Or it could not open /dev/stderr.
            os.fchown(writer, user.uid, user.gid)
        logger = start_logger(reader, log_prefix, settings, shell_entrances)
        arguments = ["trimtab-keeper", *(outside + entrance for entrance in cgroup_entrances)]
        start = around.enclosure.start
        keeper = start_shell(script, arguments, variables, around.home, subprocess.PIPE, writer, start=start)
        return Launch(keeper, logger)
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise CannotStart("cannot execute the command: it or its environment is too long", 126) from None
        raise
    finally:
        os.close(reader)
        os.close(writer)


@dataclass(slots=True)
class KeeperRecord:
    """What the keeper has written so far in the file `run`."""

    process: Process | None = None
    # The first process of its pid namespace, if it has one.
    init: Process | None = None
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
                elif kind == b"init":
                    record.init = Stat.parse(rest).process
                elif kind == b"start":
                    record.process = Stat.parse(rest).process
                elif kind == b"exit":
                    code, now = rest.split()
                    record.exit_code, record.ended_at_uptime_s = int(code), float(now)
        except (FileNotFoundError, ValueError, IndexError):
            # Not written yet, or torn by a power cut.
            pass
        return record
