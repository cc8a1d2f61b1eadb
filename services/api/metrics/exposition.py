"""One scrape's samples, and their text. Both are made in slices, between which the api answers others."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import cache, partial
from typing import TypeVar

from .catalog import CATALOG, PREFIX, resource_metric

T = TypeVar("T")

_SLICE_S = 0.005
_SAMPLES_AT_ONCE = 1000


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items as they are now, with a turn for other tasks whenever a slice of time is used up."""
    until_s = time.monotonic() + _SLICE_S
    for item in list(items):
        yield item
        if time.monotonic() >= until_s:
            await asyncio.sleep(0)
            until_s = time.monotonic() + _SLICE_S


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n")


def _template(names: tuple[str, ...], values: Iterable[str]) -> str:
    """Labels as a line has them, for `str.format`."""
    pairs = ",".join(f'{name}="{value}"' for name, value in sorted(zip(names, values, strict=True)))
    return "{{" + pairs + "}}" if names else ""


def _places(count: int) -> list[str]:
    return [f"{{{number}}}" for number in range(count)]


def _label_writer(quoted: Callable[[str], str], names: tuple[str, ...]) -> Callable[..., str]:
    """From the labels' values to their part of a line. A node's or a workload's recur in many families."""
    fill = _template(names, _places(len(names))).format
    return cache(lambda *values: fill(*map(quoted, values)))


@cache
def _state_writer(name: str, state: str, states: tuple[str, ...]) -> Callable[..., str]:
    """From the other labels' values to the lines of all the states."""
    names = CATALOG[name].labels
    places = _places(len(names) - 1)
    lines = (f"{_template(names, [*places, each])} {float(each == state)}\n" for each in states)
    return (PREFIX + name).join(lines).format


class _Family:
    def __init__(self, name: str, labels: Callable[..., str]) -> None:
        kind = CATALOG[name]
        self.name, self.labels = PREFIX + name, labels
        self.by_resource = "resource" in kind.labels
        self.heading = f"# HELP {self.name} {_escaped(kind.help)}\n# TYPE {self.name} {kind.type}\n"
        # Each lacks the family's name at its start.
        self.lines: list[str] = []


class Exposition:
    """It writes the lines itself, since prometheus_client checks and sorts the labels anew for each."""

    def __init__(self) -> None:
        self._families: dict[str, _Family] = {}
        self._quoted: Callable[[str], str] = cache(lambda value: _escaped(value).replace('"', r"\""))
        self._labels = cache(partial(_label_writer, self._quoted))

    def _begin(self, name: str) -> _Family:
        return self._families.setdefault(name, _Family(name, self._labels(CATALOG[name].labels)))

    def add(self, name: str, value: float, *labels: str) -> None:
        family = self._families.get(name) or self._begin(name)
        family.lines.append(f"{family.labels(*labels)} {float(value)!r}\n")

    def add_state(self, name: str, state: str, states: tuple[str, ...], *labels: str) -> None:
        family = self._families.get(name) or self._begin(name)
        family.lines.append(_state_writer(name, state, states)(*map(self._quoted, labels)))

    def add_amounts(self, subject: str, measure: str, amounts: Mapping[str, float], *labels: str) -> None:
        for resource, amount in amounts.items():
            name = resource_metric(subject, measure, resource)
            family = self._families.get(name) or self._begin(name)
            written = family.labels(*labels, resource) if family.by_resource else family.labels(*labels)
            family.lines.append(f"{written} {float(amount)!r}\n")

    def add_histogram(
        self,
        name: str,
        within: Iterable[tuple[float, float]],
        count: float,
        total: float | None,
        *labels: str,
    ) -> None:
        family = self._families.get(name) or self._begin(name)
        with_bound = self._labels((*CATALOG[name].labels, "le"))
        for bound, so_many in (*within, (float("inf"), count)):
            upper = "+Inf" if bound == float("inf") else str(bound)
            family.lines.append(f"_bucket{with_bound(*labels, upper)} {float(so_many)!r}\n")
        family.lines.append(f"_count{family.labels(*labels)} {float(count)!r}\n")
        if total is not None:
            family.lines.append(f"_sum{family.labels(*labels)} {float(total)!r}\n")

    async def text(self) -> AsyncIterator[bytes]:
        async for family, start in paced(
            (each, start)
            for each in self._families.values()
            for start in range(0, len(each.lines), _SAMPLES_AT_ONCE)
        ):
            lines = family.name + family.name.join(family.lines[start : start + _SAMPLES_AT_ONCE])
            yield (lines if start else family.heading + lines).encode()
