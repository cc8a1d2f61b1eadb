import pytest

from tests.support.stored_world import ALWAYS, BACKUP, DATA, StoredWorld
from trimtab.changes import intents, machines, ownership, transfers, versions
from trimtab.changes.volumes import delete_volume, volumes_deleted
from trimtab.ledger.draft import Draft
from trimtab.ledger.transaction import Refused
from trimtab.model.errors import Conflict
from trimtab.model.reasons import DataWhy, Why
from trimtab.model.records import SetAside, replace
from trimtab.placement.pool_status import pool_status

NEW = {"labels": {"image": "new"}}
HOUR = 3600


def pooled(*names, document=DATA, node=None, **pool):
    """A node for each workload."""
    world = StoredWorld(nodes=0)
    world.pool(min=len(names), max=len(names), node=node)
    for home, name in zip(sorted(world.view.nodes), names, strict=True):
        world.apply_on(home, name, resources={"cpu": 1}, **document)
        world.measure(1, name)
    world.pool(node=node, **{"max": len(names), **pool})
    return world


def put_to_rest(world, name="db"):
    world.do(versions.scale_workload, world.workload(name), 0)


def status(world):
    return pool_status(world.view, world.view.pools["fleet"]).status


def ordered(world):
    """Collects the machines that are ordered from now on."""
    names = set()
    world.view.listeners.append(
        lambda old, new: getattr(new, "state", "") == "creating" and names.add(new.name)
    )
    return names


def test_a_roll_carries_each_volume_once():
    world = pooled("a", "b", "c")
    old = set(world.view.machines)
    world.pool(max=3, node=NEW)
    world.advance(120)
    assert status(world) == "steady" and not old & set(world.view.machines)
    assert [each.phase for each in world.carries()] == ["done"] * 3
    assert all(world.status(name).healthy == 1 for name in "abc")


@pytest.mark.parametrize("at_rest", [False, True])
def test_the_old_machine_lasts_until_the_copy_is_over(at_rest):
    world = pooled("db", idle=0)
    if at_rest:
        put_to_rest(world)
    (old,) = world.view.machines
    world.hold_at("copying")
    world.pool(max=1, idle=0, node=NEW)
    world.advance(2 * HOUR)
    assert len(world.view.machines) == 2 and world.volume().node == old and len(world.carries()) == 1
    world.let_go()
    world.advance(60)
    assert list(world.view.machines) == [world.volume().node] != [old]


def test_a_lower_maximum_gives_up_the_node_with_least_data():
    world = pooled("a", "b")
    world.measure(50, "a")
    home = world.volume("a").node
    world.pool(max=1)
    world.advance(60)
    assert list(world.view.machines) == [home] == [world.volume("b").node]


def test_a_deleted_pool_waits_for_a_node_that_can_take_its_data():
    world = pooled("db")
    world.do(machines.delete_pool, world.view.pools["fleet"])
    world.advance(HOUR)
    assert (
        world.status("db").healthy == 1 and not world.operations("drain") and world.view.pools["fleet"].reason
    )
    world.add("fixed")
    world.advance(60)
    assert not world.view.pools and world.volume().node == "fixed"


def test_data_that_is_never_carried_keeps_its_node_and_no_other():
    world = pooled("db", "other")
    world.apply("db", resources={"cpu": 1}, disruption={"carry": "never"}, **DATA)
    world.advance(60)
    home, other = world.volume().node, world.volume("other").node
    world.pool(max=2, node=NEW)
    world.advance(HOUR)
    assert world.view.nodes[home].state == "ready" and other not in world.view.machines
    assert home in world.view.pools["fleet"].reason


@pytest.mark.parametrize("at_rest", [False, True])
def test_a_machine_whose_carries_fail_goes_back_to_work_and_is_tried_now_and_then(at_rest):
    world = pooled("db")
    if at_rest:
        put_to_rest(world)
    home, orders = world.volume().node, ordered(world)
    world.fail_transfers()
    world.pool(max=1, node=NEW)
    world.advance(200)
    assert world.view.nodes[home].state == "ready" and list(world.view.machines) == [home]
    assert home in world.view.pools["fleet"].reason
    world.advance(6 * HOUR)
    assert 2 <= len(orders) <= 6
    world.let_go()
    world.advance(7 * HOUR)
    assert home not in world.view.machines and status(world) == "steady"
    assert not world.view.pools["fleet"].reason


def test_one_that_cannot_leave_does_not_hold_up_the_others():
    world = pooled("a", "b")
    stuck, other = world.volume("a").node, world.volume("b").node
    works = world.transfer_agent
    world.fail_transfers()
    fails = world.transfer_agent
    world.transfer_agent = lambda view, t, now: (fails if t.workload == "a" else works)(view, t, now)
    world.pool(max=2, node=NEW)
    world.advance(280)
    assert stuck in world.view.machines and other not in world.view.machines
    assert len(world.view.machines) <= 2 and world.status("a").healthy == 1


def test_a_drain_is_called_off_when_the_data_may_no_longer_be_carried():
    world = pooled("db")
    home = world.volume().node
    world.hold_at("copying")
    world.pool(max=1, node=NEW)
    world.apply("db", resources={"cpu": 1}, disruption={"carry": "never"}, **DATA)
    world.advance(60)
    assert world.view.nodes[home].state == "ready" and list(world.view.machines) == [home]
    assert world.status("db").healthy == 1


def test_a_roll_gives_up_on_a_replica_that_the_new_machines_have_no_room_for():
    world = pooled("db")
    home, deliver = world.volume().node, world.deliver
    world.deliver = lambda machine: deliver(replace(machine, capacity={"cpu": 0.5, "memory": 2**33}))
    world.pool(max=1, node=NEW)
    world.advance(60)
    assert world.view.nodes[home].state == "ready" and world.view.pools["fleet"].reason


def test_it_waits_only_so_long_for_room_that_others_have_taken():
    world = pooled("db")
    home = world.volume().node
    world.apply("rival", resources={"cpu": 4})
    world.pool(max=1, node=NEW)
    world.advance(500)
    assert world.view.nodes[home].state == "draining"
    world.advance(200)
    assert world.view.nodes[home].state == "ready" and world.status("db").healthy == 1


def test_a_node_that_an_operator_has_cordoned_keeps_its_data():
    world = pooled("db")
    home = world.volume().node
    world.do(intents.cordon_node, world.view.nodes[home])
    world.pool(max=1, node=NEW)
    world.advance(60)
    assert list(world.view.machines) == [home] and world.view.nodes[home].state == "cordoned"


def test_a_lost_machine_stays_for_the_copy_that_a_restore_set_aside():
    world = pooled("db", document={**DATA, "backup": BACKUP}, max=2)
    home = world.volume().node
    world.add("fixed")
    world.lose(home)
    world.do(transfers.request_restore, world.workload("db"), "0")
    world.advance(48 * HOUR)
    (copy,) = world.view.set_aside.values()
    assert world.volume().node == "fixed" and world.view.machines[home].state == "ready"
    assert copy.id in world.view.pools["fleet"].reason
    with pytest.raises(Conflict):
        world.do(ownership.remove, world.view.pools["fleet"], Why.deleted())
    world.do(transfers.discard, copy, DataWhy.copy_deletion_requested(node=home))
    world.advance(60)
    assert not world.view.machines


@pytest.mark.parametrize("race", ["copy", "transfer"])
def test_a_machine_is_not_destroyed_for_want_of_news(race):
    world = StoredWorld(nodes=1)
    world.apply("db", **DATA)
    put_to_rest(world)
    world.pool(min=1)
    (machine,) = world.view.machines.values()
    with Draft(world.view, world.now, "scaler", world.source) as draft:
        machines.retire(draft, machine, Why.pool_emptying(), "")
    if race == "copy":
        where = {"tenant": "default", "workload": "db", "slot": "0", "node": machine.name}
        found = SetAside(id="c", state="kept", cause="found", created_at=world.now, **where)
        world.do(lambda later: later.write("set-aside", "done", Why.in_scenario(), found))
    else:
        world.hold_at("copying")
        world.drain("n1")
    with pytest.raises(Refused):
        world.ledger.apply(draft.transactions[0])


def draining_into_pool(gib, replicas=1, **node):
    world = StoredWorld(nodes=1)
    world.apply("db", replicas=replicas, resources={"cpu": 1}, **DATA)
    world.measure(gib)
    world.pool(node={"resources": {"cpu": 4, "memory": "8GiB", **node}})
    return world, ordered(world)


def test_a_pool_grows_for_carries_and_for_the_disk_that_they_need():
    world, orders = draining_into_pool(60, replicas=2, disk="100GiB")
    world.drain("n1", None)
    world.advance(60)
    assert world.view.nodes["n1"].state == "drained"
    assert {world.volume(slot=slot).node for slot in "01"} == orders and len(orders) == 2


def test_a_pool_grows_once_for_a_carry_while_the_document_drops_the_volume():
    world, orders = draining_into_pool(60, disk="100GiB")
    world.change(lambda draft: intents.drain_node(draft, draft.view.nodes["n1"], None))
    world.turn("evictor")
    world.apply("db", resources={"cpu": 1})
    world.advance(60)
    assert world.view.nodes["n1"].state == "drained" and len(orders) == 1


def test_it_does_not_grow_for_a_volume_that_its_nodes_could_not_hold():
    world, orders = draining_into_pool(200, disk="100GiB")
    world.drain("n1", None)
    world.advance(HOUR)
    assert not orders and world.status("db").healthy == 1


@pytest.mark.parametrize("fault", ["no rsync", "small disk"])
def test_it_grows_only_once_if_its_nodes_turn_out_not_to_help(fault):
    world, orders = draining_into_pool(60, disk="100GiB")
    features, disk = ([], 2**40) if fault == "no rsync" else (["rsync"], 2**30)
    world.deliver = lambda m: world.join(m.name, m.capacity | {"disk": disk}, features=features)
    world.drain("n1", None)
    world.advance(3 * HOUR)
    assert len(orders) == 1 and not world.view.machines
    del world.deliver
    world.pool(node={"resources": {"cpu": 4, "memory": "8GiB", "disk": "101GiB"}})
    world.advance(60)
    assert world.view.nodes["n1"].state == "drained"


def test_the_target_of_a_transfer_is_not_spare():
    world = StoredWorld(nodes=1)
    world.apply("db", **DATA)
    put_to_rest(world)
    world.pool(min=1)
    world.hold_at("copying")
    world.drain("n1", None)
    world.pool(min=0, idle=0)
    world.advance(HOUR)
    world.let_go()
    assert [world.volume().node] == list(world.view.machines)


@pytest.mark.parametrize(("document", "left"), [(DATA, 2), (ALWAYS, 1)])
@pytest.mark.parametrize("at_rest", [False, True])
def test_compaction_carries_only_with_carry_always(document, left, at_rest):
    world = pooled("a", "b", document=document)
    for name in "ab" * at_rest:
        put_to_rest(world, name)
    world.advance(HOUR)
    assert len(world.view.machines) == left
    assert {world.volume(name).node for name in "ab"} == set(world.view.machines)


def test_compaction_moves_a_replica_without_data_instead():
    world = pooled("db", "web", document=ALWAYS)
    put_to_rest(world, "web")
    other = world.volume("web").node
    world.do(delete_volume, world.volume("web"))
    world.change(lambda draft: volumes_deleted(draft, other, ["default/web/0"]))
    world.apply_on(other, "plain", resources={"cpu": 2})
    world.advance(HOUR / 2)
    assert list(world.view.machines) == [world.volume().node] and not world.carries()


def test_compaction_waits_for_as_long_as_the_copy_would_take_and_asks_once():
    world = pooled("a", "b", document=ALWAYS)
    world.measure(1000, "a")
    world.measure(2000, "b")
    world.hold_at("copying")
    world.advance(2 * HOUR)
    assert not world.carries()
    world.advance(5 * HOUR)
    assert [(each.workload, each.phase) for each in world.carries()] == [("a", "copying")]
    world.let_go()
    world.advance(60)
    assert list(world.view.machines) == [world.volume("b").node]


def test_compaction_leaves_data_that_would_not_fit():
    world = pooled(
        "a", "b", document=ALWAYS, node={"resources": {"cpu": 4, "memory": "8GiB", "disk": "10GiB"}}
    )
    for name in "ab":
        world.measure(6, name)
    world.advance(HOUR)
    assert len(world.view.machines) == 2 and not world.operations("move")
