"""Tests, again and again, that an event would get through the registrar into NATS's stream."""

import asyncio

from trimtab.bus import subjects
from trimtab.bus.connection import Bus
from trimtab.model.errors import Unavailable
from trimtab.model.pulse import Pulse, PulseReply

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
        # What NATS says of a stream that takes nothing.
        self.fault = ""

    async def run(self) -> None:
        while True:
            found = await self._test()
            if found and not self.fault:
                # One late answer, as after a pause of the machine, is no fault.
                found = await self._test()
            self.fault = found
            await asyncio.sleep(_WHILE_FAILING_S if found else _EVERY_S)

    async def _test(self) -> str:
        try:
            return (await self._bus.request(subjects.PULSE, Pulse(), PulseReply, _PATIENCE_S)).fault
        except Unavailable as error:
            # Otherwise NATS or the registrar is away, which their vitals show.
            return UNANSWERED if isinstance(error.__cause__, TimeoutError) else ""
