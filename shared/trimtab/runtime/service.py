"""The runtime that every control-plane service shares: connections, the view, the lease, and commits."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from nats.aio.msg import Msg

from ..bus import subjects
from ..bus.batches import read_in_batches
from ..bus.connection import Bus
from ..changes.policy import Driver, Policy, Reading, Sample, TrafficSample
from ..ledger import codec
from ..ledger.draft import Draft, Requester
from ..ledger.in_redis import RedisLedger
from ..ledger.interest import EVERYTHING, Interest
from ..ledger.transaction import Deposed, Lease, Refused, Transaction
from ..ledger.view import View
from ..model.errors import BadInput, Conflict, Unavailable
from ..model.settings import Settings
from ..model.stats import decode_stats
from ..model.traffic import Traffic
from ..system.ticks import next_tick
from .follower import Follower, read_view
from .keys import ClusterKeys
from .process import holder_name, keep_beating, retry, run_together, wait_for_event
from .spans import LiveSource
from .tls import ca_file
from .tracing import Tracing
from .vitals import VitalsReporter

log = logging.getLogger(__name__)

T = TypeVar("T")
Work = Callable[["Runtime"], Coroutine[Any, Any, None]]
# Runs for ever, and hands each figure that it reads to the function that it is given.
Feed = Callable[["Runtime", Callable[[Reading], None]], Coroutine[Any, Any, None]]

RETRY_S = 0.25
_ATTEMPTS = 30
_SWEEP_S = 60.0
# A little over the interval, so that what a policy does once a second is due at every batch.
_STATS_REST = 1.02


class Runtime:
    def __init__(
        self, name: str, settings: Settings, keys: ClusterKeys, ledger: RedisLedger, bus: Bus, view: View
    ) -> None:
        self.name, self.settings, self.keys, self.ledger, self.bus = name, settings, keys, ledger, bus
        self.tracing = Tracing(name)
        self.follower = Follower(ledger, bus, view)
        self.meter = VitalsReporter(name, bus, lambda: self.view.position.revision)
        self._lease: Lease | None = None
        self._renewal_s = settings.ledger.lease / 3

    @property
    def view(self) -> View:
        """Read it anew after every await: it is replaced when the ledger has to be read again."""
        return self.follower.view

    async def commit(self, transaction: Transaction, source: LiveSource) -> None:
        """Afterwards the view holds the transaction or, if it is Refused, whatever stood in its way."""
        sent_ns, seen = time.time_ns(), self.view.position.revision
        try:
            position, stored = await self.ledger.commit_entry(transaction, self._lease)
        except (Refused, Unavailable) as error:
            source.end(transaction, sent_ns, None, error)
            if isinstance(error, Refused):
                self.meter.refusals += 1
                await self.follower.catch_up()
            else:
                self.meter.unanswered += 1
            raise
        self.meter.commits += 1
        entry = transaction.entry_at(position)
        await self.bus.send_encoded(subjects.COMMITS, codec.announcement(entry, stored))
        # Lets it go out before the work that follows.
        await asyncio.sleep(0)
        source.end(transaction, sent_ns, position.revision, None)
        # A revision that the view had already passed means that the ledger has gone back.
        if position.revision <= seen or not self.follower.offer(entry):
            await self.follower.catch_up()

    async def transact(self, change: Callable[[Draft], T], by: Requester | None = None) -> T:
        """Commits what the pure function `change` drafts, running it again whenever it loses a race."""
        for attempt in range(_ATTEMPTS):
            source, began_s = LiveSource(self.tracing), time.perf_counter()
            with Draft(self.view, time.time(), self.name, source, by) as draft:
                result = change(draft)
            if draft.transactions:
                self.meter.decided(time.perf_counter() - began_s)
            try:
                for transaction in draft.transactions:
                    await self.commit(transaction, source)
            except Deposed:
                raise
            except Refused as refusal:
                log.debug("refused, so deciding again: %s", refusal)
                await asyncio.sleep(random.uniform(0, 0.002 * attempt))
            else:
                return result
        raise Conflict("the cluster kept changing under this request; try again")

    async def watch_stats(self, receive: Callable[[list[Sample]], None]) -> None:
        """Runs for ever, and hands over what has come about once a second."""
        rest_s = _STATS_REST * min(self.settings.registrar.stats_interval, 1.0)

        def take(batch: list[Msg]) -> None:
            now, samples = time.time(), []
            for raw in batch:
                try:
                    if (data := self.bus.whole(raw)) is not None:
                        stats = decode_stats(subjects.node_of(raw.subject), data)
                        # The node's clock is believed only as to when in the rest they came.
                        samples.append(Sample(min(max(stats.time, now - rest_s), now), stats, data))
                except ValueError as error:
                    self.bus.skip(raw.subject, error)
            if samples:
                receive(samples)

        await read_in_batches(self.bus, subjects.STATS, rest_s, take)

    async def watch_traffic(self, receive: Callable[[TrafficSample], None]) -> Callable[[], Awaitable[None]]:
        """What the nodes' proxies carry. Returns the function that ends the watch."""

        async def handle(raw: Msg) -> None:
            if traffic := self.bus.read(raw, Traffic):
                receive(TrafficSample(time.time(), subjects.node_of(raw.subject), traffic))

        return await self.bus.subscribe(subjects.TRAFFIC, handle)

    async def lead(self, work: Work) -> None:
        """Runs `work` whenever this copy holds the service's lease, from its start each time."""
        holder, standing_by = holder_name(), False
        try:
            while True:
                self.meter.leads(None)
                with contextlib.suppress(Unavailable, Deposed):
                    if lease := await self._acquire(holder):
                        self._lease, standing_by = lease, False
                        await self.follower.catch_up()
                        log.info("leading, with fencing token %d", lease.token)
                        self.meter.leads(lease.token)
                        await run_together(work(self), self._keep(lease), self._until_view_is_replaced())
                    elif not standing_by:
                        standing_by = True
                        log.info("standing by, since another copy leads")
                await asyncio.sleep(RETRY_S)
        finally:
            if self._lease:
                with contextlib.suppress(Unavailable, TimeoutError):
                    await asyncio.wait_for(self.ledger.release(self._lease), 1)

    async def confirm_lease(self) -> None:
        """For acts outside the ledger, which no commit fences. Waits for Redis, and may raise Deposed."""
        lease = self._lease
        if not lease or await retry(lambda: self._acquire(lease.holder), Unavailable, RETRY_S) != lease:
            raise Deposed("another copy has taken over")

    async def _acquire(self, holder: str) -> Lease | None:
        """It is a write that even an idle service makes, so it shows whether a commit could be made."""
        try:
            lease, head = await self.ledger.acquire_at(self.name, holder, self.settings.ledger.lease)
        except Unavailable:
            self.meter.reached_ledger(False)
            raise
        self.meter.reached_ledger(True)
        self.follower.saw_head(head, self._renewal_s if lease else RETRY_S)
        return lease

    async def _keep(self, lease: Lease) -> None:
        """Returns when the lease is lost. While Redis is away nobody else can take it, so work goes on."""
        while True:
            await next_tick(self._renewal_s)
            with contextlib.suppress(Unavailable):
                if await self._acquire(lease.holder) != lease:
                    log.warning("another copy has taken over")
                    return

    async def _until_view_is_replaced(self) -> None:
        view, moved = self.view, asyncio.Event()
        self.follower.wakers.add(moved)
        try:
            while self.view is view:
                await wait_for_event(moved, None)
        finally:
            self.follower.wakers.discard(moved)


async def run_service(name: str, settings: Settings, work: Work, interest: Interest = EVERYTHING) -> None:
    """Connects, waiting for Redis and NATS as long as it takes, and runs `work` beside a current view."""
    await run_together(_serve(name, settings, work, interest), keep_beating())


async def _serve(name: str, settings: Settings, work: Work, interest: Interest) -> None:
    keys = ClusterKeys.open(settings.cluster.keys)
    if not settings.nats.url:
        raise BadInput("set nats.url (TRIMTAB_NATS__URL) to the address of the bus")
    ca = ca_file(settings)
    ledger = RedisLedger.from_settings(settings, keys.redis_password, ca)
    bus = Bus(name, on_ticks=True)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(ledger.close)
        await bus.connect(settings.nats.url.split(","), keys.service_credentials, ca)
        stack.push_async_callback(bus.close)
        read = partial(read_view, ledger, interest)
        # No variable may hold the view, which is replaced after a gap.
        runtime = Runtime(
            name, settings, keys, ledger, bus, await retry(read, Unavailable, RETRY_S, warning="%s")
        )
        stack.callback(runtime.tracing.close)
        await run_together(runtime.follower.run(), work(runtime), runtime.meter.run(), _until_thrown_out(bus))


async def _until_thrown_out(bus: Bus) -> None:
    """After most errors that a server sends, the client stays closed. A supervisor then starts a new one."""
    while not bus.client.is_closed:
        await next_tick(1)
    raise Unavailable(f"NATS has closed the connection for good: {bus.client.last_error}")


async def run_policy(name: str, policy: type[Policy], settings: Settings) -> None:
    async def lead(runtime: Runtime) -> None:
        await runtime.lead(lambda _: drive(runtime, policy(settings)))

    await run_service(name, settings, lead, policy.interest)


async def drive(runtime: Runtime, policy: Policy, *feeds: Feed) -> None:
    """Has the policy decide whenever there is news, and commits what it decides."""
    driver, wake = Driver(runtime.name, policy, runtime.view), asyncio.Event()

    def receive(samples: list[Sample]) -> None:
        driver.news.samples += samples
        wake.set()

    def count(sample: TrafficSample) -> None:
        driver.news.traffic.append(sample)
        wake.set()

    def hear(reading: Reading) -> None:
        driver.news.readings.append(reading)
        wake.set()

    async with contextlib.AsyncExitStack() as stack:
        stack.callback(driver.close)
        runtime.follower.wakers.add(wake)
        stack.callback(runtime.follower.wakers.discard, wake)
        if policy.reads_traffic:
            stack.push_async_callback(await runtime.watch_traffic(count))
        loops = [_keep_deciding(runtime, driver, wake), *(feed(runtime, hear) for feed in feeds)]
        if policy.reads_stats:
            loops.append(_watch_stats_while_needed(runtime, policy, receive))
        await run_together(*loops)


async def _watch_stats_while_needed(
    runtime: Runtime, policy: Policy, receive: Callable[[list[Sample]], None]
) -> None:
    moved, needless = asyncio.Event(), asyncio.Event()

    def take(samples: list[Sample]) -> None:
        receive(samples)
        if not policy.needs_stats(runtime.view):
            needless.set()

    while True:
        runtime.follower.wakers.add(moved)
        try:
            while not policy.needs_stats(runtime.view):
                await wait_for_event(moved, None)
        finally:
            runtime.follower.wakers.discard(moved)
        await run_together(runtime.watch_stats(take), wait_for_event(needless, None))


async def _keep_deciding(runtime: Runtime, driver: Driver, wake: asyncio.Event) -> None:
    # Services start together, and should not all sweep at the same moment.
    sweep_at = time.monotonic() + _SWEEP_S * random.uniform(0.5, 1)
    while True:
        if time.monotonic() >= sweep_at:
            driver.news.sweep, sweep_at = True, time.monotonic() + _SWEEP_S
        if driver.has_work(time.time()):
            await _decide_once(runtime, driver)
            continue
        due_in_s = (driver.policy.agenda.next_at or float("inf")) - time.time()
        await wait_for_event(wake, max(0.001, min(due_in_s, sweep_at - time.monotonic())))


async def _decide_once(runtime: Runtime, driver: Driver) -> None:
    source = LiveSource(runtime.tracing, follows_events=True)
    seen, began_s = driver.view.position, time.perf_counter()
    transactions = driver.decide(time.time(), source)
    runtime.meter.decided(time.perf_counter() - began_s)
    # Yields even when nothing was decided, so that a busy policy cannot starve its lease.
    pause_s = 0.0
    for number, transaction in enumerate(transactions):
        try:
            await runtime.commit(transaction, source)
        except Deposed:
            raise
        except Refused as refusal:
            driver.refused(transaction)
            if driver.view.position == seen:
                log.error("a decision was refused though nothing had changed: %s", refusal)
                pause_s = 1.0
        except Unavailable:
            for unsent in transactions[number:]:
                driver.refused(unsent)
            pause_s = RETRY_S
            break
    await asyncio.sleep(pause_s)
