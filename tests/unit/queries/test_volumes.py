import pytest

from tests.support.world import Sandbox, spec
from trimtab.changes import intents, machines
from trimtab.changes.volumes import delete_volume, volumes_deleted
from trimtab.host.pool_node import PoolNode
from trimtab.model.errors import Conflict
from trimtab.model.reasons import Why
from trimtab.simulation.world import obey

DATA = {"volumes": {"data": {"at": "data"}}}


def never_stopping(allocation):
    return obey(allocation) if allocation.state == "starting" else None


def the_volume(world):
    (volume,) = world.view.volumes.values()
    return volume


def test_an_update_stops_first_and_starts_on_the_same_node():
    world = Sandbox()
    world.apply_on("n2", "web", **DATA)
    world.agent = never_stopping
    world.apply(env={"V": "2"}, **DATA)
    assert sorted((a.node, a.state) for a in world.live()) == [("n2", "pending"), ("n2", "stopping")]
    world.agent = obey
    world.advance(5)
    assert [(a.node, a.version) for a in world.live()] == [("n2", 2)]
    assert the_volume(world).used == ("data",)


def test_an_update_that_does_not_fit_its_node_goes_nowhere_else():
    world = Sandbox()
    world.apply_on("n1", "web", resources={"cpu": 1}, **DATA)
    world.apply_on("n1", "other", resources={"cpu": 3}, disruption={"move": "never"})
    world.apply(resources={"cpu": 2}, **DATA)
    world.advance(10)
    assert [(a.node, a.version) for a in world.live()] == [("n1", 1)]
    assert "its data is on n1" in world.status().reason


def test_a_failed_slot_and_a_workload_applied_anew_return_to_their_data():
    world = Sandbox()
    world.apply_on("n3", "web", **DATA)
    world.exit(world.live()[0])
    world.advance(60)
    assert world.homes() == {"n3": 1}
    world.do(intents.delete_workload, world.workload())
    world.advance(3 * 86400)
    world.apply(**DATA)
    assert world.homes() == {"n3": 1}


@pytest.mark.parametrize(
    ("mount", "moves"), [({}, False), ({"read_only": True}, True), ({"shared": True}, True)]
)
def test_only_a_writable_mount_of_the_nodes_own_pins(mount, moves):
    world = Sandbox()
    world.apply_on("n1", "web", mounts=[{"from": "/srv", "at": "srv", **mount}])
    world.drain("n1")
    world.advance(10)
    assert ("n1" not in world.homes()) == moves


def test_nothing_moves_a_pinned_slot():
    world = Sandbox(nodes=1)
    world.apply(replicas=4, resources={"cpu": 1}, **DATA)
    world.add("n2")
    world.run_with({"web": 1}, 600, every_s=10)
    assert world.homes() == {"n1": 4}
    with pytest.raises(Conflict, match="its data is on n1"):
        world.move(world.live()[0])


def test_a_drain_names_it_and_after_the_deadline_it_waits_for_its_node():
    world = Sandbox()
    world.apply_on("n1", "web", **DATA)
    drain = world.drain("n1", deadline_s=60)
    assert "default/web slot 0" in world.view.operations[drain].progress
    world.advance(70)
    assert world.homes() == {None: 1}
    world.do(intents.uncordon_node, world.view.nodes["n1"])
    assert world.homes() == {"n1": 1}


@pytest.mark.parametrize("on_lost", ["wait", "replace"])
def test_it_never_starts_on_an_empty_directory_until_the_volume_is_deleted(on_lost):
    world = Sandbox()
    world.apply_on("n1", "web", disruption={"on_lost": on_lost}, **DATA)
    world.lose("n1")
    world.advance(600)
    world.do(intents.remove_node, world.view.nodes["n1"])
    world.advance(600)
    assert world.homes() == {None: 1}
    assert Why.pinned_to_removed_node(node="n1", workload="default/web") in world.status().reason
    world.do(delete_volume, the_volume(world))
    assert [a.state for a in world.live()] == ["running"]


def test_a_process_whose_volume_was_deleted_while_its_node_was_lost_is_not_adopted():
    world = Sandbox()
    world.apply_on("n1", "web", **DATA)
    (old,) = world.live()
    world.lose("n1")
    world.do(delete_volume, the_volume(world))
    world.come_back("n1", old)
    (again,) = (a for a in world.view.allocations.values() if a.adopts == old.id)
    assert not again.wanted and again.reason == Why.volume_deleted_while_lost(node="n1")


def test_a_volume_in_use_cannot_be_deleted():
    world = Sandbox()
    world.apply(**DATA)
    with pytest.raises(Conflict, match="running on its volume"):
        world.do(delete_volume, the_volume(world))


@pytest.mark.parametrize("fate", ["idle", "outdated", "deleted", "lost"])
def test_a_pool_keeps_a_node_that_holds_a_volume(fate):
    world = Sandbox(nodes=0)
    world.pool(idle="1m")
    world.apply(**DATA)
    world.advance(30)
    node = the_volume(world).node
    world.do(intents.delete_workload, world.workload())
    if fate == "outdated":
        world.pool(idle="1m", node={"labels": {"image": "2"}})
    elif fate == "deleted":
        world.do(machines.delete_pool, world.view.pools["fleet"])
    elif fate == "lost":
        world.lose(node)
    world.advance(7200)
    assert world.view.machines[node].state != "destroying"
    world.do(delete_volume, the_volume(world))
    world.do(volumes_deleted, node, ["default/web/0"])
    world.advance(7200)
    assert node not in world.view.machines


def test_a_local_pools_node_that_is_destroyed_keeps_its_volumes(tmp_path):
    holder, plain = PoolNode(tmp_path, "holder"), PoolNode(tmp_path, "plain")
    (data := holder.folder / "agent/volumes/default/db/0/data").mkdir(parents=True)
    (plain.folder / "agent/volumes/default/db").mkdir(parents=True)
    holder.remove()
    plain.remove()
    assert data.is_dir() and not plain.folder.exists() and PoolNode.all_in(tmp_path) == []


@pytest.mark.parametrize("kept", [DATA, {"mounts": [{"from": "/srv", "at": "/data"}]}])
@pytest.mark.parametrize(
    "written",
    [
        {"files": {"data/x": ""}},
        {"artifacts": [{"url": "https://example.com/a.tgz", "sha256": "0" * 64, "to": "data"}]},
    ],
)
def test_a_process_is_given_no_files_inside_a_volume_or_a_mount(kept, written):
    with pytest.raises(ValueError, match="never written over"):
        spec(**kept, **written)
    assert spec(**kept, **written, image="debian").pins
    assert spec(**kept, files={"database/x": ""}).pins
