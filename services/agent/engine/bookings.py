"""Making a container's booking and limits count as a process's do, on whichever engine this is."""

import contextlib
import math
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from socket import AF_UNIX, SO_PEERCRED, SOL_SOCKET
from socket import socket as Socket

from trimtab.model.spec.container import ulimit_bounds
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.spec.workload_fields import DEFAULT_LIMITS

from ..cgroups.groups import Cgroup, cpu_weight
from ..driver import CannotStart
from ..system import oom
from .config import Json

_LEAST_RESERVATION = 6 * 2**20
_LEAST_SHARES, _MOST_SHARES = 2, 2**18
_CAP_SYS_RESOURCE = 24
# The releases from which a runtime converts shares along a curve.
_CURVED_FROM = {"runc": (1, 3, 2), "crun": (1, 23)}


@dataclass(frozen=True, slots=True)
class EngineInfo:
    """An engine's `info` and `version`, and the most open files that it can allow."""

    info: Json
    version: Json
    open_files: int

    @property
    def converts_along_curve(self) -> bool:
        used = self.info.get("DefaultRuntime") or "runc"
        for part in self.version.get("Components") or ():
            # Podman names the one that it uses as `OCI Runtime (crun)`.
            named = re.fullmatch(rf"OCI Runtime \(.*\)|{re.escape(used)}|runc", part.get("Name", ""))
            if named and (release := re.search(r"[0-9]+(?:\.[0-9]+)+", part.get("Version", ""))):
                since = _CURVED_FROM["crun" if "crun" in part["Name"] else "runc"]
                return tuple(map(int, release[0].split("."))) >= since
        return False


def cpu_shares(cores: float, traits: EngineInfo) -> int:
    """An engine takes v1's shares even on v2. These are the ones that become a process's weight there."""
    if str(traits.info.get("CgroupVersion")) != "2":
        return cpu_weight(1, cores)
    weight = cpu_weight(2, cores)
    if traits.converts_along_curve:
        # The weight is 10 ** ((L * L + 125 * L) / 612 - 7 / 34) rounded up, where L is log2 of the shares.
        exponent = math.log10(weight - 0.5) + 7 / 34
        shares = round(2 ** ((math.sqrt(125**2 + 4 * 612 * exponent) - 125) / 2))
    else:
        shares = _LEAST_SHARES + math.ceil((weight - 1) * (_MOST_SHARES - _LEAST_SHARES) / 9999)
    return min(max(_LEAST_SHARES, shares), _MOST_SHARES)


def weights(spec: WorkloadSpec, traits: EngineInfo) -> Json:
    """The part of HostConfig that a running container can be given anew."""
    host: Json = {}
    if traits.info.get("CPUShares", True):
        host["CpuShares"] = cpu_shares(spec.resources["cpu"], traits)
    if traits.info.get("MemoryLimit", True):
        memory = max(_LEAST_RESERVATION, spec.resources["memory"])
        host["MemoryReservation"] = int(min(memory, spec.limits.get("memory", math.inf)))
    return host


def bookings(spec: WorkloadSpec, traits: EngineInfo, parents: dict[str, str]) -> Json:
    """For HostConfig, without what the engine says that it cannot do. Raises CannotStart."""
    info, limits, memory = traits.info, DEFAULT_LIMITS | spec.limits, spec.resources["memory"]
    files = min(int(limits["open_files"]), traits.open_files)
    if files < spec.limits.get("open_files", 0):
        raise CannotStart(f"limits.open_files: this node's engine may allow {files} at most")
    host: Json = {
        "OomScoreAdj": oom.score_for(memory),
        "Ulimits": [{"Name": "nofile", "Soft": files, "Hard": files}],
    }
    for name, written in spec.container.ulimits.items():
        soft, hard = ulimit_bounds(written)
        host["Ulimits"].append({"Name": name, "Soft": soft, "Hard": hard})
    host |= weights(spec, traits)
    if info.get("PidsLimit", True):
        host["PidsLimit"] = int(limits["processes"])
    # In the engine's usual group, all containers together would weigh one core and have no protection.
    rootless = any("rootless" in option for option in info.get("SecurityOptions") or ())
    if not rootless and (parent := parents.get(info.get("CgroupDriver", ""))):
        host["CgroupParent"] = parent
    return host


def book_in_place(cgroup: Cgroup, spec: WorkloadSpec) -> None:
    """As far as the agent may: what no engine sets, and what an older container was not given."""
    cgroup.book(spec.resources)
    cgroup.die_together()
    oom.adjust(cgroup.pids(), oom.score_for(spec.resources["memory"]))


def most_open_files(socket: str) -> int:
    """An engine fails a start that asks for more. Where it is out of sight, the agent's own rights tell."""
    with contextlib.suppress(OSError), Socket(AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(socket)
        pid, _, _ = struct.unpack("3i", connection.getsockopt(SOL_SOCKET, SO_PEERCRED, 12))
        return _most_open_files_of(pid)
    return _most_open_files_of(os.getpid())


def _most_open_files_of(pid: int) -> int:
    def field(file: str, pattern: str) -> str:
        found = re.search(pattern, Path(f"/proc/{pid}/{file}").read_text())
        return found[1] if found else ""

    may_raise = int(field("status", r"CapEff:\s*(\w+)"), 16) >> _CAP_SYS_RESOURCE & 1
    # A capability in a user namespace of its own is not enough.
    if may_raise and field("uid_map", r"^\s*0\s+0\s+(4294967295)"):
        return int(Path("/proc/sys/fs/nr_open").read_text())
    return int(field("limits", r"Max open files\s+\d+\s+(\d+)"))
