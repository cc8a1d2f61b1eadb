"""A machine is a network namespace, with the processes in it and the containers that they started."""

import contextlib
import os
import signal
import time
from collections import defaultdict
from pathlib import Path

import psutil


def on_machine(name, command):
    """Not `ip netns exec`, which would hide the cgroups from an engine."""
    return ["nsenter", f"--net=/run/netns/{name}", *command]


def with_boot_id(file, command):
    """The command takes the file's text for the kernel's boot id, so that it can tell of a reboot."""
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, file, *command]


def processes_on(*names):
    """The pids of the live ones."""
    namespaces = {os.stat(f"/run/netns/{name}").st_ino for name in names}
    found, elsewhere = [], defaultdict(list)
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if os.stat(f"/proc/{pid}/ns/net").st_ino in namespaces:
                found.append(pid)
            else:
                parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
                elsewhere[int(parent)].append(pid)
    # A container has a namespace of its own.
    for pid in found:
        found.extend(elsewhere.pop(pid, ()))
    return set(found)


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def stop_all(*names):
    """Returns the pids. It looks again, for what was forked meanwhile."""
    stopped = set()
    while running := processes_on(*names) - stopped:
        send(running, signal.SIGSTOP)
        stopped |= running
    return stopped


def kill_all(name):
    """They are stopped first, so that none gets to act on another's death."""
    while doomed := stop_all(name):
        send(doomed, signal.SIGKILL)
        deadline = time.monotonic() + 5
        while any(map(_is_alive, doomed)) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False
