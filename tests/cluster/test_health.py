"""What health checks and failing starts do to a real cluster."""

import json
import socket
import sys
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, identities, is_alive, sleeper
from trimtab.local.ports import free_port


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("health")) as cluster:
        yield cluster.start("--nodes", "3", "--node-resources", "cpu=2,memory=2GiB")


@pytest.fixture
def cluster(shared):
    yield shared
    shared.delete_workloads()


def test_apply_waits_for_health_and_a_replica_that_stays_unhealthy_is_restarted(cluster):
    web = {
        "name": "web",
        "command": [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "${PORT_HTTP}"],
        "ports": ["http"],
        "health": {"http": "/ready", "interval": "100ms"},
        "update": {"min_healthy": "0"},
    }
    (cluster.root / "web.json").write_text(json.dumps(web))
    applying = cluster.spawn("apply", "apply", "-f", "web.json", "--wait")

    def replica(says):
        return cluster.wait(
            lambda: next((each for each in cluster.allocations("web") if says in each["reason"]), None), says
        )

    first = replica("HTTP status 404")
    assert (first["state"], first["healthy"], applying.poll()) == ("running", False, None)
    (ready := Path(first["dir"], "ready")).touch()
    assert applying.wait(30) == 0, cluster.output("apply")

    ready.unlink()
    replica("restarted: health check (GET /ready) failed 3 times in a row")
    # A check that is put right takes effect in place.
    cluster.apply(web | {"health": {"http": "/"}})
    (second,) = cluster.wait_running("web", 1)
    assert (second["id"], second["restarts"]) == (first["id"], 1) and not is_alive(first["pid"])


def test_apply_fails_on_a_check_that_never_passes(cluster):
    deaf = sleeper("deaf", ports=["http"], health={"tcp": "http", "start_within": "200ms"})
    done = cluster.run("apply", "-f", "-", "--wait", stdin=json.dumps(deaf), status=1)
    assert "health check (TCP port http) did not pass within 0.2s" in done.stdout + done.stderr


def test_a_version_whose_fixed_port_another_program_holds_is_rolled_back(cluster):
    serves = f"exec {sys.executable} -m http.server --bind 127.0.0.1 $PORT_HTTP"
    good = {"name": "shop", "command": serves, "ports": ["http"], "health": {"tcp": "http"}}
    good["update"] = {"min_healthy": "0"}
    cluster.apply(good)
    before = cluster.wait_running("shop", 1)
    with socket.create_server(("127.0.0.1", port := free_port()), backlog=999):
        slow = good | {"command": f"sleep 1; {serves}", "ports": {"http": {"host": port}}}
        failed = cluster.run("apply", "-f", "-", "--wait", stdin=json.dumps(slow), status=1)
    assert "version 2 was rolled back to version 1" in failed.stderr
    assert f"another program holds port {port} on 127.0.0.1" in failed.stderr
    assert identities(cluster.wait_running("shop", 1)) == identities(before)


def test_a_node_on_which_every_start_fails_is_avoided(cluster):
    picky = '[ "$TRIMTAB_NODE" != node-1 ] && exec sleep 900'
    cluster.apply({"name": "picky", "replicas": 6, "command": picky, "placement": {"spread": "node"}})
    cluster.wait_running("picky", 6, lambda each: each["node"] != "node-1")

    def shown():
        return next(line for line in cluster.run("get", "nodes").stdout.splitlines() if "node-1" in line)

    cluster.wait(lambda: "avoided" in shown(), "the reason")


def test_replicas_that_all_crash_do_not_block_a_drain(cluster):
    cluster.apply({"name": "broken", "replicas": 4, "command": "sleep 1; exit 1"})
    node = cluster.wait(
        lambda: next((each["node"] for each in cluster.allocations("broken") if each["restarts"]), None),
        "a crash",
    )
    cluster.run("node", "drain", node, "--wait")
    assert cluster.node_states()[node] == "drained"
    assert node not in {each["node"] for each in cluster.allocations("broken")}
    cluster.run("node", "uncordon", node)
