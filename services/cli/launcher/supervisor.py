"""Keeping children running."""

import asyncio
import secrets
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from itertools import count, repeat

from trimtab.host.child import Child, Launch
from trimtab.host.console import say, warn
from trimtab.model.errors import TrimtabError
from trimtab.runtime.process import SEAT, cancel_all, run_together

from .hang_detection import Probe, until_hung
from .prefork import Preforked

# The first restart is at once. A child that then lasts `_STABLE_S` starts from the top again.
_DELAYS_S = (0, 0.25, 0.5, 1, 2, 5, 10)
_STABLE_S = 10.0
_ROTATE_EVERY_S = 10.0


class Supervisor:
    def __init__(self, *, restart: bool) -> None:
        self._restart = restart
        self._watchers: list[asyncio.Task[None]] = []
        # Until the cluster is ready, a child that fails would only fail again: the start is given up.
        self.ready = False
        self.start_failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start(
        self,
        child: Child,
        launch: Launch,
        removed: Callable[[], Awaitable[bool]] | None = None,
        *,
        spare: Preforked | None = None,
        probe: Probe | None = None,
        takes_lease: bool = False,
    ) -> None:
        """`removed` is asked after a clean exit, and says whether the child is meant to be gone."""
        launches = _in_one_seat(launch) if takes_lease else repeat(launch)
        child.start(launch := next(launches), spare)
        self._watchers.append(asyncio.create_task(self._watch(child, launch, launches, removed, probe)))

    async def stop_watching(self) -> None:
        await cancel_all(*self._watchers)

    async def _watch(
        self,
        child: Child,
        launch: Launch,
        later: Iterator[Launch],
        removed: Callable[[], Awaitable[bool]] | None,
        probe: Probe | None,
    ) -> None:
        quick_deaths = 0
        while True:
            started = time.monotonic()
            ending_a_hang = [self._end_if_hung(child, probe)] if probe and self._restart else []
            await run_together(_until_ended(child), *ending_a_hang)
            if not self.ready:
                # A node that was removed while it was down learns so, leaves, and then joins afresh.
                if not (removed and child.succeeded):
                    self._give_up(child, launch)
                    return
            elif removed and child.succeeded and await removed():
                say(f"{child.name} was removed from the cluster, and has left")
                child.forget()
                return
            elif not self._restart:
                warn(f"{child.how_it_ended()}; not restarting it (--no-restart)")
                return
            if time.monotonic() - started > _STABLE_S:
                quick_deaths = 0
            delay_s = _DELAYS_S[min(quick_deaths, len(_DELAYS_S) - 1)]
            quick_deaths += 1
            if self.ready:
                when = f" in {delay_s:g}s" if delay_s else ""
                warn(f"{child.how_it_ended()}; restarting it{when} (see {child.log})")
            await asyncio.sleep(delay_s)
            try:
                child.start(next(later))
            except TrimtabError as error:
                warn(str(error))

    async def _end_if_hung(self, child: Child, probe: Probe) -> None:
        await until_hung(child, probe)
        warn(f"{child.name} hangs; killing it")
        child.send(signal.SIGKILL)
        await child.ended()

    def _give_up(self, child: Child, launch: Launch) -> None:
        if not self.start_failure.done():
            message = f"{child.how_it_ended()} while the cluster was starting; {child.last_words()}"
            self.start_failure.set_exception(TrimtabError(f"{message}\n{launch.cure}".strip()))


def _in_one_seat(launch: Launch) -> Iterator[Launch]:
    """Each is started only when the one before has ended, and so may take its lease."""
    seat = secrets.token_hex(6)
    for start in count():
        yield replace(launch, environment={**launch.environment, SEAT: f"{seat}/{start}"})


async def _until_ended(child: Child) -> None:
    while not await child.ended(_ROTATE_EVERY_S):
        await asyncio.to_thread(child.rotate_log)
