"""`trimtab events`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any

import typer

from trimtab.client import Client
from trimtab.model.actors import attribution
from trimtab.model.api.events import EventReach
from trimtab.model.errors import BadInput

from ..progress import poll
from ..terminal.output import Format, FormatOption, complain, moment, say, say_json, short_name
from ..times import period_of

_LONG_POLL_S = 20.0


def describe_event(event: Mapping[str, Any]) -> str:
    """An operation event as a line for people."""
    subject = short_name(event["tenant"], event["workload"])
    if event["slot"] is not None:
        subject += f"[{event['slot']}]"
    runs = [change["key"] for change in event.get("records", ()) if change["key"].startswith("run/")]
    if len(runs) == 1:
        subject += f" run {runs[0].removeprefix('run/')}"
    nodes = " -> ".join(dict.fromkeys(filter(None, (event["from"], event["to"]))))
    about = " ".join(filter(None, (subject, nodes)))
    said = ": ".join(filter(None, (about, event["reason"])))
    if who := attribution(event):
        said += f" (by {who})"
    return f"{moment(event['time'])}  {event['kind']:<8} {event['state']:<9}  {said}"


def _limits_met(reach: EventReach, since: float | None) -> Iterator[str]:
    """What the answer may lack."""
    log, journal, at = reach["log_since"], reach["journal_since"], reach["stopped_at"]
    if at is not None:
        why = {"tail": "there are more than --tail shows", "time": "the search took too long"}
        said = why.get(reach["stopped_by"] or "", "the answer grew too large")
        yield f"stopped short at {moment(at)}, as {said}; for earlier events add --until {at:.6f}"
    if log is None or (at or since or 0) < log:
        kept = [f"every event is kept since {moment(log)}" if log else "the ledger's log is empty"]
        if journal is not None and (log is None or journal < log):
            kept.append(f"users' own changes are kept since {moment(journal)}")
        yield "; ".join(kept)


def events(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A workload, a run or a node, even one that has gone."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only from then on: 90m (ago), 03:00, or ISO 8601.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only up to then.")] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Only what concerns this node.")] = None,
    actor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only what this token or service did.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing new events.")] = False,
    tail: Annotated[
        int, typer.Option(min=0, max=10_000, metavar="N", help="How many past events to show.")
    ] = 200,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show what happened in the cluster, who did it, and why.

    The JSON output is an array, or one object per line with --follow.
    """
    if follow and until is not None:
        raise BadInput("--follow shows events as they come, so it cannot be given with --until")
    start, end = period_of(since, until)
    ask = partial(Client().events, name=name, node=node, actor=actor, since=start, until=end)
    page = ask(tail=tail)
    is_a_search = any(given is not None for given in (name, node, actor, since, until))
    if is_a_search and "reach" not in page:
        raise BadInput("this cluster's api is of an earlier release, and cannot filter events")
    if tail and (reach := page.get("reach")) and (is_a_search or reach["stopped_by"] in ("time", "size")):
        for line in _limits_met(reach, start):
            complain(line)
    if tail and (actor or node) and not (page["events"] or follow):
        complain("no event matches; --actor and --node take whole names, in their own case")
    if output is Format.JSON and not follow:
        say_json(page["events"])
        return
    pages = poll(lambda: ask(page, wait_s=_LONG_POLL_S))
    while True:
        if page["gap"]:
            complain("some events are missing here: the ledger's log no longer holds them")
        if output is Format.JSON:
            for event in page["events"]:
                say_json(event, one_line=True)
        else:
            say(*map(describe_event, page["events"]))
        if not follow:
            return
        page = next(pages)
