"""The shell that cuts a run's output into files, and needs no agent to do so."""

import subprocess
from pathlib import Path

from trimtab.model.settings import AgentSettings

from .shells import entering, gnu, start_shell

# While the disk is full, output is dropped: a closed pipe would kill the command.
_LOGGER = f"""part=1000000
until {gnu("split")} -a 8 -b "$1" - "$2.$part."; do
part=$((part + 1)); timeout 5 cat >/dev/null && break
done
"""


def start_logger(
    output: int, prefix: Path, settings: AgentSettings, cgroup_entrances: list[str]
) -> subprocess.Popen[bytes]:
    """It reads the descriptor `output` until the last writer has closed it."""
    script, arguments = (
        entering(cgroup_entrances) + _LOGGER,
        ["trimtab-logger", str(settings.log_size), prefix.name],
    )
    return start_shell(script, arguments, {}, prefix.parent, output, subprocess.DEVNULL)
