"""Settings are `section.key`, given as `--set gc.retention=1h` or as `TRIMTAB_GC__RETENTION`."""

import re
from collections.abc import Iterable, Mapping
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationError, model_validator

from .errors import BadInput, suggestion
from .strict import Strict
from .units import Duration, Size

Fraction = Annotated[float, Field(gt=0, le=1)]
Period = Annotated[Duration, Field(gt=0)]

_PREFIX = "TRIMTAB_"
MAX_CHANGES = 50_000


def _setting(default: object, about: str, *, ge: int | None = None, le: int | None = None) -> Any:
    return Field(default=default, description=about, ge=ge, le=le)


class ClusterSettings(Strict):
    keys: Path | None = _setting(None, "The folder that holds the cluster's generated keys.")


class RedisSettings(Strict):
    url: str = _setting("redis://127.0.0.1:6379", "The URL of the Redis server.")
    sentinels: str = _setting("", "Comma-separated Redis Sentinel URLs, used to find the primary.")
    primary: str = _setting("trimtab", "The primary's name in Redis Sentinel.")
    replicas: int | None = _setting(
        None, "How many Redis replicas must confirm a write. Default: 1 with Sentinel, otherwise 0.", ge=0
    )


class NatsSettings(Strict):
    url: str | None = _setting(None, "The URL of NATS. Agents learn it when they join.")
    advertise: str | None = _setting(None, "The NATS URL given to agents, if it differs from `nats.url`.")
    replicas: int = _setting(1, "How many servers of a NATS cluster store each event.", ge=1, le=5)
    disk: Path | None = _setting(
        None, "A folder on the disk that NATS uses. Streams are sized to fit that disk."
    )


class ApiSettings(Strict):
    host: str = _setting("127.0.0.1", "The address to listen on.")
    port: int = _setting(7420, "The port to listen on.", ge=1, le=65535)
    advertise: str | None = _setting(None, "The API's URL to put in join tokens.")
    rate_limit: int = _setting(500, "Requests per second per token. Bursts may be ten times as large.", ge=1)
    under_compose: bool = _setting(
        False, "Set by the Compose file, so that `why` suggests fixes for Compose."
    )


class TlsSettings(Strict):
    cert: Path | None = _setting(
        None, "The API's certificate chain (PEM). Without it, only loopback is served."
    )
    key: Path | None = _setting(None, "The key of `tls.cert` (PEM, unencrypted).")
    ca: Path | None = _setting(
        None, "Your own CA certificate for the API, `tls://` NATS and `rediss://` Redis."
    )

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("set tls.cert and tls.key together")
        return self


class LedgerSettings(Strict):
    log_length: int = _setting(10_000, "How many transactions the log keeps.", ge=100)
    lease: Period = _setting(3.0, "How long a silent leader stays the leader.")


class LogSettings(Strict):
    level: Literal["debug", "info", "warning", "error"] = _setting("info", "The log level.")
    format: Literal["text", "json"] = _setting(
        "text", "`text`, or `json` for one object per line, with trace ids."
    )


class TracingSettings(Strict):
    jaeger_url: str | None = _setting(None, "The URL of Jaeger's web interface, for links to traces.")


class RegistrarSettings(Strict):
    heartbeat: Period = _setting(1.0, "How often agents send a heartbeat.")
    lost_after: Period = _setting(6.0, "A node silent for this long counts as lost.")
    stats_interval: Period = _setting(1.0, "How often nodes report usage, in a small fleet.")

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
    warm_up: Duration = _setting(
        5.0, "How long a replica must be healthy before autoscaling counts its usage."
    )
    allowed_sources: str = _setting(
        "", "Comma-separated URL prefixes that a tenant's token may use as autoscaling sources."
    )
    pools_dir: Path | None = _setting(
        None, "The folder for pool providers' files and for `local` pools' nodes."
    )
    local_api: str | None = _setting(None, "The API's URL for agents in `local` pools. Such pools need it.")
    provider_timeout: Period = _setting(
        600.0, "The timeout for a provider to create, destroy or list machines."
    )
    list_every: Period = _setting(60.0, "How often to look for pools' stray machines.")
    pass_variables: str = _setting(
        "", "More variables to pass to `exec` pools' commands, as in `VAULT_*,REGION`."
    )


class AllocatorSettings(Strict):
    strategy: Literal["spread", "pack"] = _setting(
        "spread", "`spread` evens nodes out, `pack` fills them. Pools always pack."
    )
    starved_after: Duration = _setting(
        60.0, "A replica waiting this long gets first claim on room freed by batch work."
    )
    offer_timeout: Period = _setting(10.0, "How long a framework has to answer an offer.")
    avoid_for: Duration = _setting(600.0, "How long to avoid a node on which replicas keep failing to start.")


class RebalancerSettings(Strict):
    cpu_limit: Fraction = _setting(
        0.9, "A node is overloaded when it uses more than this fraction of its CPU."
    )
    memory_limit: Fraction = _setting(0.9, "The same threshold for its memory.")
    contention_limit: Fraction = _setting(
        0.5, "The same threshold for the fraction of time that work waits for a CPU."
    )
    sustain: Duration = _setting(10.0, "How long overload must last before replicas are moved to relieve it.")
    cooldown: Duration = _setting(300.0, "How long a moved replica stays in place.")
    moves_a_day: int = _setting(4, "The most moves of one replica in a day.", ge=1)
    room_moves: int = _setting(
        3,
        "The most replicas that are moved to make room for one that fits nowhere. 0 moves none.",
        ge=0,
        le=8,
    )
    min_gain: Fraction = _setting(0.02, "How much a move must lower the risk of overload.")
    pace: Period = _setting(2.0, "The least time between moves that only improve balance or placement.")
    memory_critical: Fraction = _setting(
        0.97, "Above this fraction of a node's memory, a replica is stopped if none can be moved."
    )


class RightsizeSettings(Strict):
    window: Annotated[Duration, Field(ge=5, le=90 * 86400)] = _setting(
        14 * 86400.0, "How much usage a booking is learnt from. The other spans of learning are parts of it."
    )
    shrink_after: Period | None = _setting(
        None, "How much usage must be known before a booking shrinks. Default: 1/14 of the window, a day."
    )

    @model_validator(mode="after")
    def _within_the_window(self) -> Self:
        if self.shrink_after_s > self.window:
            raise ValueError("shrink_after must not be longer than window")
        return self

    @property
    def shrink_after_s(self) -> float:
        return self.shrink_after or self.window / 14


class DiscoverySettings(Strict):
    forget_after: Duration = _setting(
        2.0, "How long a replica with ports keeps running after its removal from service discovery."
    )
    forget_route_after: Duration = _setting(
        8.0, "The same for a replica with `routes`. Allow time for the proxy to update."
    )


def _email(text: str | None) -> str | None:
    if text and not re.fullmatch(
        r"[\w.+'-]{1,64}@[a-z0-9-]+(?:\.[a-z0-9-]+)+", text, re.ASCII | re.IGNORECASE
    ):
        raise ValueError(f"{text!r:.80} is not an email address")
    return text


def _https_url(text: str) -> str:
    if not re.fullmatch(r"https://[^\s/@]+(?:/\S*)?", text) or not urlsplit(text).hostname:
        raise ValueError("expected the https:// URL of an ACME directory, with no login in it")
    return text


def _networks(text: str) -> str:
    return text and ",".join(str(ip_network(each.strip())) for each in text.split(","))


class EdgeSettings(Strict):
    acme_email: Annotated[str | None, AfterValidator(_email)] = _setting(
        None, "Your address for the issuer. Setting it turns on `tls: auto`, and accepts the issuer's terms."
    )
    acme_directory: Annotated[str, AfterValidator(_https_url)] = _setting(
        "https://acme-v02.api.letsencrypt.org/directory", "The URL of the issuer's ACME directory."
    )
    acme_ca: Path | None = _setting(
        None, "The CA certificate (PEM) to trust for `edge.acme_directory`, if it is not a public one."
    )
    trusted_proxies: Annotated[str, AfterValidator(_networks)] = _setting(
        "", "Comma-separated networks of load balancers whose `X-Forwarded-*` headers the edges keep."
    )
    hold_for: Period = _setting(
        60.0, "How long a request, or a connection to a workload that wakes, may wait for a replica."
    )


class EvictorSettings(Strict):
    max_parallel: int = _setting(
        64, "How many replicas in the cluster may be moved or replaced at once.", ge=1
    )


class VolumeSettings(Strict):
    bandwidth: Size = _setting(
        100 * 2**20,
        "Bytes a second for one carry, backup or restore, or 0. A stopped replica's rest has no limit.",
    )
    parallel: int = _setting(2, "How many carries and backups a node takes part in at once.", ge=1, le=32)
    keep_source: Duration = _setting(86400.0, "How long the copy that a carry leaves behind is kept.")
    longest_freeze: Period = _setting(30.0, "A backup fails if the replica must stand still for longer.")


class GcSettings(Strict):
    retention: Duration = _setting(3600.0, "How long finished allocations and operations are kept.")
    failed_retention: Duration = _setting(86400.0, "The same for failed and lost ones.")
    max_finished: int = _setting(
        50, "How many finished allocations a node keeps, besides each slot's latest failure.", ge=0
    )
    log_retention: Duration = _setting(
        7 * 86400.0, "How long a replica's log can be searched after it has ended. 0 archives none."
    )
    log_share: Fraction = _setting(0.05, "The most of a node's disk that its archive of logs may take.")
    disk_limit: Fraction = _setting(
        0.8, "Above this fraction of a node's disk, finished work is removed early."
    )
    inode_limit: Fraction = _setting(0.7, "The same threshold for a node's inodes.")
    parallel: int = _setting(2, "How many deletions a node runs at once.", ge=1, le=32)
    image_retention: Duration = _setting(86400.0, "How long an unused image is kept, if Trimtab pulled it.")
    node_retention: Period = _setting(7 * 86400.0, "A node that has been lost for this long is removed.")
    event_retention: Annotated[Duration, Field(ge=10)] = _setting(
        86400.0, "How long events are kept, in Redis and in NATS."
    )
    unread_retention: Period = _setting(
        7 * 86400.0, "How long events are kept if a subscriber has not received them."
    )


def _divides_a_minute(seconds: float) -> float:
    if seconds < 1 or seconds % 1 or 60 % seconds:
        raise ValueError("expected whole seconds that divide a minute, such as 10s or 1m")
    return seconds


class HistorySettings(Strict):
    retention: Annotated[Duration, Field(ge=60, le=90 * 86400)] = _setting(
        14 * 86400.0, "How long the recorder keeps usage."
    )
    step: Annotated[Duration, AfterValidator(_divides_a_minute)] = _setting(
        60.0, "The finest step of recorded usage: whole seconds that divide a minute."
    )
    usage_size: Annotated[Size, Field(ge=4 * 2**20, le=4 * 2**30)] = _setting(
        256 * 2**20, "The most that recorded usage takes of Redis's memory. Beyond it, detail goes sooner."
    )
    changes_retention: Period = _setting(90 * 86400.0, "How long the changes that tokens made are kept.")
    max_changes: int = _setting(
        MAX_CHANGES,
        "The most that are kept. The tenant that has most loses its oldest.",
        ge=100,
        le=1_000_000,
    )

    @property
    def step_s(self) -> int:
        return int(self.step)


def _addresses(text: str | None) -> str | None:
    return text and ",".join(dict.fromkeys(str(ip_address(each.strip())) for each in text.split(",")))


class AgentSettings(Strict):
    user: str | None = _setting(None, "Run all processes as this user. Tenants are then not isolated.")
    hide: str = _setting("", "More paths to hide from processes, separated by colons.")
    root_files: bool = _setting(
        False, "Under a root agent, let processes that an admin deployed use any file not hidden."
    )
    docker: str | None = _setting(
        None, "The container engine's URL, or `off`. Default: `DOCKER_HOST`, or the usual socket."
    )
    processes: bool = _setting(True, "Whether the node runs workloads with no `image`.")
    engine_root: Path = _setting(Path("/"), "For an agent in a container: where the host's root is mounted.")
    publish_on: Annotated[str | None, AfterValidator(_addresses)] = _setting(
        None, "Publish containers' ports, and the proxy's, only on these comma-separated addresses."
    )
    claim: Path | None = _setting(
        None, "A folder shared by several agents, in which each claims a free name and subfolder."
    )
    join_file: Path | None = _setting(None, "A file to read the join token from, once it exists.")
    name: str | None = _setting(None, "The node's name (`--name`).")
    dir: Path | None = _setting(None, "Where the agent keeps its state (`--dir`).")
    join: str | None = _setting(None, "A join token, needed the first time (`--join`).")
    address: str | None = _setting(
        None, "The address at which other machines reach its replicas (`--address`)."
    )
    resources: str | None = _setting(None, "What the node offers: `cpu=4,memory=8GiB`.")
    labels: str | None = _setting(None, "The node's labels: `zone=a,disk=ssd`.")
    log_size: Annotated[Size, Field(ge=4096)] = _setting(
        10 * 2**20, "The size at which a replica's log is rotated."
    )
    log_files: int = _setting(3, "How many rotated logs a replica keeps.", ge=1)
    artifact_cache: Size = _setting(20 * 2**30, "The size of the node's cache of downloaded artifacts.")
    artifact_size: Annotated[Size, Field(gt=0)] = _setting(
        50 * 2**30, "The largest download, or total of a replica's unpacked artifacts."
    )
    artifact_entries: int = _setting(
        200_000, "The most files, links and directories in a replica's artifacts.", ge=1
    )
    cgroups: bool = _setting(True, "Whether to use cgroups, which enforce limits.")
    firewall: bool = _setting(
        True, "Whether to close private ports with nftables. If not, a process must keep them on loopback."
    )
    proxy_port: int | None = _setting(
        None,
        "The port on which other nodes' proxies reach this one's. Default: 7423, if it is free.",
        ge=1,
        le=65535,
    )
    transfer_port: int | None = _setting(
        None,
        "The port on which it receives a volume, while it does. Default: 7424, if it is free.",
        ge=1,
        le=65535,
    )
    edge: bool = _setting(False, "Whether the node serves routes (`--edge`).")
    edge_host: Annotated[str | None, AfterValidator(_addresses)] = _setting(
        None, "An edge listens only on these comma-separated addresses."
    )
    http_port: int = _setting(80, "An edge's port for HTTP (`--http-port`).", ge=1, le=65535)
    https_port: int = _setting(
        443, "An edge's port for HTTPS, or 0 for none (`--https-port`).", ge=0, le=65535
    )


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
    rightsize: RightsizeSettings = RightsizeSettings()
    discovery: DiscoverySettings = DiscoverySettings()
    edge: EdgeSettings = EdgeSettings()
    evictor: EvictorSettings = EvictorSettings()
    volumes: VolumeSettings = VolumeSettings()
    gc: GcSettings = GcSettings()
    history: HistorySettings = HistorySettings()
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
