"""A scenario: a starting state, usage over time, and what happens when."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from ..documents.faults import explain
from ..documents.reading import Document, validate_documents
from ..model.errors import BadInput, reported_as, suggestion
from ..model.names import Label, Name
from ..model.settings import Settings, build_settings
from ..model.spec.sections import PortNumber
from ..model.spec.workload import WorkloadSpec
from ..model.strict import Strict
from ..model.traffic import USUAL_PROXY_PORT
from ..model.units import Duration, Size, WrittenAmounts, parse_size
from ..model.wire import Measure

Service = Literal["scaler", "allocator", "evictor", "rebalancer", "garbage-collector"]
# So that every tick is still a date.
_LONGEST_S = 1000 * 365 * 86400
_LARGEST_VOLUME = 2**50
_LONGEST_HISTORY_S, _MOST_PAST_STEPS = 366 * 86400, 10_000


class _Part(Strict):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class SimulatedNode(_Part):
    name: Name
    resources: WrittenAmounts = Field(default_factory=dict)
    labels: dict[Label, str] = Field(default_factory=dict)
    pool: Name | None = None
    state: Literal["ready", "cordoned"] = "ready"
    # Nodes with one address share its ports.
    address: str | None = None
    # Whether it has a container engine.
    containers: bool = True
    # Whether it takes work that has no image.
    processes: bool = True
    # Whether it keeps tenants apart, and so takes work that no admin applied.
    isolates: bool = True
    # Whether its agent is of this release, and so knows every field.
    upgraded: bool = True
    # Whether it has HAProxy, and the ports which that takes. With `edge_ports` it is an edge.
    proxy: bool = True
    proxy_port: PortNumber = USUAL_PROXY_PORT
    edge_ports: dict[Literal["http", "https"], PortNumber] = Field(default_factory=dict)
    # Whether volumes can be carried to it and from it.
    rsync: bool = True


class Running(_Part):
    workload: str
    slot: str = "0"
    node: str
    # Any word. The entries of a workload that share it are the replicas of one run.
    run: str | None = None
    # With `rightsize`: what it books now, and the least memory that an OOM kill has shown it to need.
    resources: WrittenAmounts = Field(default_factory=dict)
    needs_memory: Annotated[Size, Field(le=_LARGEST_VOLUME)] = 0


class SlotData(_Part):
    """One slot's volumes."""

    workload: str
    slot: str = "0"
    # Where they are at first. Without it, they come into being where the slot first runs.
    node: str | None = None
    size: Annotated[Size, Field(le=_LARGEST_VOLUME)] = 0


class Series(_Part):
    """What one replica uses at each step: cores, and bytes or sizes. The last value repeats."""

    cpu: list[Measure] = Field(default_factory=list)
    memory: list[Measure] = Field(default_factory=list)

    @field_validator("memory", mode="before")
    @classmethod
    def _sizes_too(cls, values: object) -> object:
        if not isinstance(values, list):
            return values
        return [parse_size(value) if isinstance(value, str) else value for value in values]


def _past_step(row: list[float]) -> list[float]:
    if len(row) != 7:
        raise ValueError("write [ago, lasts, measured, cpu, cpu_peak, memory, memory_peak]")
    ago, lasts, measured = row[:3]
    if not 0 < measured <= lasts <= _LONGEST_HISTORY_S or ago > _LONGEST_HISTORY_S:
        raise ValueError("`measured` must be above 0 and within `lasts`, and no time longer than a year")
    return row


# Seconds before step 0, the step's length, how much of it was measured, and then cores and bytes.
PastStep = Annotated[list[Measure], AfterValidator(_past_step)]


class Execution(_Part):
    """How each of a workload's runs goes, in the order in which they start. The last value repeats."""

    takes: Annotated[list[Duration], Field(min_length=1)] = [0.0]
    fails: Annotated[list[bool], Field(min_length=1)] = [False]

    @field_validator("takes", "fails", mode="before")
    @classmethod
    def _one_too(cls, values: object) -> object:
        return values if isinstance(values, list) else [values]


class Dispatch(_Part):
    workload: str
    parameters: dict[str, str] = Field(default_factory=dict)
    key: str | None = None
    count: Annotated[int, Field(ge=1, le=10_000)] = 1


class Happening(_Part):
    at: Annotated[int, Field(ge=0)]
    apply: list[Any] | None = None
    delete: str | None = None
    lose: str | None = None
    drain: str | None = None
    join: SimulatedNode | None = None
    dispatch: Dispatch | None = None
    suspend: str | None = None
    resume: str | None = None

    @field_validator("dispatch", mode="before")
    @classmethod
    def _name_too(cls, given: object) -> object:
        return {"workload": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _says_what(self) -> Self:
        if self.model_fields_set == {"at"}:
            raise ValueError(
                "say what happens: apply, delete, lose, drain, join, dispatch, suspend or resume"
            )
        return self


class Written(_Part):
    start: datetime | None = None
    step: Annotated[Duration, Field(gt=0)] = 60.0
    steps: Annotated[int, Field(ge=0, le=10_000_000)] | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    without: list[Service] = Field(default_factory=list)
    nodes: list[SimulatedNode] = Field(default_factory=list)
    documents: list[Any] = Field(default_factory=list)
    # The workloads that somebody other than an admin applies, as TENANT/NAME.
    confined: list[str] = Field(default_factory=list)
    running: list[Running] = Field(default_factory=list)
    volumes: list[SlotData] = Field(default_factory=list)
    usage: dict[str, Series] = Field(default_factory=dict)
    history: dict[str, Annotated[list[PastStep], Field(max_length=_MOST_PAST_STEPS)]] = Field(
        default_factory=dict
    )
    runs: dict[str, Execution] = Field(default_factory=dict)
    timeline: list[Happening] = Field(default_factory=list)

    @field_validator("start", mode="before")
    @classmethod
    def _is_a_date(cls, text: object) -> datetime:
        try:
            start = datetime.fromisoformat(str(text))
        except ValueError:
            raise ValueError("write a date and time like 2027-03-27T12:00:00+01:00") from None
        if not 2000 <= start.year < 3000:
            raise ValueError("the year must be from 2000 to 2999")
        return start if start.tzinfo else start.replace(tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Scenario:
    # What errors call it.
    source: str
    written: Written
    steps: int
    settings: Settings
    documents: list[Document]
    # The documents of each entry of the timeline.
    applied: list[list[Document]]


def check_scenario(parsed: object, source: str = "scenario") -> Scenario:
    """Checks all that can be checked before running. Without `steps`, it runs until its input ends."""
    if not isinstance(parsed, dict):
        raise BadInput(f"{source}: expected a scenario: an object with keys such as nodes and documents")
    try:
        written = Written.model_validate(parsed)
    except ValidationError as failure:
        faults = [f"{source}: {_place(path)}: {cause}" for path, cause in explain(failure, Written, parsed)]
        raise BadInput("\n".join(faults[:20])) from None
    with reported_as(BadInput, source, BadInput):
        settings = build_settings({"scaler.warm_up": 0} | written.settings)
    lengths = [len(values) for series in written.usage.values() for values in (series.cpu, series.memory)]
    input_ends = max([1, *lengths, *(entry.at + 1 for entry in written.timeline)])
    steps = input_ends if written.steps is None else written.steps
    applied = [
        validate_documents(entry.apply or (), f"{source}: timeline[{number}].apply")
        for number, entry in enumerate(written.timeline)
    ]
    documents = validate_documents(written.documents, f"{source}: documents")
    known = {each.id for group in (documents, *applied) for each in group if isinstance(each, WorkloadSpec)}
    specs = (each for group in (documents, *applied) for each in group if isinstance(each, WorkloadSpec))
    if steps * written.step > _LONGEST_S and any(spec.schedule for spec in specs):
        raise BadInput(f"{source}: steps: a scenario with a schedule covers 1,000 years at most")
    for number, name in enumerate(written.confined):
        if name not in known:
            hint = suggestion(name, known) or "; write TENANT/NAME"
            raise BadInput(f"{source}: confined[{number}]: no document defines the workload {name!r}{hint}")
    return Scenario(source, written, steps, settings, documents, applied)


def _place(path: tuple[str | int, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
