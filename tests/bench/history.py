"""What recording usage costs on a large fleet, and how soon two weeks of it are answered. Time is virtual."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import psutil

from tests.bench.dashboard import TOKEN, served
from tests.support.browser import chromium
from tests.support.servers import bare_redis
from tests.support.world import GiB, Sandbox
from trimtab.changes.policy import Sample
from trimtab.ledger.in_redis import RedisLedger
from trimtab.ledger.transaction import Snapshot
from trimtab.ledger.view import View
from trimtab.model.messages import NodeStats, Usage
from trimtab.model.records import replace
from trimtab.model.stats import decode_stats
from trimtab.model.units import format_duration
from trimtab.usage.frames import COLUMNS, Frame
from trimtab.usage.layout import INDEX
from trimtab.usage.reading import UsageReader
from trimtab_services.recorder.frame_store import FrameStore
from trimtab_services.recorder.note_store import NoteStore
from trimtab_services.recorder.tally import Tally
from trimtab_services.registrar.assignments import stats_interval_s

_HOUR, _DAY, _MiB = 3600, 86400, 2**20
_DAYS, _ROUNDS = 16, 15
_NAME = "service-0"
# Milliseconds from following a link until the frame after the one in which both graphs are drawn.
_OPEN = """async link => {
  const began = performance.now(), frame = () => new Promise(requestAnimationFrame);
  location.hash = link;
  while (document.querySelectorAll(".plot canvas").length < 2) await frame();
  await frame();
  return performance.now() - began;
}"""


def add_arguments(parser):
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--replicas", type=int, default=100_000)
    parser.add_argument("--workloads", type=int, default=5000)
    parser.add_argument("--only", choices=("small", "large"), help="one of the two fleets")
    parser.add_argument("--minutes", type=int, default=30, help="how many are fed with every node's stats")


def _fleet(world, nodes, replicas, workloads):
    """A view with copies of the world's one node and replica."""
    [node], [replica] = world.view.nodes.values(), world.live(_NAME)
    records = [replace(node, name=f"node-{number}") for number in range(nodes)]
    for number in range(replicas):
        slot, workload = divmod(number, workloads)
        named = {
            "workload": f"service-{workload}",
            "slot": str(slot),
            "node": f"node-{(number + slot) % nodes}",
        }
        records.append(replace(replica, id=f"{number:012x}", **named))
    return View(Snapshot(world.view.position, records, {}, {}))


def _messages(view, chance):
    for name in view.nodes:
        ids = [allocation.id for allocation in view.live_on[name]]
        figures = zip(ids, *chance.lognormal(-2, 1, (2, len(ids))).tolist(), strict=True)
        each = {id: Usage(cpu=cpu, memory=int(memory * GiB)) for id, cpu, memory in figures}
        usage = Usage(cpu=sum(u.cpu for u in each.values()), memory=sum(u.memory for u in each.values()))
        yield NodeStats(node=name, time=0, usage=usage, allocations=each).model_dump_json()


def _varied(frame, chance):
    rows = frame.rows.copy()
    for name in ("cpu", "memory"):
        rows[:, [COLUMNS[name], COLUMNS[f"{name}_peak"]]] *= chance.lognormal(0, 0.3, (len(rows), 1))
    return Frame(frame.ids, rows)


async def _listen(view, settings, primary, start, minutes):
    """The recorder's own work, minute by minute. Returns the last step's frames."""
    chance, interval_s = np.random.default_rng(1), stats_interval_s(view, settings.registrar)
    rounds = [list(_messages(view, chance)) for _ in range(3)]
    frames, notes = FrameStore(primary, settings.history), NoteStore(primary, settings.history)
    tally, process, heard = Tally(settings, start), psutil.Process(), 0
    before, began = process.memory_info().rss, time.process_time()
    for minute in range(1, minutes + 1):
        while heard * interval_s < 60 * minute:
            for node, message in zip(view.nodes, rounds[heard % len(rounds)], strict=True):
                tally.hear(view, Sample(start + heard * interval_s, decode_stats(node, message)))
            heard += 1
        step = tally.close(view, start + 60 * minute)
        await notes.add_names(step.names, step.start)
        await frames.write(step.start, dict(step.frames))
        if minute % 10 == 0:
            share, began = (time.process_time() - began) / 600, time.process_time()
            added = (process.memory_info().rss - before) / _MiB
            print(
                f"  minute {minute}: {share:.1%} of a core, and {added:.0f} MiB beside its view", flush=True
            )
    return step.frames


async def _age(last, settings, primary, start):
    """Sixteen days, of which a minute in each hour or two has totals, and a minute in each day has slots."""
    frames, chance = FrameStore(primary, settings.history), np.random.default_rng(2)
    # A large fleet's history fills its room with fewer frames.
    every = 2 if len(last["totals"].ids) > 5000 else 1
    for hour in range(every, 24 * _DAYS + 1, every):
        planes = ("totals", "slots") if hour % 24 == 0 else ("totals",)
        await frames.write(start + hour * _HOUR, {plane: _varied(last[plane], chance) for plane in planes})
        if hour % 48 == 0:
            async with primary.reached() as redis:
                used = (await redis.info("memory"))["used_memory"] / _MiB
            print(f"  day {hour // 24}: Redis holds {used:.0f} MiB", flush=True)
    kept, index = {}, await UsageReader(primary, settings.history).index()
    for each in index:
        kept[each.plane, each.step_s] = kept.get((each.plane, each.step_s), 0) + 1
    for (plane, step_s), count in sorted(kept.items()):
        print(f"  {plane}: {count} frames of {format_duration(step_s)}")
    # Fed every minute, each tier would hold as many frames, but only of the latest steps.
    spans = {lane: count * lane[1] for lane, count in kept.items()}
    too_old = [e for e in index if e.state == "folded" and index[-1].start - e.end > spans[e.plane, e.step_s]]
    async with primary.reached() as redis:
        await redis.hdel(INDEX, *(each.name for each in too_old))


async def _record(url, world, size, minutes):
    ledger, start = RedisLedger(url), int(time.time() // _HOUR) * _HOUR - _DAYS * _DAY - _HOUR
    async with ledger.primary.reached() as redis:
        for name, value in (
            ("appendfsync", "always"),
            ("appendonly", "yes"),
            ("slowlog-log-slower-than", 1000),
        ):
            await redis.config_set(name, value)
        await redis.slowlog_reset()
    view = _fleet(world, *size)
    last = await _listen(view, world.settings, ledger.primary, start, minutes)
    await _age(last, world.settings, ledger.primary, start)
    async with ledger.primary.reached() as redis:
        slowest = max((each["duration"] for each in await redis.slowlog_get(128)), default=1000)
    print(f"  Redis's slowest recent command took at most {slowest / 1000:.0f} ms")
    await ledger.close()


def _ask(url, world):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with served(world) as (cluster, api), httpx.Client(headers=headers, trust_env=False) as client:
        cluster.runtime.ledger.primary = RedisLedger(url).primary
        for what, more in (("a workload", {}), ("a slot", {"slot": "0"})):
            took, cpu = [], time.process_time()
            for _ in range(_ROUNDS):
                asked, began = {"name": _NAME, "since": time.time() - 14 * _DAY, **more}, time.perf_counter()
                usage = client.get(f"{api}/v1/usage", params=asked).raise_for_status().json()
                took.append(1000 * (time.perf_counter() - began))
            points = sum(value is not None for value in usage["series"]["cpu"])
            print(
                f"  two weeks of {what}: {points} points of {format_duration(usage['step_s'])} "
                f"in {statistics.median(took):.0f} ms, at worst {max(took):.0f} ms, "
                f"and {1000 * (time.process_time() - cpu) / _ROUNDS:.0f} ms of CPU with the client's"
            )
        _open_graphs(api)


def _open_graphs(api):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"{api}/#token={TOKEN}")
        page.wait_for_selector(".stats")
        took = []
        for _ in range(_ROUNDS):
            page.goto(f"{api}/#/workloads")
            page.wait_for_selector("tbody tr")
            took.append(page.evaluate(_OPEN, f"#/workload?name=default/{_NAME}&range=2w"))
        print(f"  its page shows the graphs in {statistics.median(took):.0f} ms, at worst {max(took):.0f} ms")


def run(arguments):
    world = Sandbox(nodes=1)
    world.apply(_NAME, resources={"cpu": 0.5, "memory": "1GiB"})
    large = arguments.nodes, arguments.replicas, arguments.workloads
    fleets = {"small": ((100, 2000, 200), 10), "large": (large, max(1, arguments.minutes))}
    for size, minutes in [fleets[arguments.only]] if arguments.only else fleets.values():
        print("{:,} nodes, and {:,} replicas of {:,} workloads".format(*size))
        with tempfile.TemporaryDirectory() as folder, bare_redis(Path(folder)) as url:
            asyncio.run(_record(url, world, size, minutes))
            _ask(url, world)
