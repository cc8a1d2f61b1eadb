"""A connection that is read only now and then, since waking a process costs more than a message does."""

import asyncio
from collections.abc import Callable

from nats.aio.client import DEFAULT_BUFFER_SIZE
from nats.aio.msg import Msg
from nats.protocol.parser import Parser

from .connection import Bus

# Its pongs wait with its messages, and no node's life depends on it.
_PINGS_RARER_BY = 5


class _RestingParser(Parser):
    """After the last of what has come, it leaves the socket to fill."""

    def __init__(self, bus: Bus, rest_s: float) -> None:
        super().__init__(bus.client)
        self._rest_s, self._was_full = rest_s, False

    async def parse(self, data: bytes = b"") -> None:
        await super().parse(data)
        # Behind a full socket more waits in the server, so it takes a second short read to show the end.
        was_full, self._was_full = self._was_full, len(data) >= DEFAULT_BUFFER_SIZE
        if data and not (was_full or self._was_full):
            self.nc.pause_reading(self._rest_s)


async def read_in_batches(bus: Bus, subject: str, rest_s: float, take: Callable[[list[Msg]], None]) -> None:
    """Runs for ever, on a connection like that of `bus`. A message waits for at most about `rest_s`."""
    batch: list[Msg] = []
    loop, closed = asyncio.get_running_loop(), asyncio.Event()

    def hand_over() -> None:
        taken = batch.copy()
        batch.clear()
        take(taken)

    async def add(raw: Msg) -> None:
        if not batch:
            loop.call_soon(hand_over)
        batch.append(raw)

    async def note_closed() -> None:
        closed.set()

    while True:
        own = Bus(f"{bus.name} {subject}", on_ticks=True)
        own.client._ps, own.client._skip = _RestingParser(own, rest_s), bus.skip
        try:
            await own.connect(*bus.connected_with)
            own.client.options["ping_interval"] *= _PINGS_RARER_BY
            own.client._closed_cb = note_closed
            await own.subscribe(subject, add)
            # After most errors that a server sends, the client stays closed.
            await closed.wait()
        finally:
            await own.close()
            batch.clear()
        await asyncio.sleep(rest_s)
        closed.clear()
