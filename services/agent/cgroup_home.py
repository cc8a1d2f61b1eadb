"""Finding the cgroup under which an agent's tasks get theirs."""

import errno
import hashlib
import logging
import os
from pathlib import Path

from .cgroups import AGENT_LEAF, Cgroup, own_cgroup

log = logging.getLogger(__name__)


def _hand_down(folder: Path) -> None:
    enable = "+cpu +memory" + " +pids" * ("pids" in (folder / "cgroup.controllers").read_text().split())
    try:
        (folder / "cgroup.subtree_control").write_text(enable)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        # Only the agent's own family is moved: a group shared with strangers was not delegated to it.
        pids = [int(pid) for pid in (folder / "cgroup.procs").read_text().split()]
        if any(not pid or os.getsid(pid) not in (os.getsid(0), os.getppid()) for pid in pids):
            raise OSError(errno.EBUSY, f"{folder} is shared with other programs") from None
        (folder / AGENT_LEAF).mkdir(exist_ok=True)
        for pid in pids:
            (folder / AGENT_LEAF / "cgroup.procs").write_text(str(pid))
        (folder / "cgroup.subtree_control").write_text(enable)


def claim_cgroup(agent_folder: Path) -> Cgroup | None:
    """The group under which this agent's tasks get theirs, or None if it cannot have one."""
    group = None
    try:
        own = own_cgroup(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
        if own is None:
            raise OSError("the cpu and memory controllers are not mounted")
        group = own.child("trimtab-" + hashlib.sha256(bytes(agent_folder)).hexdigest()[:12])
        group.create()
        if group.version == 2:
            _hand_down(Path(own.folders["cpu"]))
            _hand_down(Path(group.folders["cpu"]))
    except OSError as error:
        log.warning("limits cannot be enforced on this node, which has no usable cgroups: %s", error)
        if group:
            group.remove()
        return None
    return group
