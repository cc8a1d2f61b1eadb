"""Tests, again and again, that an event would get through the registrar into NATS's stream."""

import asyncio

from trimtab.bus import subjects
from trimtab.bus.connection import Bus
from trimtab.model.errors import Unavailable
from trimtab.model.pulse import Pulse, PulseReply
from trimtab.system.ticks import next_tick

_EVERY_S = 2.0
_WHILE_FAILING_S = 0.5
# Longer than the registrar waits for the stream.
_PATIENCE_S = 5.0
# A stream that NATS has locked also blocks the connection of whoever writes to it.
UNANSWERED = "the registrar's test of its stream never ends"


class EventProbe:
    """It tests by itself, so reading it costs nothing, and a caller without a token can cause no work."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._found, self._failures = "", 0

    @property
    def fault(self) -> str:
        """What NATS says of a stream that takes nothing. One late answer, as after a pause, is no fault."""
        return self._found if self._failures > 1 else ""

    def start_afresh(self) -> None:
        self._failures = 0

    async def run(self) -> None:
        while True:
            self._found = await self._test()
            self._failures = self._failures + 1 if self._found else 0
            await (asyncio.sleep(_WHILE_FAILING_S) if self._found else next_tick(_EVERY_S))

    async def _test(self) -> str:
        try:
            return (await self._bus.request(subjects.PULSE, Pulse(), PulseReply, _PATIENCE_S)).fault
        except Unavailable as error:
            # Otherwise NATS or the registrar is away, which their vitals show.
            return UNANSWERED if isinstance(error.__cause__, TimeoutError) else ""
