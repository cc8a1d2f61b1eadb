"""From a scenario file's bytes to a scenario, with the changes that a command line asks for."""

import json
import re
from dataclasses import replace
from typing import Any

from ..documents.reading import Document, read_items
from ..documents.text import MAX_FILE_BYTES, Fault, Unreadable
from ..model.errors import BadInput, suggestion
from ..model.spec.rightsize import Rightsize
from ..model.spec.workload import WorkloadSpec
from .scenario import Happening, Scenario, check_scenario

SCHEMA = 1
# In a snapshot, it plays the load that belongs to no replica.
OTHER_LOAD_ID = "unmanaged/other-programs"
# Enough for the replacements' load to be seen, and for the rebalancer to answer it.
_LEAST_STEPS_WITH_A_LOSS = 10
_BARE_NUMBER = re.compile(r"\d+(\.\d*)?([eE][+-]?\d+)?", re.ASCII)


def read_scenario(data: bytes, source: str, steps: int | None = None) -> Scenario:
    parsed = _parse(data, source)
    if isinstance(parsed, dict):
        # A heading whose entries are all commented out means the same as no heading.
        parsed = {key: value for key, value in parsed.items() if value is not None}
        if str(schema := parsed.pop("schema", SCHEMA)) != str(SCHEMA):
            raise BadInput(f"{source}: schema: this release reads schema {SCHEMA}, not {schema!r:.40}")
        if steps is not None:
            parsed["steps"] = steps
    return check_scenario(parsed, source)


def with_losses(scenario: Scenario, wanted: list[str]) -> Scenario:
    """Loses the starting nodes that match a name or a `label=value`, after one step as they were."""
    if not wanted:
        return scenario
    written, steps = scenario.written, scenario.steps
    if written.steps is None:
        steps = max(steps, _LEAST_STEPS_WITH_A_LOSS)
    names = dict.fromkeys(name for each in wanted for name in _matching(scenario, each))
    at = 1 if steps > 1 else 0
    losses = [Happening(at=at, lose=name) for name in names]
    # A lost node has nothing left to drain.
    kept = [
        e.model_copy(update={"drain": None}) if e.at > at and e.drain in names else e
        for e in written.timeline
    ]
    return replace(
        scenario,
        written=written.model_copy(update={"timeline": [*kept, *losses]}),
        steps=steps,
        applied=[*scenario.applied, *([] for _ in losses)],
    )


def with_rightsizing(scenario: Scenario) -> Scenario:
    """Turns `rightsize` on for every workload that can have it."""
    return replace(
        scenario,
        documents=list(map(_rightsized, scenario.documents)),
        applied=[list(map(_rightsized, documents)) for documents in scenario.applied],
    )


def _rightsized(document: Document) -> Document:
    if not isinstance(document, WorkloadSpec) or document.rightsize or document.id == OTHER_LOAD_ID:
        return document
    can_have_it = Rightsize().ranges(document.limits, document.autoscale)
    return document.model_copy(update={"rightsize": Rightsize()}) if can_have_it else document


def _matching(scenario: Scenario, wanted: str) -> list[str]:
    nodes_called: dict[str, list[str]] = {}
    for node in scenario.written.nodes:
        for name in (node.name, *map("=".join, node.labels.items())):
            nodes_called.setdefault(name, []).append(node.name)
    if wanted not in nodes_called:
        what = "has the label" if "=" in wanted else "is called"
        raise BadInput(
            f"--lose: no node of {scenario.source} {what} {wanted!r}{suggestion(wanted, nodes_called)}"
        )
    return nodes_called[wanted]


def _parse(data: bytes, source: str) -> object:
    try:
        return _with_bytes_as_numbers(
            json.loads(data, object_pairs_hook=_without_repeats, parse_float=_as_typed)
        )
    except (ValueError, RecursionError) as error:
        if len(data) > MAX_FILE_BYTES:
            place = f":{error.lineno}:{error.colno}" if isinstance(error, json.JSONDecodeError) else ""
            rule = f"a scenario over {MAX_FILE_BYTES // 2**20}MiB must be valid JSON"
            raise BadInput(f"{source}{place}: {getattr(error, 'msg', error)}; {rule}") from None
    return _parse_with_places(data, source)


def _as_typed(text: str) -> float | str:
    """`1.10` may be a label or a variable's value, so what a float would respell stays text."""
    return number if "e" not in text and repr(number := float(text)) == text else text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"the key {key!r:.80} is repeated")
        entries[key] = value
    return entries


def _parse_with_places(data: bytes, source: str) -> object:
    """The documents' reader: slow, but it takes YAML and knows the line of each fault."""
    faults: list[Fault] = []
    try:
        tops = list(read_items(data, faults))
        if not tops:
            raise Unreadable((1, 1), "there is no scenario in this file")
        if len(tops) > 1:
            raise Unreadable(tops[1].place, "a file holds one scenario; list workloads under `documents`")
    except Unreadable as error:
        faults.append(error.fault)
    if faults:
        raise BadInput(
            "\n".join(f"{source}:{f.place[0]}:{f.place[1]}: {f.cause}" for f in sorted(faults)[:20])
        )
    return _with_bytes_as_numbers(tops[0].plain())


def _with_bytes_as_numbers(parsed: Any) -> object:
    """The readers leave numbers as text, in which a size needs a unit. Measured memory is in bytes."""
    usage = parsed.get("usage") if isinstance(parsed, dict) else None
    for series in usage.values() if isinstance(usage, dict) else ():
        if isinstance(series, dict) and isinstance(values := series.get("memory"), list):
            series["memory"] = [
                float(v) if isinstance(v, str) and _BARE_NUMBER.fullmatch(v) else v for v in values
            ]
    return parsed
