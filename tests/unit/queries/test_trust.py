"""Nodes that cannot keep tenants apart, and nodes whose agents are older than the servers."""

import json
from functools import partial

import pytest

from tests.support.world import GiB, Sandbox, spec
from trimtab.changes import frameworks, versions
from trimtab.model.errors import BadInput, Conflict
from trimtab.model.messages import CONTAINERS_ONLY, ISOLATION, SHARED_USER, TaskStatus
from trimtab.model.reasons import Why
from trimtab.model.spec.levels import DOCUMENT_LEVEL, fields_above
from trimtab.queries import trust
from trimtab.simulation.reading import read_scenario
from trimtab_services.api.explain.answer import explain
from trimtab_services.api.explain.case import Case
from trimtab_services.api.plan.planning import make_plan
from trimtab_services.api.plan.snapshot import take_snapshot
from trimtab_services.cli.commands.why import in_words
from trimtab_services.cli.simulate.run import Simulation

OPEN = {"isolation_fault": "there is no Landlock"}
OLD = {"document_level": 0}
ABLE = {}
NEW_FIELD = {"limits": {"processes": 50}}
# A kind of node, work that it refuses, and what is said of that.
EITHER = pytest.mark.parametrize(
    ("limited", "work", "said"),
    [(OPEN, {"confined": True}, trust.ADMINS_ONLY), (OLD, NEW_FIELD, "agent upgraded for limits.processes")],
    ids=["open", "old"],
)


def report(world, name, **facts):
    """It joins, or says something new."""
    world.join(name, {"cpu": 4, "memory": 8 * GiB}, **facts)
    world.settle()


def fleet(settings=None, **nodes):
    world = Sandbox(nodes=0, settings=settings)
    for name, facts in nodes.items():
        report(world, name, **facts)
    return world


def why(world, name="web"):
    return " ".join(" ".join(in_words(explain(Case(world.view, world.settings, world.now), name))).split())


def running(world):
    return {(a.id, a.node) for a in world.live() if a.state == "running"}


@EITHER
def test_work_goes_round_a_node_that_may_not_have_it(limited, work, said):
    world = fleet(n1=limited, n2=ABLE)
    world.apply(replicas=4, **work)
    world.apply("plain", replicas=4)
    world.run_with({}, 120, every_s=10)
    assert world.homes() == {"n2": 4} and world.homes("plain")["n1"]

    move = world.move(world.live()[0], "n1")
    assert said in world.view.operations[move].progress
    world.drain("n2")
    assert world.homes() == {"n2": 4} and said in why(world)
    report(world, "n1")
    world.advance(30)
    assert world.homes() == {"n1": 4}


@EITHER
def test_a_plan_and_a_snapshot_wait_as_the_cluster_does(limited, work, said):
    world = fleet(n1=limited)
    document = spec(**{name: value for name, value in work.items() if name != "confined"})
    apply = partial(versions.apply_workload, spec=document, confined="confined" in work)
    [planned] = make_plan(world.settings, world.view.records(), world.now, lambda d: [apply(d)])["documents"]
    assert not planned["placements"] and said in planned["problems"][0]

    world.apply(**work)
    assert world.status().outcome == "failed" and said in world.status().reason
    snapshot = take_snapshot(world.view, world.settings, {}, world.now)
    simulation = Simulation(read_scenario(json.dumps(snapshot).encode(), "snapshot", steps=3))
    assert not any(step.events for step in simulation.steps())


def test_a_scenario_names_only_workloads_that_it_has_as_confined():
    scenario = {"documents": [{"name": "web", "command": "true"}], "confined": ["web"]}
    with pytest.raises(BadInput, match=r"confined\[0\]: no document defines the workload 'web'"):
        read_scenario(json.dumps(scenario).encode(), "s")


def test_why_gives_the_cures_and_an_admins_apply_is_one():
    world = fleet(n1=OPEN)
    world.apply(confined=True)
    assert "have an admin apply the document of web" in why(world) and "there is no Landlock" in why(world)
    assert trust.ADMINS_ONLY in why(world, "n1") and "agent.user" in why(world, "n1")
    world.apply()
    assert world.homes() == {"n1": 1}


def test_why_says_which_agent_to_upgrade():
    world = fleet(n1=OLD)
    world.apply(**NEW_FIELD)
    assert "upgrade the agent of n1, which does not know limits.processes" in why(world)
    assert "does not keep tenants apart until its agent is upgraded" in why(world, "n1")


@pytest.mark.parametrize(
    ("facts", "takes"),
    [
        (OPEN | {"features": ["containers"]}, False),
        (OPEN | {"features": ["containers", CONTAINERS_ONLY]}, True),
        ({"features": ["containers", SHARED_USER]}, True),
        ({"features": ["containers", ISOLATION]}, True),
        (OLD | {"features": ["containers"]}, True),
    ],
)
def test_which_nodes_take_a_tenants_own_container(facts, takes):
    world = fleet(n1=facts)
    world.apply(image="nginx", confined=True)
    assert bool(running(world)) == takes


@pytest.mark.parametrize(
    ("limited", "change"),
    [(OPEN, {"priority": 60, "confined": True}), (OLD, {"disruption": {"signal": "SIGINT"}})],
    ids=["open", "old"],
)
def test_a_version_does_not_reach_such_a_node_in_place(limited, change):
    world = fleet(n1=limited, n2=ABLE)
    world.apply(replicas=2)
    before = running(world)
    world.apply(replicas=2, **change)
    world.advance(60)
    assert {a.node: a.version for a in world.live()} == {"n1": 1, "n2": 2}
    assert world.status().outcome == "failed" and "stays at version 1, as n1" in world.status().reason
    assert "cannot take version 2" in why(world)

    report(world, "n1")
    world.advance(5)
    assert (running(world), world.status().status) == (before, "steady")


@EITHER
def test_a_rollout_that_no_node_may_have_goes_back_and_stops_nothing(limited, work, said):
    world = fleet(n1=limited)
    world.apply(volumes={"data": "data"})
    world.advance(5)
    before = running(world)
    world.apply(volumes={"data": "data"}, env={"A": "2"}, **work)
    assert said in why(world)
    world.advance(400)
    assert running(world) == before and said in world.workload().rolled_back
    assert not world.workload().confined


def test_a_move_is_judged_by_the_version_that_moves():
    world = fleet(n1=ABLE)
    world.apply(update={"canary": 1}, confined=True)
    world.advance(5)
    world.apply(update={"canary": 1}, env={"A": "2"})
    report(world, "n2", **OPEN)
    [tenants_own] = [a for a in world.live() if a.version == 1]
    assert trust.ADMINS_ONLY in world.view.operations[world.move(tenants_own, "n2")].progress


@pytest.mark.parametrize("strategy", ["spread", "pack"])
def test_a_node_that_loses_the_ability_sheds_what_can_move(strategy):
    world = fleet({"allocator.strategy": strategy}, n1=OLD)
    world.apply(confined=True)
    world.apply("db", volumes={"data": "data"}, confined=True)
    world.apply("admins")
    report(world, "n2")
    report(world, "n1", **OPEN)
    world.run_with({}, 120, every_s=10)
    assert (world.homes(), world.homes("db")) == ({"n2": 1}, {"n1": 1})
    assert any(Why.node_not_isolated(node="n1") in move.reason for move in world.operations("move"))
    assert "nothing keeps other tenants from slot 0" in why(world, "db")


def test_a_reserved_destination_is_given_up_if_it_loses_the_ability():
    world = fleet(n1=ABLE, n2=ABLE)
    world.apply(disruption={"move": "stop-first"}, confined=True)
    obey, world.agent = world.agent, lambda _: None
    world.move(world.live()[0], "n2")
    report(world, "n2", **OPEN)
    world.agent = obey
    world.settle()
    assert world.homes() == {"n1": 1}


def test_a_tenants_system_workload_leaves_such_a_node_out():
    world = fleet(n1=OPEN, n2=ABLE)
    world.apply(type="system", confined=True)
    world.advance(5)
    assert (world.homes(), world.status().status) == ({"n2": 1}, "steady")
    assert "it is left off 1 node" in why(world)


def test_a_system_replica_outlasts_a_version_that_its_agent_cannot_read():
    world = fleet(n1=OLD)
    world.apply(type="system")
    before = running(world)
    world.apply(type="system", **NEW_FIELD)
    assert running(world) == before
    report(world, "n1")
    world.advance(5)
    assert [a.version for a in world.live()] == [2]


@EITHER
def test_a_pool_stops_growing_for_work_that_its_nodes_refuse(limited, work, said):
    world, made = fleet(), []

    def deliver(machine):
        made.append(machine.name)
        world.join(machine.name, machine.capacity, **limited)

    world.deliver = deliver
    world.pool(idle="1m")
    world.apply(**work)
    world.advance(3600)
    assert (len(made), len(world.view.nodes)) == (1, 0)
    assert "Even a new node of fleet would not do" in why(world) and said in why(world)

    limited = ABLE
    world.pool(idle="2m")
    assert (len(made), len(running(world))) == (2, 1)


def test_a_pool_of_old_agents_adds_a_new_one_for_a_new_field():
    world = fleet()
    world.pool(min=1)
    [name] = world.view.nodes
    report(world, name, **OLD)
    world.pool(min=1, idle="1h")
    world.apply(**NEW_FIELD)
    assert len(running(world)) == 1 and len(world.view.nodes) == 2


def test_only_an_admins_framework_is_offered_such_a_node():
    world = fleet(n1=OPEN)
    world.do(partial(frameworks.register, confined=True), "default", "queue")
    assert not world.view.offers
    world.do(frameworks.register, "default", "queue")
    [offer] = world.view.offers
    with pytest.raises(Conflict, match="cannot keep tenants apart"):
        world.do(partial(frameworks.accept, confined=True), offer, [spec(type="batch")])


def test_a_lost_nodes_replica_is_adopted_though_it_has_lost_the_ability():
    world = fleet(n1=ABLE, n2=OPEN, n3=OPEN)
    world.apply(volumes={"data": "data"}, confined=True)
    [replica] = world.live()
    world.lose("n1")
    status = TaskStatus(id=replica.id, number=9, state="running", healthy=True, pid=77)
    report(world, "n1", tasks=[status], **OPEN)
    assert [a.adopts for a in world.live()] == [replica.id]


def test_only_a_field_that_is_set_needs_a_later_agent():
    assert fields_above(0, spec(image="a", container={"read_only": False}, limits={"memory": "1GiB"})) == []
    both = spec(image="a", container={"read_only": True}, limits={"open_files": 9})
    assert fields_above(0, both) == ["container", "limits.open_files"]
    assert fields_above(DOCUMENT_LEVEL, both) == []


@pytest.mark.parametrize("kind", ["service", "system"])
def test_under_compose_why_names_the_profile_until_a_node_has_an_engine(kind):
    elsewhere, world = fleet(n1=ABLE), fleet({"api.under_compose": True}, n1=ABLE)
    for each in (elsewhere, world):
        each.apply(type=kind, image="nginx", resources={"cpu": 99})
    assert "compose profile `containers`" in why(world) and "compose" not in why(elsewhere)
    report(world, "engine", features=["containers", CONTAINERS_ONLY])
    assert "compose" not in why(world)
