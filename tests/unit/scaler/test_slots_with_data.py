"""Which slots a service keeps when they have data."""

import random

import pytest

from tests.support.reasons import staged
from tests.support.world import Sandbox, spec
from trimtab.changes import intents, versions
from trimtab.changes.volumes import delete_volume, volumes_deleted
from trimtab.model.records import Roster
from trimtab.simulation.world import World, obey
from trimtab_services.api.audit.totals import audit
from trimtab_services.api.plan.planning import make_plan

VOLUME = {"volumes": {"data": {"at": "data"}}}
KINDS = {
    "declared": VOLUME,
    "mount": {"mounts": [{"from": "/srv/db", "at": "/data"}], "image": "db"},
    "image": {"image": "db"},
}


def cluster(kind="declared"):
    world = Sandbox(nodes=0)
    for name in ("n1", "n2", "n3"):
        world.join(name, {"cpu": 8, "memory": 2**34}, features=["containers"])
    if kind == "image":
        world.agent = lambda allocation: obey(allocation) | {"image_volumes": ["image.data"]}
    return world


def slots(world):
    return [a.slot for a in world.live()]


def scale(world, count):
    world.do(versions.scale_workload, world.workload(), count)


def make_busy(world, *busy):
    """The other slots then are the ones that a service without data would give up."""
    for allocation in world.live():
        world.report(allocation, state="running", healthy=allocation.slot in busy)
    world.settle()


def with_gaps(world):
    """It is scaled in to slots 1 and 3, and only then given a volume."""
    world.apply(replicas=4)
    make_busy(world, "1", "3")
    world.apply(replicas=2)
    world.apply(replicas=2, **VOLUME)
    world.advance(30)
    assert sorted(world.view.volumes) == ["default/web/1", "default/web/3"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("path", ["scale", "apply", "apply with a new template", "autoscale"])
def test_the_highest_slot_leaves_whatever_its_health(kind, path):
    world = cluster(kind)
    rule = {"min": 1, "max": 2, "down_after": "1s", "redis": {"url": "redis://q", "key": "k", "target": 1}}
    if path == "autoscale":
        world.apply(autoscale=rule, **KINDS[kind])
        world.read(2)
    else:
        world.apply(replicas=2, **KINDS[kind])
    assert slots(world) == ["0", "1"]
    make_busy(world, "1")
    if path == "scale":
        scale(world, 1)
    elif path == "autoscale":
        world.advance(5)
        world.read(1)
    else:
        world.apply(replicas=1, env={} if path == "apply" else {"A": "b"}, **KINDS[kind])
    assert slots(world) == ["0"]


def test_the_lowest_slot_stays_while_its_node_is_lost():
    world = cluster()
    world.apply(replicas=2, **VOLUME)
    world.lose(world.live()[0].node)
    world.settle()
    scale(world, 1)
    assert [(a.slot, a.state) for a in world.live()] == [("0", "pending")]


def test_a_rollback_to_a_smaller_size_keeps_the_lowest():
    world = cluster()
    world.apply(autoscale={"min": 1, "max": 1, "cpu": 0.5}, **VOLUME)
    world.apply(replicas=3, **VOLUME)
    make_busy(world, "2")
    world.do(versions.roll_back, world.workload())
    assert slots(world) == ["0"]


def test_data_that_only_an_earlier_version_used_still_counts():
    world = cluster()
    world.apply(replicas=2, **VOLUME)
    world.apply(replicas=2)
    world.advance(30)
    make_busy(world, "1")
    scale(world, 1)
    assert slots(world) == ["0"]


def test_slots_with_gaps_between_them_always_come_back_before_empty_ones():
    world, chance = cluster(), random.Random(1)
    with_gaps(world)
    for _ in range(25):
        size = chance.randint(0, 4)
        if chance.random() < 0.3:
            world.do(intents.delete_workload, world.workload())
        world.apply(replicas=size, **VOLUME)
        assert slots(world) == ["1", "3", "4", "5"][:size]


def test_numbers_begin_at_0_again_once_the_data_with_gaps_is_deleted():
    world = cluster()
    with_gaps(world)
    world.do(intents.delete_workload, world.workload())
    for volume in list(world.view.volumes.values()):
        world.do(delete_volume, volume)
        world.do(volumes_deleted, volume.node, [volume.name_in_type])
    assert not world.view.rosters
    world.apply(replicas=2, **VOLUME)
    assert slots(world) == ["0", "1"]


def test_audit_sees_a_slot_that_was_passed_over_and_its_cure_works():
    world = cluster()
    world.apply(replicas=2, **VOLUME)
    workload = world.workload()

    def swap(draft):
        versions.scale_workload(draft, workload, 1)
        draft.write(
            "scale",
            "done",
            staged("x"),
            Roster(tenant="default", workload="web", uid=workload.uid, slots=("1",)),
        )

    world.change(swap)
    World.settle(world)
    assert slots(world) == ["1"]
    (mismatch,) = audit(world.ledger.copy())
    assert mismatch.startswith("default/web runs slot 1 in place of slot 0, which has data")
    scale(world, 2)
    scale(world, 1)
    assert slots(world) == ["0"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"replicas": 2}, "shrink from 3 to 2 replicas: slot 2 stops, and its data is kept"),
        ({"replicas": 1}, "shrink from 3 to 1 replica: slots 1, 2 stop, and their data is kept"),
        ({"slots": ["1", "2"]}, "shrink from 3 to 2 replicas: slot 0 stops, and its data is kept"),
    ],
)
def test_a_plan_names_the_slots_that_leave(change, said):
    world = cluster()
    world.apply(replicas=3, **VOLUME)
    make_busy(world, "2")

    def apply(draft):
        return [versions.apply_workload(draft, spec(**change, **VOLUME))]

    (document,) = make_plan(world.settings, world.view.records(), world.now, apply)["documents"]
    assert document["steps"] == [said]
