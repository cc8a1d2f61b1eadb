"""`trimtab plan`."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer

from trimtab.model.api.plans import Plan, PlannedDocument
from trimtab.model.api.versions import FieldChange

from ..terminal.moves import describe_move, describe_room_move
from ..terminal.output import Format, FormatOption, count_of, document_name, say, say_json, short_name
from ..variables import EnvFileOption, VarOption
from .workloads import FilesOption, ForceOption, OwnerOption, PruneOption, submit

_SLOTS_SHOWN = 12
_VERBS = {
    "created": "create",
    "updated": "update",
    "scaled": "scale",
    "unchanged": "no change",
    "deleted": "delete",
}
_WOULD_CHANGE = 3


def plan(
    paths: FilesOption,
    var: VarOption = None,
    env_file: EnvFileOption = None,
    owner: OwnerOption = None,
    prune: PruneOption = False,
    force: ForceOption = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with status 3 if anything would change.")
    ] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Preview an `apply`: what would change, in which steps, and where replicas would be placed."""
    _, planned = submit(
        paths,
        var,
        env_file,
        lambda client, files: client.plan_files(files, force=force, owner=owner, prune=prune),
    )
    options = {
        "-f": paths,
        "--env-file": env_file or [],
        "--var": var or [],
        "--owner": [owner] if owner else [],
    }
    command = _command(options, planned["documents"]) + " --force" * force
    if output is Format.JSON:
        say_json({**planned, "command": command})
    else:
        for document in planned["documents"]:
            say(*_describe(document), "")
        say(*_ending(planned, command))
    if exit_code and any(map(_changes, planned["documents"])):
        raise typer.Exit(_WOULD_CHANGE)


def _written(value: object) -> str:
    plain = isinstance(value, str) and value and value == value.strip()
    return str(value) if plain else json.dumps(value, ensure_ascii=False)


def describe_change(change: FieldChange) -> str:
    if change["old"] is None:
        return f"+ {change['field']}: {_written(change['new'])}"
    if change["new"] is None:
        return f"- {change['field']}: {_written(change['old'])}"
    return f"~ {change['field']}: {_written(change['old'])} -> {_written(change['new'])}"


def _describe(document: PlannedDocument) -> Iterator[str]:
    now, then, restarts = document["version"], document["next_version"], document["restarts"]
    name = document_name(document["kind"], document["tenant"], document["name"])
    taken_over = document["change"] == "unchanged" and _changes(document)
    heading = f"{name}: {'take over' if taken_over else _VERBS[document['change']]}"
    if then:
        heading += f" (version {now} -> {then})" if 0 < now != then else f" (version {then})"
    member, verb = ("replica", "restart") if document["tenant"] else ("node", "replace")
    if restarts or (now and document["diff"]):
        heading += f", {verb}s {count_of(restarts, member) if restarts else 'nothing'}"
    yield heading
    for change in document["diff"]:
        yield f"  {describe_change(change)}" + f"  ({verb}s)" * bool(change["replaces"] and restarts)
    if document["steps"]:
        yield "  steps:"
        yield from (f"    {number}. {step}" for number, step in enumerate(document["steps"], 1))
    elif not document["placements"] and document["kind"] != "tenant" and document["change"] != "deleted":
        yield f"  nothing to do{f' to its {member}s' * bool(document['diff'])}"
    yield from (f"  {note}" for note in document.get("notes", ()))
    yield from _placements(document)
    yield from (f"  {describe_move(move)}" for move in document.get("carries", ()))
    yield from (f"  {describe_room_move(move)}" for move in document.get("makes_room", ()))
    yield from _victims(document)
    yield from (f"  ! {problem}" for problem in document["problems"])
    if why := document.get("why_no_moves"):
        yield f"  ! no moves would make room: {why}"


def _placements(document: PlannedDocument) -> Iterator[str]:
    slots_on: dict[str, list[str]] = {}
    for landing in document["placements"]:
        slots_on.setdefault(landing["node"], []).append(landing["slot"])
    if slots_on:
        yield "  new replicas would land on:"
    for node, slots in sorted(slots_on.items(), key=lambda item: (len(item[0]), item[0])):
        more = f" and {len(slots) - _SLOTS_SHOWN} more" * (len(slots) > _SLOTS_SHOWN)
        yield f"    {node}: slot{'s' * (len(slots) > 1)} {', '.join(slots[:_SLOTS_SHOWN])}{more}"
    if cramped := sum(landing["no_room_to_start_first"] for landing in document["placements"]):
        yield f"  ! {count_of(cramped, 'replica')} would stop first, as there is no room to start first"


def _victims(document: PlannedDocument) -> Iterator[str]:
    counts = Counter(
        (short_name(victim["tenant"], victim["workload"]) or "another tenant's work", victim["node"])
        for victim in document.get("preempts", ())
    )
    for (whose, node), count in sorted(counts.items()):
        yield f"  ! would preempt {count_of(count, 'replica')} of {whose} on {node}"


def _changes(document: PlannedDocument) -> bool:
    """A new owner shows only in the difference. The steps of a rollout that is under way do not count."""
    return document["change"] != "unchanged" or any(each["field"] == "owner" for each in document["diff"])


def _is_idle(document: PlannedDocument) -> bool:
    return not _changes(document) and not (document["kind"] == "workload" and document["steps"])


def _ending(planned: Plan, command: str) -> Iterator[str]:
    zones_of: dict[str, list[str | None]] = {}
    for node in planned["new_nodes"]:
        zones_of.setdefault(node["pool"], []).append(node["zone"])
    for pool, zones in zones_of.items():
        spread = ", ".join(f"{zones.count(zone)} in {zone}" for zone in sorted(set(filter(None, zones))))
        yield f"pool {pool} would add {count_of(len(zones), 'node')}" + f": {spread}" * bool(spread)
    if not planned["complete"]:
        yield "this change is too large to play to its end, so only the first placements are shown"
    if zones_of or not planned["complete"]:
        yield ""
    if all(_is_idle(document) for document in planned["documents"]):
        yield "There is nothing to apply."
    else:
        yield "Nothing was changed. To apply exactly this:"
        yield f"  {command}"


def _command(options: dict[str, list[str]], documents: list[PlannedDocument]) -> str:
    words = ["trimtab", "apply"]
    words += (word for option, values in options.items() for value in values for word in (option, value))
    pruned = []
    for document in documents:
        name = (f"{document['tenant']}/" if document["tenant"] else f"{document['kind']}:") + document["name"]
        if document["change"] == "deleted":
            pruned += ["--may-prune", name]
        elif document["kind"] != "tenant":
            words += "--if-version", f"{name}=" * (len(documents) > 1) + str(document["version"])
    # A plan that prunes nothing gives a command that cannot prune.
    words += ["--prune", *pruned] if pruned else []
    return shlex.join(words)
