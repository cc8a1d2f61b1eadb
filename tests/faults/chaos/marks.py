"""The tasks, and their own account of when they ran: lines that they append to one file, and so in order."""

import contextlib
from dataclasses import dataclass

import psutil

# A killed task leaves no exit mark, so each start also lists the tasks that /proc still shows.
# A container is shown the harness's /proc, so that all pids are of one namespace.
_SCRIPT = """
read -r me _ <"$PROC/self/stat"
mark() { read -r now _ </proc/uptime; echo "$now $me $*" >>"$EVIDENCE/marks"; }
leave() { trap '' TERM; sleep "$1"; mark exit; rm -f "$EVIDENCE/live/$me"; exit 0; }
trap 'leave 0.4' TERM
: >"$EVIDENCE/live/$me"
for file in "$EVIDENCE"/live/*; do
    if [ -d "$PROC/${file##*/}" ]; then seen="$seen ${file##*/}"; else rm -f "$file"; fi
done
mark start "$TRIMTAB_WORKLOAD" "$TRIMTAB_SLOT" "$TRIMTAB_NODE" "$TRIMTAB_ALLOCATION" "$SERIAL" "$CPU" $seen
echo "working on $SERIAL"
sleep "$LASTS" &
wait
leave 0
"""
# What the script needs of an image.
PROGRAMS = ("sh", "sleep", "rm")


@dataclass
class Run:
    """One process. `first` and `last` number the marks between which it certainly ran."""

    pid: int
    workload: str
    slot: str
    node: str
    allocation: str
    serial: int
    cpu: float
    first: int
    last: int
    exited: bool = False

    def __str__(self):
        return f"{self.workload}[{self.slot}] ({self.allocation}, pid {self.pid} on {self.node})"


def task(evidence, serial, cpu, lasts_s, image=None):
    """The fields of a workload whose replicas write marks."""
    (evidence / "live").mkdir(parents=True, exist_ok=True)
    proc = "/harness" if image else "/proc"
    variables = {"EVIDENCE": evidence, "PROC": proc, "SERIAL": serial, "CPU": cpu, "LASTS": lasts_s}
    mounts = [
        {"from": str(evidence), "at": str(evidence), "shared": True},
        {"from": "/proc", "at": proc, "read_only": True},
    ]
    return {
        "command": _SCRIPT,
        "env": {name: str(value) for name, value in variables.items()},
        "resources": {"cpu": cpu, "memory": "16MiB"},
    } | ({"image": image, "mounts": mounts} if image else {})


def parse_runs(text):
    runs, latest = [], {}
    # What follows the last newline is still being written.
    for number, line in enumerate(text.split("\n")[:-1]):
        _uptime, pid, what, *rest = line.split()
        seen = rest[6:] if what == "start" else [pid]
        if what == "start":
            workload, slot, node, allocation, serial, cpu = rest[:6]
            latest[pid] = Run(
                int(pid), workload, slot, node, allocation, int(serial), float(cpu), number, number
            )
            runs.append(latest[pid])
        for run in [latest[each] for each in seen if each in latest and not latest[each].exited]:
            run.last, run.exited = number, what == "exit"
    return runs


def read_runs(evidence):
    path = evidence / "marks"
    return parse_runs(path.read_text() if path.exists() else "")


def still_running(runs):
    alive = []
    for run in runs:
        with contextlib.suppress(psutil.Error):
            if (
                not run.exited
                and psutil.Process(run.pid).environ().get("TRIMTAB_ALLOCATION") == run.allocation
            ):
                alive.append(run)
    return alive
