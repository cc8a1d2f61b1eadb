"""The shared runtime on real Redis and NATS: following the log, leases, and publishing."""

import asyncio
import contextlib
import itertools
from functools import partial

import pytest
import redis

from tests.support.world import held_by, spec
from trimtab.bus import subjects
from trimtab.bus.connection import Bus
from trimtab.changes import versions
from trimtab.ledger import in_redis
from trimtab.ledger.in_redis import RedisLedger
from trimtab.ledger.interest import EVERYTHING
from trimtab.ledger.view import View
from trimtab.model.messages import OperationEvent
from trimtab.model.reasons import Why
from trimtab.model.settings import build_settings
from trimtab.runtime.follower import read_view
from trimtab.runtime.service import Runtime
from trimtab_services.registrar.publisher import Publisher


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def empty(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.flushall()


@pytest.fixture
async def tasks():
    started = []
    yield lambda work: started.append(asyncio.create_task(work)) or started[-1]
    for task in started:
        task.cancel()
    await asyncio.gather(*started, return_exceptions=True)


@pytest.fixture
async def connect(redis_url, nats_url):
    empty(redis_url)
    async with contextlib.AsyncExitStack() as stack:

        async def runtime(name):
            ledger, bus = RedisLedger(redis_url, log_length=100), Bus(name)
            stack.push_async_callback(ledger.close)
            await bus.connect([nats_url], None)
            stack.push_async_callback(bus.close)
            settings = build_settings({"ledger.lease": "600ms", "ledger.log_length": 100})
            return Runtime(name, settings, None, ledger, bus, View(await ledger.snapshot()))

        yield runtime


async def apply(runtime, name):
    await runtime.transact(lambda draft: versions.apply_workload(draft, spec(name, tenant="media/live")))


async def test_events_go_out_in_order_with_their_trace_and_none_twice_in_the_stream(connect, tasks):
    api, registrar = await connect("api"), await connect("registrar")
    heard = await api.bus.client.subscribe("trimtab.op.apply.done.media.live")
    await api.bus.client.flush()
    for name in "abc":
        await apply(api, name)
        publishing = tasks(Publisher(registrar).run())
        while (
            event := OperationEvent.model_validate_json((raw := await heard.next_msg(30)).data)
        ).workload != name:
            pass
        publishing.cancel()
        assert (
            raw.headers["traceparent"] == event.traceparent == api.view.workloads[f"media/live/{name}"].trace
        )
    stream = api.bus.client.jetstream()
    async with asyncio.timeout(30):
        while (stored := (await stream.stream_info(subjects.STREAM)).state.messages) < 3:
            await asyncio.sleep(0.01)
    assert stored == 3


async def test_a_view_catches_up_on_what_the_bus_never_delivered(connect, tasks):
    writer, reader = await connect("api"), await connect("scaler")
    tasks(reader.follower.run())
    await reader.bus.client.publish(subjects.COMMITS, b"not json")
    await writer.bus.close()
    await apply(writer, "web")
    await until(lambda: reader.view.workloads)
    assert reader.view.position == writer.view.position


async def test_announcements_that_overtake_each_other_need_no_redis(connect, tasks):
    writer, reader = await connect("api"), await connect("scaler")
    heard = await writer.bus.client.subscribe(subjects.COMMITS)
    for name in "abc":
        await apply(writer, name)
    first, second, third = [await heard.next_msg(30) for _ in "abc"]
    for raw in (third, first, first, second):
        await reader.follower._receive(raw)
    assert held_by(reader.view) == held_by(writer.view) and len(reader.view.workloads) == 3


async def test_a_ledger_that_changes_while_it_is_read_in_parts_is_read_whole(connect, monkeypatch):
    monkeypatch.setattr(in_redis, "_RECORDS_IN_A_PART", 40)
    writer, reader = await connect("api"), await connect("scaler")

    def fill(draft):
        for number in range(300):
            versions.apply_workload(draft, spec(f"w{number}"))

    await writer.transact(fill)
    parts, turns = reader.ledger.parts, itertools.count()

    def change(draft, number):
        versions.apply_workload(draft, spec(f"w{number}", env={"NEW": "1"}))
        versions.apply_workload(draft, spec(f"new-{number}"))
        draft.write(
            "delete", "done", Why.owner_deleted(), delete=[draft.view.workloads[f"default/w{299 - number}"]]
        )

    async def disturbed():
        async for part in parts():
            yield part
            await writer.transact(partial(change, number=next(turns)))

    monkeypatch.setattr(reader.ledger, "parts", disturbed)
    view = await read_view(reader.ledger, EVERYTHING)
    assert next(turns) > 5
    assert (view.position, held_by(view)) == (writer.view.position, held_by(writer.view))


async def test_a_view_is_read_again_after_a_trimmed_or_emptied_log(connect, redis_url):
    writer, reader = await connect("api"), await connect("scaler")
    for number in range(110):
        await apply(writer, f"w{number}")
    await reader.follower.catch_up()
    assert len(reader.view.workloads) == 110
    empty(redis_url)
    await apply(reader, "afresh")
    assert list(reader.view.workloads) == ["media/live/afresh"]


async def test_one_copy_leads_and_another_takes_over(connect, tasks):
    leading = []

    async def work(runtime):
        leading.append(runtime)
        await asyncio.Event().wait()

    first, second = await connect("scaler"), await connect("scaler")
    leader = tasks(first.lead(work))
    await until(lambda: leading)
    tasks(second.lead(work))
    await apply(first, "web")
    assert leading == [first]
    leader.cancel()
    await until(lambda: second in leading)
    assert second.view.workloads


async def test_a_stream_of_shortcuts_holds_no_other_message_back(connect):
    sender, hearer = (await connect("api")).bus, (await connect("registrar")).bus
    quick, handled = [], []

    async def handle(raw):
        handled.append(raw.data)

    await hearer.subscribe("beats", handle, lambda _, data: data == b"same" and not quick.append(data))
    await hearer.client.flush()
    for number in range(200):
        await sender.send_encoded("beats", b"same" if number % 50 < 49 else b"%d" % number)
        await asyncio.sleep(0.001)
    await until(lambda: len(handled) == 4)
    assert (len(quick), handled) == (196, [b"49", b"99", b"149", b"199"])


async def test_the_publisher_reads_from_redis_what_it_no_longer_holds(connect, tasks):
    api, registrar = await connect("api"), await connect("registrar")
    heard = await api.bus.client.subscribe("trimtab.op.apply.done.media.live")
    await apply(api, "first")
    tasks(Publisher(registrar).run())
    await heard.next_msg(30)
    names = [f"w{number}" for number in range(80)]
    for name in names:
        await apply(api, name)
    # All at once, as after a pause.
    for entry in await registrar.ledger.entries_after(registrar.view.position):
        registrar.follower.offer(entry)
    events = [OperationEvent.model_validate_json((await heard.next_msg(30)).data) for _ in names]
    assert [event.workload for event in events] == names


async def test_a_leader_learns_of_a_lost_announcement_from_its_lease(connect, tasks, monkeypatch):
    monkeypatch.setattr("trimtab.runtime.follower._POLL_S", 10**6)
    writer, leader = await connect("api"), await connect("scaler")
    leading = asyncio.Event()

    async def work(_):
        leading.set()
        await asyncio.Event().wait()

    tasks(leader.lead(work))
    await leading.wait()
    tasks(leader.follower.run())
    await asyncio.wait_for(leader.follower.catch_up(), 30)
    await writer.bus.close()
    for name in "ab":
        await apply(writer, name)
        await until(lambda: leader.view.position == writer.view.position)
