"""Tests, again and again, that an event would get through NATS and the registrar into the stream."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Literal

from trimtab.bus import subjects
from trimtab.bus.connection import Bus
from trimtab.model.errors import Unavailable
from trimtab.model.pulse import Pulse, PulseReply

log = logging.getLogger(__name__)

_EVERY_S = 2.0
_WHILE_FAILING_S = 0.25
# Longer than the registrar waits for the stream, so that it is not blamed for that.
_PATIENCE_S = 5.0


@dataclass(frozen=True, slots=True)
class Blockage:
    at: Literal["untested", "bus", "registrar", "stream"]
    # What NATS said of the stream.
    why: str = ""


class EventProbe:
    """It tests by itself, so reading it costs nothing, and a caller without a token can cause no work."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        # None if the latest test got through.
        self.blockage: Blockage | None = Blockage("untested")

    async def run(self) -> None:
        while True:
            found = await self._test()
            if found and not self.blockage:
                # One late answer, as after a pause of the machine, is no fault.
                found = await self._test()
            if found and found != self.blockage:
                log.info("events stop at the %s%s", found.at, found.why and f": {found.why}")
            self.blockage = found
            await asyncio.sleep(_WHILE_FAILING_S if found else _EVERY_S)

    async def _test(self) -> Blockage | None:
        try:
            reply = await self._bus.request(subjects.PULSE, Pulse(), PulseReply, _PATIENCE_S)
        except Unavailable:
            answers = self._bus.connected and await self._bus.answers(_PATIENCE_S)
            return Blockage("registrar" if answers else "bus")
        return Blockage("stream", reply.fault) if reply.fault else None
