"""Over-booked web servers on a pool's nodes, and a program that is killed for memory."""

import json

import pytest

from tests.support.cluster import Cluster, identities
from tests.support.visitors import Load, site, status_of
from trimtab_services.cli.launcher.ports import free_port

MiB = 2**20
SHORT = {
    "rightsize.window": "10m",
    "rightsize.shrink_after": "8s",
    "history.step": "1s",
    "scaler.warm_up": "1s",
    "discovery.forget_route_after": "2s",
}
POOL = {"kind": "pool", "name": "here", "max": 3, "idle": "1s"}
POOL["node"] = {"resources": {"cpu": 2, "memory": "1GiB"}}


@pytest.fixture(scope="module")
def door():
    return "127.0.0.1", free_port()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, door):
    with Cluster(tmp_path_factory.mktemp("rightsizing")) as cluster:
        # The edge's node is too small for any of the work.
        small = "--node-resources=cpu=0.05,memory=16MiB"
        cluster.start("--nodes", "1", small, f"--edge-port={door[1]}", settings=SHORT)
        cluster.apply(POOL)
        yield cluster


def events(cluster):
    return json.loads(cluster.run("events", "--tail=1000", "-o", "json").stdout)


def booked(cluster, workload):
    return [each["resources"]["memory"] for each in cluster.allocations(workload)]


def test_a_pool_of_over_booked_servers_shrinks_with_no_kill_and_no_failed_request(cluster, door):
    shop = site("shop", replicas=3, ports=["http"], resources={"cpu": 1, "memory": "700MiB"}, rightsize=True)
    shop["command"][-1] = "held = b'x' * 60 * 2**20\n" + shop["command"][-1]
    cluster.apply(shop | {"rightsize": False})
    first = cluster.wait_running("shop", 3, timeout_s=90)
    assert len({each["node"] for each in first}) == 3
    cluster.wait(lambda: status_of(door, "shop.test") == 200, "the route")
    with Load(door, "shop.test", clients=2, pause_s=0.02) as load:
        cluster.apply(shop)
        cluster.wait(lambda: max(booked(cluster, "shop")) < 150 * MiB, "the bookings to shrink", 120)
        cluster.wait(lambda: len(cluster.get("nodes")) == 2, "the pool to give two nodes back", 180)
    assert load.failures == [] and len(load.answers) > 100
    last = cluster.wait_running("shop", 3)
    assert len(identities(last) & identities(first)) == 1, "the replica that stayed has not restarted"
    assert all(60 * MiB < each < 150 * MiB for each in booked(cluster, "shop"))
    assert "crash" not in {each["kind"] for each in events(cluster)}
    assert "unchanged" in cluster.run("apply", "-f", "-", stdin=json.dumps(shop)).stdout
    cluster.assert_audit_clean()


def test_a_new_scaler_remembers_a_peak_that_only_the_recorder_saw(cluster):
    program = "import time; held = b'x' * 100 * 2**20; time.sleep(5); del held; time.sleep(900)"
    once = {"name": "once", "command": ["/usr/bin/python3", "-S", "-c", program]}
    once["resources"] = {"memory": "400MiB"}
    cluster.apply(once)
    before = cluster.wait_running("once", 1, timeout_s=120)

    def is_over():
        usage = cluster.request("GET", "/v1/usage", params={"name": "once"}).json()
        used = [each for each in usage["series"]["memory"] if each]
        return used and max(used) > 100 * MiB > used[-1]

    cluster.wait(is_over, "its peak to have passed", 120)
    cluster.kill("scaler")
    cluster.apply(once | {"rightsize": {"cpu": False}})
    cluster.wait(lambda: booked(cluster, "once")[0] < 400 * MiB, "the booking to shrink", 120)
    assert booked(cluster, "once")[0] > 100 * MiB
    assert identities(cluster.allocations("once")) == identities(before)


def test_a_kill_at_start_up_raises_the_booking_to_the_limit_and_no_further(cluster):
    hog = ["/usr/bin/python3", "-S", "-c", "b'x' * 2**28"]
    limited = {"resources": {"memory": "16MiB"}, "limits": {"memory": "48MiB"}, "rightsize": True}
    cluster.apply({"name": "hog", "command": hog, **limited})
    cluster.wait(lambda: booked(cluster, "hog") == [48 * MiB], "the booking to grow", 120)
    # A sample may have caught it just below its limit.
    answers = {"booking_after_oom_kill", "booking_kill_noted"}
    cluster.wait(lambda: answers & {each["code"] for each in events(cluster)}, "the kill to be answered")
    cluster.holds(lambda: set(booked(cluster, "hog")) <= {48 * MiB}, "the booking to stay", 2)
