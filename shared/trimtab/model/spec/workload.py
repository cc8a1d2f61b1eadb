"""A workload as its document describes it."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from ..errors import suggestion
from ..names import DEFAULT_TENANT, DottedName, Name, TenantPath
from ..strict import Strict
from ..units import Amounts, AskedAmounts, BadEntries, Duration, Size
from .autoscale import MAX_REPLICAS, Autoscale
from .backup import BackupSpec
from .container import ContainerSpec
from .image_volumes import MAX_IMAGE_VOLUMES
from .jobs import MAX_GANG, MAX_PARAMETERS, Parameter, ParameterName, Release, Runs, Schedule
from .provisions import (
    Artifact,
    Directory,
    Mount,
    Neighbour,
    Place,
    SecretUse,
    User,
    VolumeSpec,
    connect_variable,
)
from .rightsize import Ranges, RightsizeSection
from .routes import OwnCertificate, Route, is_wildcard
from .sections import (
    Check,
    Disruption,
    Health,
    Placement,
    Port,
    Ready,
    SlotSpec,
    Text,
    Update,
    Variable,
    is_blank,
    peers_variable,
    port_variable,
)

DEFAULT_RESOURCES: Amounts = {"cpu": 0.1, "memory": 64 * 2**20}
# Processes count their threads. Unlike cpu and memory, these two are limited unasked.
DEFAULT_LIMITS: Amounts = {"processes": 4096, "open_files": 65536}
# The most that Linux can count.
_LARGEST_LIMITS = {"processes": 2**22, "open_files": 2**30}

_USUAL_RUNS, _PARALLEL_RUNS = Runs(), 10

# Changing one of these restarts replicas, and so does `checking`. Any other field takes effect in place.
_TEMPLATE_FIELDS = {
    *("command", "image", "args", "env", "resources", "limits", "ports", "workdir", "user", "shm_size"),
    *("volumes", "mounts", "artifacts", "files", "secrets", "connect", "container", "scratch"),
}

_REGISTRY = r"(?:[A-Za-z0-9]+(?:[.-]+[A-Za-z0-9]+)*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?"
_IMAGE_STEP = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    # Only a dot or a colon tells a registry from a repository's first step.
    rf"(?:(?=[^/]*[.:]){_REGISTRY}/)?{_IMAGE_STEP}(?:/{_IMAGE_STEP})*"
    r"(?::\w[\w.-]{0,127})?(?:@(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}))?",
    re.ASCII,
)
_MAX_IMAGE_LENGTH = 512


class BadField(ValueError):
    """A fault that only the whole document shows, with the way to the field that has it."""

    def __init__(self, path: tuple[str | int, ...], cause: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {cause}")
        self.path, self.cause = path, cause


def _image(reference: str) -> str:
    if len(reference) > _MAX_IMAGE_LENGTH or not _IMAGE.fullmatch(reference):
        raise ValueError(
            f"{reference!r:.80} does not name an image; "
            "write [REGISTRY/]NAME[:TAG][@DIGEST], with NAME in lower case, as in nginx:1.27"
        )
    return reference


@lru_cache(maxsize=2**14)
def _digest_of_env(entries: tuple[tuple[str, str], ...]) -> str:
    return hashlib.sha256(json.dumps(sorted(entries)).encode()).hexdigest()[:8]


class WorkloadSpec(Strict):
    kind: Literal["workload"] = "workload"
    name: DottedName
    tenant: TenantPath = DEFAULT_TENANT
    type: Literal["service", "batch", "system"] = "service"
    replicas: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] | None = None
    slots: list[DottedName] | dict[DottedName, SlotSpec] | None = None
    retries: Annotated[int, Field(ge=0)] | None = None
    command: Text | list[Text] | None = None
    image: Annotated[str, AfterValidator(_image)] | None = None
    args: list[Text] = []
    env: dict[Variable, Text] = {}
    resources: AskedAmounts = DEFAULT_RESOURCES
    limits: AskedAmounts = {}
    ports: dict[Name, Port] = {}
    priority: Annotated[int, Field(ge=-(10**9), le=10**9)] = 50
    placement: Placement = Placement()
    health: Health | None = None
    ready: Ready | None = None
    routes: list[Route] = []
    autoscale: Autoscale | None = None
    rightsize: RightsizeSection = None
    update: Update = Update()
    disruption: Disruption = Disruption()
    connect: dict[Name, Neighbour] = {}
    after: list[DottedName] = []
    volumes: dict[Name, VolumeSpec] = {}
    scratch: Annotated[list[Place], Field(max_length=MAX_IMAGE_VOLUMES)] = []
    mounts: list[Mount] = []
    artifacts: list[Artifact] = []
    files: dict[Place, str] = {}
    # By variable, one of the tenant's secrets. See `secret_uses`.
    secrets: dict[Variable, DottedName | SecretUse] = {}
    # The secret that holds USER:PASSWORD for the image's registry.
    registry_login: DottedName | None = None
    workdir: Directory | None = None
    user: User | None = None
    shm_size: Annotated[Size, Field(gt=0)] | None = None
    container: ContainerSpec = ContainerSpec()
    release: Release | None = None
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    parameters: Annotated[dict[ParameterName, Parameter], Field(max_length=MAX_PARAMETERS)] | None = None
    schedule: Schedule | None = None
    runs: Runs | None = None
    gang: bool = False
    backup: BackupSpec | None = None

    @field_validator("command")
    @classmethod
    def _runs_something(cls, command: str | list[str] | None) -> str | list[str] | None:
        if command is not None and is_blank(command):
            raise ValueError("the command is empty")
        return command

    @field_validator("slots", "parameters", mode="before")
    @classmethod
    def _a_name_alone(cls, slots: object) -> object:
        if isinstance(slots, dict):
            return {name: {} if slot is None else slot for name, slot in slots.items()}
        return slots

    @field_validator("volumes", mode="before")
    @classmethod
    def _a_path_alone(cls, volumes: object) -> object:
        if isinstance(volumes, dict):
            return {name: {"at": at} if isinstance(at, str) else at for name, at in volumes.items()}
        return volumes

    @field_validator("slots")
    @classmethod
    def _distinct(cls, slots: Collection[str] | None) -> Collection[str] | None:
        for slot, count in Counter(list(slots or ())).items():
            if count > 1:
                raise ValueError(f"slot {slot!r} is listed {count} times")
        return slots

    @field_validator("secrets")
    @classmethod
    def _a_name_will_do(cls, secrets: dict[str, str | SecretUse]) -> dict[str, str | SecretUse]:
        return {
            variable: use.secret
            if isinstance(use, SecretUse) and use == SecretUse(secret=use.secret)
            else use
            for variable, use in secrets.items()
        }

    @field_validator("resources")
    @classmethod
    def _with_defaults(cls, resources: Amounts) -> Amounts:
        if (gpu := resources.get("gpu", 0)) > 1 and gpu % 1:
            raise BadEntries({"gpu": f"{gpu} is neither a share of one card, below 1, nor whole cards"})
        return DEFAULT_RESOURCES | resources

    @field_validator("limits")
    @classmethod
    def _enforceable(cls, limits: Amounts) -> Amounts:
        for name, amount in limits.items():
            if name not in (known := DEFAULT_RESOURCES | DEFAULT_LIMITS):
                hint = suggestion(name, known)
                raise BadEntries({name: f"only cpu, memory, processes and open_files can be limited{hint}"})
            if name in DEFAULT_LIMITS and (amount % 1 or not 1 <= amount <= _LARGEST_LIMITS[name]):
                raise BadEntries({name: f"expected a whole number from 1 to {_LARGEST_LIMITS[name]}"})
            if not amount:
                raise BadEntries({name: "a limit of 0 lets nothing run; leave it out for no limit"})
        return limits

    @field_validator("ports", mode="before")
    @classmethod
    def _names_alone(cls, value: object) -> object:
        if isinstance(value, list) and all(isinstance(name, str) for name in value):
            if numbers := [name for name in value if name.isdigit()]:
                raise ValueError(
                    f"this list holds names; for a fixed port write {{http: {{host: {numbers[0]}}}}}"
                )
            if len(set(value)) < len(value):
                raise ValueError("a name is listed twice")
            return {name: {} for name in value}
        if isinstance(value, dict):
            return {name: {} if port is None else port for name, port in value.items()}
        return value

    @field_validator("ports")
    @classmethod
    def _ports_differ(cls, ports: dict[str, Port]) -> dict[str, Port]:
        if len({port_variable(name) for name in ports}) < len(ports):
            raise ValueError("two of these names would share one PORT_ variable")
        fixed = [(port.host, port.protocol) for port in ports.values() if port.host]
        if len(set(fixed)) < len(fixed):
            raise ValueError("two ports ask for the same host port")
        return ports

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.command is None and self.image is None:
            raise BadEntries({"command": "this field is required, unless there is an image"})
        if self.image is None and (mapped := [name for name, port in self.ports.items() if port.to]):
            cause = f"{mapped[0]}.to is a container's own port, so it needs an image; a process takes `host`"
            raise BadEntries({"ports": cause})
        if self.replicas is not None and self.slots is not None:
            raise BadEntries({"slots": "give replicas or slots, not both"})
        if self.on_every_node and (self.replicas is not None or self.slots is not None):
            cause = "a system workload runs once on every node, so it takes no replicas or slots"
            raise BadEntries({"replicas" if self.slots is None else "slots": cause})
        if not self.runs_to_completion and self.retries is not None:
            raise BadEntries(
                {"retries": f"this is for batch workloads; a {self.type} one is retried for ever"}
            )
        return self

    @model_validator(mode="after")
    def _ports_are_declared(self) -> Self:
        users: dict[tuple[str | int, ...], str | None] = {}
        for field, check in self.checks.items():
            if check.http or check.tcp:
                users[field, "tcp" if check.tcp else "port"] = check.tcp or check.port
        users |= {("routes", number, "port"): route.port for number, route in enumerate(self.routes)}
        for path, name in users.items():
            if not self.ports:
                raise BadField(path, "the workload has no ports; declare one, as in `ports: [http]`")
            if not (port := self.ports.get(self.port_named(name))):
                hint = suggestion(name or "", self.ports) or f"; the names there are {', '.join(self.ports)}"
                cause = f"{name!r} is not a name in `ports`" if name else "say which of `ports` is meant"
                raise BadField(path, cause + hint)
            if port.protocol != "tcp":
                raise BadField(path, f"{self.port_named(name)!r} is a UDP port, and this needs TCP")
        return self

    @model_validator(mode="after")
    def _can_change_as_asked(self) -> Self:
        if self.update.canary and self.runs_to_completion:
            raise BadEntries(
                {"update": "a batch workload's replicas are never replaced, so it has no canaries"}
            )
        if self.update.max_error_rate is not None and (not self.routes or self.runs_to_completion):
            lack = "a batch workload is never rolled out" if self.routes else "this workload has no `routes`"
            raise BadField(
                ("update", "max_error_rate"), f"it judges a rollout by routed requests, and {lack}"
            )
        if not self.autoscale:
            return self
        if self.wakes and not any(port.protocol == "tcp" for port in self.ports.values()):
            cause = "requests and connections need a TCP port; declare one, as in `ports: [http]`"
            raise BadField(("autoscale", "requests"), cause)
        if not self.keeps_a_count or self.slots is not None:
            raise BadEntries({"autoscale": "only a service with a count of replicas can autoscale"})
        for resource in self.autoscale.usage_targets:
            if not self.resources[resource]:
                raise BadEntries(
                    {"autoscale": f"autoscale.{resource} is usage over booking, so book some {resource}"}
                )
        return self

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        faults = chain(
            self._provision_faults(),
            self._group_faults(),
            self._run_faults(),
            self._gang_faults(),
            self._data_faults(),
            self.rightsize.faults(self.limits, self.autoscale) if self.rightsize else (),
        )
        if fault := next(faults, None):
            raise BadField(*fault)
        return self

    def _run_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        for field in ("timeout", "parameters", "schedule"):
            if getattr(self, field) is not None and not self.runs_to_completion:
                yield (field,), "this is for batch workloads, so it needs `type: batch`"
        if self.runs and not (self.runs_to_completion or self.release):
            yield ("runs",), "only a batch workload, or one with a release step, has runs"
        if self.runs and self.runs.max_parallel and not self.runs_to_completion:
            yield ("runs", "max_parallel"), "release steps always run one at a time"
        if self.release and self.runs_to_completion:
            yield ("release",), "a batch workload is not rolled out; start it `after` another job instead"
        if self.update.together and self.runs_to_completion and not self.on_demand:
            yield ("update", "together"), "a job that runs when it is applied cannot be rolled back"
        if self.pins and self.max_parallel_runs > 1:
            yield ("runs", "max_parallel"), "two runs must never share a volume or a writable mount"
        overlap = self.schedule.overlap if self.schedule else None
        if overlap == "allow" and self.max_parallel_runs == 1:
            yield ("schedule", "overlap"), "its runs go one at a time, so write queue"
        for name, parameter in (self.parameters or {}).items():
            if (
                name in self.env
                or name in self.secrets
                or any(name in self.own_env(s) for s in self.slots or ())
            ):
                yield ("parameters", name), "this variable is set in `env` or `secrets` too"
            if parameter.required and self.schedule:
                yield ("parameters", name), "a scheduled run is given no parameters, so this needs a default"

    def _gang_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        if not self.gang:
            return
        if self.on_every_node or self.autoscale:
            yield (
                ("gang",),
                "a gang has a fixed number of replicas, so it cannot autoscale or be a system workload",
            )
        if self.count > MAX_GANG:
            yield ("gang",), f"a gang has at most {MAX_GANG} members, and this has {self.count}"
        if self.update.canary:
            yield ("update", "canary"), "a gang is replaced whole, so it has no canaries"
        if self.disruption.move == "start-first":
            yield ("disruption", "move"), "a gang stops before it starts elsewhere"
        for name in self.private_ports:
            words = json.dumps([self.command, self.args, self.env])
            if re.search(rf"{(variable := peers_variable(name))}\b", words):
                cause = f"members reach each other directly, so a private port has no {variable}"
                yield ("ports", name, "private"), cause

    def _data_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        if self.backup and self.group_volumes:
            yield ("backup",), f"the volumes of the group {self.data_group} cannot be backed up"
        if self.backup and not (self.volumes or self.image):
            yield ("backup",), "this backs up `volumes`, and the workload has none"
        is_tied = self.stays_on_its_node or self.gang or self.data_group or any(m.pins for m in self.mounts)
        if self.disruption.carry == "always" and is_tied:
            cause = "work that never moves, a gang, a group and a writable mount are never carried"
            yield ("disruption", "carry"), cause

    def _group_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        groups: dict[tuple[str | int, ...], str | None] = {}
        groups |= {("volumes", name, "group"): volume.group for name, volume in self.volumes.items()}
        groups |= {("mounts", number, "group"): mount.group for number, mount in enumerate(self.mounts)}
        for path, group in groups.items():
            if group and not self.image:
                yield path, "this is for containers, so it needs an image"
            if group and (self.on_every_node or self.gang):
                yield path, "a group is on one node, so a system workload or a gang cannot be in one"
            if group and group != self.data_group:
                yield path, f"a workload is in one group at most, and this one is in {self.data_group}"
        for name, volume in self.volumes.items():
            if volume.read_only and not self.image:
                yield ("volumes", name, "read_only"), "this is for containers, so it needs an image"

    def _provision_faults(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        for field in ("shm_size", "registry_login", "scratch"):
            if getattr(self, field) and not self.image:
                yield (field,), "this is for containers, so it needs an image"
        if not self.image and self.container != ContainerSpec():
            yield ("container",), "this is for containers, so it needs an image"
        if self.pins and self.disruption.move == "start-first":
            yield ("disruption", "move"), "two copies must never share a volume or a writable mount"
        if self.pins and not self.disruption.max_unavailable:
            yield (
                ("disruption", "max_unavailable"),
                "a pinned slot is updated stop-first, so this must be 1 or more",
            )
        if self.name in self.after:
            yield ("after", self.after.index(self.name)), "a workload cannot start after itself"
        for variable in self.secrets:
            if variable in self.env:
                yield ("secrets", variable), "this variable is set in `env` too"
        for variable, use in self.secrets.items():
            if isinstance(use, SecretUse) and use.mode != "0400" and not (use.file and self.image):
                yield ("secrets", variable, "mode"), "this is for a container's `file`"
            if isinstance(use, SecretUse) and use.in_arguments and use.file:
                yield ("secrets", variable, "in_arguments"), "a file's path may always be in arguments"
        if len({connect_variable(name) for name in self.connect}) < len(self.connect):
            yield ("connect",), "two of these names would share one _ADDR variable"
        places: dict[tuple[str | int, ...], str] = {
            ("volumes", n, "at"): v.at for n, v in self.volumes.items()
        }
        places |= {("mounts", number, "at"): mount.at for number, mount in enumerate(self.mounts)}
        linked = [PurePosixPath(place.lstrip("/")) for place in places.values()]
        places |= {("files", path): path for path in self.files}
        secret_files: dict[tuple[str | int, ...], str] = {
            ("secrets", variable, "file"): place for variable, place in self.secret_files.items()
        }
        places |= secret_files
        for number, path in enumerate(self.scratch):
            if not path.startswith("/"):
                yield ("scratch", number), f"write {path!r} as the image's VOLUME does, beginning with /"
            places["scratch", number] = path
        taken: set[str] = set()
        for field_path, place in places.items():
            if place.lstrip("/") in taken:
                yield field_path, f"something else is at {place} too"
            taken.add(place.lstrip("/"))
        written: dict[tuple[str | int, ...], str] = {("files", path): path for path in self.files}
        written |= {("artifacts", number, "to"): each.to for number, each in enumerate(self.artifacts)}
        written |= secret_files
        # In a container, mounts cover one another instead.
        for field_path, place in () if self.image else written.items():
            if place.startswith("/"):
                yield field_path, f"{place!r} is outside the replica's directory; leave out the first /"
            if any(map(PurePosixPath(place).is_relative_to, linked)):
                yield field_path, f"{place!r} is in a volume or a mount, which is never written over"

    def port_named(self, name: str | None) -> str:
        """A check or a route may leave its port out if there is only one, or one called `http`."""
        return name or (next(iter(self.ports)) if len(self.ports) == 1 else "http")

    @property
    def id(self) -> str:
        return f"{self.tenant}/{self.name}"

    @property
    def runs_to_completion(self) -> bool:
        """Its replicas end by themselves, and are left to finish rather than replaced."""
        return self.type == "batch"

    @property
    def on_every_node(self) -> bool:
        """Its slots are the names of the nodes."""
        return self.type == "system"

    @property
    def keeps_a_count(self) -> bool:
        """So many replicas are to run at all times, on whichever nodes."""
        return self.type == "service"

    @property
    def on_demand(self) -> bool:
        """Applying it starts nothing: it runs when it is dispatched, or on its schedule."""
        return self.parameters is not None or self.schedule is not None

    @property
    def rightsized(self) -> Ranges:
        """The resources whose bookings follow usage."""
        return self.rightsize.ranges(self.limits, self.autoscale) if self.rightsize else {}

    @property
    def run_rules(self) -> Runs:
        return self.runs or _USUAL_RUNS

    @property
    def max_parallel_runs(self) -> int:
        overlaps = self.schedule.overlap == "allow" if self.schedule else self.parameters is not None
        return self.run_rules.max_parallel or (_PARALLEL_RUNS if overlaps and not self.pins else 1)

    @property
    def stays_on_its_node(self) -> bool:
        return self.on_every_node or self.move == "never"

    @property
    def count(self) -> int:
        """How many replicas the document asks for. A system workload's count follows the nodes instead."""
        if self.slots is not None:
            return len(self.slots)
        if self.autoscale:
            return self.autoscale.clamp(self.replicas or 0)
        return 1 if self.replicas is None else self.replicas

    @property
    def move(self) -> str:
        if self.disruption.move or self.runs_to_completion:
            return self.disruption.move or "never"
        return "stop-first" if self.pins or self.gang else "start-first"

    @property
    def pins(self) -> bool:
        """Whether the document keeps data on its slots' nodes. Its image may too: see queries.volumes."""
        return bool(self.volumes) or any(mount.pins for mount in self.mounts)

    @property
    def data_group(self) -> str | None:
        """The group with which it shares volumes or mounts, and so a node."""
        if not (self.volumes or self.mounts):
            return None
        places: list[VolumeSpec | Mount] = [*self.volumes.values(), *self.mounts]
        return next((place.group for place in places if place.group), None)

    @property
    def own_volumes(self) -> dict[str, VolumeSpec]:
        """Those that each slot has for itself."""
        return {name: volume for name, volume in self.volumes.items() if not volume.group}

    @property
    def group_volumes(self) -> dict[str, VolumeSpec]:
        return {name: volume for name, volume in self.volumes.items() if volume.group}

    @property
    def has_own_data(self) -> bool:
        """Whether the document pins its slots by more than its group's data."""
        if not (self.volumes or self.mounts):
            return False
        return bool(self.own_volumes) or any(mount.pins and not mount.group for mount in self.mounts)

    @property
    def stops_first(self) -> bool:
        return self.pins or self.move == "stop-first"

    @property
    def checks(self) -> dict[str, Check]:
        """Those that it has, by their fields."""
        return {field: check for field, check in (("health", self.health), ("ready", self.ready)) if check}

    @property
    def route_host(self) -> str:
        """The Host of an HTTP check that gives none."""
        host = next((route.host for route in self.routes if route.host), "")
        return "www" + host[1:] if is_wildcard(host) else host

    @property
    def needs_proxy(self) -> bool:
        """It can run only on a node that has one."""
        return bool(self.connect or self.private_ports)

    @property
    def private_ports(self) -> list[str]:
        return [name for name, port in self.ports.items() if port.private]

    @property
    def wakes(self) -> bool:
        """A request or a connection that finds no replica has one started."""
        return bool(self.autoscale and self.autoscale.requests)

    @property
    def checking(self) -> dict[str, Check]:
        """Its checks with what they leave to other fields filled in. A change to it is rolled out."""
        return {
            field: check.model_copy(
                update={"port": self.port_named(check.port), "host": check.host or self.route_host}
            )
            if check.http
            else check
            for field, check in self.checks.items()
        }

    @property
    def secret_uses(self) -> dict[str, SecretUse]:
        """By variable."""
        return {
            variable: SecretUse.model_construct(secret=use) if isinstance(use, str) else use
            for variable, use in self.secrets.items()
        }

    @property
    def secret_files(self) -> dict[str, str]:
        """By variable, the file's place."""
        return {variable: use.file for variable, use in self.secret_uses.items() if use.file}

    @property
    def kept_from_arguments(self) -> set[str]:
        """The variables of `secrets` that no command line may hold."""
        return {variable for variable, use in self.secret_uses.items() if not (use.file or use.in_arguments)}

    @property
    def replicas_secrets(self) -> set[str]:
        return {use.secret for use in self.secret_uses.values()}

    @property
    def rolling_secrets(self) -> set[str]:
        """Those whose change replaces its replicas. A batch replica runs to its end."""
        rolling = {use.secret for use in self.secret_uses.values() if use.on_change == "roll"}
        return set() if self.runs_to_completion else rolling

    @property
    def route_secrets(self) -> dict[str, str]:
        """By their places in the document. Only the edges get them."""
        return {
            f"routes[{number}].tls.{field}": name
            for number, route in enumerate(self.routes)
            if isinstance(route.tls, OwnCertificate)
            for field, name in route.tls
        }

    @property
    def secrets_needed(self) -> set[str]:
        for_backups = self.backup.secret_names if self.backup else ()
        return {*self.secret_names, *self.route_secrets.values(), *for_backups}

    @property
    def secret_names(self) -> set[str]:
        """Those that its replicas' nodes get."""
        return {*self.replicas_secrets, *filter(None, [self.registry_login])}

    def own_env(self, slot: str) -> dict[str, str]:
        """What the slot adds to `env`."""
        return self.slots[slot].env if isinstance(self.slots, dict) and slot in self.slots else {}

    def with_own_env(self, digest: str, slot: str) -> str:
        """The digest of one slot's template, so that a change to its `env` replaces it alone."""
        return f"{digest}+{_digest_of_env(tuple(env.items()))}" if (env := self.own_env(slot)) else digest

    @property
    def on_lost(self) -> str:
        waits = self.pins if self.gang else self.stops_first
        return self.disruption.on_lost or ("wait" if waits else "replace")

    def template_digest(self) -> str:
        """Equal for two specs whose replicas are interchangeable.

        Unset fields are left out, so a release that adds a field restarts nothing.
        """
        template = self.model_dump(mode="json", include=_TEMPLATE_FIELDS, exclude_defaults=True)
        if self.secrets:
            # `on_change` makes no difference to a replica.
            uses = self.secret_uses.items()
            template["secrets"] = {
                name: [use.secret, use.file, *{use.mode} - {"0400"}] if use.file else use.secret
                for name, use in uses
            }
            if shown := sorted(name for name, use in uses if use.in_arguments):
                template["secrets in arguments"] = shown
        return hashlib.sha256(json.dumps(template, sort_keys=True).encode()).hexdigest()[:12]
