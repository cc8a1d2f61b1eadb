"""Amounts and durations: as people write them, as records hold them, and as the ledger counts them."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from difflib import get_close_matches
from itertools import groupby
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

from .names import check_name

# `cpu` in cores, `memory` and `disk` in bytes, others as counted.
Amounts = dict[str, int | float]

# One whole GPU, in the ledger's units.
CARD = 1000
SIZED = ("memory", "disk")
_MEASURED = ("cpu", *SIZED)
_MISTAKEN = {"mem": "memory", "ram": "memory", "cores": "cpu", "cup": "cpu", "gpus": "gpu", "gpu": "gpu"}
# Lua counts in doubles, so every total must stay well below 2**53.
_MAX_BYTES = 2**50
_MAX_COUNT = 10**9
_MAX_LENGTH = 64
_MAX_SECONDS = 10 * 365 * 86400

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_SIZE = re.compile(rf"({_NUMBER})\s*(?:([kmgtp])i?b?|(b))", re.ASCII)
_SPAN = re.compile(rf"({_NUMBER})\s*(ms|s|m|h|d)\s*", re.ASCII)
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


class BadEntries(ValueError):
    """What is wrong with some of a mapping's entries, by key, so that each can be given its own place."""

    def __init__(self, causes: dict[str, str]) -> None:
        super().__init__("; ".join(f"{key}: {cause}" for key, cause in causes.items()))
        self.causes = causes


def _text(value: object, wanted: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"expected {wanted}")
    text = format(Decimal(repr(value)), "f") if isinstance(value, float) else str(value).strip().lower()
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"this is too long; expected {wanted}")
    # A no-break space before the unit is still a space.
    text = " ".join(text.split())
    if text.startswith("-"):
        raise ValueError(f"{value} is negative; expected {wanted}")
    if re.search(r"\d,\d", text):
        raise ValueError(
            f"{value!r} is ambiguous: write decimals with a point, and thousands without a comma"
        )
    return text


def _is_number(text: str) -> bool:
    return re.fullmatch(_NUMBER, text, re.ASCII) is not None


def parse_size(value: object) -> int:
    text = _text(value, "a size such as 512MiB")
    if _is_number(text):
        if Decimal(text):
            raise ValueError(f"{value} is ambiguous without a unit: write {value}MiB, or {value}B for bytes")
        return 0
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{value!r} is not a size: write it like 512MiB or 2GiB")
    size = math.ceil(Decimal(match[1]) * 1024 ** "bkmgtp".index(match[2] or "b"))
    if size > _MAX_BYTES:
        raise ValueError(f"{value} is more than the largest size, {format_size(_MAX_BYTES)}")
    return int(size)


def parse_count(value: object) -> int | float:
    """Cores or pieces, as `0.5` or in thousandths as `500m`."""
    text = _text(value, "a number such as 0.5 or 500m")
    digits = text.removesuffix("m").strip()
    # Programs that write JSON give small numbers an exponent.
    if not re.fullmatch(rf"{_NUMBER}(?:e[+-]?\d\d?)?", digits, re.ASCII):
        raise ValueError(f"{value!r} is not a number: write it like 2, 0.5 or 500m")
    exact = Decimal(digits) * (1 if text.endswith("m") else 1000)
    thousandths = round(exact)
    if exact and not thousandths:
        raise ValueError(f"{value} is less than the smallest amount, 0.001")
    if thousandths > _MAX_COUNT * 1000:
        raise ValueError(f"{value} is more than the largest amount, {_MAX_COUNT}")
    return from_units("cpu", thousandths)


def parse_duration(value: object) -> float:
    text = _text(value, "a duration such as 90s")
    if _is_number(text):
        if Decimal(text):
            raise ValueError(f"{value} is ambiguous without a unit: write {value}s for seconds")
        return 0.0
    if not text or _SPAN.sub("", text):
        raise ValueError(f"{value!r} is not a duration: write it like 500ms, 90s or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))
    if seconds > _MAX_SECONDS:
        raise ValueError(f"{value} is longer than the longest duration, ten years")
    return float(round(seconds, 3))


def parse_amount(resource: str, value: object) -> int | float:
    check_name(resource)
    return parse_size(value) if resource in SIZED else parse_count(value)


def parse_amounts(value: object) -> Amounts:
    if not isinstance(value, Mapping):
        raise ValueError("expected amounts such as {cpu: 0.5, memory: 256MiB}")
    amounts, causes = {}, {}
    for resource, amount in value.items():
        try:
            amounts[str(resource)] = parse_amount(str(resource), amount)
        except ValueError as error:
            causes[str(resource)] = str(error)
    if causes:
        raise BadEntries(causes)
    return amounts


def _refuse_mistyped(written: object) -> object:
    """Any name is a valid resource, so a typo would otherwise wait for ever, or limit nothing."""
    causes = {}
    for name in written if isinstance(written, dict) else ():
        if name in (*_MEASURED, "gpu"):
            continue
        near = get_close_matches(lower := str(name).lower(), _MEASURED, 1, 0.8)
        if (meant := near[0] if near else _MISTAKEN.get(lower)) and meant != name:
            causes[name] = f"unknown resource; did you mean {meant!r}?"
    if causes:
        raise BadEntries(causes)
    return written


def check_countable(amounts: Amounts) -> Amounts:
    """For amounts that were measured, not written: each must be a number that placement can count in."""
    for resource, amount in amounts.items():
        check_name(resource)
        if not 0 <= amount <= (2**63 - 1 if resource in SIZED else _MAX_COUNT):
            raise ValueError(f"the amount of {resource} is out of range")
    return amounts


def format_size(size: float, *, exact: bool = False) -> str:
    """The size in its largest unit: rounded for reading, or `exact` so that it parses back."""
    for power in range(5, 0, -1):
        unit = 1024**power
        if size >= unit and not (exact and size % unit):
            return f"{size // unit if exact else round(size / unit, 2):.15g}{' KMGTP'[power]}iB"
    return f"{size:.0f}B"


def format_duration(seconds: float) -> str:
    left_ms, parts = round(seconds * 1000), []
    for unit, length in _SECONDS.items():
        count, left_ms = divmod(left_ms, round(length * 1000))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def format_moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


def format_amount(resource: str, amount: float) -> str:
    return format_size(amount) if resource in SIZED else f"{round(amount, 3):.12g}"


def format_units(resource: str, units: int) -> str:
    return format_amount(resource, from_units(resource, units))


def write_amounts(amounts: Amounts) -> dict[str, str | int | float]:
    """Amounts as a document would hold them."""
    return {name: format_size(n, exact=True) if name in SIZED else n for name, n in amounts.items()}


def to_units(resource: str, amount: float) -> int:
    """Bytes or thousandths: whole numbers, so that sums are exact."""
    return int(amount) if resource in SIZED else round(amount * 1000)


def in_units(amounts: Amounts) -> dict[str, int]:
    return {name: to_units(name, amount) for name, amount in amounts.items()}


def total_units(amounts: Iterable[Amounts]) -> dict[str, int]:
    """Replicas mostly book the same as their neighbours, which is then converted once."""
    total: dict[str, int] = {}
    for same, run in groupby(amounts):
        count = len(list(run))
        for resource, amount in same.items():
            total[resource] = total.get(resource, 0) + count * to_units(resource, amount)
    return total


def from_units(resource: str, units: int) -> int | float:
    if resource in SIZED:
        return units
    return units / 1000 if units % 1000 else units // 1000


# These are written out with their units, so a stored document is still a valid document.
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "examples": ["500ms", "90s", "1h30m"]}),
]
Size = Annotated[
    int,
    BeforeValidator(parse_size),
    PlainSerializer(lambda size: format_size(size, exact=True)),
    WithJsonSchema({"type": "string", "examples": ["512MiB"]}),
]
WrittenAmounts = Annotated[
    Amounts,
    BeforeValidator(parse_amounts),
    PlainSerializer(write_amounts),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "number"]}}),
]
AskedAmounts = Annotated[WrittenAmounts, BeforeValidator(_refuse_mistyped)]
