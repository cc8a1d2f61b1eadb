"""Settings are `section.key`, given as `--set gc.retention=1h` or as `TRIMTAB_GC__RETENTION`."""

from collections.abc import Iterable, Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from .errors import BadInput, suggestion
from .strict import Strict
from .units import Duration, Size

Fraction = Annotated[float, Field(gt=0, le=1)]
Period = Annotated[Duration, Field(gt=0)]

_PREFIX = "TRIMTAB_"


class ClusterSettings(Strict):
    keys: Path | None = Field(default=None, description="The folder that holds the cluster's generated keys.")


class RedisSettings(Strict):
    url: str = Field(default="redis://127.0.0.1:6379", description="Where the ledger is.")
    sentinels: str = Field(
        default="", description="Sentinels' URLs, with commas. They then say where the ledger is."
    )
    primary: str = Field(default="trimtab", description="The name that the sentinels know the ledger by.")
    replicas: int | None = Field(
        default=None,
        ge=0,
        description="Replicas that a write must reach before it counts; 1 with sentinels, else 0.",
    )


class NatsSettings(Strict):
    url: str | None = Field(default=None, description="Where the bus is. An agent learns this when it joins.")
    advertise: str | None = Field(
        default=None, description="The bus's address for agents, if not `nats.url`."
    )
    replicas: int = Field(
        default=1, ge=1, le=5, description="Servers of a NATS cluster that keep each event."
    )
    disk: Path | None = Field(
        default=None, description="A folder on the disk that NATS writes to. The streams are sized to fit it."
    )


class ApiSettings(Strict):
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(default=7420, ge=1, le=65535, description="The port to listen on.")
    advertise: str | None = Field(default=None, description="The api's URL as written into join tokens.")
    rate_limit: int = Field(
        default=500, ge=1, description="Requests a second for each token, with ten seconds' worth at once."
    )
    under_compose: bool = Field(
        default=False, description="Set by the Compose file, so that `why` gives the cures for Compose."
    )


class TlsSettings(Strict):
    cert: Path | None = Field(
        default=None, description="The api's certificate chain (PEM). Without it, the api stays on loopback."
    )
    key: Path | None = Field(default=None, description="The key of `tls.cert` (PEM, unencrypted).")
    ca: Path | None = Field(
        default=None,
        description="The CA of the api, of `tls://` NATS and of `rediss://` Redis, if not the generated one.",
    )

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("set tls.cert and tls.key together")
        return self


class LedgerSettings(Strict):
    log_length: int = Field(default=10_000, ge=100, description="How many transactions the log keeps.")
    lease: Period = Field(default=3.0, description="How long a silent service keeps its lease.")


class LogSettings(Strict):
    level: Literal["debug", "info", "warning", "error"] = Field(default="info", description="What is logged.")
    format: Literal["text", "json"] = Field(
        default="text", description="JSON is one object a line, with trace ids."
    )


class TracingSettings(Strict):
    jaeger_url: str | None = Field(
        default=None, description="Jaeger's address in a browser, for links to traces."
    )


class RegistrarSettings(Strict):
    heartbeat: Period = Field(default=1.0, description="How often agents say that they are alive.")
    lost_after: Period = Field(default=6.0, description="The silence after which a node is lost.")
    stats_interval: Period = Field(default=1.0, description="How often nodes publish stats in a small fleet.")

    @model_validator(mode="after")
    def _room_for_a_heartbeat(self) -> Self:
        # A short lost_after alone is enough: the heartbeat follows it down.
        if "heartbeat" in self.model_fields_set and self.heartbeat >= self.lost_after:
            raise ValueError("heartbeat must be shorter than lost_after")
        return self

    @property
    def heartbeat_s(self) -> float:
        return (
            self.heartbeat
            if "heartbeat" in self.model_fields_set
            else min(self.heartbeat, self.lost_after / 4)
        )


class ScalerSettings(Strict):
    warm_up: Duration = Field(
        default=5.0, description="How long a replica is healthy before its usage counts."
    )
    allowed_sources: str = Field(
        default="",
        description="URL prefixes, with commas, that tokens confined to a tenant may autoscale on.",
    )
    pools_dir: Path | None = Field(
        default=None, description="Where pools' providers keep their files, and `local` pools their nodes."
    )
    local_api: str | None = Field(
        default=None, description="The api's URL for `local` pools' agents. Without it, they are refused."
    )
    provider_timeout: Period = Field(
        default=600.0, description="How long a provider may take to create, destroy or list."
    )
    list_every: Period = Field(default=60.0, description="How often pools are searched for stray machines.")
    pass_variables: str = Field(
        default="", description="More variables for `exec` pools' commands, with commas: `VAULT_*,REGION`."
    )


class AllocatorSettings(Strict):
    strategy: Literal["spread", "pack"] = Field(
        default="spread", description="Even fixed machines out, or fill them. Pools are always packed."
    )
    starved_after: Duration = Field(
        default=60.0, description="The wait after which room is kept as batch work ends."
    )
    offer_timeout: Period = Field(default=10.0, description="How long a framework has to answer an offer.")
    avoid_for: Duration = Field(
        default=600.0, description="How long a node where starts keep failing is avoided."
    )


class RebalancerSettings(Strict):
    cpu_limit: Fraction = Field(
        default=0.9, description="The share of a node's CPU above which it is overloaded."
    )
    memory_limit: Fraction = Field(default=0.9, description="The same for memory.")
    contention_limit: Fraction = Field(
        default=0.5, description="The share of the time that work may wait for a CPU."
    )
    sustain: Duration = Field(
        default=10.0, description="How long overload must last to be plainly sustained."
    )
    cooldown: Duration = Field(default=300.0, description="How long a slot rests after it was moved.")
    moves_a_day: int = Field(default=4, ge=1, description="How often one slot may be moved in a day.")
    min_gain: Fraction = Field(default=0.02, description="How far a move must lower the chance of overload.")
    pace: Period = Field(
        default=2.0, description="The least time between moves that only even out or repair."
    )
    memory_critical: Fraction = Field(
        default=0.97,
        description="The share of a node's memory at which a replica is stopped if none can move.",
    )


class DiscoverySettings(Strict):
    forget_after: Duration = Field(
        default=2.0,
        description="How long a replica with ports keeps running after its endpoint is withdrawn.",
    )
    forget_route_after: Duration = Field(
        default=8.0, description="The same with `routes`: longer than Traefik takes to poll and apply them."
    )


class EvictorSettings(Strict):
    max_parallel: int = Field(
        default=64, ge=1, description="Replicas being disturbed at once in the cluster."
    )


class GcSettings(Strict):
    retention: Duration = Field(
        default=3600.0, description="How long finished allocations and operations stay."
    )
    failed_retention: Duration = Field(default=86400.0, description="The same for failed and lost ones.")
    max_finished: int = Field(
        default=50,
        ge=0,
        description="Finished allocations that a node keeps, beside each slot's latest failure.",
    )
    disk_limit: Fraction = Field(
        default=0.8, description="The share of a node's disk above which finished work goes early."
    )
    inode_limit: Fraction = Field(default=0.7, description="The same for its inodes.")
    parallel: int = Field(default=2, ge=1, le=32, description="Deletions at once on a node.")
    image_retention: Duration = Field(
        default=86400.0, description="How long an unused image stays, if Trimtab pulled it."
    )
    node_retention: Period = Field(
        default=7 * 86400.0, description="How long a node is lost before it is removed."
    )
    event_retention: Annotated[Duration, Field(ge=10)] = Field(
        default=86400.0, description="How long the ledger's log and the stream keep an event."
    )
    unread_retention: Period = Field(
        default=7 * 86400.0, description="The same for events that a subscriber has not had."
    )


def _addresses(text: str | None) -> str | None:
    return text and ",".join(dict.fromkeys(str(ip_address(each.strip())) for each in text.split(",")))


class AgentSettings(Strict):
    user: str | None = Field(
        default=None, description="One user for all tenants' processes, which are then not kept apart."
    )
    hide: str = Field(default="", description="More paths to hide from processes, with colons between them.")
    root_files: bool = Field(
        default=False,
        description="Under root, whether processes that an admin applied may use any file not hidden.",
    )
    docker: str | None = Field(
        default=None,
        description="The container engine's URL, or `off`; else `DOCKER_HOST` or the usual socket.",
    )
    processes: bool = Field(default=True, description="Whether it takes work that has no `image`.")
    engine_root: Path = Field(
        default=Path("/"), description="Where an agent in a container sees the files of the engine's host."
    )
    publish_on: Annotated[str | None, AfterValidator(_addresses)] = Field(
        default=None, description="The only addresses on which containers' ports are published, with commas."
    )
    claim: Path | None = Field(
        default=None,
        description="A shared folder in which to claim a free name and directory by a file lock.",
    )
    join_file: Path | None = Field(
        default=None, description="A file to read the join token from, once it exists."
    )
    name: str | None = Field(default=None, description="The node's name (`--name`).")
    dir: Path | None = Field(default=None, description="Where the agent keeps its state (`--dir`).")
    join: str | None = Field(default=None, description="A join token, needed the first time (`--join`).")
    address: str | None = Field(
        default=None, description="Where others reach this node's work (`--address`)."
    )
    resources: str | None = Field(default=None, description="Makes the node a slice: `cpu=4,memory=8GiB`.")
    labels: str | None = Field(default=None, description="The node's labels: `zone=a,disk=ssd`.")
    log_size: Annotated[Size, Field(ge=4096)] = Field(
        default=10 * 2**20, description="The size at which a replica's log is rotated."
    )
    log_files: int = Field(default=3, ge=1, description="How many rotated logs a replica keeps.")
    artifact_cache: Size = Field(
        default=20 * 2**30, description="How much the node keeps of artifacts that it has downloaded."
    )
    artifact_size: Annotated[Size, Field(gt=0)] = Field(
        default=50 * 2**30, description="The most that one download, or a replica's unpacked artifacts, hold."
    )
    artifact_entries: int = Field(
        default=200_000, ge=1, description="The most files, links and directories in a replica's artifacts."
    )
    cgroups: bool = Field(default=True, description="Whether to use cgroups, without which no limit holds.")


class Settings(Strict):
    cluster: ClusterSettings = ClusterSettings()
    redis: RedisSettings = RedisSettings()
    nats: NatsSettings = NatsSettings()
    api: ApiSettings = ApiSettings()
    tls: TlsSettings = TlsSettings()
    ledger: LedgerSettings = LedgerSettings()
    log: LogSettings = LogSettings()
    tracing: TracingSettings = TracingSettings()
    registrar: RegistrarSettings = RegistrarSettings()
    scaler: ScalerSettings = ScalerSettings()
    allocator: AllocatorSettings = AllocatorSettings()
    rebalancer: RebalancerSettings = RebalancerSettings()
    discovery: DiscoverySettings = DiscoverySettings()
    evictor: EvictorSettings = EvictorSettings()
    gc: GcSettings = GcSettings()
    agent: AgentSettings = AgentSettings()


def setting_names() -> list[str]:
    return [f"{section}.{key}" for section, values in Settings() for key in type(values).model_fields]


def build_settings(values: Mapping[str, object]) -> Settings:
    """Settings from `section.key` names. An unknown name or a bad value is refused."""
    known = setting_names()
    sections: dict[str, dict[str, object]] = {}
    for name, value in values.items():
        if name not in known:
            raise BadInput(f"unknown setting {name!r}{suggestion(name, known)}")
        section, key = name.split(".")
        sections.setdefault(section, {})[key] = value
    try:
        return Settings.model_validate(sections)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise BadInput(f"setting {place}: {first['msg'].removeprefix('Value error, ')}") from None


def parse_pairs(pairs: Iterable[str], option: str) -> dict[str, str]:
    """The KEY=VALUE arguments of a command's option."""
    parsed = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"{option} takes KEY=VALUE, not {pair!r}")
        parsed[key.strip()] = value
    return parsed


def from_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The settings among these variables, by `section.key`. An empty variable is unset."""
    return {
        variable.removeprefix(_PREFIX).lower().replace("__", "."): value
        for variable, value in environment.items()
        if variable.startswith(_PREFIX) and "__" in variable and value
    }


def variable_for(name: str) -> str:
    return _PREFIX + name.upper().replace(".", "__")
