"""Being a service's process: its logging, its event loop, and a clean end on a signal."""

import asyncio
import contextlib
import gc
import logging
import os
import secrets
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import uvloop

from ..model.settings import Settings
from ..system.ticks import next_tick
from .logs import formatter

log = logging.getLogger(__name__)

T = TypeVar("T")

# The variable in which a supervisor names a file for the service to keep touching.
BEAT_FILE = "TRIMTAB_BEAT_FILE"
# The one in which it gives the service a seat and counts its starts there, as HEX/NUMBER.
SEAT = "TRIMTAB_SEAT"
_BEAT_S = 1.0
_CANCEL_AGAIN_S = 3.0
_REST_PER_WORK = 9


def configure_logging(service: str, settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(service, settings.log.format))
    logging.basicConfig(level=settings.log.level.upper(), handlers=[handler], force=True)
    logging.getLogger("httpx").setLevel(logging.WARNING)


def run_until_signalled(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main`, and cancels it on SIGTERM or SIGINT so that its clean-up runs."""

    async def guarded() -> None:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    # What has been loaded stays, so no collection need search it.
    gc.freeze()
    uvloop.run(guarded())


def holder_name() -> str:
    """For a lease. With a seat, it need not wait for that of its dead predecessor to lapse."""
    seat, own = os.environ.get(SEAT), secrets.token_hex(6)
    return f"{seat}/{own}" if seat else own


async def keep_beating() -> None:
    """Shows a supervisor that the event loop runs. Never returns."""
    while path := os.environ.get(BEAT_FILE):
        with contextlib.suppress(OSError):
            os.utime(path)
        await next_tick(_BEAT_S)
    await asyncio.Event().wait()


async def run_together(*loops: Awaitable[object]) -> None:
    """Runs until the first of them ends, cancels the others, and passes on the first one's error."""
    tasks = [asyncio.ensure_future(loop) for loop in loops]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        await cancel_all(*tasks)


async def cancel_all(*tasks: asyncio.Future[Any]) -> None:
    """Returns once they have ended, whatever they raise."""
    # More than once, because a client library can swallow a cancellation that meets a timeout.
    while unfinished := [task for task in tasks if task.cancel()]:
        await asyncio.wait(unfinished, timeout=_CANCEL_AGAIN_S)
    await asyncio.gather(*tasks, return_exceptions=True)


async def wait_for_event(event: asyncio.Event, timeout_s: float | None) -> bool:
    """Waits until the event is set or the time is up, and clears it. Says whether it was set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set


async def retry(
    call: Callable[[], Awaitable[T]],
    errors: type[Exception] | tuple[type[Exception], ...],
    pause_s: float,
    *,
    as_long_as: Callable[[], bool] = lambda: True,
    warning: str = "",
) -> T:
    """Calls until it raises none of `errors`. Once `as_long_as` is false, the last error is passed on.

    `warning` is logged with the error for its `%s`, whenever that differs from the one before.
    """
    said = None
    while True:
        try:
            return await call()
        except errors as error:
            if not as_long_as():
                raise
            if str(error) != said:
                said = str(error)
                log.log(logging.WARNING if warning else logging.DEBUG, warning or "trying again: %s", said)
        await asyncio.sleep(pause_s)


async def rest_after(began: float, longest_s: float) -> None:
    """After a round of a burst, so that the next round takes in many changes at the cost of one."""
    await asyncio.sleep(min(_REST_PER_WORK * (time.monotonic() - began), longest_s))


async def wait_for_turn(event: asyncio.Event, timeout_s: float | None) -> None:
    """`wait_for_event` for a loop that may have work at once. It always lets other tasks run."""
    if timeout_s == 0 or event.is_set():
        await asyncio.sleep(0)
        event.clear()
    else:
        await wait_for_event(event, timeout_s and max(timeout_s, 0.001))
