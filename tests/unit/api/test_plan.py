"""Plans, compared with what then happens."""

import json
from functools import partial

import pytest

from tests.support.proxied import ROUTED, Proxied
from tests.support.reasons import gives, staged
from tests.support.world import Sandbox, spec
from trimtab.changes import machines, tenants, versions
from trimtab.model.reasons import Why
from trimtab.model.records import replace
from trimtab.model.spec.pool import PoolSpec
from trimtab.model.spec.tenant import TenantSpec
from trimtab_services.api.plan.planning import make_plan


def pool(**fields):
    node = {"resources": {"cpu": 4, "memory": "8GiB"}}
    return PoolSpec.model_validate({"name": "fleet", "max": 10, "node": node, **fields})


def apply(documents, draft):
    return [
        (machines.apply_pool if isinstance(each, PoolSpec) else versions.apply_workload)(draft, each)
        for each in documents
    ]


def plan(world, *documents, **options):
    before = world.view.records()
    planned = make_plan(world.settings, before, world.now, partial(apply, documents), **options)
    assert world.view.records() == before
    return planned


def plan_of(world, **fields):
    return plan(world, spec(**fields))["documents"][0]


@pytest.fixture
def world():
    world = Sandbox(without=["rebalancer"])
    world.apply(replicas=4)
    world.advance(5)
    return world


NEW = {"env": {"V": "2"}}


@pytest.mark.parametrize(
    ("fields", "steps", "restarts", "landing"),
    [
        ({"replicas": 4}, [], 0, 0),
        ({"replicas": 6}, ["grow from 4 to 6"], 0, 2),
        ({"replicas": 4, "priority": 60}, ["update in place"], 0, 0),
        ({"replicas": 2, **NEW}, ["shrink from 4 to 2", "roll 2"], 2, 2),
        ({"replicas": 6, **NEW}, ["roll 4", "grow from 4 to 6 replicas, once that"], 4, 6),
        ({"replicas": 4, "update": {"canary": 2}, **NEW}, ["start 2 canaries", "wait for", "roll 4"], 4, 4),
        ({"slots": ["0", "1", "x"]}, ["shrink from 4 to 2", "grow from 2 to 3"], 0, 1),
    ],
)
def test_the_steps_and_the_placements(world, fields, steps, restarts, landing):
    planned = plan_of(world, **fields)
    assert len(planned["steps"]) == len(steps) and all(map(str.startswith, planned["steps"], steps)), planned
    assert (planned["restarts"], len(planned["placements"]), planned["problems"]) == (restarts, landing, [])


def test_replicas_land_where_the_plan_said(world):
    fields = {"replicas": 7, "resources": {"cpu": 1}}
    planned = plan_of(world, **fields)
    world.apply(**fields)
    world.advance(120)
    assert {p["slot"]: p["node"] for p in planned["placements"]} == {a.slot: a.node for a in world.live()}


def test_the_diff_has_units_defaults_and_the_size_after_scaling(world):
    world.do(versions.scale_workload, world.workload(), 5)
    planned = plan_of(world, replicas=4, resources={"memory": "1g"}, update={"deadline": "90s"}, **NEW)
    assert [tuple(change.values()) for change in planned["diff"]] == [
        ("replicas", 5, 4, False),
        ("env.V", None, "2", True),
        ("resources.memory", "64MiB", "1GiB", True),
        ("update.deadline", "5m", "1m30s", False),
    ]


def test_what_cannot_land_says_why_and_names_nobody_else(world):
    world.apply("payroll", tenant="secret", replicas=3, resources={"cpu": 3})
    planned = plan(world, spec("big", replicas=2, resources={"cpu": 2}))
    [problem] = planned["documents"][0]["problems"]
    assert problem.startswith("2 replicas would wait") and "needs cpu 2" in problem
    assert "payroll" not in json.dumps(planned) and "secret" not in json.dumps(planned)
    [problem] = plan_of(world, replicas=4, resources={"cpu": 9})["problems"]
    assert gives(problem, Why.rollback_foreseen, version=2) and gives(problem, Why.rollout_failed, version=1)
    assert "needs cpu 9" in problem


@pytest.mark.wording
def test_a_rollback_is_told_as_what_would_happen(world):
    [problem] = plan_of(world, replicas=4, resources={"cpu": 9})["problems"]
    assert problem.startswith("version 2 would be rolled back to version 1: slot 0 failed: no room within 5m")


def test_the_fallback_to_stop_first_is_foreseen():
    world = Sandbox(nodes=1)
    world.apply(resources={"cpu": 3})
    assert plan_of(world, resources={"cpu": 3}, **NEW)["placements"][0]["no_room_to_start_first"]


def test_pools_grow_for_the_work_and_roll_for_a_template():
    world = Sandbox(nodes=0)
    planned = plan(world, pool(zones=["a", "b"]), spec(replicas=4, resources={"cpu": 2}))
    assert sorted(node["zone"] for node in planned["new_nodes"]) == ["a", "b"]
    landings = planned["documents"][1]["placements"]
    assert {each["node"] for each in landings} == {node["name"] for node in planned["new_nodes"]}
    world.pool(min=2)
    world.apply(replicas=2)
    planned = plan(world, pool(min=2, node={"resources": {"cpu": 8, "memory": "8GiB"}}))
    [document] = planned["documents"]
    assert document["steps"][0].startswith("roll 2 nodes") and not document["problems"]
    assert [node["capacity"]["cpu"] for node in planned["new_nodes"]] == [8, 8]


def test_a_plan_that_runs_out_of_time_says_so(world):
    planned = plan(world, spec(replicas=9), out_of_time=lambda: True)
    assert not planned["complete"] and planned["documents"][0]["steps"]


def test_a_new_guarantee_says_whom_it_would_preempt():
    world = Sandbox(nodes=1, without=["rebalancer"])
    whole = {"cpu": world.view.nodes["n1"].capacity["cpu"]}
    world.apply("borrower", tenant="lab", resources=whole)
    world.advance(5)
    world.apply("owner", tenant="media/live", resources=whole)

    def guarantee(draft):
        change = tenants.apply_tenant(draft, TenantSpec(name="media", guarantee=whole))
        return [(change, draft.view.tenants["media"])]

    (planned,) = make_plan(world.settings, world.view.records(), world.now, guarantee)["documents"]
    assert planned["preempts"] == [{"tenant": "lab", "workload": "borrower", "slot": "0", "node": "n1"}]


def with_agents(world, *features):
    nodes = [replace(node, agent_version="1", features=features) for node in world.view.nodes.values()]
    world.change(lambda draft: draft.write("join", "done", staged(), *nodes))


def test_it_names_limits_that_a_node_cannot_enforce():
    world = Sandbox(nodes=1)
    with_agents(world, "memory-limit")
    assert plan_of(world, limits={"memory": "1GiB"})["problems"] == []
    (problem,) = plan_of(world, limits={"memory": "1GiB", "cpu": 1})["problems"]
    assert problem.startswith("limits.cpu would not be enforced on n1")


def test_it_says_when_an_admin_would_lend_roots_files_to_an_unchanged_document():
    world = Sandbox(nodes=1)
    world.apply(confined=True)
    assert plan_of(world)["steps"] == []
    with_agents(world, "root-files")
    assert "use root's files" in plan_of(world)["steps"][0]


@pytest.mark.wording
def test_a_plan_tells_of_sleep_and_of_the_replica_that_proves_a_version():
    world, fields = Proxied(), {**ROUTED, "autoscale": {"min": 0, "max": 3, "requests": 10}}
    for command in ("v1", "v2"):
        planned = plan_of(world, **fields, command=[command])
        assert [step[:24] for step in planned["steps"]] == ["start 1 replica to prove"]
        assert (planned["problems"], planned["notes"][0][:18]) == ([], "it sleeps after 5m")
        world.apply(**fields, command=[command])
        world.carry(3)
    assert plan_of(world, **fields, command=["v2"])["steps"] == []
    assert plan_of(world, **fields, resources={"cpu": 99})["problems"]
    assert gives(plan_of(Proxied(edges=0), **fields)["notes"][0], Why.no_edge_counts)


@pytest.mark.wording
def test_a_plan_tells_of_the_error_rate_and_assumes_that_it_is_met():
    world = Proxied()
    world.apply(**ROUTED)
    world.carry(3)
    planned = plan_of(world, **ROUTED, **NEW)
    assert "over 5% of its requests" in planned["steps"][-1]
    assert planned["problems"] == []


def test_nothing_is_said_of_the_limits_on_a_node_that_a_pool_has_yet_to_add():
    planned = plan(Sandbox(0), pool(), spec(limits={"memory": "1GiB"}))
    assert planned["new_nodes"] and planned["documents"][1]["problems"] == []
