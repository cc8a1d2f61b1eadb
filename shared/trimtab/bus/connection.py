"""A NATS connection that never gives up, buffers nothing while offline, and carries typed messages."""

import asyncio
import contextlib
import logging
import secrets
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import nats.errors
from nats.aio.client import Client, Srv
from nats.aio.msg import Msg
from nats.protocol.parser import Parser
from pydantic import ValidationError

from ..model.errors import Unavailable
from ..model.hosts import host_and_port
from ..model.wire import Message
from ..system.resolver import dial
from ..system.ticks import next_tick
from ..system.tls_trust import read_ca, trusting

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)
# Given a message's subject and data as they arrive. Says whether it has dealt with the message.
Shortcut = Callable[[bytes, bytes], bool]

# NATS takes 1 MiB at most, so a larger message travels in pieces.
_PIECE_BYTES = 768 * 1024
_MAX_PIECES = 64
_PIECE_HEADER = "Trimtab-Piece"
# Of all the messages whose last pieces are awaited, and may never come.
_MAX_HELD_PIECES = 4 * _MAX_PIECES
_MALFORMED_LOG_S = 1.0
# What another message may have to wait while a stream of those that take a shortcut is gathered.
_GATHER_S = 0.005
# So many reads in quick succession are a stream.
_STREAM_OF_READS = 8

# The way that the client upgrades to TLS makes asyncio warn, harmlessly, whenever a connection ends.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received() has no effect" not in str(record.msg))


class _GatheringParser(Parser):
    """To wake for a message costs ten times what a shortcut does, so a stream of them is read in batches."""

    def __init__(self, client: "_Client") -> None:
        super().__init__(client)
        self._last_s, self._quick_reads = float("-inf"), 0

    async def parse(self, data: bytes = b"") -> None:
        client = self.nc
        shortcuts, others = client.shortcuts_taken, client.stats["in_msgs"]
        await super().parse(data)
        if client.shortcuts_taken == shortcuts:
            return
        last_s, self._last_s = self._last_s, time.monotonic()
        self._quick_reads = self._quick_reads + 1 if self._last_s - last_s < 4 * _GATHER_S else 0
        if self._quick_reads >= _STREAM_OF_READS and client.stats["in_msgs"] == others and not self.buf:
            client.pause_reading(_GATHER_S)


class _Client(Client):
    def __init__(self, skip: Callable[[str, Exception], None]) -> None:
        super().__init__()
        self._skip = skip
        # By the id of their subscription.
        self.shortcuts: dict[int, Shortcut] = {}
        self.shortcuts_taken = 0
        self._ps = _GatheringParser(self)

    def pause_reading(self, seconds: float) -> None:
        def resume() -> None:
            if not socket.is_closing():
                socket.resume_reading()

        # A WebSocket has none.
        if (writer := getattr(self._transport, "_io_writer", None)) and not writer.is_closing():
            socket = writer.transport
            socket.pause_reading()
            asyncio.get_running_loop().call_later(seconds, resume)

    async def _connect_to_server(self, s: Srv) -> None:
        """By address, so that no lookup is waited for here. TLS still checks the server's name."""
        connect, uri = super()._connect_to_server, s.uri
        if uri.scheme in ("ws", "wss"):
            await connect(s)
            return

        async def to(address: str) -> None:
            await connect(replace(s, uri=uri._replace(netloc=host_and_port(address, uri.port or 4222))))

        s.last_attempt = time.monotonic()
        await dial(uri.hostname or "localhost", to)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        """NATS passes on any bytes as a subject, and the plain client stops at one that is not UTF-8."""
        try:
            if not headers and (shortcut := self.shortcuts.get(sid)) and shortcut(subject, data):
                self.shortcuts_taken += 1
            else:
                await super()._process_msg(sid, subject, reply, data, headers)
        except (ValueError, LookupError) as error:
            self._skip(subject.decode(errors="replace"), error)


class _ClientOnTicks(_Client):
    async def _ping_interval(self) -> None:
        """As the plain client's, but when the process wakes anyway."""
        with contextlib.suppress(asyncio.CancelledError, RuntimeError, AttributeError):
            while True:
                await next_tick(self.options["ping_interval"])
                if self.is_connected:
                    self._pings_outstanding += 1
                    if self._pings_outstanding > self.options["max_outstanding_pings"]:
                        await self._process_op_err(nats.errors.StaleConnectionError())
                        return
                    await self._send_ping()


class Bus:
    def __init__(self, name: str, *, on_ticks: bool = False) -> None:
        """`on_ticks` is for the few of a control plane. A fleet's pings should not all come at once."""
        self.name = name
        self.client = (_ClientOnTicks if on_ticks else _Client)(self.skip)
        # Called after each reconnection, when anything may have been missed.
        self.on_reconnect: list[Callable[[], None]] = []
        self.connected_with: tuple[Sequence[str], Path | None, Path | None] = (), None, None
        self.malformed = 0
        self._quiet_until = 0.0
        self._last_error = ""
        self._pieces: dict[str, tuple[str, list[bytes]]] = {}

    async def connect(self, urls: Sequence[str], credentials: Path | None, ca: Path | None = None) -> None:
        """Returns once connected, however long that takes.

        With a `tls://` URL, every server must prove itself against `ca`, or else the system's authorities.
        """
        self.connected_with = urls, credentials, ca
        secure = any(url.strip().lower().startswith("tls://") for url in urls)
        tls = trusting(read_ca(ca) if ca else None) if secure else None
        connecting = asyncio.create_task(self._connect(urls, credentials, tls))
        try:
            await asyncio.wait([connecting])
        finally:
            # The client loses a cancellation that arrives just as an attempt fails, and tries for ever.
            while connecting.cancel():
                await asyncio.wait([connecting], timeout=0.05)
        connecting.result()

    async def _connect(
        self, urls: Sequence[str], credentials: Path | None, tls: ssl.SSLContext | None
    ) -> None:
        # With another server to go to, a node must leave a silent one before it is taken for lost.
        ping_s, unanswered = (1, 2) if len(urls) > 1 else (2, 3)
        await self.client.connect(
            servers=[url.strip() for url in urls],
            name=self.name,
            tls=tls,
            user_credentials=str(credentials) if credentials else None,
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            connect_timeout=2,
            ping_interval=ping_s,
            max_outstanding_pings=unanswered,
            error_cb=self._log_error,
            reconnected_cb=self._reconnected,
        )

    async def close(self) -> None:
        try:
            await asyncio.wait_for(self.client.close(), 2)
        except (TimeoutError, OSError, nats.errors.Error) as error:
            log.debug("the bus did not close cleanly: %r", error)

    @property
    def connected(self) -> bool:
        return self.client.is_connected

    async def answers(self, timeout_s: float) -> bool:
        """Whether a message gets through the server and back. One that hangs keeps its connections."""
        try:
            inbox = await self.client.subscribe(self.client.new_inbox())
            try:
                await self.client.publish(inbox.subject)
                await inbox.next_msg(timeout_s)
            finally:
                await inbox.unsubscribe()
        except (OSError, nats.errors.Error):
            return False
        return True

    async def send(self, subject: str, message: Message, traceparent: str = "") -> bool:
        """Publishes at most once. Offline it drops the message, which would be stale by the time it went."""
        return await self.send_encoded(subject, message.model_dump_json().encode(), traceparent)

    async def send_encoded(self, subject: str, data: bytes, traceparent: str = "") -> bool:
        if not self.connected:
            return False
        headers = {"traceparent": traceparent} if traceparent else {}
        try:
            if len(data) <= _PIECE_BYTES:
                await self.client.publish(subject, data, headers=headers or None)
                return True
            whole, starts = secrets.token_hex(4), range(0, len(data), _PIECE_BYTES)
            for number, start in enumerate(starts):
                piece = {_PIECE_HEADER: f"{whole} {number} {len(starts)}"}
                await self.client.publish(
                    subject, data[start : start + _PIECE_BYTES], headers=headers | piece
                )
        except (OSError, nats.errors.Error) as error:
            await self._log_error(error)
            return False
        return True

    async def request(self, subject: str, message: Message, reply: type[M], timeout_s: float = 3.0) -> M:
        try:
            if not self.connected:
                raise nats.errors.ConnectionReconnectingError
            answer = await self.client.request(subject, message.model_dump_json().encode(), timeout_s)
            return reply.model_validate_json(answer.data)
        except (OSError, nats.errors.Error, ValidationError) as error:
            raise Unavailable(f"no answer on {subject} ({error})") from error

    @staticmethod
    async def answer(raw: Msg, reply: Message) -> None:
        # The asker times out and asks again.
        with contextlib.suppress(OSError, nats.errors.Error):
            await raw.respond(reply.model_dump_json().encode())

    async def subscribe(
        self, subject: str, handle: Callable[[Msg], Awaitable[None]], shortcut: Shortcut | None = None
    ) -> Callable[[], Awaitable[None]]:
        """Handles messages one at a time, in order. Returns the function that unsubscribes.

        Those that `shortcut` deals with go no further, and so overtake any that wait to be handled.
        """
        subscription = await self.client.subscribe(subject, cb=handle)
        if shortcut:
            self.client.shortcuts[subscription._id] = shortcut

        async def unsubscribe() -> None:
            self.client.shortcuts.pop(subscription._id, None)
            try:
                await subscription.unsubscribe()
            except (OSError, nats.errors.Error) as error:
                log.debug("could not unsubscribe from %s: %r", subject, error)

        return unsubscribe

    def read(self, raw: Msg, model: type[M]) -> M | None:
        """The message, or None if pieces are still to come or it is malformed (counted, and skipped)."""
        data = self.whole(raw)
        return None if data is None else self.parse(raw.subject, data, model)

    def whole(self, raw: Msg) -> bytes | None:
        try:
            return self._assemble(raw)
        except ValueError as error:
            self.skip(raw.subject, error)
            return None

    def parse(self, subject: str, data: bytes, model: type[M]) -> M | None:
        try:
            return model.model_validate_json(data)
        except ValueError as error:
            self.skip(subject, error)
            return None

    def skip(self, subject: str, error: Exception) -> None:
        """Counts a malformed message. A flood of them does not fill the log."""
        self.malformed += 1
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _MALFORMED_LOG_S
            log.warning("skipped malformed message %d on %.200r: %.200r", self.malformed, subject, str(error))

    def _assemble(self, raw: Msg) -> bytes | None:
        if not raw.headers or _PIECE_HEADER not in raw.headers:
            return raw.data
        whole, number, count = raw.headers[_PIECE_HEADER].split()
        if not 0 <= int(number) < int(count) <= _MAX_PIECES:
            raise ValueError(f"there is no piece {number} of {count}")
        begun, pieces = self._pieces.pop(raw.subject, (whole, []))
        if begun != whole:
            pieces = []
        if len(pieces) != int(number):
            return None
        pieces.append(raw.data)
        if len(pieces) >= int(count):
            return b"".join(pieces)
        self._pieces[raw.subject] = whole, pieces
        while sum(len(held) for _, held in self._pieces.values()) > _MAX_HELD_PIECES:
            del self._pieces[oldest := next(iter(self._pieces))]
            self.skip(oldest, ValueError("its last pieces did not come"))
        return None

    async def _log_error(self, error: Exception) -> None:
        # An outage repeats the same error several times a second.
        text = str(error) or type(error).__name__
        if text != self._last_error:
            self._last_error = text
            log.warning("bus: %s", text)

    async def _reconnected(self) -> None:
        self._last_error = ""
        log.info("reconnected to the bus")
        for callback in self.on_reconnect:
            callback()
