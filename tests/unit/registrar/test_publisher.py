"""Where the publisher goes on after NATS has stored only some of a batch."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tests.support.world import Sandbox
from trimtab.ledger import codec
from trimtab.model.errors import Unavailable
from trimtab_services.registrar.publisher import Publisher


async def test_a_hole_in_its_very_first_batch_is_filled():
    world = Sandbox()
    log, batches = list(world.ledger._log), []
    stored = codec.events_of(log[0])[-1:]
    runtime = SimpleNamespace(ledger=world.ledger, view=world.view, bus=Mock(), follower=Mock())
    publisher = Publisher(runtime)

    async def last_stored():
        return stored[-1]

    async def store_only_the_last(entries):
        batches.append([entry.position for entry in entries])
        stored.append(codec.events_of(entries[-1])[-1])
        raise Unavailable("the stream had no leader for a moment")

    publisher._last_stored, publisher._send = last_stored, store_only_the_last
    for _ in range(2):
        with pytest.raises(Unavailable):
            await asyncio.wait_for(publisher._publish(), 10)
    assert batches == [[entry.position for entry in log[1:]]] * 2
