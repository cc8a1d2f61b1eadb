"""A service's own figures, which it sends to the api so that it needs no port of its own."""

import asyncio
import os
import socket
import time
from bisect import bisect_left
from collections.abc import Callable
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path

from nats.aio.msg import Msg

from ..bus import subjects
from ..bus.connection import Bus
from ..model.vitals import DECISION_BOUNDS_S, VITALS_INTERVAL_S, Vitals
from ..system.ticks import to_next_tick
from .process import wait_for_event

_VERSION = version("trimtab")


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class VitalsReporter:
    def __init__(self, service: str, bus: Bus, revision: Callable[[], int]) -> None:
        self.commits = self.refusals = self.unanswered = 0
        self._service, self._bus, self._revision = service, bus, revision
        self._process, self._version = f"{socket.gethostname()}:{os.getpid()}", _VERSION
        self._started_at = time.time()
        self._takes_lease = self._cut_off = False
        self._fencing_token: int | None = None
        # The last bucket has no bound.
        self._decisions, self._deciding_s = [0] * (len(DECISION_BOUNDS_S) + 1), 0.0
        self._due = asyncio.Event()

    def decided(self, took_s: float) -> None:
        self._decisions[bisect_left(DECISION_BOUNDS_S, took_s)] += 1
        self._deciding_s += took_s

    def leads(self, fencing_token: int | None) -> None:
        """None while it waits for the lease."""
        if not self._takes_lease or fencing_token != self._fencing_token:
            self._takes_lease, self._fencing_token = True, fencing_token
            self._due.set()

    def reached_ledger(self, reached: bool) -> None:
        if self._cut_off == reached:
            self._cut_off = not reached
            self._due.set()

    def read(self, leaving: bool = False) -> Vitals:
        return Vitals(
            service=self._service,
            process=self._process,
            version=self._version,
            started_at=self._started_at,
            leaving=leaving,
            takes_lease=self._takes_lease,
            fencing_token=self._fencing_token,
            cut_off=self._cut_off,
            revision=self._revision(),
            decisions_within=list(zip(DECISION_BOUNDS_S, accumulate(self._decisions), strict=False)),
            decisions=sum(self._decisions),
            deciding_s=self._deciding_s,
            commits=self.commits,
            refusals=self.refusals,
            unanswered=self.unanswered,
            malformed=self._bus.malformed,
            memory=_resident_bytes(),
            cpu_s=time.process_time(),
        )

    async def run(self) -> None:
        async def called(_: Msg) -> None:
            self._due.set()

        await self._bus.subscribe(subjects.ROLL_CALL, called)
        self._bus.on_reconnect.append(self._due.set)
        try:
            while True:
                await self._bus.send(subjects.VITALS, self.read())
                await wait_for_event(self._due, to_next_tick(VITALS_INTERVAL_S))
        finally:
            await self._bus.send(subjects.VITALS, self.read(leaving=True))
