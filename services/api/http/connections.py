"""Takes the api's connections, and ends those that would keep others out.

uvicorn waits for ever for a request, and does not see a connection until its TLS handshake is done.
"""

import asyncio
import contextlib
import logging
import resource
import socket
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from trimtab.runtime.process import retry, run_together
from trimtab.system.ticks import next_tick

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 4096
# For Redis, NATS, files, and connections that are being closed.
_OTHER_FILES = 256
# Sweeps are counted, not seconds, so the api's own pauses count against nobody.
SWEEP_S = 1.0
_SWEEPS_TO_ASK = 10
_SWEEPS_WITHOUT_BODY = 30


def connection_limit() -> int:
    """Raises this process's limit on open files as far as is needed and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, MAX_CONNECTIONS + _OTHER_FILES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return min(MAX_CONNECTIONS, max(soft // 2, soft - _OTHER_FILES))


class _Connection(H11Protocol):
    def __init__(self, config: Config, state: ServerState, address: str, held: dict["_Connection", None]):
        super().__init__(config, state, {})
        self.address, self._held = address, held
        self.opening: asyncio.Task[None] | None = None
        self._sweeps = 0
        self._asking_again = False
        held[self] = None

    @property
    def holder(self) -> str | None:
        """The token that the gate has admitted its latest request on."""
        if not self.cycle or (self.cycle.response_complete and self._asking_again):
            return None
        if caller := self.scope["state"].get("caller"):
            return str(caller.token.id) if caller.token else "admin"
        return None

    def data_received(self, data: bytes) -> None:
        if self.holder:
            self._sweeps = 0
        self._asking_again = True
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._sweeps, self._asking_again = 0, False
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._held.pop(self, None)
        super().connection_lost(exc)

    def is_overdue(self) -> bool:
        """Counts one sweep. Without a token, bytes that trickle in buy no time."""
        if self.holder and (self.cycle.response_complete or not self.cycle.more_body):
            # uvicorn closes it if no further request begins.
            return False
        self._sweeps += 1
        return self._sweeps > (_SWEEPS_WITHOUT_BODY if self.holder else _SWEEPS_TO_ASK)

    def end(self) -> None:
        self._held.pop(self, None)
        if self.transport:
            self.transport.abort()
        elif self.opening:
            self.opening.cancel()


def _oldest_of_the_greediest(groups: Iterable[list[_Connection]], count: int) -> list[_Connection]:
    ranked = [(len(group) - n, -n, each) for group in groups for n, each in enumerate(group)]
    return [each for *_, each in sorted(ranked, key=lambda entry: entry[:2], reverse=True)[:count]]


class Connections:
    def __init__(self, config: Config, state: ServerState, limit: int) -> None:
        self._config, self._state, self._limit = config, state, limit
        # Oldest first.
        self._held: dict[_Connection, None] = {}
        self._crowded = False

    async def run(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        await run_together(self._accept(listener), self._sweep())

    async def _accept(self, listener: socket.socket) -> None:
        async def accept() -> tuple[socket.socket, Any]:
            try:
                return listener.accept()
            except BlockingIOError:
                return await asyncio.get_running_loop().sock_accept(listener)

        while True:
            peer, (address, *_) = await retry(accept, OSError, 0.05)
            connection = _Connection(self._config, self._state, address, self._held)
            connection.opening = asyncio.create_task(self._open(connection, peer))
            if len(self._held) % 32 == 0 or len(self._held) >= self._limit:
                # Each has begun to open, and so closes its socket if it is ended.
                await asyncio.sleep(0)
            if len(self._held) >= self._limit:
                self._make_room()

    async def _open(self, connection: _Connection, peer: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                loop = asyncio.get_running_loop()
                await loop.connect_accepted_socket(lambda: connection, peer, ssl=self._config.ssl)
        finally:
            connection.opening = None
            if not connection.transport:
                self._held.pop(connection, None)

    def _make_room(self) -> None:
        """Those without a token go first, unless they are so few that they may just be new."""
        strangers: dict[str, list[_Connection]] = defaultdict(list)
        holders: dict[str, list[_Connection]] = defaultdict(list)
        for each in self._held:
            (holders[each.holder] if each.holder else strangers[each.address]).append(each)
        groups = strangers if sum(map(len, strangers.values())) > self._limit // 4 else holders
        for each in _oldest_of_the_greediest(groups.values(), max(1, self._limit // 16)):
            each.end()
        if not self._crowded:
            log.warning("%d connections are open; closing the oldest of whoever has the most", self._limit)
        self._crowded = True

    async def _sweep(self) -> None:
        while True:
            await next_tick(SWEEP_S)
            for each in [each for each in self._held if each.is_overdue()]:
                each.end()
            self._crowded &= len(self._held) > self._limit // 2
