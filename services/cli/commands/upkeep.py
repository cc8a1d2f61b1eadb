"""`trimtab move`, `gc` and `audit`."""

import math
from typing import Annotated

import typer

from trimtab.client import Client
from trimtab.model.api.collection import CollectionPreview
from trimtab.model.api.listings import AllocationRow
from trimtab.model.errors import BadInput, TrimtabError
from trimtab.model.units import format_size

from ..progress import (
    DryRunOption,
    TimeoutOption,
    poll,
    refuse_wait_for_dry_run,
    timeout_of,
    wait_for_operations,
)
from ..terminal.moves import say_preview
from ..terminal.output import Format, FormatOption, age, count_of, say, say_json, say_table, short_name


def move(
    allocation: Annotated[str, typer.Argument(metavar="ID", help="An allocation's id, or the start of it.")],
    to: Annotated[
        str | None, typer.Option(metavar="NODE", help="The destination. Default: the best node.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Show progress until it is done or has failed.")
    ] = False,
    timeout: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="How long to wait.  [default: 60s, or no limit if it has volumes]"
        ),
    ] = None,
    dry_run: DryRunOption = False,
) -> None:
    """Move a replica and its volumes to another node, within its workload's disruption budget."""
    refuse_wait_for_dry_run(dry_run, wait)
    timeout_s, client = timeout_of(timeout, wait), Client()
    if dry_run:
        say_preview(client.preview_move(allocation, to))
        return
    operation = client.move(allocation, to)
    replica = f"{short_name(operation['tenant'], operation['workload'])}[{operation['slot']}]"
    target = to or "another node"
    say(f"{replica}: asked to move from {operation['from']} to {target} (operation {operation['id']})")
    if wait:
        is_carried = timeout is None and any(
            volume["allocation"] == operation["allocation"] for volume in client.volumes(operation["from"])
        )
        wait_for_operations(client, [operation], math.inf if is_carried else timeout_s)


def _describe(allocation: AllocationRow) -> str:
    replica = f"{short_name(allocation['tenant'], allocation['workload'])}[{allocation['slot']}]"
    return f"{allocation['id']} ({replica}, {allocation['state']})"


def gc(
    allocation: Annotated[str | None, typer.Argument(metavar="[ID]", help="A finished allocation.")] = None,
    everything: Annotated[bool, typer.Option("--all", "-a", help="Every finished allocation.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would be removed or kept, and why.")
    ] = False,
    output: FormatOption = Format.TEXT,
    timeout: TimeoutOption = None,
) -> None:
    """Run garbage collection now: remove the directories, logs and records of finished replicas.

    With neither an id nor --all, it waits for the removals that are under way.
    """
    if allocation is not None and everything:
        raise BadInput("give an id or --all, not both")
    if output is Format.JSON and not dry_run:
        raise BadInput("-o json goes with --dry-run")
    timeout_s, client = timeout_of(timeout), Client()
    if dry_run:
        preview = client.preview_collection(allocation, everything=everything)
        (say_json if output is Format.JSON else _show_preview)(preview)
        return
    collection = client.collect(allocation, everything=everything)
    if erased := collection.get("erased"):
        say(*(f"removed the archived log of {each}" for each in erased))
        return
    left = {row["id"]: row for row in collection["collecting"]}
    lost: set[str] = set()
    for rows, nodes in poll(lambda: (client.allocations(finished=True), client.nodes()), timeout_s):
        present = {row["id"] for row in rows}
        say(*(f"removed {_describe(left.pop(gone))}" for gone in list(left) if gone not in present))
        lost = {node["name"] for node in nodes if node["state"] == "lost"}
        if all(row["node"] in lost for row in left.values()):
            break
    if not collection["collecting"]:
        say("nothing to remove" if everything else "nothing is being removed")
    if collection["kept"] and allocation is None:
        say(f"{count_of(collection['kept'], 'finished allocation')} kept for now; --all removes them")
    if left:
        raise TrimtabError("\n".join(_why_left(row, lost, timeout_s) for row in left.values()))


def _show_preview(preview: CollectionPreview) -> None:
    going, staying = preview["going"], preview["staying"]
    rows = []
    for fate, verdicts in (("goes", going), ("stays", staying)):
        for verdict in verdicts:
            row, size = verdict["allocation"], verdict["size"]
            replica = f"{short_name(row['tenant'], row['workload'])}[{row['slot']}]"
            ended, held = age(row["finished_at"] or 0), None if size is None else format_size(size)
            rows.append((row["id"], replica, row["state"], row["node"], ended, held, fate, verdict["reason"]))
    if rows:
        say_table(("ID", "REPLICA", "STATE", "NODE", "ENDED", "SIZE", "FATE", "REASON"), rows)
    freed = format_size(sum(verdict["size"] or 0 for verdict in going))
    say(f"would remove {count_of(len(going), 'finished allocation')} ({freed}), and keep {len(staying)}")


def _why_left(allocation: AllocationRow, lost: set[str], timeout_s: float) -> str:
    node = allocation["node"]
    if node in lost:
        return f"{_describe(allocation)} stays until {node}, which is lost, returns or is removed"
    return f"{_describe(allocation)} is still there after {timeout_s:g}s; its removal goes on"


def audit(output: FormatOption = Format.TEXT) -> None:
    """Check that the cluster's recorded state is consistent, and matches what the nodes are running."""
    report = Client().audit()
    mismatches = report["mismatches"]
    checked = f"{count_of(report['allocations'], 'allocation')} on {count_of(report['nodes'], 'node')}"
    if output is Format.JSON:
        say_json(report)
    else:
        say(*mismatches or [f"clean: {checked}, at revision {report['revision']}"])
    if mismatches:
        raise TrimtabError(f"the audit of {checked} found {count_of(len(mismatches), 'problem')}")
