"""Rubbish on every subject that anything listens to is counted and skipped, and stops nothing."""

import asyncio
import json
import re

import pytest

from tests.support.cluster import Cluster, identities, is_alive, sleeper
from trimtab.bus import subjects
from trimtab.bus.connection import Bus
from trimtab.host.folder import read_addresses
from trimtab.runtime.entry_points import CONTROL_PLANE

NODE = "node-1"
SUBJECTS = [
    subjects.operation("apply", "done", "default"),
    subjects.COMMITS,
    subjects.stats(NODE),
    subjects.relay("nobody", "nothing") + ".x",
    *(subjects.from_node(NODE, topic) for topic in ("heartbeat", "report", "holdings")),
    *(subjects.to_node(NODE, topic) for topic in ("assignment", "receipt", "logs", "inventory")),
]
BODIES = [b"", b"\xff\xfe", b"null", b"[]", b'{"id": ', b"[" * 100_000, b'{"position": 1, "report": 1}']
PIECES = ["", "a b c", "a -1 2", "a 0 0", "a 0 99999", "a 1 2"]
ABSURD = [-1, 1e308, 10**400, float("nan"), float("inf")]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("malformed")) as cluster:
        cluster.start("--nodes", "2", settings={"registrar.lost_after": "30s"})
        cluster.apply(sleeper("steady", replicas=2))
        yield cluster


@pytest.fixture
def cluster(started, request):
    """Afterwards the same processes serve, on the same connections, and new work runs."""
    before = started.wait_running("steady", 2)
    pids = {name: started.pid(name) for name in (*CONTROL_PLANE, NODE)}
    yield started
    name = f"after-{len(started.get('workloads'))}"
    started.apply(sleeper(name, replicas=2))
    started.wait_running(name, 2)
    assert identities(started.allocations("steady", all=True)) == identities(before)
    for name, pid in pids.items():
        assert is_alive(pid) and not re.search("Traceback|reconnected", log_of(started, name)), (
            started.describe()
        )


@pytest.fixture
async def bus(cluster):
    bus, port = Bus("test"), read_addresses(cluster.folder).ports["nats"]
    await bus.connect([f"nats://127.0.0.1:{port}"], cluster.folder / "keys" / "service.creds")
    yield bus
    await bus.client.flush()
    await bus.close()


def log_of(cluster, name):
    return (cluster.folder / "logs" / f"{name}.log").read_text(errors="replace")


async def test_what_is_no_message_is_counted_and_skipped(cluster, bus):
    for subject in SUBJECTS:
        for body in BODIES:
            await bus.client.publish(subject, body)
        for piece in PIECES:
            await bus.client.publish(subject, b"x", headers={"Trimtab-Piece": piece})
        # The client would not write these: a reply's subject that is not text, and broken headers.
        await bus.client._send_command(b"PUB %s \xff 1\r\nx\r\n" % subject.encode())
        for header in (b"NATS/1.0\r\n\xff: \xff\r\n\r\n", b"NATS/1.0 ", b"x"):
            sizes = len(header), len(header) + 1
            await bus.client._send_command(b"HPUB %s %d %d\r\n%sx\r\n" % (subject.encode(), *sizes, header))
    await bus.client.flush()
    for name in (*CONTROL_PLANE, NODE):
        counted = lambda name=name: "skipped malformed message 1 " in log_of(cluster, name)  # noqa: E731
        await asyncio.to_thread(cluster.wait, counted, f"{name} to count it")


async def test_a_nodes_absurd_figures_stop_nothing(cluster, bus):
    (allocation,) = [each["id"] for each in cluster.allocations("steady") if each["node"] == NODE]

    async def send(subject, **fields):
        await bus.client.publish(subject, json.dumps(fields).encode())
        # The registrar keeps only a node's latest report.
        await asyncio.sleep(0.02)

    for figure in ABSURD:
        for field in ("cpu", "memory", "disk"):
            usage = {field: figure}
            await send(subjects.stats(NODE), node=NODE, time=1, usage=usage, allocations={allocation: usage})
            facts = {"capacity": {"cpu": 1, "memory": 2**30} | usage, "address": "x", "agent_version": "1"}
            await send(subjects.from_node(NODE, "report"), id="r", facts=facts)
        await send(subjects.stats(NODE), node=NODE, time=figure, usage={})
    assert all(0 < node["capacity"]["cpu"] < 1e6 for node in cluster.get("nodes"))
