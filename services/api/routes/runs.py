"""Dispatching runs, reading and cancelling them, and suspending a schedule."""

import contextlib
import heapq
import time
from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field, StrictStr

from trimtab.changes import runs
from trimtab.ledger.draft import Draft
from trimtab.ledger.view import View
from trimtab.model.api.runs import Dispatched, RunRow, ScheduleRow
from trimtab.model.errors import BadInput, Denied, NotFound, reported_as
from trimtab.model.reasons import Why
from trimtab.model.records import Run, RunState, Workload
from trimtab.model.spec.jobs import MAX_PARAMETERS
from trimtab.model.strict import Strict
from trimtab.queries.runs import next_ticks, runs_of, turn_of

from ..cluster import Cause, Cluster, TheCluster
from ..http.access import Caller, TheCaller, needs
from ..rows import run_row

router = APIRouter()

_PAGE = 1000


class DispatchRequest(Strict):
    workload: str
    parameters: Annotated[dict[str, StrictStr], Field(max_length=MAX_PARAMETERS)] = {}
    key: StrictStr | None = Field(default=None, description="A key that was used before gives the same run.")
    request_id: Annotated[str, Field(pattern="^[A-Za-z0-9_-]{16,64}$")] | None = Field(
        default=None,
        description="Random. Without a key, it makes the request safe to repeat for ten minutes.",
    )


def _row(cluster: Cluster, caller: Caller, run: Run) -> RunRow:
    row = run_row(cluster, run)
    if caller.role == "dispatch":
        # It may read no log, and what a replica waits for can name nodes and other workloads.
        row["last_lines"], row["reason"] = None, run.reason
    return row


@router.post("/runs")
@needs("dispatch")
async def dispatch(
    asked: DispatchRequest, cluster: TheCluster, caller: TheCaller, cause: Cause
) -> Dispatched:
    """Queues one run of a batch workload. A full queue answers 429, with the `code` `queue_full`."""

    def change(draft: Draft) -> Dispatched:
        workload = caller.find_workload(draft.view, asked.workload)
        run, new = runs.dispatch(draft, workload, asked.parameters, asked.key, cause, asked.request_id)
        differ = not new and _parameters_differ(workload, run, asked.parameters)
        return {**_row(cluster, caller, run), "repeated": not new, "parameters_differ": differ}

    return await cluster.write_in_turn(change)


def _parameters_differ(workload: Workload, run: Run, given: dict[str, str]) -> bool:
    defaults = {name: each.default or "" for name, each in (workload.spec.parameters or {}).items()}
    return not run.key_kept_until and run.parameters != defaults | given


@router.get("/runs")
@needs("read-runs")
async def list_runs(
    cluster: TheCluster,
    caller: TheCaller,
    name: Annotated[str | None, Query(description="A workload, or a run's id.")] = None,
    state: RunState | None = None,
    limit: Annotated[int, Query(ge=1, le=_PAGE)] = _PAGE,
    before: Annotated[str | None, Query(description="The `cursor` of a run, to list older ones.")] = None,
) -> list[RunRow]:
    """The newest `limit` runs, oldest first."""
    found = (run for run in _named(await cluster.read(), caller, name) if state in (None, run.state))
    if before is not None:
        with reported_as(BadInput, "before: this is not the cursor of a run", ValueError):
            created_at, tick, id = before.split("_")
            end = float(created_at), float(tick), id
        found = (run for run in found if turn_of(run) < end)
    return [_row(cluster, caller, run) for run in reversed(heapq.nlargest(limit, found, key=turn_of))]


def _named(view: View, caller: Caller, name: str | None) -> Iterable[Run]:
    if name is None:
        return (run for run in view.runs.values() if caller.sees_run(run) and not run.key_kept_until)
    try:
        return runs_of(view, caller.find_workload(view, name).workload_id)
    except (NotFound, Denied):
        with contextlib.suppress(NotFound):
            return [caller.find_run(view, name)]
        raise


@router.get("/runs/{id}")
@needs("read-runs")
async def show_run(
    id: str, cluster: TheCluster, caller: TheCaller, wait: Annotated[float, Query(ge=0, le=60)] = 0
) -> RunRow:
    """With `wait`, it answers when the run has ended, or after that many seconds."""
    run = caller.find_run(await cluster.read(), id)
    if wait and not run.finished:
        run = await cluster.end_of(run, wait)
        if (token := caller.token) and token.id not in cluster.view.tokens:
            raise Denied("that token has been revoked")
    return _row(cluster, caller, run)


@router.post("/runs/{id}/cancel")
@needs("write")
async def cancel(id: str, cluster: TheCluster, caller: TheCaller, cause: Cause) -> RunRow:
    """A run that has started stays `running` until its processes have stopped."""
    who = f"token {caller.token.name or caller.token.id}" if caller.token else "an admin"

    def change(draft: Draft) -> RunRow:
        run = caller.find_run(draft.view, id)
        runs.cancel(draft, run, Why.run_cancelled(who=who), cause)
        return run_row(cluster, draft.view.runs[run.id])

    return await cluster.write(change)


async def _suspend(cluster: Cluster, caller: Caller, name: str, suspended: bool, cause: str) -> ScheduleRow:
    def change(draft: Draft) -> ScheduleRow:
        workload = caller.find_workload(draft.view, name)
        job = runs.suspend(draft, workload, suspended, cause)
        assert workload.spec.schedule
        return {
            "tenant": workload.tenant,
            "workload": workload.workload,
            "schedule": workload.spec.schedule.in_words(),
            "suspended": job.suspended,
            "next_at": next(iter(next_ticks(draft.view, workload, time.time(), 1)), None),
        }

    return await cluster.write(change)


@router.post("/workloads/{name:path}/suspend")
@needs("write")
async def suspend(name: str, cluster: TheCluster, caller: TheCaller, cause: Cause) -> ScheduleRow:
    """Its schedule makes no more runs. Runs that exist go on, and it can still be dispatched."""
    return await _suspend(cluster, caller, name, True, cause)


@router.post("/workloads/{name:path}/resume")
@needs("write")
async def resume(name: str, cluster: TheCluster, caller: TheCaller, cause: Cause) -> ScheduleRow:
    """Ticks that passed while it was suspended are not made up for."""
    return await _suspend(cluster, caller, name, False, cause)
