"""Watching one run's health, from its start until it is found unhealthy."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from trimtab.runtime.process import wait_for_event

from . import pauses
from .checks import check_once
from .driver import Runner, Started
from .health import Standing, after_check, check_name, check_of, pause_s
from .listeners import OwnListeners
from .procfs import uptime_s
from .state import TaskRecord

log = logging.getLogger(__name__)

# Each telling is a write to the ledger, which an ordinary start should not cost.
_TELL_AFTER_S, _TELL_EVERY_S = 2.0, 10.0
_AGAIN_AFTER_A_PAUSE_S = 0.5


async def until_unhealthy(
    record: TaskRecord,
    runner: Runner,
    started: Started,
    spec_changed: asyncio.Event,
    tell: Callable[[bool, str], Awaitable[None]],
) -> None:
    """Tells whether the run is healthy, and if not what it waits for. Returns with `run.unhealthy` set."""
    run = record.run
    assert run and record.spec
    healthy = record.status.healthy and record.status.pid == started.pid
    standing, check = Standing(passed=run.passed or healthy), check_of(record.spec)
    waiting_for, tell_at_s, hindrance = "", _TELL_AFTER_S, ""
    passed_at_s, own_listeners = 0.0, OwnListeners(runner.pids, record.status.dir or "")

    def age_s() -> float:
        return pauses.elapsed_s(started.at_uptime_s)

    if not healthy and (check or age_s() < record.streak.probation_s):
        await tell(False, "")
    while True:
        if check_of(record.spec) != check:
            standing, check = Standing(passed=standing.passed), check_of(record.spec)
        error, wait_s = None, None
        if check is None:
            standing = Standing(passed=True)
        else:
            began_s = uptime_s()
            try:
                error = await check_once(check, runner, record, own_listeners)
            except OSError as trouble:
                if str(trouble) != hindrance:
                    log.warning("task %s: cannot check its health: %s", record.task.id, trouble)
                hindrance, wait_s = str(trouble), check.interval
            else:
                if check_of(record.spec) != check:
                    continue
                if error is None:
                    passed_at_s = began_s
                elif standing.passed and pauses.excuses(began_s, passed_at_s):
                    await wait_for_event(spec_changed, min(check.interval, _AGAIN_AFTER_A_PAUSE_S))
                    continue
                standing = after_check(standing, check, error, age_s())
                hindrance, wait_s = "", pause_s(standing, check, age_s())
        run.passed, run.unhealthy = standing.passed, run.unhealthy or standing.unhealthy
        if run.unhealthy:
            return
        if not healthy and standing.passed:
            if (probation_s := record.streak.probation_s - age_s()) > 0:
                wait_s = min(wait_s or probation_s, probation_s)
            elif not standing.failures:
                healthy = True
                # An empty reason would leave the ledger with the earlier one.
                await tell(True, "it is healthy now" if waiting_for else "")
        elif check and not healthy and (error or hindrance) != waiting_for and age_s() >= tell_at_s:
            waiting_for, tell_at_s = error or hindrance, age_s() + _TELL_EVERY_S
            await tell(False, f"waiting for its {check_name(check)}: {waiting_for}")
        await wait_for_event(spec_changed, wait_s)
