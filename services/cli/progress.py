"""Waiting for the cluster, through restarts of its api, and saying how it goes."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, TypeVar

import typer

from trimtab.client import Client
from trimtab.model.api.listings import OperationRow, PoolRow, WorkloadRow
from trimtab.model.errors import BadInput, TrimtabError, Unavailable, reported_as
from trimtab.model.terminal_text import shown_lines

from .terminal.output import complain, count_of, say, short_name

T = TypeVar("T")

TimeoutOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="How long to wait, such as 90s or 5m.  [default: 60s]")
]


class _Usual(float):
    """A timeout that nobody chose, and so gives way to a long copy."""


PatienceOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="How long to wait, such as 5m.  [default: no limit]")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Only show where replicas would go, and what data would be carried.")
]

WaitOption = Annotated[
    bool,
    typer.Option("--wait", help="Wait until every replica is healthy or complete, or one has failed."),
]

_DEFAULT_TIMEOUT_S = _Usual(60)
_RECENT_FAILURES = 10
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.03, 0.25
_FIGURES = re.compile(r"(?:[\d.]+(?:[KMGTP]?i?B|ms|[smh]))+\b")
_BETWEEN_FIGURES_S = 2.0

_Outcome = Literal["succeeded", "failed"] | None


class _Said(NamedTuple):
    line: str
    at: float


class _Progress(NamedTuple):
    line: str
    outcome: _Outcome
    # What `trimtab why` could say more about.
    subject: str = ""

    @property
    def with_pointer(self) -> str:
        return self.line + f" (`trimtab why {self.subject}` says more)" * bool(self.subject)


def seconds_of(duration: str, option: str) -> float:
    from trimtab.model.units import parse_duration

    with reported_as(BadInput, option, ValueError):
        return parse_duration(duration)


def timeout_of(timeout: str | None, wait: bool = True, default_s: float = _DEFAULT_TIMEOUT_S) -> float:
    if timeout is None:
        return default_s
    if not wait:
        raise BadInput("--timeout limits --wait; give both")
    return seconds_of(timeout, "--timeout")


def refuse_wait_for_dry_run(dry_run: bool, wait: bool) -> None:
    if dry_run and wait:
        raise BadInput("--dry-run changes nothing, so there is nothing to --wait for")


def poll(ask: Callable[[], T], timeout_s: float = math.inf) -> Iterator[T]:
    """One answer after another until the time is up. If the api is away just then, that is the error."""
    ends_at, pause_s, away = time.monotonic() + timeout_s, _FIRST_PAUSE_S, False
    while True:
        try:
            answer = ask()
        except Unavailable as error:
            if time.monotonic() >= ends_at:
                raise
            if not away:
                complain(f"{error} Trying again.".replace("; is the cluster up?", "."))
            away = True
        else:
            away = False
            yield answer
            if time.monotonic() >= ends_at:
                return
        time.sleep(max(0.0, min(pause_s, ends_at - time.monotonic())))
        pause_s = min(pause_s * 1.2, _LONGEST_PAUSE_S)


def _poll_past_transfers(
    client: Client, ask: Callable[[], T], timeout_s: float, concerns: Callable[[OperationRow], bool]
) -> Iterator[T]:
    """The usual timeout starts afresh while data that concerns the wait is on its way, or just was."""
    while True:
        began_at = time.time()
        yield from poll(ask, timeout_s)
        if not isinstance(timeout_s, _Usual) or not any(
            o.get("transfer") and o["kind"] != "backup" and (o["finished_at"] or math.inf) > began_at
            for o in filter(concerns, client.operations())
        ):
            return


def _of_workload(name: str, workload: WorkloadRow | None, version: int | None) -> _Progress:
    if not workload:
        return _Progress(f"{name} was deleted meanwhile", "failed")
    name = short_name(workload["tenant"], workload["name"])
    # An automatic rollback makes the next version.
    may_be_rolled_back = workload["status"] in ("rolled-back", "degraded") and workload["outcome"] == "failed"
    if version and workload["version"] > version + may_be_rolled_back:
        return _Progress(
            f"{name}: version {version} was superseded by version {workload['version']}", "failed"
        )
    if workload["status"] == "rolled-back":
        return _Progress(f"{name}: {workload['reason']}", workload["outcome"], name)
    behind = workload["status"] == "rolling" or workload["healthy"] > workload["up_to_date"]
    done, word = (
        (workload["complete"], "complete")
        if workload["type"] == "batch"
        else (workload["up_to_date"], "up to date" if behind else "healthy")
    )
    counted = f"{done} of {workload['desired']} {word}"
    if workload["type"] == "batch" and not workload["desired"] and workload["reason"]:
        counted = ""
    details = "; ".join(dict.fromkeys(filter(None, (counted, *workload["reason"].split("; ")))))
    on_trial = workload["status"] == "steady" and not workload["outcome"]
    status = "waiting out min_healthy" if on_trial else workload["status"]
    return _Progress(f"{name}: {status}, {details}", workload["outcome"], name)


def _of_pool(name: str, pool: PoolRow | None, version: int | None) -> _Progress:
    """Without a version, it is the pool's end that is awaited."""
    if not pool:
        return _Progress(f"pool {name}: deleted", "failed" if version else "succeeded")
    counts = {"joining": pool["joining"], "leaving": pool["leaving"], "to be replaced": pool["outdated"]}
    parts = [
        pool["status"],
        count_of(pool["size"], "node"),
        *(f"{n} {what}" for what, n in counts.items() if n),
    ]
    line = "; ".join(filter(None, (f"pool {name}: {', '.join(parts)}", pool["reason"])))
    if not version:
        kept = pool["status"] != "deleting"
        return (
            _Progress(f"pool {name} was applied again meanwhile", "failed") if kept else _Progress(line, None)
        )
    if pool["version"] > version:
        return _Progress(
            f"pool {name}: version {version} was superseded by version {pool['version']}", "failed"
        )
    if pool["status"] != "deleting" and pool["min"] <= pool["size"] <= pool["max"] and not pool["outdated"]:
        return _Progress(line, "succeeded")
    return _Progress(line, "failed" if pool["status"] in ("failing", "deleting") else None)


def wait_for(
    client: Client,
    timeout_s: float,
    workloads: Mapping[str, int | None] = {},
    pools: Mapping[str, int | None] = {},
) -> None:
    """Returns when all are as asked, at these versions. One that fails ends the wait at once."""

    def look() -> dict[str, _Progress]:
        rows = client.workloads(next(iter(workloads)) if len(workloads) == 1 else None) if workloads else []
        by_id = {f"{row['tenant']}/{row['name']}": row for row in rows}
        by_name = {row["name"]: row for row in client.pools()} if pools else {}
        seen = {name: _of_pool(name, by_name.get(name), version) for name, version in pools.items()} | {
            name: _of_workload(name, by_id.get(name), version) for name, version in workloads.items()
        }
        if any(outage["stale"] for outage in client.outages):
            # What has ended stays so, but what was running may have died unseen.
            ended = {
                *(pools.keys() - by_name),
                *(id for id, row in by_id.items() if row["status"] == "complete"),
            }
            for name in seen.keys() - ended:
                if seen[name].outcome == "succeeded":
                    seen[name] = _Progress(f"{seen[name].line}, when the nodes were last seen", None)
        return seen

    def concerns(operation: OperationRow) -> bool:
        is_drained = bool(pools) and operation["code"] == "draining"
        is_own = f"{operation['tenant']}/{operation['workload']}" in workloads
        return is_drained or is_own or operation["code"] == "makes_room"

    waiting = dict.fromkeys((*pools, *workloads), "")
    for now in _poll_past_transfers(client, look, timeout_s, concerns):
        if failed := [name for name in waiting if now[name].outcome == "failed"]:
            lines = [now[name].with_pointer for name in failed]
            for name in failed:
                lines += _of_release_step(client, name, workloads.get(name), now[name].line)
            raise TrimtabError("\n".join(lines))
        for name, said in list(waiting.items()):
            waiting[name] = now[name].line
            if waiting[name] != said:
                say(waiting[name])
            if now[name].outcome == "succeeded":
                del waiting[name]
        if not waiting:
            return
    raise _timed_out(
        client, *(f"timed out after {timeout_s:g}s: {now[name].with_pointer}" for name in waiting)
    )


def _of_release_step(client: Client, name: str, version: int | None, said: str) -> list[str]:
    """Its last lines if it failed, unless the workload's reason has them all."""
    with contextlib.suppress(TrimtabError):
        for run in client.runs(name, state="failed", limit=_RECENT_FAILURES) if version else ():
            if (run["trigger"], run["version"]) == ("release", version):
                lines = shown_lines(run["last_lines"] or "")
                shown = [] if all(line in said for line in lines) else [f"  | {line}" for line in lines]
                return [*shown, f"`trimtab logs {run['id']}` has the whole log of the release step"]
    return []


def _timed_out(client: Client, *lines: str) -> TrimtabError:
    return TrimtabError("\n".join((*lines, *(outage["reason"] for outage in client.outages))))


def _of_operation(operation: OperationRow) -> _Progress:
    heading = f"{operation['kind']} {operation['id']} {operation['state']}"
    line = ": ".join(filter(None, (heading, operation["progress"])))
    transfer = operation.get("transfer")
    subject = operation["id"] if transfer else ""
    if operation["state"] in ("failed", "skipped"):
        return _Progress(line, "failed", subject)
    if transfer and (replica := transfer["replica"]):
        state = replica["state"]
        line = (
            f"the data is in place; {replica['reason']}"
            if state == "starting"
            else f"{line}; {replica['reason']}"
        )
        outcome: _Outcome = None if state == "starting" else "failed" if state == "failed" else "succeeded"
        return _Progress(line, outcome, short_name(operation["tenant"], operation["workload"]))
    return _Progress(line, "succeeded" if operation["state"] == "done" else None, subject)


def _is_news(said: _Said | None, line: str) -> bool:
    """A long copy's figures change all the time, and must not flood a log."""
    if not said or _FIGURES.sub("", line) != _FIGURES.sub("", said.line):
        return True
    return line != said.line and time.monotonic() - said.at >= _BETWEEN_FIGURES_S


def wait_for_operations(client: Client, operations: Sequence[OperationRow], timeout_s: float) -> None:
    """Until all have ended, and restored slots are healthy. Several must be of one workload."""
    first, said, failures = operations[0], dict[str, _Said](), []
    waiting = {operation["id"]: _of_operation(operation) for operation in operations}
    name = f"{first['tenant']}/{first['workload']}" if operations[1:] else first["id"]
    for rows in poll(lambda: client.operations(name), timeout_s):
        found = {row["id"]: row for row in rows}
        for id in list(waiting):
            gone = _Progress(f"the record of operation {id} is no longer kept", "failed")
            now = waiting[id] = _of_operation(found[id]) if id in found else gone
            if now.outcome == "failed":
                failures.append(now.with_pointer)
            elif now.outcome or _is_news(said.get(id), now.line):
                said[id] = _Said(now.line, time.monotonic())
                say(now.line)
            if now.outcome:
                del waiting[id]
        if not waiting:
            break
    late = [f"timed out after {timeout_s:g}s, and it goes on: {each.line}" for each in waiting.values()]
    if late or failures:
        raise _timed_out(client, *failures, *late) if late else TrimtabError("\n".join(failures))
