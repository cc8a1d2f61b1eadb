"""The cluster as request handlers see it. They are all coroutines, because the view belongs to the loop."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Annotated, TypeVar

from fastapi import Depends, Header, Request

from trimtab.bus import subjects
from trimtab.changes.policy import Sample, TrafficSample
from trimtab.ledger.draft import Draft, Requester
from trimtab.ledger.view import View
from trimtab.model.api.explanations import TrafficSummary
from trimtab.model.errors import Unavailable
from trimtab.model.records import Record, Run, Workload
from trimtab.model.stats import LatestStats, Stats
from trimtab.model.wire import Message
from trimtab.runtime.process import wait_for_event
from trimtab.runtime.service import Runtime

from .edge_progress import EdgeProgress
from .pollers import Pollers
from .traffic import TrafficMeter

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_READ_PATIENCE_S = 0.5
_WRITE_PATIENCE_S = 2.0
_WRITES_AT_ONCE, _TURN_PATIENCE_S = 32, 30.0
# Stats are sent less often in a large fleet.
_STATS_FRESH_S = 60.0
# A view that replaces another has none of its listeners, so those who wait for a run look this often.
_LOOK_AGAIN_S = 3.0

# Set for each request once its token is known, so that no route can write without naming it.
REQUESTER: ContextVar[Requester] = ContextVar("requester")


class Cluster:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        # Timed by the monotonic clock.
        self._stats = LatestStats()
        self.pollers = Pollers(runtime)
        self.traffic, self.edges = TrafficMeter(), EdgeProgress()
        self.closing = False
        self.planning = asyncio.Lock()
        self._turns = asyncio.Semaphore(_WRITES_AT_ONCE)
        self._awaiting_run: dict[str, set[asyncio.Event]] = {}

    @property
    def view(self) -> View:
        return self.runtime.view

    @property
    def bus_urls(self) -> list[str]:
        """As agents and subscribers should dial them."""
        nats = self.runtime.settings.nats
        return [url.strip() for url in (nats.advertise or nats.url or "").split(",")]

    async def read(self) -> View:
        """A view with every earlier write, through any copy of the api. Without Redis, the last one known."""
        with contextlib.suppress(Unavailable):
            await self._catch_up(_READ_PATIENCE_S)
        return self.view

    async def write(self, change: Callable[[Draft], T]) -> T:
        await self.require_ledger()
        return await self.runtime.transact(change, REQUESTER.get())

    async def write_in_turn(self, change: Callable[[Draft], T]) -> T:
        """For writes that come by the thousand: all at once, they would use up their patience with Redis."""
        try:
            async with asyncio.timeout(_TURN_PATIENCE_S):
                await self._turns.acquire()
        except TimeoutError:
            raise Unavailable(f"the api is busy: this request had no turn in {_TURN_PATIENCE_S:g}s") from None
        try:
            return await self.write(change)
        finally:
            self._turns.release()

    async def require_ledger(self) -> None:
        """Fails quickly, and before anything is sent that could still take effect later."""
        await self._catch_up(_WRITE_PATIENCE_S)

    async def _catch_up(self, patience_s: float) -> None:
        try:
            async with asyncio.timeout(patience_s):
                await self.runtime.follower.catch_up()
        except TimeoutError:
            raise Unavailable(
                f"the ledger is not available: Redis did not answer in {patience_s:g}s"
            ) from None

    async def ask(
        self, node: str, topic: subjects.ToNode, asked: Message, reply: type[M], wait_s: float = 3.0
    ) -> M | None:
        """Its agent's answer, or None if none came."""
        with contextlib.suppress(Unavailable):
            return await self.runtime.bus.request(subjects.to_node(node, topic), asked, reply, wait_s)
        return None

    async def wait_beyond(self, revision: int, timeout_s: float) -> None:
        moved, wakers = asyncio.Event(), self.runtime.follower.wakers
        wakers.add(moved)
        try:
            if self.view.position.revision == revision and not self.closing:
                await wait_for_event(moved, timeout_s)
        finally:
            wakers.discard(moved)

    async def end_of(self, run: Run, timeout_s: float) -> Run:
        """The run once it has ended, or as it stands by then. Other changes wake nobody who waits here."""
        ended, ends_at = asyncio.Event(), time.monotonic() + timeout_s
        waiters = self._awaiting_run.setdefault(run.id, set())
        waiters.add(ended)
        try:
            while not (run.finished or self.closing) and (left_s := ends_at - time.monotonic()) > 0:
                if self._note_end not in self.view.listeners:
                    self.view.listeners.append(self._note_end)
                await wait_for_event(ended, min(left_s, _LOOK_AGAIN_S))
                run = self.view.runs.get(run.id, run)
            return run
        finally:
            waiters.discard(ended)
            if not waiters:
                del self._awaiting_run[run.id]

    def _note_end(self, old: Record | None, new: Record | None) -> None:
        if isinstance(new, Run) and new.finished:
            for waiter in self._awaiting_run.get(new.id, ()):
                waiter.set()

    def close(self) -> None:
        """Ends the long polls, which would hold up the shutdown."""
        self.closing = True
        for waker in self.runtime.follower.wakers.union(*self._awaiting_run.values()):
            waker.set()

    def receive(self, *samples: Sample) -> None:
        for sample in samples:
            self._stats.keep(time.monotonic(), sample.stats, sample.data)
        if len(self._stats) > len(nodes := self.view.nodes):
            self._stats.keep_only(nodes)

    def stats_of(self, node: str | None, *, once: bool = False) -> Stats | None:
        if not (known := self.view.nodes.get(node or "")) or known.state == "lost":
            return None
        heard_at = self._stats.heard_at(known.name)
        is_fresh = heard_at is not None and time.monotonic() - heard_at < _STATS_FRESH_S
        return self._stats.of(known.name, once=once) if is_fresh else None

    def receive_traffic(self, sample: TrafficSample) -> None:
        self.traffic.receive(self.view, sample.node, sample.traffic, time.monotonic())
        self.edges.hear(self.view, sample.node, sample.traffic.revision)

    def traffic_of(self, workload: Workload) -> TrafficSummary | None:
        return self.traffic.summary(self.view, workload, time.monotonic())

    def clock_ahead_s(self, node: str) -> float:
        """By how much its latest stats were dated ahead of this api's clock; 0 without any."""
        heard_at, stats = self._stats.heard_at(node), self._stats.of(node)
        if heard_at is None or not stats:
            return 0.0
        return stats.time + (time.monotonic() - heard_at) - time.time()


async def _cluster(request: Request) -> Cluster:
    cluster: Cluster = request.app.state.cluster
    return cluster


async def _cause(traceparent: Annotated[str, Header()] = "") -> str:
    return traceparent


TheCluster = Annotated[Cluster, Depends(_cluster)]
# The caller's trace, which the transaction continues.
Cause = Annotated[str, Depends(_cause)]
