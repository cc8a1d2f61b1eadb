"""Runs and schedules, as the api lists them."""

from typing import Literal

from typing_extensions import TypedDict


class RunRow(TypedDict):
    id: str
    tenant: str
    workload: str
    state: Literal["queued", "running", "complete", "failed", "cancelled", "skipped"]
    # It was cancelled, and stays `running` until its processes have stopped.
    cancelling: bool
    trigger: Literal["dispatch", "schedule", "release"]
    # None until it starts, except for a release step.
    version: int | None
    parameters: dict[str, str]
    key: str | None
    reason: str
    code: str
    result: str | None
    exit_code: int | None
    # The end of a failure's log. None for a dispatch token.
    last_lines: str | None
    # It has left the history, and has lost its parameters, result and last lines.
    collected: bool
    trace_id: str | None
    trace_url: str | None
    scheduled_for: float | None
    created_at: float
    started_at: float | None
    finished_at: float | None
    # Its place in a listing, for `before`.
    cursor: str


class Dispatched(RunRow):
    # The run is that of an earlier request with this key, whose parameters may have been others.
    repeated: bool
    parameters_differ: bool


class ScheduleRow(TypedDict):
    tenant: str
    workload: str
    # In words.
    schedule: str
    suspended: bool
    next_at: float | None
