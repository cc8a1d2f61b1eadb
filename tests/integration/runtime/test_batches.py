"""The connection that is read only now and then."""

import asyncio
import contextlib

from tests.support.servers import running
from trimtab.bus.batches import read_in_batches
from trimtab.bus.connection import Bus
from trimtab.runtime.process import cancel_all
from trimtab_services.cli.launcher.ports import LOOPBACK, free_port
from trimtab_services.cli.launcher.servers import find_program


async def test_more_than_a_socket_holds_comes_whole_in_order_and_in_few_batches(nats_url):
    bus, batches, count = Bus("test"), [], 5000
    await bus.connect([nats_url], None)
    reading = asyncio.create_task(read_in_batches(bus, "batched", 0.5, batches.append))

    def numbers():
        return [int(raw.data) for batch in batches for raw in batch if raw.data]

    try:
        async with asyncio.timeout(60):
            while not batches:
                await bus.send_encoded("batched", b"")
                await asyncio.sleep(0.02)
            for number in range(count):
                await bus.send_encoded("batched", b"%1000d" % number)
                await asyncio.sleep(0)
            while len(numbers()) < count:
                await asyncio.sleep(0.05)
    finally:
        await cancel_all(reading)
        await bus.close()
    assert numbers() == list(range(count)) and len(batches) < count / 10


async def test_it_reads_on_after_the_server_restarts(tmp_path):
    bus, batches, port = Bus("test"), [], free_port()
    command = [find_program("nats-server"), "-a", LOOPBACK, "-p", str(port)]

    async def until_heard(data):
        while not any(raw.data == data for batch in batches for raw in batch):
            await bus.send_encoded("batched", data)
            await asyncio.sleep(0.02)

    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(60):
        with running(command, tmp_path, port):
            await bus.connect([f"nats://{LOOPBACK}:{port}"], None)
            stack.push_async_callback(bus.close)
            reading = asyncio.create_task(read_in_batches(bus, "batched", 0.2, batches.append))
            stack.push_async_callback(cancel_all, reading)
            await until_heard(b"before")
        with running(command, tmp_path, port):
            await until_heard(b"after")
            assert not reading.done()
