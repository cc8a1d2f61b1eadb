"""Dispatching and following runs, and their schedules."""

import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, cast

from ...model.api.runs import Dispatched, RunRow, ScheduleRow
from ...model.errors import BadInput, Unavailable
from .base import Requests, segment

_LONG_POLL_S = 30.0
# The api may keep one of many dispatches waiting for 30 s.
_DISPATCH_S = 40.0
_RUNS_A_PAGE = 1000
# The api recognises a repeated request for twice as long.
_LONGEST_RETRY_S = 300.0


def _insist(ask: Callable[[], Any], until: float) -> Any:
    """Asks again while the api is away or over its rate limit, until that time on the monotonic clock."""
    pause_s = 0.05
    while True:
        try:
            return ask()
        except Unavailable:
            if time.monotonic() + pause_s >= until:
                raise
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 1.0)


class RunRequests(Requests):
    def dispatch(
        self,
        workload: str,
        parameters: Mapping[str, str] | None = None,
        *,
        key: str | None = None,
        retry_s: float = 30.0,
    ) -> Dispatched:
        """Queues one run of a batch workload. A `key` that was used before gives the earlier run.

        While the api is away or over its rate limit, the request is repeated for `retry_s` (300 at most),
        which never makes a second run. A full queue raises QueueFull at once.
        """
        for name, value in (*(parameters or {}).items(), ("key", key or "")):
            if not isinstance(value, str):
                raise BadInput(f"{name} must be a string, not {type(value).__name__}: convert it with str()")
        body = {"workload": workload, "parameters": dict(parameters or {}), "key": key}
        body["request_id"], until = os.urandom(16).hex(), time.monotonic() + min(retry_s, _LONGEST_RETRY_S)
        return cast(
            Dispatched, _insist(lambda: self._call("POST", "runs", body=body, timeout_s=_DISPATCH_S), until)
        )

    def run(self, run: str) -> RunRow:
        return cast(RunRow, self._call("GET", f"runs/{segment(run)}"))

    def wait_for_run(self, run: str, timeout_s: float = math.inf) -> RunRow:
        """The run once it has ended, however that was, or as it stands after `timeout_s`: check its `state`.

        It waits through restarts of the api.
        """
        path, ends_at = f"runs/{segment(run)}", time.monotonic() + timeout_s

        def ask() -> Any:
            wait_s = round(max(0.0, min(_LONG_POLL_S, ends_at - time.monotonic())), 3)
            return self._call("GET", path, {"wait": wait_s}, timeout_s=wait_s + 15)

        while True:
            row: RunRow = _insist(ask, ends_at)
            if row["finished_at"] is not None or time.monotonic() >= ends_at:
                return row

    def runs(
        self, name: str | None = None, *, state: str | None = None, limit: int | None = None
    ) -> list[RunRow]:
        """A workload's, or the one with that id. Oldest first; with `limit`, only so many of the newest."""
        rows: list[RunRow] = []
        while limit is None or len(rows) < limit:
            size = _RUNS_A_PAGE if limit is None else min(_RUNS_A_PAGE, limit - len(rows))
            before = rows[0]["cursor"] if rows else None
            page = self._call("GET", "runs", {"name": name, "state": state, "limit": size, "before": before})
            rows[:0] = page
            if len(page) < size:
                break
        return rows

    def cancel(self, run: str) -> RunRow:
        """One that has started stays `running` until its processes have stopped."""
        return cast(RunRow, self._call("POST", f"runs/{segment(run)}/cancel"))

    def suspend(self, workload: str) -> ScheduleRow:
        """Its schedule makes no runs until `resume`. It can still be dispatched."""
        return cast(ScheduleRow, self._call("POST", f"workloads/{segment(workload)}/suspend"))

    def resume(self, workload: str) -> ScheduleRow:
        return cast(ScheduleRow, self._call("POST", f"workloads/{segment(workload)}/resume"))
