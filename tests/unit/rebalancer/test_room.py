"""Making room by moving, with all the services' policies at work."""

import random

import pytest

from tests.support.world import Sandbox
from trimtab.changes import intents, lifecycle
from trimtab.changes.room import PATIENCE_S, RETRY_AFTER_S
from trimtab.model.reasons import SizeWhy
from trimtab.placement.fit import Fit, Need
from trimtab.placement.room import find_room
from trimtab.simulation.world import obey
from trimtab_services.rebalancer import room as room_maker

# Long enough for a replacement to prove healthy, and shorter than any wait for the rebalancer.
PROOF_S = PATIENCE_S - 1


def scattered(nodes=3, size=1.2, small=None, **more):
    """Nodes of four cores with a replica on each, so that three and a half cores fit nowhere."""
    world = Sandbox(nodes, **more)
    for number in range(1, nodes + 1):
        world.apply_on(f"n{number}", f"s{number}", resources={"cpu": size}, **(small or {}))
    return world


def big(world, name="big", cpu=3.5, **fields):
    world.apply(name, resources={"cpu": cpu}, **fields)
    if world.agent is obey and "rebalancer" in world.drivers:
        world.advance(PROOF_S)


def runs(world, name="big"):
    return bool(world.live(name)) and all(a.healthy for a in world.live(name))


def moves(world):
    return [o for o in world.operations("move") if o.makes_room]


def stall(world):
    world.agent = lambda a: None if a.replaces else obey(a)


def resume(world):
    world.agent = obey
    world.advance(PROOF_S)


def refusal(world, name="big"):
    waiting = next(a for a in world.live(name) if not a.node)
    need = Need(world.workload(name), world.view.version_of(waiting), waiting=waiting)
    return find_room(world.view, need, world.settings, world.now).reason


def test_one_move_that_starts_first_makes_room_and_nothing_moves_afterwards():
    world = scattered()
    big(world)
    [move] = moves(world)
    assert runs(world) and (move.state, move.stop_first, move.code) == ("done", False, "makes_room")
    assert world.homes("big") == {move.source: 1}
    world.run_with({}, 1800, every_s=60)
    assert world.operations("move") == [move]


def test_the_fewest_moves_and_then_the_least_important_replica_are_chosen():
    world = Sandbox(4)
    world.apply_on("n1", "pair", replicas=2, resources={"cpu": 0.5})
    world.apply_on("n2", "vital", priority=90, resources={"cpu": 1.2})
    world.apply_on("n3", "plain", resources={"cpu": 1.4})
    world.apply_on("n4", "fixed", resources={"cpu": 1}, disruption={"move": "never"})
    big(world, cpu=4)
    assert [move.workload for move in moves(world)] == ["plain"] and runs(world)


def test_the_room_is_held_against_later_work():
    world = scattered()
    stall(world)
    big(world)
    [newcomer] = world.live("big")
    assert (newcomer.phase, newcomer.code) == ("claiming", "making_room")
    world.apply("crumbs", replicas=30, resources={"cpu": 0.25})
    assert newcomer.prefers not in world.homes("crumbs")
    resume(world)
    assert runs(world)


@pytest.mark.parametrize(
    "small",
    [
        {"disruption": {"move": "never"}},
        {"disruption": {"move": "stop-first"}},
        {"volumes": {"data": {"at": "data"}}},
        {"ports": {"http": {"host": 8080}}},
    ],
)
def test_nothing_moves_that_may_not_or_could_not_start_first(small):
    world = scattered(small=small)
    big(world)
    assert not moves(world) and refusal(world).code == "room_replicas_stay"


def test_no_move_makes_a_spread_worse():
    world = Sandbox(3)
    world.apply("web", replicas=3, resources={"cpu": 1.2}, placement={"spread": "node"})
    big(world)
    assert not moves(world) and "rules" in refusal(world)


def test_a_refusal_gives_the_figures():
    world = scattered(size=3)
    big(world)
    assert refusal(world) == "it needs cpu 3.5, and all the nodes together have 3 free"
    world = Sandbox(2)
    world.apply("crumbs", replicas=16, resources={"cpu": 0.25})
    big(world)
    assert refusal(world) == "n1 comes closest and lacks cpu 1.5, which 3 moves would not free"


def test_no_move_overloads_its_target_and_one_is_made_once_the_load_has_gone():
    world = scattered()
    world.run_with({"s1": 2, "s2": 2, "s3": 2}, 5)
    big(world)
    world.run_with({"s1": 2, "s2": 2, "s3": 2}, 30)
    assert not moves(world)
    world.run_with({}, 1800, every_s=10)
    assert runs(world) and len(moves(world)) == 1


def test_a_fixed_port_is_vacated():
    world = Sandbox(1)
    world.add("edge", labels={"role": "edge"})
    world.apply_on("edge", "squatter", ports={"http": {"host": 8080}})
    big(world, cpu=1, ports={"http": {"host": 8080}}, placement={"require": {"role": "edge"}})
    assert runs(world) and world.homes("squatter") == {"n1": 1}


@pytest.mark.parametrize(("nodes", "cards"), [(1, 2), (2, 1)])
def test_shares_are_gathered_to_free_a_card(nodes, cards):
    world = Sandbox(0)
    for number in range(nodes):
        world.add(f"g{number}", gpu=cards)
    for name, share in (("a", 0.3), ("filler", 0.7), ("b", 0.4)):
        world.apply_on("g1" if nodes > 1 and name == "b" else "g0", name, resources={"gpu": share})
    world.do(intents.delete_workload, world.workload("filler"))
    assert len({(a.node, a.devices) for name in "ab" for a in world.live(name)}) == 2
    stall(world)
    world.apply("big", resources={"gpu": 1})
    world.apply("late", resources={"gpu": 0.1})
    resume(world)
    assert runs(world) and len(moves(world)) == 1


def test_a_gang_gets_room_for_all_its_members_or_no_move_at_all():
    world = scattered()
    big(world, replicas=2, gang=True)
    assert runs(world) and len(moves(world)) == 2
    world = scattered(size=1.5)
    big(world, replicas=2, gang=True, cpu=3)
    assert not moves(world) and not any(a.claims for a in world.live("big"))


@pytest.mark.parametrize("gang", [{}, {"gang": True, "replicas": 2}])
def test_moves_come_before_preemption_and_before_a_new_node(gang):
    world = scattered()
    big(world, priority=90, **gang)
    assert runs(world) and moves(world) and not world.operations("preempt")
    world = scattered()
    world.pool()
    big(world, **gang)
    assert runs(world) and not world.view.machines


def test_a_pool_grows_at_once_for_those_that_moves_cannot_help():
    world = scattered()
    world.pool()
    big(world, replicas=5)
    assert runs(world) and len(world.view.machines) == 3


@pytest.mark.parametrize("remedy", ["preemption", "pool"])
@pytest.mark.parametrize("fault", ["absent", "off", "paused", "down", "failing"])
def test_the_other_remedies_do_not_wait_for_ever(fault, remedy):
    world = scattered(
        without=["rebalancer"] * (fault == "absent"), settings={"rebalancer.room_moves": 3 * (fault != "off")}
    )
    if remedy == "pool":
        world.pool()
    if fault == "paused":
        world.do(intents.pause_rebalancing, True)
    if fault == "down":
        world.stop("rebalancer")
    if fault == "failing":
        world.agent = lambda a: {"state": "failed"} if a.replaces and a.code == "makes_room" else obey(a)
    big(world, **({"priority": 90} if remedy == "preemption" else {}))
    if fault == "down":
        assert not runs(world)
        world.advance(PATIENCE_S)
    world.advance(2)
    assert runs(world) and [move.state for move in moves(world)] == ["failed"] * (fault == "failing")


def test_after_its_target_is_lost_the_room_is_given_up_and_made_again_later():
    world = scattered(4)
    stall(world)
    big(world)
    world.lose(moves(world)[0].target)
    resume(world)
    assert not world.live("big")[0].claims
    world.advance(3 * RETRY_AFTER_S)
    assert runs(world)


def test_moves_that_have_not_started_are_dropped_with_their_newcomer():
    world = Sandbox(2)
    world.apply("web", replicas=4, resources={"cpu": 0.5})
    stall(world)
    big(world, cpu=4)
    assert sorted(move.state for move in moves(world)) == ["requested", "running"]
    world.do(intents.delete_workload, world.workload("big"))
    assert sorted(move.state for move in moves(world)) == ["running", "skipped"]


def test_a_rebalancer_that_restarts_meanwhile_asks_for_nothing_more():
    world = scattered()
    stall(world)
    big(world)
    world.start("rebalancer")
    world.advance(1)
    resume(world)
    assert runs(world) and len(moves(world)) == 1


def test_nothing_moves_for_what_a_limit_refuses_and_no_reason_names_another_tenant():
    world = scattered()
    world.tenant("lab", limit={"cpu": 3})
    big(world, "secret", tenant="lab")
    assert not moves(world)
    stall(world)
    world.tenant("lab", limit={"cpu": 4})
    [move] = moves(world)
    assert "secret" not in move.reason and move.workload not in world.live("lab/secret")[0].reason


def test_a_drain_gets_room_which_is_held_for_it():
    world = scattered()
    world.add("old")
    big(world)
    stall(world)
    drain = world.drain("old")
    world.apply("crumbs", replicas=30, resources={"cpu": 0.25})
    resume(world)
    assert world.view.operations[drain].state == "done" and runs(world) and len(moves(world)) == 1


def test_room_that_is_held_for_a_drain_is_given_up_when_its_move_fails():
    world = scattered()
    world.add("old")
    big(world)
    world.agent = lambda a: {"state": "failed"} if a.replaces else obey(a)
    world.drain("old")
    assert [move.state for move in moves(world)] == ["failed"]
    assert not any(o.holds_room for o in world.view.operations.values())


def test_a_rollout_that_may_leave_no_gap_gets_room():
    world = scattered()
    world.add("n4")
    big(world, disruption={"max_unavailable": 0})
    world.advance(60)
    big(world, disruption={"max_unavailable": 0}, env={"A": "b"})
    world.advance(60)
    assert [a.version for a in world.live("big")] == [2] and len(moves(world)) == 1


def test_a_neighbour_makes_way_for_an_update_that_is_tied_to_its_data():
    world, data = Sandbox(2), {"volumes": {"data": "data"}}
    world.apply_on("n1", "big", resources={"cpu": 1}, **data)
    world.apply_on("n1", "other", resources={"cpu": 3})
    big(world, cpu=2, **data)
    assert [(a.node, a.version) for a in world.live("big")] == [("n1", 2)]
    assert world.homes("other") == {"n2": 1}


def test_a_move_to_a_larger_booking_gets_room_of_that_size():
    world = scattered(small={"rightsize": True})
    larger = world.live("s1")[0].resources | {"cpu": 3.5}
    why = SizeWhy.booking_outgrew_node(node="n1", wanted="cpu 3.5")
    world.change(lambda draft: lifecycle.request(draft, "move", world.live("s1")[0], why, resources=larger))
    world.advance(PROOF_S)
    assert [a.resources for a in world.live("s1")] == [larger] and len(moves(world)) == 1


def test_room_is_made_once_bookings_have_shrunk_enough():
    world = scattered(size=3, small={"rightsize": True}, settings={"rightsize.window": "1400s"})
    big(world)
    assert not moves(world)
    world.run_with(dict.fromkeys(("s1", "s2", "s3"), 0.8), 200, every_s=5)
    assert runs(world) and len(moves(world)) == 1


def test_many_like_replicas_cost_one_search_and_none_while_nothing_changes(monkeypatch):
    world, searches, plan_room = scattered(size=2.5), [], room_maker.room.plan_room
    monkeypatch.setattr(room_maker.room, "plan_room", lambda *given: searches.append(1) or plan_room(*given))
    big(world, replicas=500)
    world.run_with({}, 600, every_s=60)
    assert len(searches) == 1
    world.do(intents.delete_workload, world.workload("s1"))
    assert len(searches) == 2


@pytest.mark.parametrize("seed", range(12))
def test_every_move_that_is_asked_for_succeeds_and_seats_its_newcomer(seed):
    chance, world = random.Random(seed), Sandbox(0)
    for number in range(5):
        world.add(f"n{number}", labels={"zone": "ab"[number % 2]}, gpu=2)
    for number in range(16):
        resources = {"cpu": chance.choice([0.2, 0.5, 0.5, 1, 3]), "gpu": chance.choice([0, 0, 0.3, 0.6, 1])}
        rules = chance.choice([{}, {}, {"max_per_node": 1}, {"spread": "zone"}, {"require": {"zone": "a"}}])
        more = chance.choice([{}, {}, {}, {"ports": {"http": {"host": 8080}}}, {"gang": True}])
        world.apply(f"w{number}", replicas=chance.randint(1, 2), resources=resources, placement=rules, **more)
        world.advance(60)
        if chance.random() < 0.3:
            world.do(intents.delete_workload, chance.choice(world.view.applied))
        world.advance(60)
    for move in moves(world):
        newcomer = world.view.allocations[move.beneficiary]
        assert (move.state, move.stop_first) == ("done", False) and newcomer.node
    for waiting in world.view.waiting_of.all():
        workload = world.view.workload_of(waiting)
        assert not waiting.claims
        assert workload.spec.gang or not Fit(world.view, Need(workload, workload, waiting=waiting))


def test_a_fixed_machine_is_filled_before_a_pools_node():
    world = scattered(2)
    world.pool(min=1, max=1)
    world.apply("pooled", resources={"cpu": 2.5}, placement={"pool": "fleet"})
    big(world)
    assert [move.target in ("n1", "n2") for move in moves(world)] == [True]


@pytest.mark.wording
def test_a_port_that_is_taken_at_a_shared_address_is_named():
    world = Sandbox(0)
    for name in ("n1", "n2"):
        world.join(name, {"cpu": 4, "memory": 2**33}, {}, address="127.0.0.1")
    for name in ("first", "big"):
        big(world, name, cpu=1, ports={"http": {"host": 8080}})
    assert "share its address, so port 8080 is taken" in refusal(world)


def test_compaction_lets_a_replica_rest_that_was_moved_to_make_room():
    world = Sandbox(0)
    world.pool(min=2, max=2, idle="20s")
    first, second = world.view.nodes
    world.apply_on(first, "small", resources={"cpu": 1})
    world.apply_on(second, "other", resources={"cpu": 1.5})
    big(world)
    [move] = moves(world)
    world.do(intents.delete_workload, world.workload("big"))
    world.apply_on(move.source, "fixed", resources={"cpu": 1}, disruption={"move": "never"})
    world.pool(min=1, max=2, idle="20s")
    world.run_with({}, world.settings.rebalancer.cooldown - 60, every_s=10)
    assert world.operations("move") == [move]
    world.run_with({}, 180, every_s=10)
    assert list(world.view.nodes) == [move.source]
