"""Estimators and snapshots filled from the history in a real Redis."""

import json

import pytest

from tests.support.recording import Recording, frame_of
from tests.support.world import GiB, Sandbox
from trimtab.ledger.in_redis import RedisLedger
from trimtab.model.messages import NodeStats, Usage
from trimtab.model.settings import HistorySettings, RightsizeSettings
from trimtab.simulation.reading import read_scenario, with_rightsizing
from trimtab.usage.frames import series_id
from trimtab.usage.layout import INDEX
from trimtab.usage.reading import UsageReader
from trimtab.usage.recall import Wanted, recall, recorded
from trimtab_services.api.plan import snapshot_history
from trimtab_services.api.plan.snapshot import take_snapshot
from trimtab_services.cli.simulate.run import Simulation
from trimtab_services.recorder.frame_store import FrameStore

HOUR, DAY = 3600, 86400
START, EVERY = 20_000 * DAY, HOUR
NOW = START + 4 * DAY + 7 * HOUR + EVERY
USUAL = RightsizeSettings()
SMALL, LARGE, LATE = (Wanted("default/web", slot) for slot in "012")


@pytest.fixture
async def primary(redis_url):
    ledger = RedisLedger(redis_url)
    async with ledger.primary.reached() as redis:
        await redis.flushall()
    yield ledger.primary
    await ledger.close()


@pytest.fixture
async def reader(primary):
    """A minute an hour. Slot 1 has one spike on the first day, and slot 2 comes for the last three."""
    store = FrameStore(primary, HistorySettings())
    for start in range(START, NOW, EVERY):
        used = [GiB, 3 * GiB, *[2 * GiB] * (start >= NOW - 3 * HOUR)]
        peaks = [GiB, 7 * GiB if start == START + HOUR else 3 * GiB, *used[2:]]
        ids = [series_id("slot", "default/web", str(slot)) for slot in range(len(used))]
        slots = frame_of(ids, cpu=1, cpu_peak=1, memory=used, memory_peak=peaks, replicas=1)
        count, total = len(used), [series_id("workload", "default/web")]
        totals = frame_of(
            total, cpu=count, cpu_peak=count, memory=sum(used), memory_peak=sum(peaks), replicas=count
        )
        await store.write(start, {"totals": totals, "slots": slots})
    return UsageReader(primary, HistorySettings())


async def test_every_minute_counts_once_however_few_steps_are_read(reader):
    lengths = []
    for points in (1, 60, 100_000):
        steps = (await recorded(reader, USUAL, [LARGE], NOW, points=points)).steps(LARGE)
        assert sum(step.measured_s for step in steps) == (NOW - START) // EVERY * 60
        assert max(step.memory_peak for step in steps) == 7 * GiB
        assert steps == sorted(steps)
        lengths.append(len(steps))
    assert lengths[0] < 12 < lengths[1] <= 30 < lengths[2]

    reborn, unknown = Wanted("default/web", "1", since=START + DAY), Wanted("other/web", "1")
    average = Wanted("default/web")
    learnt = await recall(reader, USUAL, [SMALL, LARGE, LATE, reborn, unknown, average], NOW)
    assert [each.memory_peak / GiB for each in learnt.values()] == [1, 7, 2, 3, 0, 4]
    assert [each.can_shrink for each in learnt.values()] == [True, True, False, True, False, True]
    short = await recall(reader, RightsizeSettings(window="3h"), [LARGE], NOW)
    assert (short[LARGE].memory_peak, short[LARGE].history_s) == (3 * GiB, 180)


async def test_the_workload_stands_in_for_slots_that_were_dropped(primary, reader):
    dropped = [e.name for e in await reader.index() if e.plane == "slots" and e.start < START + 2 * DAY]
    async with primary.reached() as redis:
        await redis.hdel(INDEX, *dropped)
    learnt = await recall(reader, USUAL, [SMALL, LATE], NOW)
    assert (learnt[SMALL].history_s, learnt[SMALL].memory_peak) == ((NOW - START) // EVERY * 60, 4 * GiB)
    assert learnt[LATE].history_s == 180


async def test_a_read_that_is_cut_short_keeps_the_latest(reader):
    frame_of, calls = reader.frame_of, []

    async def slow_after_a_few(*arguments):
        calls.append(arguments)
        if len(calls) > 6:
            raise TimeoutError
        return await frame_of(*arguments)

    reader.frame_of = slow_after_a_few
    steps = (await recorded(reader, USUAL, [LARGE], NOW)).steps(LARGE)
    assert [step.start for step in steps] == [NOW - 3 * EVERY, NOW - 2 * EVERY, NOW - EVERY]


@pytest.mark.parametrize(
    ("most_slots", "keys"), [(10, ["default/web:0", "default/web:1"]), (1, ["default/web"])]
)
async def test_a_snapshot_is_right_sized_by_its_history(primary, monkeypatch, most_slots, keys):
    monkeypatch.setattr(snapshot_history, "MOST_SLOTS", most_slots)
    world = Sandbox(nodes=1, settings={"rightsize.window": "1h"})
    world.apply("web", replicas=2, resources={"cpu": 1, "memory": "3GiB"})
    recording = Recording(world, primary)
    for number in range(60):
        used = Usage(0.1, GiB if number == 10 else GiB // 4)
        each = {a.id: used for a in world.live("web")}
        stats = NodeStats(node="n1", time=world.now, usage=Usage(0.2, 2 * used.memory), allocations=each)
        world.publish(stats)
        world.advance(10)
    await recording.flush()

    scenario = take_snapshot(world.view, world.settings, {"n1": stats}, world.now)
    wanted = snapshot_history.wanted_for(world.view, scenario["running"])
    history = await snapshot_history.history_of(recording.reader, world.settings.rightsize, wanted, world.now)
    assert list(history) == keys
    read = read_scenario(json.dumps(scenario | {"history": history}).encode(), "now.json")
    assert not any(step.events for step in Simulation(read).steps())
    events = next(Simulation(with_rightsizing(read)).steps()).events
    assert sorted((e["kind"], e["slot"]) for e in events) == [("rebook", "0"), ("rebook", "1")]
    assert all(GiB < e["resources"]["memory"] < 1.2 * GiB and e["resources"]["cpu"] < 0.2 for e in events)
