"""A running task's weights follow its booking, as the kernel sees it."""

import sys
from pathlib import Path

from tests.integration.agent.test_bookings import limiting, oom_score  # noqa: F401
from tests.integration.agent.test_container_tasks import containers
from tests.support.docker import docker
from trimtab_services.agent.cgroups.groups import cpu_weight
from trimtab_services.agent.drivers.container.meter import find_cgroup
from trimtab_services.agent.system.oom import score_for
from trimtab_services.agent.system.procfs import Stat

WRITTEN = {"cpu": 2, "memory": "2GiB"}
SMALL, LARGE = {"cpu": 0.5, "memory": 2**27}, {"cpu": 3, "memory": 2**30}


def is_booked(pid, resources):
    cgroup = find_cgroup(Stat.of(pid).process)
    weight = Path(cgroup.folders["cpu"], "cpu.shares" if cgroup.version == 1 else "cpu.weight")
    low = Path(
        cgroup.folders["memory"], "memory.soft_limit_in_bytes" if cgroup.version == 1 else "memory.low"
    )
    protected = int(low.read_text())
    return (
        int(weight.read_text()) == cpu_weight(cgroup.version, resources["cpu"])
        # The newest kernels accept it on cgroups v1, and keep nothing.
        and (protected == resources["memory"] or (cgroup.version == 1 and protected > 2**62))
        and oom_score(pid) == score_for(resources["memory"])
    )


async def rebook(rig, resources):
    rig.tasks["a"].resources = resources
    await rig.assign()


async def follows_through_restarts(rig, **spec):
    pid = (await rig.run("a", ["sleep", "300"], {"resources": SMALL}, resources=WRITTEN, **spec)).pid
    await rig.until(lambda: is_booked(pid, SMALL))
    await rebook(rig, LARGE)
    await rig.until(lambda: is_booked(pid, LARGE))
    rig.kill()
    await rig.start()
    assert is_booked(pid, LARGE)
    await rebook(rig, None)
    await rig.until(lambda: is_booked(pid, {"cpu": 2, "memory": 2**31}))
    assert (rig.statuses["a"].pid, rig.statuses["a"].restarts) == (pid, 0)


async def test_a_process_follows(limiting):  # noqa: F811
    await follows_through_restarts(limiting)


async def test_a_container_follows_and_its_engine_knows(container_rig, base_image):
    await container_rig.start()
    await follows_through_restarts(container_rig, image=base_image)
    protected = docker("inspect", "-f", "{{.HostConfig.MemoryReservation}}", *containers(container_rig, "a"))
    assert int(protected) == 2**31


async def test_a_booking_that_has_caught_up_ends_being_the_kernels_first_choice(limiting):  # noqa: F811
    program = "import time; held = b'x' * 2**26; time.sleep(300)"
    pid = (await limiting.run("a", [sys.executable, "-c", program], resources={"memory": "32MiB"})).pid
    await limiting.until(lambda: oom_score(pid) == 1000)
    await rebook(limiting, SMALL)
    await limiting.until(lambda: is_booked(pid, SMALL))
