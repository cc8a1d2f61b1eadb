"""Publishes the ledger's log, in order, as operation events. JetStream keeps them for durable subscribers."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import deque

import nats.errors
from nats.aio.msg import Msg
from nats.js.api import DiscardPolicy, PubAck, StorageType, StreamConfig
from nats.js.errors import APIError, NotFoundError
from opentelemetry.trace import SpanKind

from trimtab.bus import subjects
from trimtab.bus.streams import ensure_stream, store_pulse
from trimtab.ledger import codec
from trimtab.ledger.transaction import Entry, LogGap
from trimtab.model.errors import Unavailable
from trimtab.model.messages import Position
from trimtab.model.pulse import PulseReply
from trimtab.runtime.process import wait_for_event
from trimtab.runtime.service import RETRY_S, Runtime
from trimtab.runtime.tracing import messaging

log = logging.getLogger(__name__)

_STREAM = StreamConfig(
    name=subjects.STREAM,
    subjects=[subjects.OPERATIONS],
    storage=StorageType.FILE,
    discard=DiscardPolicy.OLD,
    max_bytes=512 * 2**20,
    max_msgs=200_000,
)
# The pulses' own stream is brought to `nats.replicas` at one pulse in so many.
_PULSES_A_LOOK = 8
_PAGE = 32
# Of the entries that the view has taken in. If it is further behind, it reads them from Redis.
_HELD = 64
_ANSWER_S = 2.0
_CATCH_UP_S = 1.0
_AWAITED_TOGETHER = 128


def _words(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "NATS does not answer for it"
    if isinstance(error, APIError):
        return error.description or "NATS has turned JetStream off, as it does when its disk is full"
    return str(error) or type(error).__name__


class Publisher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._stream = runtime.bus.client.jetstream(timeout=_ANSWER_S)
        self._published: Position | None = None
        # The stream's number for the latest event that it is known to hold.
        self._sequence = 0
        self._pulses = itertools.count()
        self._reconnected = False
        self._complaint = ""
        self._held: deque[Entry] = deque(maxlen=_HELD)
        self._news = asyncio.Event()

    async def run(self) -> None:
        unsubscribe = await self._runtime.bus.subscribe(subjects.PULSE, self._answer_pulse)
        self._runtime.bus.on_reconnect.append(self._doubt_stream)
        self._runtime.follower.readers.append(self._hold)
        try:
            while True:
                try:
                    await self._publish()
                except LogGap as gap:
                    log.warning("%s; publishing goes on from what it holds", gap)
                    self._published = None
                except (Unavailable, OSError, nats.errors.Error) as error:
                    if self._complaint != (complaint := _words(error)):
                        log.warning("publishing waits: %s", complaint)
                    self._complaint = complaint
                await asyncio.sleep(RETRY_S)
        finally:
            self._runtime.bus.on_reconnect.remove(self._doubt_stream)
            self._runtime.follower.readers.remove(self._hold)
            await unsubscribe()

    async def let_catch_up(self) -> None:
        """Waits a moment if it is so far behind that the log might drop what it has yet to publish."""
        deadline, most = time.monotonic() + _CATCH_UP_S, self._runtime.settings.ledger.log_length // 4
        while self._published and time.monotonic() < deadline and not self._complaint:
            if self._runtime.view.position.revision - self._published.revision <= most:
                return
            await asyncio.sleep(0.01)

    async def _answer_pulse(self, asked: Msg) -> None:
        """Also keeps the stream there, and fitted to its disk, while nothing is published."""
        settings, expected = self._runtime.settings.nats, self._sequence
        try:
            if (await ensure_stream(self._stream, _STREAM, settings)).state.last_seq < expected:
                self._doubt_stream()
            await store_pulse(self._stream, settings, trusting=next(self._pulses) % _PULSES_A_LOOK > 0)
            fault = self._complaint
        except (Unavailable, OSError, nats.errors.Error) as error:
            fault = _words(error)
        with contextlib.suppress(OSError, nats.errors.Error):
            await asked.respond(PulseReply(fault=fault).model_dump_json().encode())

    def _doubt_stream(self) -> None:
        self._reconnected = True
        self._news.set()

    def _hold(self, entry: Entry) -> None:
        self._held.append(entry)
        self._news.set()

    async def _publish(self) -> None:
        self._reconnected = False
        # Noted at once, or a hole in the first batch would pass for published.
        position = self._published = await self._resume_point()
        reached_end = False
        while not self._reconnected:
            entries = self._held_after(position)
            if not entries and (not reached_end or self._runtime.view.position.revision > position.revision):
                entries = await self._runtime.ledger.entries_after(position, _PAGE)
                reached_end = len(entries) < _PAGE
                for entry in entries:
                    self._runtime.follower.offer(entry)
            elif not entries:
                await wait_for_event(self._news, None)
            if entries:
                await self._send(entries)
                position = self._published = entries[-1].position
            self._complaint = ""

    def _held_after(self, position: Position) -> list[Entry]:
        held = self._held
        while held and held[0].position.revision <= position.revision:
            held.popleft()
        if not held or not held[0].follows(position):
            return []
        return [held.popleft() for _ in range(min(len(held), _PAGE))]

    async def _resume_point(self) -> Position:
        """The stream itself says how far it got, since NATS may have lost what it acknowledged."""
        stored = await self._last_stored()
        ledger = self._runtime.ledger
        head = await ledger.head()
        revision = 0
        if stored and stored.ledger == head.ledger and await ledger.hash_at(stored.revision) == stored.hash:
            revision = stored.revision - (stored.part < stored.parts)
        # After a failed batch, a later event may have been stored though an earlier one was not.
        if self._published:
            revision = min(revision, self._published.revision)
        if hash := await ledger.hash_at(revision):
            return Position(head.ledger, revision, hash)
        oldest = max(1, head.revision - self._runtime.settings.ledger.log_length + 1, revision + 1)
        for first in range(oldest, head.revision + 1, _PAGE):
            if entries := await ledger.entries_between(first, first + _PAGE - 1):
                # If only the end of these is stored, the next attempt must begin here again.
                self._published = Position(head.ledger, first - 1, "")
                await self._send(entries)
                return entries[-1].position
        return head

    async def _last_stored(self) -> codec.Event | None:
        info = await ensure_stream(self._stream, _STREAM, self._runtime.settings.nats)
        last = self._sequence = info.state.last_seq
        try:
            return (
                codec.load_event((await self._stream.get_msg(subjects.STREAM, last)).data or b"")
                if last
                else None
            )
        except (NotFoundError, ValueError):
            return None

    async def _send(self, entries: list[Entry]) -> None:
        """Events go out without waiting for the answers to those before them."""
        answers: list[asyncio.Future[PubAck]] = []
        try:
            for entry in entries:
                for event in codec.events_of(entry):
                    if len(answers) >= _AWAITED_TOGETHER:
                        await self._await(answers)
                    answers.append(await self._send_one(event))
                await asyncio.sleep(0)
            await self._await(answers)
        finally:
            for answer in answers:
                # Or asyncio would log each error that nobody has looked at.
                if not answer.cancel() and not answer.cancelled():
                    answer.exception()

    async def _await(self, answers: list[asyncio.Future[PubAck]]) -> None:
        async with asyncio.timeout(_ANSWER_S):
            for answer in answers:
                self._sequence = max((await answer).seq, self._sequence)
        answers.clear()

    async def _send_one(self, event: codec.Event) -> asyncio.Future[PubAck]:
        if not self._runtime.bus.connected:
            raise Unavailable("the bus is not connected")
        headers = {"Nats-Msg-Id": event.id} | (
            {"traceparent": event.traceparent} if event.traceparent else {}
        )
        subject = subjects.operation(event.kind, event.state, event.tenant)
        sent_ns = time.time_ns()
        answer = await self._stream.publish_async(subject, codec.encode(event), headers=headers)
        if event.traceparent:
            sent = messaging("send", subject) | {"messaging.message.id": event.id}
            name = f"publish {event.kind}.{event.state}"
            self._runtime.tracing.start(name, event.traceparent, SpanKind.PRODUCER, sent, sent_ns).end()
        return answer
