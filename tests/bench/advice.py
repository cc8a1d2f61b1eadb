"""What `advise` costs on a large fleet with two weeks of history, and how long it holds up the api's loop."""

import asyncio
import gc
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.recording import frame_of
from tests.support.servers import bare_redis
from tests.support.world import GiB, Sandbox
from trimtab.ledger.in_redis import RedisLedger
from trimtab.ledger.transaction import Snapshot
from trimtab.ledger.view import View
from trimtab.model.records import replace
from trimtab.usage.frames import series_id
from trimtab.usage.reading import UsageReader
from trimtab_services.api.advice.subjects import Records
from trimtab_services.api.advice.survey import survey
from trimtab_services.recorder.frame_store import FrameStore

_DAY, _DAYS = 86400, 14


def add_arguments(parser):
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--replicas", type=int, default=100_000)
    parser.add_argument("--workloads", type=int, default=5000)


def _fleet(world, nodes, replicas, workloads):
    """Copies of the world's one node, workload and replica."""
    [node], [replica] = world.view.nodes.values(), world.live()
    records = [replace(node, name=f"node-{number}") for number in range(nodes)]
    records += (
        replace(world.workload(), workload=f"w{n}", uid=str(n), created_at=0) for n in range(workloads)
    )
    for number in range(replicas):
        slot, n = divmod(number, workloads)
        place = {
            "workload": f"w{n}",
            "uid": str(n),
            "slot": str(slot),
            "node": f"node-{(number + slot) % nodes}",
        }
        records.append(replace(replica, id=f"{number:012x}", **place))
    return View(Snapshot(world.view.position, records, {}, {}))


async def _record(view, store):
    """One step a day, in which each workload uses a share of its booking, and each slot about the same."""
    chance, replicas = np.random.default_rng(1), list(view.allocations.values())
    ids = [series_id("slot", a.workload_id, a.slot) for a in replicas]
    shares = chance.uniform(0.1, 0.7, (2, len(view.workloads)))[:, [int(a.uid) for a in replicas]]
    for day in range(-_DAYS, 1):
        cpu, memory = shares * chance.uniform(0.9, 1.1, shares.shape) * [[0.5], [GiB]]
        frame = frame_of(ids, _DAY, cpu=cpu, cpu_peak=cpu, memory=memory, memory_peak=memory, replicas=1)
        await store.write(int(time.time() // _DAY + day) * _DAY, {"slots": frame})


async def _measure(url, view, settings):
    ledger = RedisLedger(url)
    await _record(view, FrameStore(ledger.primary, settings.history))
    gc.freeze()
    for only in (None, "default/w0"):
        async with ledger.primary.reached() as redis:
            await redis.config_set("slowlog-log-slower-than", 1000)
            await redis.slowlog_reset()
        began, longest_s, turn = time.process_time(), 0.0, time.thread_time()
        reader = UsageReader(ledger.primary, settings.history)
        making = asyncio.create_task(survey(reader, settings, Records(view, bool), only))
        while not making.done():
            await asyncio.sleep(0.001)
            longest_s, turn = max(longest_s, time.thread_time() - turn), time.thread_time()
        async with ledger.primary.reached() as redis:
            slowest = max((each["duration"] for each in await redis.slowlog_get(128)), default=1000)
        advice = making.result()
        shrinking = sum(row["action"] == "shrink" for row in advice["workloads"])
        print(
            f"  {only or 'all'}: {time.process_time() - began:.1f} s of CPU, "
            f"at most {1000 * longest_s:.0f} ms in a turn of the loop and {slowest / 1000:.0f} ms in Redis; "
            f"{shrinking} shrink; {advice['nodes']}"
        )
    await ledger.close()


def run(arguments):
    world = Sandbox(nodes=0)
    world.add("node", cpu=12, memory="24GiB")
    world.apply(resources={"cpu": 0.5, "memory": "1GiB"})
    for size in ((100, 2000, 200), (arguments.nodes, arguments.replicas, arguments.workloads)):
        print("{:,} nodes, and {:,} replicas of {:,} workloads".format(*size))
        with tempfile.TemporaryDirectory() as folder, bare_redis(Path(folder)) as url:
            asyncio.run(_measure(url, _fleet(world, *size), world.settings))
