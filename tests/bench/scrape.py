"""How long a scrape of a large cluster takes, and how long it holds the api's loop at a time."""

import asyncio
import gc
import random
import time

from tests.support.scraping import Api
from tests.support.world import Sandbox
from trimtab.changes.policy import Sample
from trimtab.model.messages import NodeStats, Usage
from trimtab.model.records import replace


def large_api(nodes, workloads, allocations):
    world = Sandbox(nodes=1)
    world.apply()
    view, node, workload, [allocation] = world.view, world.view.nodes["n1"], world.workload(), world.live()
    records = [replace(node, name=f"node-{n}") for n in range(nodes)]
    owners = [
        replace(
            workload,
            tenant=f"team-{n % 50}",
            workload=f"w{n}",
            uid=f"u{n}",
            replicas=allocations // workloads,
        )
        for n in range(workloads)
    ]
    for n in range(allocations):
        owner = owners[n % workloads]
        fields = {"tenant": owner.tenant, "workload": owner.workload, "uid": owner.uid}
        records.append(
            replace(allocation, id=f"a{n}", slot=str(n // workloads), node=f"node-{n % nodes}", **fields)
        )
    for record in (*owners, *records):
        view.put(record.key, record, "made")
    api = Api(view)
    chance = random.Random(0)
    for name in view.nodes:
        used = {a.id: Usage(chance.random() / 10, chance.randrange(2**26)) for a in view.live_on[name]}
        usage = Usage(2 * chance.random(), chance.randrange(2**31), chance.randrange(2**35))
        ratios = {field: chance.random() for field in ("contention", "disk_used", "inodes_used")}
        stats = NodeStats(node=name, time=0, usage=usage, allocations=used, **ratios)
        api.cluster.receive(Sample(0, stats, stats.model_dump_json().encode()))
    return api


def add_arguments(parser):
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--workloads", type=int, default=2000)
    parser.add_argument("--allocations", type=int, default=100_000)


def run(arguments):
    asyncio.run(measure(arguments.nodes, arguments.workloads, arguments.allocations))


async def measure(nodes, workloads, allocations):
    api = large_api(nodes, workloads, allocations)
    gc.collect()
    for _ in range(3):
        # CPU time, so that other programs on the machine do not count.
        scrape, holds_s = asyncio.ensure_future(api.text()), []
        while not scrape.done():
            began_s = time.process_time()
            await asyncio.sleep(0)
            holds_s.append(time.process_time() - began_s)
        text = scrape.result()
        lines = text.count("\n")
        print(
            f"{lines} lines, {len(text) / 2**20:.1f} MiB, {sum(holds_s):.2f} s of CPU, "
            f"longest hold {max(holds_s) * 1000:.0f} ms"
        )
