import pytest

from tests.support.stored_world import ALWAYS, DATA, StoredWorld
from tests.support.world import GiB
from trimtab.model.reasons import Why

HOT = {"db": 2}
NOISY = {"n1": 1.9}


def with_database(gib=1, document=ALWAYS, **fields):
    world = StoredWorld(nodes=2)
    world.apply_on("n1", "db", **document, **fields)
    if gib is not None:
        world.measure(gib)
    return world


def test_an_overload_carries_it_and_it_then_rests_even_across_a_restart():
    world = with_database()
    world.run_with(HOT, 60, 5, other=NOISY)
    assert world.volume().node == "n2"
    world.start("rebalancer")
    world.advance(12 * 3600)
    world.run_with(HOT, 120, 5, other={"n2": 1.9})
    assert world.volume().node == "n2"
    world.advance(13 * 3600)
    world.run_with(HOT, 60, 5, other={"n2": 1.9})
    assert world.volume().node == "n1"


@pytest.mark.parametrize(("gib", "document"), [(1, DATA), (None, ALWAYS)])
def test_it_stays_by_default_and_while_it_is_unmeasured(gib, document):
    world = with_database(gib, document)
    world.run_with(HOT, 300, 10, other=NOISY)
    assert not world.operations("move")


def test_a_replica_without_data_goes_instead():
    world = with_database()
    world.apply_on("n1", "web", priority=100)
    world.run_with({"db": 2, "web": 1.9}, 60, 5)
    assert world.homes("web") == {"n2": 1} and not world.carries()


def test_the_overload_must_have_lasted_as_long_as_the_copy_would():
    world = with_database(100)
    world.run_with(HOT, 960, 60, other=NOISY)
    assert not world.carries()
    world.run_with(HOT, 240, 60, other=NOISY)
    assert world.volume().node == "n2"


@pytest.mark.parametrize(("gib", "carried"), [(1, 1), (100, 0)])
def test_more_data_needs_more_gain(gib, carried):
    world = with_database(gib)
    world.run_with({"db": 0.5}, 1800, 60, other={"n1": 3.3})
    assert len(world.carries()) == carried


def test_a_node_without_disk_for_it_is_no_destination():
    world = with_database(20)
    world.add("n2", disk="10GiB")
    world.run_with(HOT, 600, 30, other=NOISY)
    assert not world.operations("move")


def test_a_long_copy_is_asked_for_once_and_others_may_still_move():
    world = with_database()
    world.add("n3")
    world.apply_on("n1", "web")
    world.hold_at("copying")
    world.run_with(HOT, 3600, 60, other=NOISY)
    assert [move.state for move in world.operations("move") if move.workload == "db"] == ["running"]
    assert not world.view.notices
    world.run_with({**HOT, "web": 1}, 300, 60, other={"n1": 1})
    assert "n1" not in world.homes("web")
    world.let_go()
    world.advance(60)
    assert [each.phase for each in world.carries()] == ["done"] and world.status("db").healthy == 1


@pytest.mark.parametrize("being_carried", [False, True])
def test_memory_that_is_running_out_does_not_wait_for_a_copy(being_carried):
    world = with_database(resources={"memory": "1GiB"})
    if being_carried:
        world.hold_at("copying")
        world.move(world.live("db")[0])
    world.run_with({"db": {"cpu": 0, "memory": 4 * GiB}}, 3, other={"n1": {"cpu": 0, "memory": 4 * GiB}})
    assert world.operations("evict") and world.volume().node == "n1"
    assert [move.progress_code for move in world.operations("move")] == [Why.cannot_wait.code] * being_carried


@pytest.mark.parametrize(("gib", "homes"), [(1, 2), (2000, 1)])
def test_a_new_node_gets_data_only_if_that_is_worth_the_copy(gib, homes):
    world = StoredWorld(nodes=1)
    world.apply("db", replicas=2, resources={"cpu": 1.5}, **ALWAYS)
    world.measure(gib)
    world.add("n2")
    world.run_with({"db": 1}, 30, 2)
    assert len(world.homes("db")) == homes


@pytest.mark.parametrize(("gib", "carried"), [(1, 1), (100, 0)])
def test_a_risk_of_overload_is_worth_only_a_short_copy(gib, carried):
    world = with_database(gib)
    for minute in range(20):
        world.run_with({"db": 1.78 if minute % 6 >= 3 else 1.2}, 60, 30, other={"n1": 1.8})
    assert [move.code for move in world.operations("move")] == [Why.overload_risk.code] * carried


@pytest.mark.parametrize(("gib", "carried"), [(1, 1), (100, 0)])
def test_room_is_made_by_a_short_copy_only(gib, carried):
    world = with_database(gib, resources={"cpu": 3})
    world.add("n1", labels={"fast": "yes"})
    world.apply("big", resources={"cpu": 3}, placement={"require": {"fast": "yes"}})
    world.advance(60)
    assert len(world.carries()) == world.homes("big")["n1"] == carried


def test_no_carry_stops_a_replica_for_less_important_work():
    world = with_database(resources={"cpu": 3}, priority=90)
    world.add("n1", labels={"fast": "yes"})
    world.apply("big", resources={"cpu": 3}, placement={"require": {"fast": "yes"}})
    world.advance(60)
    assert not world.operations("move")


def test_room_is_made_by_two_plain_moves_rather_than_one_carry():
    world = with_database(resources={"cpu": 2})
    world.add("n1", labels={"fast": "yes"})
    world.apply_on("n1", "web", replicas=2, resources={"cpu": 1})
    world.apply("big", resources={"cpu": 2}, placement={"require": {"fast": "yes"}})
    world.advance(60)
    assert world.homes("big") == {"n1": 1} and not world.carries()


def test_preemption_never_carries():
    world = with_database(resources={"cpu": 3})
    world.stop("rebalancer")
    world.add("n1", labels={"fast": "yes"})
    world.apply("urgent", priority=1000, resources={"cpu": 3}, placement={"require": {"fast": "yes"}})
    world.advance(60)
    assert world.volume().node == "n1" and not world.carries()
