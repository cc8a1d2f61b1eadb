"""The cluster's nodes, services, pools, tenants and work, as the api lists them."""

from typing import Literal

from typing_extensions import TypedDict

from ..actors import ActorKind
from .from_to import FromTo
from .volumes import TransferRow


class NodeRow(TypedDict):
    name: str
    state: str
    reason: str
    labels: dict[str, str]
    pool: str | None
    address: str
    agent_version: str
    features: list[str]
    # An edge's ports for routes, as `http` and `https`. Empty for other nodes.
    edge_ports: dict[str, int]
    # Why it does not keep tenants apart, and what follows from that. Empty for most nodes.
    caveat: str
    capacity: dict[str, int | float]
    booked: dict[str, int | float]
    # Empty while the node's stats are not fresh.
    usage: dict[str, int | float]
    allocations: int
    since: float
    maintained_until: float | None


# `serving` is for the api, which takes no lease. All but the api are `unknown` while it has no bus.
ServiceState = Literal["leading", "standby", "serving", "down", "unknown"]


class ServiceRow(TypedDict):
    """One copy of a service. If none is heard, all but `name`, `state` and `reason` is empty."""

    name: str
    state: ServiceState
    # What is wrong with it, if anything.
    reason: str
    # Its host's name and its pid.
    process: str | None
    version: str | None
    started_at: float | None
    # How many revisions its view is behind the api's.
    lag: int | None
    # These three count from its start.
    commits: int | None
    refusals: int | None
    malformed: int | None
    usage: dict[str, int | float]


class Outage(TypedDict):
    """A part of the control plane that does not work."""

    # `nats`, `redis`, or a service's name.
    part: str
    # `down`, `silent`, `returning`, `cut_off`, `no_leader`, `no_writes` or `no_events`.
    code: str
    # The nodes cannot be seen, so listings may be out of date. Otherwise they are true, and work is held up.
    stale: bool
    reason: str


class PoolRow(TypedDict):
    name: str
    version: int
    provider: str
    owner: str | None
    # Nodes that have joined and are staying. `outdated` counts those of them with an old template.
    size: int
    min: int
    max: int
    zones: list[str]
    joining: int
    leaving: int
    outdated: int
    status: Literal["steady", "resizing", "rolling", "failing", "deleting"]
    reason: str
    # Of one node.
    capacity: dict[str, int | float]
    labels: dict[str, str]
    # None unless an admin asks.
    commands: dict[str, str | list[str]] | None
    options: dict[str, str] | None


class LimitAbove(TypedDict):
    tenant: str
    resource: str
    # None for a token that does not see that tenant.
    amount: int | float | None


class TenantRow(TypedDict):
    # The full path.
    name: str
    # It has a document.
    defined: bool
    owner: str | None
    weight: float
    # The largest fraction of any of the cluster's resources that it has booked, from 0 to 1.
    share: float
    guarantee: dict[str, int | float]
    limit: dict[str, int | float]
    # The limits of the tenants above it, which hold its work too.
    limits_above: list[LimitAbove]
    # These two take in all tenants below it. `booked` includes offers, and `waiting` counts replicas.
    booked: dict[str, int | float]
    waiting: int


class RemovedTenant(TypedDict):
    name: str
    # Itself, and those below it.
    tenants: list[str]
    workloads: list[str]
    frameworks: list[str]
    secrets: list[str]
    # How many are stopping.
    replicas: int


class WorkloadRow(TypedDict):
    name: str
    tenant: str
    # The name under which it was applied with `--owner`.
    owner: str | None
    type: str
    version: int
    desired: int
    running: int
    healthy: int
    pending: int
    up_to_date: int
    complete: int
    status: str
    reason: str
    # For somebody who waits: it is as asked, it will not get there by itself, or (None) not yet.
    outcome: Literal["succeeded", "failed"] | None
    created_at: float
    updated_at: float


class AllocationRow(TypedDict):
    id: str
    tenant: str
    workload: str
    # The run that it belongs to, if any.
    run: str | None
    slot: str
    node: str | None
    address: str | None
    version: int
    state: str
    # It passes all its checks, `ready` among them.
    phase: str
    healthy: bool
    # Since then only its `ready` check has kept it from being healthy.
    unready_since: float | None
    restarts: int
    pid: int | None
    ports: dict[str, int]
    # Its GPUs, by their places among its node's.
    devices: list[int]
    # The framework whose task it is.
    framework: str | None
    dir: str | None
    # Why its directory has gone, if its record has stayed.
    dir_removed: str | None
    exit_code: int | None
    reason: str
    code: str
    # The end of a failure's log.
    last_lines: str | None
    resources: dict[str, int | float]
    # `rightsize` has made them differ from its document's.
    rebooked: bool
    usage: dict[str, int | float]
    replaces: str | None
    canary: bool
    created_at: float
    started_at: float | None
    finished_at: float | None


class OriginRow(TypedDict):
    """The change that a service's followed."""

    actor: str
    actor_kind: ActorKind
    kind: str
    tenant: str | None


class OperationRow(FromTo):
    id: str
    kind: str
    state: str
    tenant: str | None
    workload: str | None
    run: str | None
    slot: str | None
    allocation: str | None
    replacement: str | None
    reason: str
    code: str
    progress: str
    progress_code: str
    # The figures of a carry, a backup or a restore.
    transfer: TransferRow | None
    requested_by: str
    # The token's name, or the service that decided. None if an earlier release made it.
    actor: str | None
    actor_kind: ActorKind | None
    follows: OriginRow | None
    trace_id: str | None
    # A link to the trace, if Jaeger's address is known.
    trace_url: str | None
    created_at: float
    finished_at: float | None


class EndpointRow(TypedDict):
    tenant: str
    workload: str
    slot: str
    allocation: str
    version: int
    node: str
    port_name: str
    protocol: str
    address: str
    port: int
    # Only `connect` and routes reach it, and its address is its node's loopback. Listed only on request.
    private: bool


class RouteRow(TypedDict):
    # None for every host.
    host: str | None
    path: str
    tenant: str
    workload: str
    port_name: str
    tls: Literal["auto", "own", "off"]
    # The replicas that serve it.
    healthy: int
    # Where the edges serve it. Empty without an edge.
    urls: list[str]
    # An edge has yet to take up the latest change to any route or certificate.
    pending: bool


class AuditReport(TypedDict):
    mismatches: list[str]
    revision: int
    nodes: int
    allocations: int
