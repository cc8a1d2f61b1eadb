"""The recorder's service. It writes nothing to the ledger, and nothing waits for it."""

import asyncio
import contextlib
import time
from collections import deque
from functools import partial
from itertools import islice

from trimtab.changes.policy import Sample
from trimtab.ledger.interest import Interest
from trimtab.ledger.view import RECORD_TYPES
from trimtab.model.errors import Unavailable
from trimtab.model.records import Allocation, Node, Operation, Record, Workload
from trimtab.model.settings import Settings
from trimtab.runtime.process import retry, run_together, wait_for_event
from trimtab.runtime.service import Runtime, run_service
from trimtab.usage.layout import CURSOR, SHARDS

from .frame_store import FrameStore
from .marks import Marker, may_be_marked
from .note_store import NoteStore
from .tally import Step, Tally

# So much waits in memory while Redis is away.
_BACKLOG_S = 300
_RETRY_S = 1.0
# In a burst, marks are written together.
_MARKS_EVERY_S = 0.5
_PAGE = 64
_SWEEP_EVERY_S = 600
_INTEREST = Interest(frozenset(RECORD_TYPES) - {Allocation, Node, Operation, Workload}, running="seat")


class Recorder:
    """One term as the leader. A view that is replaced ends it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._view, self._settings = runtime, runtime.view, runtime.settings.history
        self._frames = FrameStore(runtime.ledger.primary, self._settings)
        self._notes = NoteStore(runtime.ledger.primary, self._settings)
        self._tally, self._marker = Tally(runtime.settings, time.time()), Marker(self._view)
        # Each with the revision up to which it has counted.
        self._unwritten = deque[tuple[Step, int]](maxlen=_BACKLOG_S // self._settings.step_s)
        # Revisions that may hold something to mark, ascending.
        self._unread = deque[int]()
        self._counted_to, self._cursor = 0, ""
        self._wake = asyncio.Event()

    async def run(self) -> None:
        runtime, view = self._runtime, self._view
        await retry(self._resume, Unavailable, _RETRY_S)
        async with contextlib.AsyncExitStack() as stack:
            view.listeners.append(self._hear_change)
            stack.callback(view.listeners.remove, self._hear_change)
            stack.push_async_callback(await runtime.watch_traffic(partial(self._tally.hear_traffic, view)))
            await run_together(
                runtime.watch_stats(self._hear_stats), self._keep_closing(), self._keep_writing()
            )

    def _hear_stats(self, samples: list[Sample]) -> None:
        for sample in samples:
            self._tally.hear(self._view, sample)

    async def _resume(self) -> None:
        """What happened while no recorder ran is marked too, as far back as the ledger's log goes."""
        async with self._runtime.ledger.primary.reached() as redis:
            self._cursor = (await redis.get(CURSOR) or b"").decode(errors="replace")
        head, (ledger, _, revision) = self._view.position, self._cursor.partition(" ")
        is_known = ledger == head.ledger and revision.isdecimal()
        last = min(int(revision), head.revision) if is_known else 0
        # Crashes of long ago must not be counted in this step.
        self._counted_to = last if self._cursor else head.revision
        oldest = max(last, head.revision - self._runtime.settings.ledger.log_length)
        self._unread.extend(range(oldest + 1, head.revision + 1))

    def _hear_change(self, old: Record | None, new: Record | None) -> None:
        # The view moves on only after its listeners have heard.
        revision = self._view.position.revision + 1
        if may_be_marked(old, new) and not (self._unread and self._unread[-1] == revision):
            self._unread.append(revision)
            self._wake.set()

    async def _keep_closing(self) -> None:
        step_s = self._settings.step_s
        while True:
            await asyncio.sleep(step_s - time.time() % step_s + 0.005)
            if self._tally.is_over(now := time.time()):
                read_to = self._unread[0] - 1 if self._unread else self._view.position.revision
                self._unwritten.append((self._tally.close(self._view, now), max(read_to, self._counted_to)))
                self._wake.set()

    async def _keep_writing(self) -> None:
        while True:
            await retry(self._write, Unavailable, _RETRY_S, warning="usage is not being recorded: %s")
            await asyncio.sleep(_MARKS_EVERY_S)
            await wait_for_event(self._wake, None)

    async def _write(self) -> None:
        while self._unread or self._unwritten:
            await self._runtime.confirm_lease()
            if self._unread:
                await self._mark()
            if self._unwritten:
                oldest = self._unwritten[0]
                await self._store(*oldest)
                if self._unwritten[0] is oldest:
                    self._unwritten.popleft()

    async def _mark(self) -> None:
        first = self._unread[0]
        last = min(first + _PAGE - 1, self._unread[-1])
        entries = await self._runtime.ledger.entries_between(first, last)
        # Those between them may be a burst's, which would be decoded for nothing.
        wanted = set(islice(self._unread, _PAGE))
        entries = [entry for entry in entries if entry.position.revision in wanted]
        found = [(entry.position.revision, each) for entry in entries for each in self._marker.read(entry)]
        await self._notes.add_marks(happened for _, happened in found)
        for revision, (mark, allocation, restarts) in found:
            if allocation and revision > self._counted_to:
                if restarts:
                    self._tally.count(self._view, allocation, "restarts", restarts)
                if mark.kind == "oom":
                    self._tally.count(self._view, allocation, "oom_kills", 1)
        while self._unread and self._unread[0] <= last:
            self._unread.popleft()

    async def _store(self, step: Step, revision: int) -> None:
        await self._notes.add_names(step.names, step.start)
        await self._frames.write(step.start, step.frames)
        if (cursor := f"{self._view.position.ledger} {revision}") != self._cursor:
            async with self._runtime.ledger.primary.reached() as redis:
                await redis.set(CURSOR, cursor)
            self._cursor = cursor
        if step.start % _SWEEP_EVERY_S == 0:
            # Marks stay for as long as the frames that they belong to, whatever the clock says.
            before = min(step.start - self._settings.retention, self._frames.oldest or step.start)
            await self._notes.sweep(step.start // _SWEEP_EVERY_S % SHARDS, before)
            self._marker.forget_what_has_gone(self._view)


async def serve(settings: Settings) -> None:
    await run_service(
        "recorder", settings, lambda runtime: runtime.lead(lambda _: Recorder(runtime).run()), _INTEREST
    )
