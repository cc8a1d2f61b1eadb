"""Keeps a view current: from operation events while they are in order, and from Redis after any gap."""

import asyncio
import logging
import time

from nats.aio.msg import Msg

from ..bus import subjects
from ..bus.connection import Bus
from ..ledger import codec
from ..ledger.transaction import Entry, Ledger, LogGap
from ..ledger.view import View
from ..model.errors import Unavailable
from .process import wait_for_event

log = logging.getLogger(__name__)

# The last event before a silence can be lost too, and only asking Redis shows that.
_POLL_S = 1.0
# So long without catching up means that Redis is away.
SILENT_S = 3 * _POLL_S
_PAGE = 64


class Follower:
    def __init__(self, ledger: Ledger, bus: Bus, view: View) -> None:
        # Replaced by a new View whenever the log cannot bridge the gap.
        self.view = view
        # Each is set whenever the view moves.
        self.wakers: set[asyncio.Event] = set()
        # When it last caught up, on the monotonic clock, and whether an attempt has failed since.
        self.current_at_s, self.failing = time.monotonic(), False
        # Since when it has done so without a break.
        self.steady_since_s = self.current_at_s
        self._ledger, self._bus = ledger, bus
        self._parts: list[codec.Event] = []
        self._behind = asyncio.Event()
        self._catching_up = asyncio.Lock()
        # Attempts to catch up are numbered: the latest to begin, and the latest to succeed.
        self._begun = self._succeeded = 0

    async def run(self) -> None:
        await self._bus.subscribe(subjects.OPERATIONS, self._receive)
        self._bus.on_reconnect.append(self._behind.set)
        while True:
            try:
                await self.catch_up()
            except Unavailable as error:
                if not self.failing:
                    log.warning("%s", error)
                self.failing = True
            await wait_for_event(self._behind, _POLL_S)

    def offer(self, entry: Entry) -> bool:
        """Folds the entry if it is the next one. Says whether the view has now reached its revision."""
        if entry.follows(self.view.position):
            self.view.fold(entry)
            self._wake()
        return self.view.position.revision >= entry.position.revision

    async def catch_up(self) -> None:
        """Afterwards the view holds everything that was committed before the call."""
        too_early = self._begun
        async with self._catching_up:
            # One attempt serves all who were waiting when it began.
            if self._succeeded > too_early:
                return
            self._begun += 1
            try:
                while True:
                    entries = await self._ledger.entries_after(self.view.position, _PAGE)
                    for entry in entries:
                        self.offer(entry)
                    if len(entries) < _PAGE:
                        break
            except LogGap as gap:
                log.warning("%s; reading the whole ledger again", gap)
                self.view = View(await self._ledger.snapshot(with_counters=False))
                self._wake()
            self._succeeded = self._begun
            if self.failing or time.monotonic() - self.current_at_s > SILENT_S:
                self.steady_since_s = time.monotonic()
            self.current_at_s, self.failing = time.monotonic(), False

    def _wake(self) -> None:
        for waker in self.wakers:
            waker.set()

    async def _receive(self, raw: Msg) -> None:
        try:
            event = codec.load_event(raw.data)
        except ValueError as error:
            self._bus.skip(raw.subject, error)
            return
        if event.revision <= self.view.position.revision:
            return
        if event.part == 1:
            self._parts = []
        if event.part != len(self._parts) + 1 or (self._parts and self._parts[0].hash != event.hash):
            self._behind.set()
            return
        self._parts.append(event)
        if event.part == event.parts:
            parts, self._parts = self._parts, []
            try:
                reached = not codec.withholds(parts) and self.offer(codec.entry_of(parts))
            except ValueError as error:
                self._bus.skip(raw.subject, error)
                reached = False
            if not reached:
                self._behind.set()
