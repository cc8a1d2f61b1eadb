"""Everything that crosses NATS. Readers ignore fields that they do not know. Times are Unix seconds."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_serializer

from .actors import ActorKind, Origin
from .names import DottedName, Label, Name
from .records import job_id
from .spec.image_volumes import ImageVolumes
from .spec.jobs import MAX_RESULT_BYTES
from .spec.tenant import MountGrant
from .spec.workload import WorkloadSpec
from .storage import Generation, StorageOrders, StorageReport
from .traffic import Edge, Mesh, Replicas
from .units import Amounts, check_countable
from .wire import Bytes, Measure, Message, Part


@dataclass(frozen=True, slots=True)
class Position:
    """A place in one ledger's log. The hash tells apart two histories that reuse a revision."""

    ledger: str
    revision: int
    hash: str


class RecordChange(Part):
    key: str = Field(description="The record's type, a slash, and its name.")
    record: dict[str, Any] | None = Field(default=None, description="Absent when the record was deleted.")


class OperationEvent(Message):
    """One part of a committed transaction."""

    id: str = Field(description="Unique, and the same each time this event is delivered.")
    ledger: str
    revision: int
    hash: str
    transaction: str
    part: int = Field(description="Counted from 1.")
    parts: int
    time: float
    service: str
    actor: str | None = Field(default=None, description="The token's name, or the service that decided.")
    actor_kind: ActorKind | None = None
    follows: Origin | None = Field(default=None, description="The change that led a service to this one.")
    kind: str
    state: str
    tenant: str | None = Field(default=None, description="Null for the cluster's own events.")
    workload: str | None = None
    slot: str | None = None
    source: str | None = Field(default=None, alias="from")
    target: str | None = Field(default=None, alias="to")
    reason: str
    code: str = Field(default="", description="The reason as a stable word, for programs.")
    traceparent: str = ""
    records: list[RecordChange] = []


@dataclass(slots=True)
class Usage:
    """Cores and bytes in use."""

    cpu: Measure = 0.0
    memory: Bytes = 0
    disk: Bytes = 0
    # The fraction of the time in which a CPU limit held it back.
    throttled: Measure = 0.0


class NodeStats(Message):
    """What a node and each of its allocations use now."""

    node: str
    time: Measure
    usage: Usage
    contention: Measure = Field(
        default=0.0, description="The fraction of the time in which work waited for a CPU."
    )
    disk_used: Measure = Field(default=0.0, description="The fraction in use of the agent's filesystem.")
    inodes_used: Measure = 0.0
    malformed: int = Field(default=0, ge=0, lt=2**63, description="Messages skipped since its agent started.")
    allocations: dict[str, Usage] = {}


class Standing(Message):
    """Which history a node has been obeying."""

    # None until this run of the agent has obeyed an assignment or loaded one from disk.
    position: Position | None = None
    # The latest `Assignment.accepted_at` that it has obeyed.
    accepted_at: Measure = 0.0


class Heartbeat(Standing):
    """Agent to registrar. Also asks for the assignment, if the one at `position` is out of date."""


class Task(Part):
    """One allocation as its agent needs to know it."""

    id: str
    slot: str
    # A key of Assignment.templates.
    template: str
    version: int
    stop: bool = False
    # With `stop`: how long it keeps serving first, while clients forget its endpoint.
    linger_s: float = 0.0
    ports: dict[str, int] = Field(default_factory=dict)
    devices: list[int] = Field(default_factory=list)
    # Its slot's volumes that hold data, and so must not be made afresh.
    volumes_used: list[str] = Field(default_factory=list)
    # Its slot's directory must be no older than this.
    generation: Generation = 0
    # Its tenant's, if it has mounts: only the node can tell where a link leads.
    mount_grants: list[MountGrant] = Field(default_factory=list)
    # Those of `TaskStatus.image_volumes` that the ledger has recorded. Its first run waits for that.
    image_volumes: list[str] = Field(default_factory=list)
    # Take over the process that runs under this earlier id, instead of starting one.
    adopts: str | None = None
    # The number of the last report that the ledger holds; above 0, the task has been on this node before.
    reported: int = 0
    # Somebody other than an admin applied it.
    confined: bool = False
    # The run that it is part of. It is then given TRIMTAB_RUN and TRIMTAB_RESULT.
    run: str | None = None
    # Its run's parameters and its place in a gang. They are set as they are, and never expanded.
    variables: dict[str, str] = Field(default_factory=dict)
    # Every VOLUME of its image is scratch space, as if the document listed them all.
    only_scratch: bool = False
    # What it books, where that is not what its template says. An older agent goes by the template.
    resources: Amounts | None = None
    traceparent: str = ""


class CollectionRules(Part):
    """What an agent needs to free its own disk, with or without the ledger."""

    disk_limit: float = 0.8
    inode_limit: float = 0.7
    parallel: int = 2
    image_retention_s: float = 86400.0
    # How long it keeps a finished task that the ledger does not know.
    retention_s: float = 3600.0
    # How long a finished task's log is kept in the archive, and the fraction of the disk that this may take.
    log_retention_s: float = 7 * 86400.0
    log_share: float = 0.05
    # The node's finished allocations that the ledger knows; None if they are too many to list.
    known: list[str] | None = None


class Assignment(Message):
    """Registrar to agent: all that the node should run. What is not listed is stopped."""

    position: Position
    tasks: list[Task] = Field(default_factory=list)
    templates: dict[str, WorkloadSpec] = Field(default_factory=dict)
    # What the templates name, by tenant/name, each sealed so that only this node's key opens it.
    secrets: dict[str, str] = Field(default_factory=dict)
    # For the same, which setting of each that is: see queries.up_to_date.
    secret_stamps: dict[str, str] = Field(default_factory=dict)
    # What the templates connect to, by tenant/name:port.
    neighbours: dict[str, Replicas] = Field(default_factory=dict)
    # Only if the node's proxy has something to carry.
    mesh: Mesh | None = None
    # Only for an edge.
    edge: Edge | None = None
    # If a template has mounts: the paths in which any tenant may write, and so make links.
    writable_grants: list[str] = Field(default_factory=list)
    # Finished allocations whose directories should go.
    collect: list[str] = Field(default_factory=list)
    # Those of them that a user asked to have deleted, whose logs are not to be archived.
    erase: list[str] = Field(default_factory=list)
    # Slots, as TENANT/WORKLOAD/SLOT, whose volumes an operator has deleted.
    delete_volumes: list[str] = Field(default_factory=list)
    storage: StorageOrders = Field(default_factory=StorageOrders)
    gc: CollectionRules = CollectionRules()
    heartbeat_s: float = 1.0
    stats_s: float = 1.0
    # The node was removed from the cluster: stop everything and leave.
    removed: bool = False
    # Where it can ask whether it was removed, should the bus refuse it.
    api_urls: list[str] = Field(default_factory=list)
    # When an operator last restored or accepted the ledger. A later time overrides the node's position.
    accepted_at: Measure = 0.0

    @field_serializer("templates", when_used="json")
    def _without_defaults(self, templates: dict[str, WorkloadSpec]) -> Any:
        return {key: as_template(spec) for key, spec in templates.items()}


def as_template(spec: WorkloadSpec) -> dict[str, Any]:
    """An older agent refuses a field that it does not know. None needs `rightsize`: tasks have bookings."""
    return spec.model_dump(mode="json", exclude={"rightsize"}, exclude_defaults=True)


class TaskStatus(Part):
    id: str
    # Rises with every change of this task's status, across the agent's restarts too.
    number: int
    state: Literal["starting", "running", "stopping", "complete", "failed", "stopped"]
    # It passes all its checks, `ready` among them.
    healthy: bool = False
    # Only `ready` keeps it from being healthy: that has begun to fail, or did not pass in time.
    unready: bool = False
    # It has passed `ready`, in this run or an earlier one.
    was_ready: bool = False
    restarts: int = Field(default=0, ge=0, lt=2**63)
    # How the run before the latest restart ended.
    crash: str = ""
    # The code of how its latest run ended, which `reason` and `crash` may tell only inside other words.
    crash_code: str = Field(default="", max_length=64)
    pid: int | None = None
    dir: str | None = None
    exit_code: int | None = None
    reason: str = ""
    # The reason's code. An agent of the last release gives none.
    code: str = Field(default="", max_length=64)
    # The volumes that its image adds to its document's; None until the image has been seen.
    image_volumes: ImageVolumes | None = None
    # The end of its log, once it has failed.
    last_lines: str = ""
    # What a run's task left in TRIMTAB_RESULT, once it has completed or failed.
    result: Annotated[str, Field(max_length=MAX_RESULT_BYTES)] | None = None
    # The agent's span that brought this status about.
    traceparent: str = ""


# The processes of one tenant cannot read or signal another's.
ISOLATION = "isolation"
# The operator has named one user for the processes of all tenants.
SHARED_USER = "shared-user"
# Processes that an admin applied may use root's files.
ROOT_FILES = "root-files"
# It runs no processes, and its engine keeps containers apart.
CONTAINERS_ONLY = "containers-only"


class NodeFacts(Part):
    capacity: Annotated[Amounts, AfterValidator(check_countable)]
    labels: dict[Label, str] = Field(default_factory=dict)
    address: str
    agent_version: str
    # What the node can do: `cpu-limit`, `memory-limit`, `containers`, ROOT_FILES, ISOLATION or SHARED_USER.
    features: list[str] = Field(default_factory=list)
    # With neither of the last two: why it cannot keep tenants apart.
    isolation_fault: str = ""
    # Up to which level its agent reads documents: see `document_levels`.
    document_level: int = Field(default=0, ge=0, lt=2**31)
    # With the feature PROXY: where other nodes' proxies reach its own.
    proxy_port: int = Field(default=0, ge=0, le=65535)
    # In PEM, the public key by which other nodes know its proxy and its transfers.
    proxy_key: str = Field(default="", max_length=1024)
    # With the feature EDGE: the ports on which it serves routes, as `http` and `https`.
    edge_ports: dict[Literal["http", "https"], Annotated[int, Field(ge=1, le=65535)]] = {}


class Report(Standing):
    """Agent to registrar, repeated until a Receipt names its id. With `facts`, it lists every task."""

    id: str
    facts: NodeFacts | None = None
    tasks: list[TaskStatus] = Field(default_factory=list)
    # Ids from Assignment.collect whose directories are confirmed gone.
    collected: list[str] = Field(default_factory=list)
    # The same for Assignment.delete_volumes.
    volumes_deleted: list[str] = Field(default_factory=list)
    # Finished allocations whose directories the agent removed by itself, each with the reason.
    reclaimed: dict[str, str] = Field(default_factory=dict)
    # With `facts`, and whenever it has changed.
    storage: StorageReport | None = None


class HeldTask(Part):
    task: Task
    spec: WorkloadSpec
    status: TaskStatus
    # By name, for the secrets that it holds.
    secret_stamps: dict[str, str] = Field(default_factory=dict)

    @property
    def resources(self) -> Amounts:
        return self.task.resources or self.spec.resources

    @property
    def workload_id(self) -> str:
        return job_id(self.spec.id, self.task.run)

    @property
    def uid(self) -> str:
        """Its workload's. Runs share templates."""
        return self.task.run or self.task.template.partition("/")[0]


class Holdings(Standing):
    """Agent to whoever asked: enough to book all its tasks in a ledger that has never heard of them."""

    facts: NodeFacts
    public_key: str
    # Proves that the key was issued to this node. It is useless without the seed, which stays on the node.
    jwt: str
    tasks: list[HeldTask] = []
    # By TENANT/WORKLOAD/SLOT, the volumes on its disk.
    volumes: dict[str, list[DottedName]] = {}
    storage: StorageReport = Field(default_factory=StorageReport)


class Receipt(Message):
    """Registrar to agent: that report is in the ledger, or a full one is wanted."""

    report: str | None = None
    wants_full_report: bool = False
    wants_holdings: bool = False


class PressureReply(Message):
    """Agent to api: what its disk holds of finished work, and which of that it would remove now, and why."""

    sizes: dict[str, int] = {}
    going: dict[str, str] = {}


class LogsRequest(Message):
    """Api to agent. Without a cursor it starts `tail` lines from the end, or at the oldest line kept."""

    allocation: str
    cursor: Bytes | None = None
    tail: int | None = None
    # Asks for at most so many `lines` in place of `text`. An older agent gives `text` all the same.
    lines: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    # The lines before the cursor, or before the end.
    backward: bool = False
    # Leaves in the lines what speaks to a terminal without laying text out.
    controls: bool = False


class LogsReply(Message):
    text: str = ""
    cursor: int = 0
    # There is more to read at once.
    more: bool = False
    error: str | None = None
    # They lie between `start` and `cursor`. The log has reached `end`.
    lines: list[str] | None = None
    start: int = 0
    end: int = 0
    # Says what is missing before the lines.
    gap: str = ""
    # The last line is too long for a page, and goes on in the next.
    continues: bool = False
    # What follows the cursor and has no newline yet, and whether it is a frame of a progress bar.
    unfinished: str = ""
    redrawn: bool = False


class InventoryRequest(Message):
    """Api to agent: what do you really run?"""


class InventoryReply(Message):
    tasks: list[TaskStatus] = []


class JoinRequest(Message):
    """Agent to api, over HTTP, with the join token's secret as the bearer."""

    name: Name
    public_key: str


class JoinReply(Message):
    jwt: str
    nats_urls: list[str]
    ledger: str


class Removal(Message):
    """Api to agent, over HTTP: what was issued to its key until that second is withdrawn."""

    revoked_at: int
    # In base 64, by the key that signs nodes' credentials.
    signature: str
