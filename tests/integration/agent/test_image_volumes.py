"""An image's own VOLUME, on a real engine."""

import json
import os
import shutil

import pytest

from tests.integration.agent.rig import alive
from tests.integration.agent.test_container_tasks import containers, logged
from tests.support.docker import docker
from trimtab.model.records import FINISHED
from trimtab_services.agent.storage.directories import Shelves

NAME = "image.srv.db.data"
RECORDED = {"image_volumes": [NAME]}
USED = RECORDED | {"volumes_used": [NAME]}
NOTE = "echo $TRIMTAB_ALLOCATION >>/srv/db/data/seen"
SERVE = f"{NOTE}; echo ready $(wc -l </srv/db/data/seen); exec sleep 300"
# What the agent of the release before does: it mounts nothing there, and records nothing about it.
RELEASED = """
from trimtab_services.agent.engine.config import SCRATCH_ONLY
SCRATCH_ONLY.clear()
from trimtab_services.agent.drivers.container import image_volumes
image_volumes.kept_paths = lambda *given: []
"""


def build(base_image, tag, script, *changes):
    name = docker("create", base_image, "sh", "-ec", script).strip()
    try:
        docker("start", "--attach", name)
        docker("commit", *(f"--change={change}" for change in changes), name, tag)
    finally:
        docker("rm", name)
    yield tag
    docker("rmi", "--force", tag)


@pytest.fixture(scope="module")
def image(base_image):
    script = """mkdir -p /srv/db/data; cd /srv/db/data; echo seed >seen; echo x >root-only
        ln -s /etc/hosts link; chown 999:998 . seen; chmod 750 .; chmod 600 root-only"""
    yield from build(base_image, f"trimtab-test-db:{os.getpid()}", script, "VOLUME /srv/db/data/")


@pytest.fixture(scope="module")
def odd_image(base_image):
    script = "mkdir -p /real /conf; echo there >/real/file; ln -s /real /linked"
    volumes = 'VOLUME ["/linked", "/absent", "/absent/a b", "/cache", "/conf"]'
    yield from build(base_image, f"trimtab-test-odd:{os.getpid()}", script, volumes)


@pytest.fixture
def rig(rig, docker_engine):
    rig.environment["TRIMTAB_AGENT__DOCKER"] = docker_engine
    yield rig
    if rig.agent:
        rig.kill()
    if left := containers(rig):
        docker("rm", "--force", "--volumes", *left)


def slot(rig):
    return rig.folder / "volumes/default/w/0"


def anonymous(rig):
    (container,) = json.loads(docker("inspect", *containers(rig)))
    return {mount["Destination"]: mount["Name"] for mount in container["Mounts"] if mount["Type"] == "volume"}


async def job(rig, allocation, command, task, image, state="complete", **spec):
    rig.tasks.clear()
    rig.add(allocation, command, task, image=image, type="batch", **spec)
    await rig.assign()
    await rig.until(lambda: allocation in rig.statuses and rig.statuses[allocation].state in FINISHED)
    status = rig.statuses[allocation]
    assert status.state == state, status
    return await rig.logs(allocation) if state == "complete" else status.reason


async def test_it_waits_to_be_recorded_is_seeded_and_outlasts_containers_and_allocations(rig, image):
    await rig.start()
    rig.add("a", SERVE, image=image)
    await rig.assign()
    waiting = await rig.status("a", reason="waiting for the cluster to record its image's volumes")
    assert waiting.image_volumes == [NAME] and not containers(rig) and not slot(rig).exists()

    await rig.run("a", SERVE, RECORDED, image=image)
    await logged(rig, "a", "ready 2")
    data = slot(rig) / NAME
    shown = docker("exec", *containers(rig), "stat", "-c%u:%g:%a", "/srv/db/data", "/srv/db/data/root-only")
    assert shown.split() == ["999:998:750", "0:0:600"] and not anonymous(rig)
    assert os.readlink(data / "link") == "/etc/hosts" and os.listdir(slot(rig)) == [NAME]
    docker("kill", *containers(rig))
    await logged(rig, "a", "ready 3")

    (slot(rig) / ".trimtab-copy-interrupted").mkdir()
    assert Shelves(rig.folder).slots() == {"default/w/0": [NAME]}

    assert await job(rig, "b", f"{NOTE}; cat /srv/db/data/seen", USED, image, user="77") == "seed\na\na\nb\n"
    shutil.rmtree(data)
    assert f"the data of volume {NAME} is lost" in await job(rig, "c", "true", USED, image, "failed")


async def test_under_a_declared_volume_the_data_is_in_that_and_no_link_is_followed(rig, image, base_image):
    await rig.start()
    above = {"volumes": {"db": "/srv"}}
    await rig.run("a", SERVE, image=image, **above)
    await logged(rig, "a", "ready 2")
    assert rig.statuses["a"].image_volumes == [] and not anonymous(rig)
    assert (slot(rig) / "db/db/data/seen").read_text() == "seed\na\n"
    assert await job(rig, "b", "cat /srv/db/data/seen", {}, image, **above) == "seed\na\n"

    (rig.root / "outside/data").mkdir(parents=True)
    await job(rig, "c", f"mv /srv/db /srv/old; ln -s {rig.root}/outside /srv/db", {}, base_image, **above)
    assert "'db' is no directory" in await job(rig, "d", NOTE, {}, image, "failed", **above)
    assert not os.listdir(rig.root / "outside/data")


@pytest.mark.parametrize("at", ["/srv/db/data", "/srv/db"])
async def test_declaring_a_volume_there_later_keeps_the_data_and_so_does_going_back(rig, image, at):
    await rig.start()
    await job(rig, "a", NOTE, RECORDED, image)
    await job(rig, "b", NOTE, USED, image, volumes={"db": at})
    assert await job(rig, "c", "cat /srv/db/data/seen", USED, image) == "seed\na\nb\n"
    await rig.assign(delete_volumes=["default/w/0"])
    await rig.until(lambda: not slot(rig).exists())
    assert await job(rig, "d", "cat /srv/db/data/seen", {}, image, volumes={"db": at}) == "seed\n"


async def test_scratch_mounts_and_odd_paths(rig, odd_image):
    await rig.start()
    fields = {"scratch": ["/cache", "/more"], "container": {"read_only": True}}
    fields["mounts"] = [{"from": str(rig.root), "at": "/conf", "read_only": True}]
    command = """for each in /linked /absent "/absent/a b" /cache /more; do
        echo x >>"$each/log"; wc -l <"$each/log"; done; cat /linked/file"""
    rig.add("a", command, image=odd_image, type="batch", **fields)
    await rig.assign()
    names = (await rig.until(lambda: rig.statuses.get("a"))).image_volumes
    assert len(names) == 3 and {"image.absent", "image.linked"} < set(names)
    for allocation, counts in ("a", "1 1 1 1 1"), ("b", "2 2 2 1 1"):
        output = await job(rig, allocation, command, {"image_volumes": names}, odd_image, **fields)
        assert output.split() == [*counts.split(), "there"]


async def upgrade(rig, image, **spec):
    """Returns the pid of a container with an anonymous volume, which this release's agent has taken over."""
    await rig.start(prelude=RELEASED)
    await rig.run("a", SERVE, image=image, **spec)
    await logged(rig, "a", "ready 2")
    rig.kill()
    path = rig.home("a") / "task.json"
    record = json.loads(path.read_text())
    del record["data_in"], record["status"]["image_volumes"]
    path.write_text(json.dumps(record))
    await rig.start()
    await rig.until(lambda: rig.record("a").data_in)
    return record["status"]["pid"]


async def test_an_anonymous_volume_from_before_runs_on_and_is_kept_at_the_restart(rig, image):
    pid = await upgrade(rig, image, volumes={"db": "/srv/db"})
    status = await rig.status("a", image_volumes=[])
    assert (status.pid, status.restarts) == (pid, 0) and alive(pid)
    (volume,) = anonymous(rig).values()

    docker("kill", *containers(rig))
    await logged(rig, "a", "ready 3")
    assert (slot(rig) / "db/data" / "seen").read_text() == "seed\na\na\n"
    assert (slot(rig) / "db/data").stat().st_uid == 999
    assert not anonymous(rig) and volume not in docker("volume", "ls", "--quiet")


async def test_while_that_data_cannot_be_copied_its_container_stays_and_nothing_starts_empty(rig, image):
    await upgrade(rig, image)
    slot(rig).parent.mkdir(parents=True)
    slot(rig).write_text("in the way")
    rig.tasks.clear()
    await rig.assign()
    await rig.status("a", state="stopped")
    assert "cannot copy the data of container" in await job(rig, "b", NOTE, USED, image, "failed")
    assert anonymous(rig)

    slot(rig).unlink()
    assert await job(rig, "c", "cat /srv/db/data/seen", USED, image) == "seed\na\n"
    assert not containers(rig)


async def test_that_data_stays_in_the_engine_if_nothing_says_whose_it_is(rig, image):
    await upgrade(rig, image)
    (volume,) = anonymous(rig).values()
    rig.kill()
    for file in (
        rig.home("a") / "task.json",
        rig.home("a") / "container.json",
        rig.folder / "assignment.json",
    ):
        file.write_text("")
    await rig.start()
    await rig.until(lambda: not containers(rig))
    assert volume in docker("volume", "ls", "--quiet")


async def test_a_groups_volume_is_one_directory_for_any_users_until_it_is_deleted(rig, image, base_image):
    def member(at, **more):
        return {"volumes": {"both": {"at": at, "group": "shop", **more}}}

    key, folder = "default/group+shop/all", rig.folder / "volumes/default/group+shop/all/both"
    await rig.start()
    reading = "ulimit -c; uname -n; touch /in/x 2>&1 || echo refused"
    reading += "; until cat /in/new /in/seen 2>/dev/null; do sleep 0.1; done"
    container = {"ulimits": {"core": "0:1024"}, "hostname": "of-${TRIMTAB_WORKLOAD}"}
    reader = member("/in", read_only=True) | {"container": container, "name": "reader"}
    await rig.run("r", f"{reading}; exec sleep 300", image=base_image, **reader)
    writing = "echo written >/srv/db/data/new; exec sleep 300"
    await rig.run("w", writing, image=image, user="1234", **member("/srv/db/data"))
    await logged(rig, "r", "written\nseed")
    assert (await rig.logs("r")).startswith("0\nof-reader\n") and "refused" in await rig.logs("r")
    assert Shelves(rig.folder).slots() == {key: ["both"]}

    rig.tasks["w"].stop = True
    await rig.assign(delete_volumes=[key])
    await rig.status("w", state="stopped")
    assert (folder / "new").exists()
    rig.tasks["r"].stop = True
    await rig.assign(delete_volumes=[key])
    await rig.until(lambda: not folder.parent.exists())
    used = {"volumes_used": ["both"]}
    assert "is lost" in await job(rig, "j", "true", used, base_image, "failed", **member("/in"))
