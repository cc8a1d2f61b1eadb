"""A workload's `rightsize` section."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from ..strict import Strict
from ..units import Amounts, Size, format_amount, parse_count
from .autoscale import Autoscale

# By resource, the least and the most that may be booked.
Ranges = dict[str, tuple[float, float]]

Cores = Annotated[float, BeforeValidator(parse_count), WithJsonSchema({"type": ["string", "number"]})]


class _Range(Strict):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max == 0:
            raise ValueError("a max of 0 books nothing; leave it out for no bound")
        if self.min and self.max and self.min > self.max:
            raise ValueError("min is more than max")
        return self


class CpuRange(_Range):
    min: Cores | None = None
    max: Cores | None = None


class MemoryRange(_Range):
    min: Size | None = None
    max: Size | None = None


_SWITCH = TypeAdapter(bool)


def _switch_or_as_given(value: object) -> object:
    """A file's reader leaves every scalar as text."""
    try:
        return _SWITCH.validate_python(value) if isinstance(value, str) else value
    except ValidationError:
        return value


def _on_or_off(value: object) -> object:
    value = _switch_or_as_given(value)
    if value is not None and not isinstance(value, bool | dict | Strict):
        raise ValueError("expected true, false, or bounds as in `rightsize: {memory: {max: 8GiB}}`")
    if isinstance(value, dict) and value.keys() & {"min", "max"}:
        raise ValueError("bounds go under `cpu` or `memory`, as in `rightsize: {memory: {min: 64MiB}}`")
    return {} if value is True else None if value is False else value


class Rightsize(Strict):
    """A resource that is written as `false` keeps the booking in `resources`."""

    cpu: CpuRange | Literal[False] = CpuRange()
    memory: MemoryRange | Literal[False] = MemoryRange()

    @field_validator("cpu", "memory", mode="before")
    @classmethod
    def _bounds_or_off(cls, value: object, info: ValidationInfo) -> object:
        """The form is chosen here, so that a fault in the bounds is not also told as "not false"."""
        if (given := _switch_or_as_given(value)) is False:
            return False
        if not (given is True or given is None or isinstance(given, dict | _Range)):
            raise ValueError("expected false, or bounds as in `{min: ..., max: ...}`")
        kind = CpuRange if info.field_name == "cpu" else MemoryRange
        return kind.model_validate({} if given is True or given is None else given)

    @property
    def _given(self) -> dict[str, _Range]:
        return {name: each for name, each in (("cpu", self.cpu), ("memory", self.memory)) if each}

    def ranges(self, limits: Amounts, autoscale: Autoscale | None) -> Ranges:
        """`autoscale` measures usage against the booking, so what it aims at stays as it is written."""
        taken = autoscale.usage_targets if autoscale else {}
        ranges = {}
        for name, given in self._given.items():
            if name not in taken:
                most = min(given.max or math.inf, limits.get(name, math.inf))
                ranges[name] = min(given.min or 0, most), most
        return ranges

    def faults(
        self, limits: Amounts, autoscale: Autoscale | None
    ) -> Iterator[tuple[tuple[str | int, ...], str]]:
        taken = autoscale.usage_targets if autoscale else {}
        for name, given in self._given.items():
            if name in taken and (given.min or given.max):
                yield ("rightsize", name), f"autoscale.{name} needs a fixed booking, so remove one of the two"
            if given.min and given.min > limits.get(name, math.inf):
                limit = format_amount(name, limits[name])
                yield ("rightsize", name, "min"), f"this is more than limits.{name}, {limit}"
        if not self.ranges(limits, autoscale):
            cause = "cpu and memory are each turned off here or a target of `autoscale`, so nothing is left"
            yield ("rightsize",), cause


RightsizeSection = Annotated[
    Rightsize | None, BeforeValidator(_on_or_off, json_schema_input_type=Rightsize | bool | None)
]
