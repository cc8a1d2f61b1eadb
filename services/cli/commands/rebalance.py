"""`trimtab rebalance`."""

from typing import Annotated, Literal

import typer

from trimtab.client import Client
from trimtab.model.api.rebalancing import Rebalanced
from trimtab.model.errors import BadInput, TrimtabError

from ..terminal.output import Format, FormatOption, count_of, say, say_columns, say_json, short_name
from .get import warn_of


def rebalance(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the moves.")] = False,
    pause: Annotated[bool, typer.Option("--pause", help="Pause automatic rebalancing.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Resume automatic rebalancing.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Move replicas now to even out the load, even if automatic rebalancing is paused."""
    if dry_run + pause + resume > 1:
        raise BadInput("give only one of --dry-run, --pause and --resume")
    client = Client()
    if pause or resume:
        state = client.pause_rebalancing() if pause else client.resume_rebalancing()
        if output is Format.JSON:
            say_json(state)
        else:
            say("rebalancing is paused; drains and moves under way go on" if pause else "rebalancing is on")
        return
    answer = client.rebalance(dry_run=dry_run)
    (say_json if output is Format.JSON else _show_moves)(answer)
    warn_of(answer)
    if answer["emergency"] and not answer["moves"]:
        raise TrimtabError("the rebalancer plans no moves during an emergency")


def _show_moves(answer: Rebalanced) -> None:
    moves = answer["moves"]
    if not moves:
        if not answer["emergency"]:
            say("no move would help now")
        return
    which: Literal["allocation", "operation"] = "allocation" if answer["dry_run"] else "operation"
    say_columns(
        moves,
        ("WORKLOAD", lambda m: short_name(m["tenant"], m["workload"])),
        ("SLOT", lambda m: m["slot"]),
        ("FROM", lambda m: m["from"]),
        ("TO", lambda m: m["to"]),
        ("GAIN", lambda m: f"{m['gain']:.1%} {m['measure']}"),
        (which.upper(), lambda m: m[which]),
        ("REASON", lambda m: m["reason"]),
    )
    counted = count_of(len(moves), "move")
    if answer["dry_run"]:
        say(f"{counted} would be requested; nothing was changed")
    else:
        say(f"{counted} requested; `trimtab get operations` shows how they go")
