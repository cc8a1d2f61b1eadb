"""Keeps a view current: from what writers announce on the bus, and from Redis after any gap."""

import asyncio
import logging
import time
from collections.abc import Callable

from nats.aio.msg import Msg

from ..bus import subjects
from ..bus.connection import Bus
from ..ledger import codec
from ..ledger.in_redis import RedisLedger
from ..ledger.interest import Interest
from ..ledger.transaction import Entry, LogGap, Snapshot
from ..ledger.view import View
from ..model.errors import Unavailable
from ..model.messages import Position
from ..system.ticks import to_next_tick
from .process import wait_for_event

log = logging.getLogger(__name__)

# The last announcement before a silence can be lost too, and only asking Redis shows that.
_POLL_S = 1.0
# So long without catching up means that Redis is away.
SILENT_S = 3 * _POLL_S
_PAGE = 64
# Each writer announces its own commits, so one may overtake another's. So many wait, and for so long.
_MOST_EARLY, _OVERTAKEN_S = 256, 0.05


async def read_view(ledger: RedisLedger, interest: Interest) -> View:
    """Reads the records in parts while others write, and then the log of what they wrote meanwhile."""
    view = View(Snapshot(await ledger.head(), [], {}, {}), interest)
    async for part in ledger.parts():
        view.load(part)
    try:
        while entries := await ledger.entries_after(view.position, _PAGE):
            for entry in entries:
                view.fold(entry)
            if len(entries) < _PAGE:
                break
    except LogGap:
        raise Unavailable("the ledger changed its history while it was being read") from None
    return view


class Follower:
    def __init__(self, ledger: RedisLedger, bus: Bus, view: View) -> None:
        # Replaced by a new View whenever the log cannot bridge the gap.
        self.view = view
        # Each is set whenever the view moves.
        self.wakers: set[asyncio.Event] = set()
        # Each is given every entry that the view takes in.
        self.readers: list[Callable[[Entry], None]] = []
        # When it last caught up, on the monotonic clock, and whether an attempt has failed since.
        self.current_at_s, self.failing = time.monotonic(), False
        # Since when it has done so without a break.
        self.steady_since_s = self.current_at_s
        self._ledger, self._bus = ledger, bus
        # By revision.
        self._early: dict[int, Entry] = {}
        self._gap_timer: asyncio.TimerHandle | None = None
        self._behind = asyncio.Event()
        self._catching_up = asyncio.Lock()
        # Attempts to catch up are numbered: the latest to begin, and the latest to succeed.
        self._begun = self._succeeded = 0
        # Until then, somebody else asks Redis for the head.
        self._told_until_s = 0.0

    async def run(self) -> None:
        await self._bus.subscribe(subjects.COMMITS, self._receive)
        self._bus.on_reconnect.append(self._behind.set)
        while True:
            try:
                await self.catch_up()
            except Unavailable as error:
                if not self.failing:
                    log.warning("%s", error)
                self.failing = True
            while not await wait_for_event(self._behind, to_next_tick(_POLL_S)):
                if time.monotonic() >= self._told_until_s:
                    break

    def saw_head(self, head: Position | None, again_in_s: float) -> None:
        """Whoever gets the head with another answer, and does so often enough, saves it from asking."""
        if self.failing or head != self.view.position:
            self._behind.set()
            return
        self._note_current()
        if again_in_s <= _POLL_S:
            self._told_until_s = self.current_at_s + 1.5 * again_in_s

    def offer(self, entry: Entry) -> bool:
        """Folds the entry now or in its turn. Says whether the view has reached its revision."""
        view, revision = self.view, entry.position.revision
        if revision > view.position.revision + 1:
            if len(self._early) < _MOST_EARLY:
                self._early[revision] = entry
            return False
        # The one that waits may be its own transaction, which need not be decoded.
        held = self._early.pop(revision, None)
        following: Entry | None = held if held and held.position == entry.position else entry
        while following and following.follows(view.position):
            view.fold(following)
            for reader in self.readers:
                reader(following)
            self._wake()
            following = self._early.pop(view.position.revision + 1, None)
        return view.position.revision >= revision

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
                self.view = await read_view(self._ledger, self.view.interest)
                self._early.clear()
                self._wake()
            self._succeeded = self._begun
            self._note_current()

    def _note_current(self) -> None:
        if self.failing or time.monotonic() - self.current_at_s > SILENT_S:
            self.steady_since_s = time.monotonic()
        self.current_at_s, self.failing = time.monotonic(), False

    def _wake(self) -> None:
        for waker in self.wakers:
            waker.set()

    async def _receive(self, raw: Msg) -> None:
        try:
            position, stored = codec.read_announcement(raw.data)
            if position.ledger != self.view.position.ledger:
                self._behind.set()
            elif position.revision <= self.view.position.revision or position.revision in self._early:
                return
            elif not stored:
                self._behind.set()
            elif not self.offer(codec.load_entry(position, stored)) and not self._gap_timer:
                self._gap_timer = asyncio.get_running_loop().call_later(_OVERTAKEN_S, self._look_at_gap)
        except ValueError as error:
            self._bus.skip(raw.subject, error)

    def _look_at_gap(self) -> None:
        self._gap_timer = None
        if self._early:
            self._early.clear()
            self._behind.set()
