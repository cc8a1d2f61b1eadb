"""NATS on a disk that is small from the start, and full for a while."""

import contextlib
import os

from tests.support.cluster import TRIMTAB, Cluster, identities, sleeper
from tests.support.tmpfs import small_disk
from trimtab.bus import subjects
from trimtab.bus.connection import Bus
from trimtab.runtime.keys import ClusterKeys


def health(cluster):
    return cluster.request("GET", "/healthz").json()


async def stored_events(cluster):
    bus = Bus("test")
    await bus.connect(
        [cluster.url_of("nats")], ClusterKeys(cluster.folder / "keys").service_credentials, None
    )
    try:
        stream = bus.client.jetstream()
        last = (await stream.stream_info(subjects.STREAM)).state.last_seq
        return b"".join([(await stream.get_msg(subjects.STREAM, n)).data for n in range(1, last + 1)])
    finally:
        await bus.close()


async def test_health_says_that_no_event_is_stored_and_none_is_lost(tmp_path):
    (folder := tmp_path / "cluster/nats").mkdir(parents=True)
    with small_disk(folder, "64m", 1000) as disk, Cluster(tmp_path) as cluster:
        cluster.program = [*disk.enter[:-1], f"--wd={tmp_path}", "--", *TRIMTAB]
        cluster.start("--nodes", "1")
        cluster.apply(sleeper("before"))
        before = identities(cluster.wait_running("before", 1))
        assert b'"before"' in await stored_events(cluster)
        assert health(cluster)["status"] == "ok"

        filler = disk.outside / "filler"
        with contextlib.suppress(OSError), filler.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, (room := os.statvfs(filler)).f_bfree * room.f_frsize)
        cluster.apply(*(sleeper(f"during-{n}", replicas=0) for n in range(20)))
        cluster.wait(lambda: "NATS stores no events" in str(health(cluster)), "/healthz to say so", 60)
        filler.unlink()

        cluster.wait(lambda: health(cluster)["status"] == "ok", "it to come back", 90)
        cluster.apply(sleeper("after"))
        cluster.wait_running("after", 1)
        stored = await stored_events(cluster)
        assert all(f'"during-{n}"'.encode() in stored for n in range(20)) and b'"after"' in stored
        assert identities(cluster.allocations("before")) == before
