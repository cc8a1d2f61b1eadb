"""A NATS server that has forgotten a stream gets its copy back, and subscribers keep their places.

It waits for elections, so it runs only by name: `.venv/bin/pytest tests/faults/check_stream_copies.py`.
"""

import asyncio
import contextlib
from types import SimpleNamespace

import nats.errors
from nats.js.api import StreamConfig

from tests.support.replicated import ReplicatedNats
from trimtab.bus import subjects
from trimtab.bus.connection import Bus
from trimtab.model.settings import NatsSettings
from trimtab.runtime.keys import ClusterKeys
from trimtab_services.registrar import stream_copies


async def until(ask):
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(OSError, nats.errors.Error):
                if answer := await ask():
                    return answer
            await asyncio.sleep(0.1)


async def forget_and_regain(servers, keys, bus):
    settings = NatsSettings(url=servers.settings["nats.url"], replicas=3)
    await bus.connect(settings.url.split(","), keys.service_credentials)
    jetstream = bus.client.jetstream(timeout=0.5)

    async def current():
        cluster = (await jetstream.stream_info(subjects.STREAM)).cluster
        return {cluster.leader, *(peer.name for peer in cluster.replicas if peer.current)} - {None}

    config = StreamConfig(name=subjects.STREAM, subjects=["event"], num_replicas=3)
    await until(lambda: jetstream.add_stream(config))
    await until(lambda: jetstream.add_consumer(subjects.STREAM, durable_name="reader"))
    await until(lambda: jetstream.publish("event", b"kept", headers={"Nats-Msg-Id": "1"}))

    leader = (await jetstream.stream_info(subjects.STREAM)).cluster.leader
    victim = next(server for server in servers.servers if server.name != leader)
    # A clean stop leaves all that it knows of the streams in one snapshot.
    victim.process.terminate()
    victim.process.wait()
    (snapshot,) = victim.data.glob("jetstream/*/_js_/_meta_/snapshots/snap.*")
    snapshot.write_bytes(b"")
    await until(lambda: jetstream.publish("event", b"missed", headers={"Nats-Msg-Id": "2"}))
    victim.start()

    async def is_whole():
        return len(await current()) == 3

    runtime = SimpleNamespace(bus=bus, keys=keys, settings=SimpleNamespace(nats=settings))
    keeping = asyncio.create_task(stream_copies.StreamCopies(runtime).run())
    try:
        await until(is_whole)
    finally:
        keeping.cancel()
    assert (await jetstream.stream_info(subjects.STREAM)).state.messages == 2
    assert (await until(lambda: jetstream.consumer_info(subjects.STREAM, "reader"))).num_pending == 2


async def test_a_server_whose_snapshot_is_torn_gets_its_copy_back(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(stream_copies, "_LOOK_S", 0.2)
    keys, bus = ClusterKeys.create(tmp_path / "keys"), Bus("test")
    with ReplicatedNats(tmp_path, keys) as servers:
        try:
            await forget_and_regain(servers, keys, bus)
        finally:
            await bus.close()
    assert "has lost its copy" in caplog.text
