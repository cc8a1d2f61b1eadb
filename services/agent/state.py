"""The agent's folder. Every file is stamped with a format, and replaced whole or not at all.

The format of node.json, which is read first, also covers what cannot carry one: the layout of the folder,
with its volumes, its logs and its artifact cache.
"""

import fcntl
import logging
import os
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from trimtab.bus.credential_files import is_seed, read_credentials
from trimtab.model.errors import BadInput, Conflict, TrimtabError, reported_as
from trimtab.model.messages import Assignment, Task, TaskStatus
from trimtab.model.reasons import Reason, TaskWhy
from trimtab.model.records import FINISHED
from trimtab.model.spec.workload import WorkloadSpec
from trimtab.model.units import Amounts
from trimtab.system.files import write_private
from trimtab.system.tls_trust import holds_certificates

from .cgroups.groups import Cgroup
from .restarts import Streak
from .system.procfs import Process

log = logging.getLogger(__name__)

# In `allocations/` if that is a disk of its own. Only root can look inside.
LOST_AND_FOUND = "lost+found"


class Stored(BaseModel):
    format: Literal[1] = 1


S = TypeVar("S", bound=Stored)


class Identity(Stored):
    name: str
    seed: str = ""
    public_key: str = ""
    ledger: str = ""
    # When an operator last restored or accepted that ledger, as far as this node has heard.
    accepted_at: float = 0.0
    nats_urls: list[str] = []
    # From the latest join token that it was given.
    api_urls: list[str] = []


class Obeyed(Stored):
    assignment: Assignment


class AnyRun(BaseModel):
    boot_id: str
    # It has passed its health check, or has run without one.
    passed: bool = False
    # Why its health check ends it.
    unhealthy: str = ""
    unhealthy_code: str = TaskWhy.health_check_failed.code
    # By check, the Host with which it last passed, where the document gives none. "" is its address.
    passed_as: dict[str, str] = {}
    # Set if its latest check found another program on its port, which may be why it exits.
    port_taken: str = ""
    # When the order to stop was first seen.
    ordered_at_uptime_s: float | None = None
    # Set once the agent has begun to end it, so that its exit is not taken for a crash.
    kill_at_uptime_s: float | None = None

    @property
    def verdict(self) -> Reason:
        return Reason.of(self.unhealthy_code, self.unhealthy)

    def condemn(self, verdict: Reason) -> None:
        self.unhealthy, self.unhealthy_code = verdict, verdict.code


class Run(AnyRun):
    """One start of a task's command."""

    # The TRIMTAB_ALLOCATION that it was given, which adoption does not change.
    marker: str
    keeper: Process
    logger: Process
    # The real paths of its volumes and mounts, which its checks and `exec` are shown too.
    given: list[str] = []
    oom_kills_before: int = 0
    refused_forks_before: int = 0
    # False where a kill that the run has outlived may be older than this rule.
    ends_on_oom_kill: bool = False
    unenforced: list[str] = []


class ContainerRun(AnyRun):
    """One start of a task's image, in a container of its own."""

    container: str


class TaskRecord(Stored):
    task: Task
    # None for a task that was stopped before it arrived.
    spec: WorkloadSpec | None
    status: TaskStatus
    former_ids: list[str] = []
    # By name: sealed to the node's key, and in clear, which is never written.
    secrets: dict[str, str] = {}
    revealed: dict[str, str] = Field(default={}, exclude=True, repr=False)
    # Which setting of each it holds, for a ledger that has forgotten.
    secret_stamps: dict[str, str] = {}
    # The node's paths in which workloads write, as the latest assignment has it.
    written: list[str] = Field(default=[], exclude=True)
    streak: Streak = Streak()
    last_exit: str = ""
    # The address that last took a check's connection. A new agent knows the node's only once it has a bus.
    answered_at: str = ""
    runs: int = 0
    run: Run | ContainerRun | None = None
    cgroup: Cgroup | None = None
    # The container whose anonymous volumes hold its slot's data, or "". None until that has been looked at.
    data_in: str | None = None
    finished_at: float = 0.0
    # Why its directory was emptied before the ledger asked.
    reclaimed: str = ""

    @staticmethod
    def of_stray(id: str, spec: WorkloadSpec | None, run: Run | ContainerRun) -> "TaskRecord":
        """For a run whose own record is lost, so that it can be stopped."""
        task = Task(id=id, slot="", template="", version=0, stop=True)
        return TaskRecord(task=task, spec=spec, status=TaskStatus(id=id, number=0, state="stopping"), run=run)

    @property
    def finished(self) -> bool:
        return self.status.state in FINISHED

    @property
    def resources(self) -> Amounts:
        """What it books now."""
        return self.task.resources or (self.spec.resources if self.spec else {})

    @property
    def spec_as_booked(self) -> WorkloadSpec:
        assert self.spec
        return (
            self.spec.model_copy(update={"resources": self.resources}) if self.task.resources else self.spec
        )

    @property
    def slot_key(self) -> str:
        """TENANT/WORKLOAD/SLOT."""
        return f"{self.spec.id}/{self.task.slot}" if self.spec else ""

    @property
    def awaits_its_volumes(self) -> bool:
        """Data that the ledger did not know of could be left behind. A restart needs no ledger."""
        return not self.runs and not set(self.status.image_volumes or ()) <= set(self.task.image_volumes)


def write_atomically(path: Path, text: str, *, durable: bool = False) -> None:
    write_private(path, text, durable=durable)


def load(path: Path, model: type[S]) -> S | None:
    """None if the file is missing, or was torn by a power cut. Another release's format is refused."""
    try:
        return model.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError as error:
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            raise TrimtabError(
                f"{path} has a format that this release cannot read: run the release that wrote it"
            ) from None
        log.error("ignoring %s, which is damaged: %s", path, error.errors()[0]["msg"])
        return None


class Folder:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path.resolve()
        self.allocations = self.path / "allocations"
        self.credentials = self.path / "node.creds"
        # The CA that its join token named, if it named one.
        self.ca = self.path / "ca.pem"
        self.assignment = self.path / "assignment.json"
        with reported_as(BadInput, f"cannot keep the agent's state in {self.path}"):
            self.allocations.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise Conflict(f"another agent is already running in {self.path}") from None
        # Joining again makes these anew.
        self.damaged: list[Path] = []
        self.identity = self._read_identity(name)
        if self.identity.name != name and self.identity.ledger:
            self.close()
            raise BadInput(f"{self.path} belongs to node {self.identity.name!r}, not {name!r}")
        self.identity.name = name
        if self.ca.exists() and not holds_certificates(self.ca.read_text(errors="replace")):
            self.damaged.append(self.ca)

    def _read_identity(self, name: str) -> Identity:
        """The node's key is in both node.json and node.creds, so either can stand in for the other."""
        path, held = self.path / "node.json", None
        if self.credentials.exists():
            held = read_credentials(self.credentials.read_text(errors="replace"))
            if not held:
                self.damaged.append(self.credentials)
        if (identity := load(path, Identity)) and (not identity.seed or is_seed(identity.seed)):
            return identity
        if path.exists() or held:
            self.damaged.append(path)
        identity = Identity(name=name)
        if held:
            identity = Identity(name=held.name, seed=held.seed, public_key=held.public_key)
        if self.damaged and (obeyed := load(self.assignment, Obeyed)):
            identity.ledger = obeyed.assignment.position.ledger
            identity.accepted_at = obeyed.assignment.accepted_at
        return identity

    @property
    def joined(self) -> bool:
        return bool(self.identity.ledger) and self.credentials.exists() and not self.damaged

    @property
    def damage(self) -> str:
        return f"node {self.identity.name} finds {' and '.join(map(str, self.damaged))} damaged"

    @property
    def jwt(self) -> str:
        """The public half of its credentials."""
        return self.credentials.read_text().splitlines()[1]

    @property
    def seed(self) -> str:
        """The private half."""
        if self.credentials in self.damaged:
            return self.identity.seed
        return self.credentials.read_text().splitlines()[-2]

    def save_identity(self) -> None:
        write_atomically(self.path / "node.json", self.identity.model_dump_json(), durable=True)

    def forget_cluster(self) -> None:
        self.credentials.unlink(missing_ok=True)
        self.assignment.unlink(missing_ok=True)
        self.identity = Identity(name=self.identity.name)
        self.save_identity()

    def close(self) -> None:
        os.close(self._lock)
