"""One suite for both ledgers: Redis and its twin in memory must give the same answers."""

import asyncio
import json
from dataclasses import replace

import pytest
import redis

from tests.support.reasons import staged
from tests.support.world import Sandbox, held_by, spec
from trimtab.changes import intents, lifecycle, versions
from trimtab.ledger import codec
from trimtab.ledger.draft import Draft, SeededSource
from trimtab.ledger.in_memory import MemoryLedger
from trimtab.ledger.in_redis import RedisLedger
from trimtab.ledger.transaction import Deposed, LogGap, Refused
from trimtab.ledger.view import View
from trimtab.model.errors import TrimtabError
from trimtab.model.messages import OperationEvent
from trimtab.model.records import Node
from trimtab.placement.fit import booked_on
from trimtab_services.api.audit.totals import audit

LOG_LENGTH = 20
SOURCE = SeededSource(1)


@pytest.fixture
async def in_redis(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.flushall()
    ledger = RedisLedger(redis_url, log_length=LOG_LENGTH)
    yield ledger
    await ledger.close()


@pytest.fixture(params=["memory", "redis"])
def ledger(request, in_redis):
    return in_redis if request.param == "redis" else MemoryLedger(log_length=LOG_LENGTH)


async def drafted(ledger, change):
    with Draft(View(await ledger.snapshot()), 1.0, "test", SOURCE) as draft:
        change(draft)
    (transaction,) = draft.transactions
    return transaction


async def commit(ledger, change, lease=None):
    return await ledger.commit(await drafted(ledger, change), lease)


def join(name="n1", **capacity):
    node = Node(name=name, capacity={"cpu": 2, "memory": 2**40, **capacity}, address=name, since=0)
    return lambda draft: draft.write("join", "done", staged("joined"), node)


def place(slot):
    def change(draft):
        workload = draft.view.workloads["default/web"]
        new = lifecycle.new_allocation(draft, workload, slot, "")
        draft.write(
            "place", "done", staged("placed"), booked_on(draft, new, workload.spec, "n1", "starting", "")
        )

    return change


async def with_workload(ledger, **fields):
    await commit(ledger, join())
    await commit(ledger, lambda draft: versions.apply_workload(draft, spec(**fields)))


async def test_racing_writers_never_overbook_a_node(ledger):
    await with_workload(ledger, resources={"cpu": 0.5})
    racing = [await drafted(ledger, place(str(slot))) for slot in range(12)]
    outcomes = await asyncio.gather(*map(ledger.commit, racing), return_exceptions=True)
    assert sum(not isinstance(outcome, Refused) for outcome in outcomes) == 4
    snapshot = await ledger.snapshot()
    assert snapshot.counters["node/n1/cpu"] == 2000
    assert audit(snapshot) == []


@pytest.mark.parametrize(
    ("fields", "slots", "counter"),
    [
        ({}, "00", "slot/"),
        ({"ports": {"http": {"host": 80}}}, "01", "port/n1/80"),
        ({"placement": {"max_per_node": 1}}, "01", "replicas/"),
    ],
)
async def test_a_refused_transaction_changes_nothing(ledger, fields, slots, counter):
    await with_workload(ledger, **fields)
    first, second = [await drafted(ledger, place(slot)) for slot in slots]
    await ledger.commit(first)
    before = await ledger.snapshot()
    with pytest.raises(Refused, match=counter):
        await ledger.commit(second)
    after = await ledger.snapshot()
    assert (after.position, after.versions, after.counters) == (
        before.position,
        before.versions,
        before.counters,
    )


async def test_large_amounts_are_counted_to_the_byte(ledger):
    await commit(ledger, join(memory=2**50 - 1))
    await commit(
        ledger, lambda draft: versions.apply_workload(draft, spec(resources={"memory": f"{2**49}B"}))
    )
    await commit(ledger, place("0"))
    with pytest.raises(Refused, match="memory"):
        await commit(ledger, place("1"))
    assert (await ledger.snapshot()).counters["node/n1/memory"] == 2**49


async def test_a_placement_and_a_removal_that_race_do_not_both_commit(ledger):
    await with_workload(ledger)

    def remove(draft):
        intents.remove_node(draft, draft.view.nodes["n1"])

    stale_removal = await drafted(ledger, remove)
    await commit(ledger, place("0"))
    with pytest.raises(Refused):
        await ledger.commit(stale_removal)
    stale_placement = await drafted(ledger, place("1"))
    await commit(ledger, remove)
    with pytest.raises(Refused, match="node/n1"):
        await ledger.commit(stale_placement)
    assert (await ledger.snapshot()).counters == {}


async def test_a_repeated_commit_changes_nothing(ledger):
    await with_workload(ledger)
    transaction = await drafted(ledger, place("0"))
    first = await ledger.commit(transaction)
    later = await commit(ledger, join("n2"))
    assert await ledger.commit(transaction) == first
    assert await ledger.head() == later
    assert (await ledger.snapshot()).counters["node/n1/cpu"] == 100


async def test_a_deposed_holder_cannot_commit(ledger):
    old = await ledger.acquire("allocator", "a", 30)
    assert await ledger.acquire("allocator", "b", 30) is None
    assert await ledger.acquire("allocator", "a", 0.01) == old
    while not (new := await ledger.acquire("allocator", "b", 30)):
        await asyncio.sleep(0.005)
    assert new.token > old.token
    with pytest.raises(Deposed):
        await commit(ledger, join(), old)
    await ledger.release(old)
    assert await ledger.acquire("allocator", "c", 30) is None
    assert (await commit(ledger, join(), new)).revision == 1
    await ledger.release(new)
    assert (await ledger.acquire("allocator", "a", 30)).token > new.token


async def test_only_a_later_start_in_the_same_seat_takes_a_held_lease_and_fences_it(in_redis):
    old = await in_redis.acquire("allocator", "5ea7/9/a", 30)
    for other in ("5ea7/9/b", "5ea7/8/b", "5ea8/10/b", "b"):
        assert await in_redis.acquire("allocator", other, 30) is None
    new = await in_redis.acquire("allocator", "5ea7/10/b", 30)
    assert new.token > old.token
    assert await in_redis.acquire("allocator", old.holder, 30) is None
    await in_redis.release(old)
    with pytest.raises(Deposed):
        await commit(in_redis, join(), old)
    head = await commit(in_redis, join(), new)
    assert await in_redis.acquire_at("allocator", "b", 30) == (None, head)


async def test_the_log_brings_a_view_up_to_date(ledger):
    view = View(await ledger.snapshot())
    await with_workload(ledger, ports=["http"], env={"GREETING": 'héllo "wörld"'})
    await commit(ledger, place("0"))
    for entry in await ledger.entries_after(view.position):
        assert entry.follows(view.position)
        assert await ledger.hash_at(entry.position.revision) == entry.position.hash
        view.fold(entry)
    fresh = View(await ledger.snapshot())
    assert (view.position, held_by(view)) == (fresh.position, held_by(fresh))
    assert await ledger.entries_after(view.position) == []


async def test_a_trimmed_foreign_or_rewound_position_is_a_gap(ledger):
    first = await commit(ledger, join())
    for number in range(LOG_LENGTH + 2):
        head = await commit(ledger, join(f"m{number}"))
    assert await ledger.hash_at(1) is None
    other_history = replace(head, revision=head.revision - 1)
    for position in (first, other_history, replace(head, revision=99), replace(head, ledger="other")):
        with pytest.raises(LogGap):
            await ledger.entries_after(position)


async def test_a_decision_made_on_another_ledger_is_refused(ledger):
    await ledger.head()
    with pytest.raises(Refused, match="another ledger"):
        await ledger.commit(await drafted(MemoryLedger("elsewhere"), join()))


async def test_a_later_format_is_not_opened(in_redis, redis_url):
    await in_redis.head()
    with redis.Redis.from_url(redis_url) as client:
        client.hset("trimtab:head", "format", 99)
    with pytest.raises(TrimtabError, match="format 99"):
        await in_redis.snapshot()


async def test_audit_finds_a_counter_that_is_off(ledger):
    await with_workload(ledger)
    await commit(ledger, place("0"))
    snapshot = await ledger.snapshot()
    snapshot.counters["node/n1/cpu"] += 1
    assert audit(snapshot) == ["counter node/n1/cpu holds 101, but the records add up to 100"]


async def test_a_large_transaction_becomes_small_events_of_one_tenant():
    world = Sandbox(nodes=1, cpu=1000)
    for tenant in ("a", "b/c"):
        world.apply(tenant=tenant, replicas=900, resources={"memory": 0})
    before = world.view.position
    world.lose("n1")
    (entry,) = await world.ledger.entries_after(before)
    sent = [codec.encode(event) for event in codec.events_of(entry)]
    events = [OperationEvent.model_validate_json(event) for event in sent]
    assert [event.model_dump(mode="json") for event in events] == [json.loads(event) for event in sent]
    assert [event.part for event in events] == list(range(1, events[0].parts + 1))
    assert len(events) > 3
    assert sum(len(event.records) for event in events) == 1801
    for event in events:
        assert len(event.model_dump_json()) < 256 * 1024
        assert {change.record.get("tenant") for change in event.records} == {event.tenant}


def test_a_draft_leaves_the_view_as_it_was():
    world = Sandbox()
    world.apply(replicas=3)
    before = held_by(world.view)
    with Draft(world.view, world.now, "test", SOURCE) as draft:
        intents.remove_node(draft, world.view.nodes["n1"])
        assert not world.view.live_on.count("n1")
    assert held_by(world.view) == before
    assert world.view.live_on.count("n1") == 1
