"""`trimtab get`."""

import argparse
import contextlib
from typing import Annotated

import typer

from trimtab.client import Client
from trimtab.model.api.rebalancing import RebalancingState
from trimtab.model.errors import BadInput, TrimtabError

from ..terminal.output import Format, FormatOption, complain, count_of, moment, say_json
from ..terminal.tables import TABLES
from ..terminal.volume_tables import say_backups
from ..typo_hints import kind_hint

KINDS = tuple(TABLES)
_SHORT_FORMS = {"allocs": "allocations", "ops": "operations"}
_RECENT_OPERATIONS = 50
_RECENT_RUNS = 100


def plural_kind(typed: str, known: tuple[str, ...]) -> str:
    kind = typed.lower().removesuffix("s") + "s"
    kind = _SHORT_FORMS.get(kind, kind)
    if kind in known:
        return kind
    raise BadInput(f"expected {', '.join(known[:-1])} or {known[-1]}, not {typed!r}{kind_hint(kind, known)}")


def get(
    kind: Annotated[str, typer.Argument(help=f"{', '.join(KINDS)}.")],
    name: Annotated[
        str | None,
        typer.Argument(help="Show only this one, or those of this workload, framework or node."),
    ] = None,
    everything: Annotated[
        bool,
        typer.Option(
            "--all",
            "-a",
            help="Include finished allocations, old operations and runs, private endpoints, "
            "and in JSON the copies of volumes that are set aside.",
        ),
    ] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """List the cluster's nodes, workloads, allocations (placed replicas), runs or other objects."""
    kind, client = plural_kind(kind, KINDS), Client()
    options: dict[str, object] = {"finished": everything} if kind == "allocations" else {}
    if kind == "runs" and output is Format.TEXT and not everything:
        options["limit"] = _RECENT_RUNS + 1
    if kind == "endpoints":
        options["private"] = everything or output is Format.TEXT
    if kind == "volumes":
        options["set_aside"] = everything or output is Format.TEXT
    rows = getattr(client, kind)(name, **options)
    if output is Format.JSON:
        say_json(rows)
    elif kind == "operations" and not everything:
        hidden = set([row["id"] for row in rows if row["finished_at"]][:-_RECENT_OPERATIONS])
        TABLES[kind]([row for row in rows if row["id"] not in hidden])
        if hidden:
            complain(f"--all shows {count_of(len(hidden), 'older operation')} too")
    elif kind == "endpoints" and not everything:
        TABLES[kind]([row for row in rows if not row.get("private")])
        if private := sum(row.get("private", False) for row in rows):
            complain(
                f"--all shows {count_of(private, 'private endpoint')} too, for `connect` and routes alone"
            )
    elif kind == "backups":
        # The bare name could be a node's too.
        whose = [f"{row['tenant']}/{row['name']}" for row in client.workloads(name)] if name else [None]
        say_backups(rows, client.volumes(whose[0]))
    elif "limit" in options and len(rows) > _RECENT_RUNS:
        TABLES[kind](rows[1:])
        complain(f"these are the newest {_RECENT_RUNS}; --all shows older runs too")
    else:
        TABLES[kind](rows)
    if kind == "nodes":
        # The list is what was asked for, so a failure here does not spoil it.
        with contextlib.suppress(TrimtabError):
            warn_of(client.rebalancing())


def plain_arguments(words: list[str]) -> tuple[str, str | None, bool, Format] | None:
    """The arguments of `get` as they are usually written, or None to leave the words to Typer.

    Its parser loads pydantic, which takes longer than all the rest of this command.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--all", "-a", action="store_true")
    parser.add_argument("--output", "-o", type=Format, default=Format.TEXT)
    with contextlib.suppress(argparse.ArgumentError):
        options, names = parser.parse_known_args(words)
        if len(names) in (1, 2) and not any(name.startswith("-") for name in names):
            return names[0], names[1] if names[1:] else None, options.all, options.output
    return None


def warn_of(state: RebalancingState) -> None:
    if paused := state["paused"]:
        complain(
            f"rebalancing is paused since {moment(paused['since'])}; `trimtab rebalance --resume` ends that"
        )
