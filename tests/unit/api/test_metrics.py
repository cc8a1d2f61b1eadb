"""The metrics of a cluster in memory, and the rules and docs that name them."""

import asyncio
import random
import re
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.bench.scrape import large_api
from tests.support.checkout import CHECKOUT
from tests.support.reasons import staged
from tests.support.scraping import Api, Samples
from tests.support.world import Sandbox
from trimtab.changes import intents, runs
from trimtab.changes.policy import Sample
from trimtab.changes.transfers import request_backup
from trimtab.ledger.charges import quota_used
from trimtab.model.messages import NodeStats, Usage
from trimtab.model.records import Backup, Certificate, replace
from trimtab.model.traffic import Flow, Traffic
from trimtab.model.units import in_units, total_units
from trimtab.runtime.vitals import VitalsReporter
from trimtab_services.api.metrics import exposition
from trimtab_services.api.metrics.catalog import CATALOG, PREFIX
from trimtab_services.api.metrics.sums import Sums
from trimtab_services.api.routes.tenants import _row as tenant_row

PROMETHEUS = CHECKOUT / "deploy/prometheus"


@pytest.fixture
def world():
    world = Sandbox(nodes=2)
    world.add("cards", gpu=2, disk="10GiB")
    world.tenant("media", limit={"cpu": 8, "gpu": 1, "disk": "5GiB"})
    world.tenant("bank", guarantee={"cpu": 1, "memory": "1GiB", "gpu": 1, "disk": "1GiB"})
    world.tenant("idle", limit={"memory": "1GiB"})
    world.apply("web", replicas=3, resources={"cpu": 0.5})
    world.apply("encode", tenant="media/live", replicas=3, resources={"gpu": 0.5, "disk": "1GiB"})
    return world


@pytest.fixture
def api(world):
    api = Api(world.view)
    for name in world.view.nodes:
        used = {each.id: Usage(0.25, 100, 7) for each in world.view.live_on[name]}
        stats = NodeStats(node=name, time=0, usage=Usage(1.5, 999), disk_used=0.4, allocations=used)
        api.cluster.receive(Sample(0, stats))
    return api


def meter(api, service="allocator", fencing_token=1):
    made = VitalsReporter(service, api.bus, lambda: api.runtime.view.position.revision - 2)
    made.leads(fencing_token)
    return made


def states(api, service="allocator"):
    roll = api.services.roll(time.monotonic())
    return [(state, copy and copy.vitals.process) for name, state, copy in roll if name == service]


async def test_nodes_workloads_and_tenants_are_in_base_units(world, api):
    value = await api.scrape()
    assert value("node_memory_capacity_bytes", node="n1") == [8 * 2**30]
    assert value("node_resource_booked", node="cards", resource="gpu") == [1]
    assert value("node_cpu_used_cores", node="n1") == [1.5]
    assert sum(value("node_state", state="ready")) == sum(value("node_state")) == 3
    assert value("workload_cpu_booked_cores", workload="web") == [1.5]
    assert value("workload_cpu_used_cores", workload="web") == [0.75]
    counts = [
        value(f"workload_{what}_replicas", workload="encode") for what in ("desired", "healthy", "pending")
    ]
    assert counts == [[3], [2], [1]]
    assert value("tenant_waiting_replicas", tenant="media") == [1]
    for name in ("default", "media", "media/live", "bank"):
        row = tenant_row(world.view, name, 0)
        assert value("tenant_share_ratio", tenant=name) == [pytest.approx(row["share"])]
        assert value("tenant_cpu_booked_cores", tenant=name) == [row["booked"]["cpu"]]


async def test_the_text_is_what_prometheus_s_own_library_writes():
    odd, sheet = 'a\\"{0}\n%sé', exposition.Exposition()
    for value in (True, 0.25, 2**19, -1e-9):
        sheet.add("node_info", value, odd, "", str(value))
    sheet.add("ledger_up", False)
    sheet.add("workload_restarts_total", 3, "t", odd)
    sheet.add_state("workload_status", "failed", ("steady", "failed"), odd, "w")
    sheet.add_histogram("workload_request_duration_seconds", [(0.5, 1)], 2, 0.7, "t", odd)
    text = b"".join([part async for part in sheet.text()])
    families = list(text_string_to_metric_families(text.decode()))
    assert generate_latest(SimpleNamespace(collect=lambda: families)) == text
    assert Samples(text.decode())("workload_status", tenant=odd) == [0, 1]


def test_sums_agree_with_a_plain_count_when_replicas_differ(world):
    chance, sums, held = random.Random(1), Sums(), defaultdict(Counter)
    for _ in range(30):
        live = [
            replace(
                chance.choice(list(world.view.live_on.all())),
                resources={"cpu": chance.choice([0, 0.1, 0.25]), "memory": chance.choice([5, 7])},
                credit=chance.choice([None, None, {"cpu": 0.1, "memory": 7}]),
            )
            for _ in range(6)
        ]
        booked = Counter()
        for each in live:
            booked.update(in_units(each.resources))
            held[each.tenant].update(quota_used(each))
        assert sums.add_node(live, [], {}) == booked == total_units(each.resources for each in live)
    assert sums.held() == held


async def test_counters_outlast_the_records_that_they_count(world, api):
    first, second, _ = world.live()
    world.report(first, state="running", healthy=True, restarts=2)
    world.exit(world.view.allocations[first.id], restarts=3)
    world.move(second)
    world.run_with({}, 10)
    finished = [*world.view.finished_of["default/web"], *world.operations("move")]
    world.change(lambda draft: draft.write("collect", "done", staged("old"), delete=finished))
    value = await api.scrape()
    assert value("workload_restarts_total", workload="web") == [3]
    assert value("workload_failed_allocations_total", workload="web") == [1]
    assert value("operations_finished_total", kind="move", state="done") == [1]
    assert (await api.scrape("media"))("operations_finished_total", kind="move", state="done") == [0]

    world.do(intents.delete_workload, world.workload())
    assert not api.tally.of_workload


async def test_a_confined_token_gets_only_its_own(api):
    api.hear(meter(api))
    samples = (await api.scrape("media")).all
    assert {s.name.split("_")[1] for s in samples} == {"workload", "tenant", "operations"}
    assert {s.labels.get("tenant") for s in samples} == {None, "media", "media/live"}


async def test_decisions_are_a_cumulative_histogram(api):
    allocator = meter(api)
    for took_s in (0.001, 0.2, 99):
        allocator.decided(took_s)
    api.hear(allocator)
    value = await api.scrape()
    assert value("service_decision_duration_seconds_bucket") == [1, 1, 1, 1, 2, 2, 2, 2, 2, 3]
    assert value("service_decision_duration_seconds_sum") == [pytest.approx(99.201)]
    assert value("service_lag_revisions") == [2]
    assert (value("service_up", service="allocator"), value("service_up", service="scaler")) == ([1], [0])


async def test_a_service_is_up_only_while_a_copy_leads(api):
    api.hear(meter(api), process="old", ago_s=60)
    assert states(api) == [("down", None)]
    api.hear(meter(api, fencing_token=None), process="b")
    assert (await api.scrape())("service_up", service="allocator") == [0]
    api.hear(meter(api), process="a")
    assert states(api) == [("leading", "a"), ("standby", "b")]
    api.hear(meter(api, fencing_token=2), process="b")
    assert states(api) == [("leading", "b")]
    api.hear(meter(api), process="b", leaving=True)
    api.hear(meter(api), process="a", leaving=True)
    assert states(api) == [("down", None)]


async def test_without_the_bus_no_service_is_called_down(api):
    api.bus.connected = False
    value = await api.scrape()
    assert states(api) == [("unknown", None)]
    assert (value("bus_up"), value("service_up")) == ([0], [1])


async def test_a_large_scrape_gives_way_and_survives_changes(monkeypatch):
    monkeypatch.setattr(exposition, "_SLICE_S", 0)
    api = large_api(nodes=300, workloads=30, allocations=600)
    view, scrape, turns = api.runtime.view, asyncio.ensure_future(api.text()), 0
    while not scrape.done():
        await asyncio.sleep(0)
        for key in (f"allocation/a{turns}", f"node/node-{turns}", f"workload/team-{turns}/w{turns}"):
            view.put(key, None, "")
        turns += 1
    assert turns > 300
    assert scrape.result().count("# TYPE trimtab_node_state ") == 1
    assert len(Samples(scrape.result())("node_state")) == 5 * 301


@pytest.fixture
async def everything(world, api):
    world.pool()
    world.apply("nightly", type="batch", schedule={"cron": "0 3 * * *"})
    run, _ = world.do(runs.dispatch, world.workload("nightly"), {})
    world.exit(*world.view.live_of[run.job_id], "complete")
    world.apply(
        "shop", ports=["http"], routes=[{"host": "shop.test", "tls": {"cert": "chain", "key": "key"}}]
    )
    own = Certificate(host="shop.test", source="own", origin="default", sealed="sealed", expires_at=1.0)
    world.change(lambda draft: draft.write("certificate", "done", staged("it was read"), own))
    world.apply("db", volumes={"data": {"at": "data"}}, backup={"repository": "/b", "password": "key"})
    known = replace(world.view.backups["default/db/0"], entries=(Backup(id="ab", at=1.0),))
    world.change(lambda draft: draft.write("backup", "done", staged("it was listed"), known))
    world.change(lambda draft: request_backup(draft, world.view.volumes[known.volume], due=staged("due")))
    traffic = Traffic(workloads={"default/web": Flow(requests=1, latency=[1])})
    api.cluster.traffic.receive(world.view, "n1", traffic, time.monotonic())
    api.hear(meter(api), process='a "quoted"\\\nname')
    return await api.text()


def test_every_metric_is_served_once_with_its_labels(everything):
    samples = Samples(everything).all
    assert set(re.findall(rf"# TYPE {PREFIX}(\w+)", everything)) == set(CATALOG)
    assert len({(s.name, *s.labels.items()) for s in samples}) == len(samples)
    for sample in samples:
        kind = CATALOG[re.sub("_(bucket|sum|count)$", "", sample.name.removeprefix(PREFIX))]
        assert set(sample.labels) - {"le"} == set(kind.labels)


def named_in(path):
    return set(re.findall(rf"\b{PREFIX}(\w+?)(?:_bucket)?\b", path.read_text()))


def test_the_rules_and_the_docs_name_metrics_that_exist():
    assert set() < named_in(PROMETHEUS / "alerts.yml") <= set(CATALOG)
    assert named_in(CHECKOUT / "docs/operate/metrics.md") <= set(CATALOG)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
def test_promtool_accepts_the_metrics_and_the_examples(everything, tmp_path):
    folder = shutil.copytree(PROMETHEUS, tmp_path / "prometheus")
    for name in ("trimtab.token", "trimtab-ca.pem"):
        (folder / name).touch()
    for arguments in (["metrics"], ["config", folder / "prometheus.yml"]):
        done = subprocess.run(
            ["promtool", "check", *arguments], input=everything, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
