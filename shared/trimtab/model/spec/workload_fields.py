"""The fields of a workload's document, each checked by itself."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from ..errors import suggestion
from ..names import DEFAULT_TENANT, DottedName, Name, TenantPath
from ..strict import Strict
from ..units import Amounts, AskedAmounts, BadEntries, Duration, Size
from .autoscale import MAX_REPLICAS, Autoscale
from .backup import BackupSpec
from .container import ContainerSpec
from .image_volumes import MAX_IMAGE_VOLUMES
from .jobs import MAX_PARAMETERS, Parameter, ParameterName, Release, Runs, Schedule
from .provisions import (
    Artifact,
    Directory,
    Mount,
    Neighbour,
    Place,
    SecretUse,
    User,
    VolumeSpec,
)
from .rightsize import RightsizeSection
from .routes import Route
from .sections import (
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
    port_variable,
)

DEFAULT_RESOURCES: Amounts = {"cpu": 0.1, "memory": 64 * 2**20}
# Processes count their threads. Unlike cpu and memory, these two are limited unasked.
DEFAULT_LIMITS: Amounts = {"processes": 4096, "open_files": 65536}
# The most that Linux can count.
_LARGEST_LIMITS = {"processes": 2**22, "open_files": 2**30}

_REGISTRY = r"(?:[A-Za-z0-9]+(?:[.-]+[A-Za-z0-9]+)*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?"
_IMAGE_STEP = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    # Only a dot or a colon tells a registry from a repository's first step.
    rf"(?:(?=[^/]*[.:]){_REGISTRY}/)?{_IMAGE_STEP}(?:/{_IMAGE_STEP})*"
    r"(?::\w[\w.-]{0,127})?(?:@(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}))?",
    re.ASCII,
)
_MAX_IMAGE_LENGTH = 512


def _image(reference: str) -> str:
    if len(reference) > _MAX_IMAGE_LENGTH or not _IMAGE.fullmatch(reference):
        raise ValueError(
            f"{reference!r:.80} does not name an image; "
            "write [REGISTRY/]NAME[:TAG][@DIGEST], with NAME in lower case, as in nginx:1.27"
        )
    return reference


class WorkloadFields(Strict):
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
