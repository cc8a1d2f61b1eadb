"""What `plan`, `why` and `apply` say of the moves that make room."""

import json

import pytest

from tests.support.console import Console
from tests.support.world import Sandbox, spec
from tests.unit.api.test_plan import plan
from tests.unit.api.test_why import about, why
from tests.unit.rebalancer.test_room import big, moves, resume, runs, scattered, stall
from trimtab.changes import intents
from trimtab.model.messages import NodeStats, Usage
from trimtab_services.api.plan.moves import preview_moves

BIG = {"name": "big", "resources": {"cpu": 3.5}}


def planned_for(world, **fields):
    return plan(world, spec(**BIG | fields))["documents"][0]


def only(tenant):
    return lambda other: other == tenant


def said(explanation):
    return " ".join(line for each in explanation["findings"] for line in (each["title"], *each["details"]))


def among_strangers(**more):
    world = Sandbox(3, **more)
    for number in (1, 2, 3):
        world.apply_on(f"n{number}", f"hidden{number}", tenant="secret", resources={"cpu": 1.2})
    return world


@pytest.mark.parametrize("fields", [{}, {"gang": True, "replicas": 2}, {"priority": 90}])
def test_a_plan_has_the_moves_that_are_then_made(fields):
    world = scattered(4)
    planned = planned_for(world, **fields)
    big(world, **fields)
    made = {(move.workload, move.source, move.target) for move in moves(world)}
    assert made and {(m["workload"], m["from"], m["to"]) for m in planned["makes_room"]} == made
    assert {each["node"] for each in planned["placements"]} == set(world.homes("big"))
    assert not (planned["problems"] or planned["preempts"] or planned["why_no_moves"])


def test_a_plan_has_the_moves_that_a_larger_version_needs():
    world = scattered()
    world.apply("big", resources={"cpu": 0.1})
    world.advance(5)
    planned = planned_for(world)
    assert len(planned["makes_room"]) == 1 and not planned["problems"]
    world.agent = lambda a: None
    big(world)
    assert "make room" in world.status("big").reason
    assert "Room is being made" in said(why(world, "big"))


def test_a_plan_claims_no_moves_that_others_cause():
    world = scattered(without=["rebalancer"])
    big(world)
    assert plan(world, spec(name="tiny"))["documents"][0]["makes_room"] == []


@pytest.mark.wording
def test_both_say_why_no_moves_would_do():
    world = scattered(small={"disruption": {"move": "never"}})
    planned = planned_for(world)
    assert planned["problems"] and not planned["makes_room"]
    assert "cannot leave" in planned["why_no_moves"]
    big(world)
    assert f"No moves would make room: {planned['why_no_moves']}." in said(why(world, "big"))


def test_while_rebalancing_is_paused_the_first_fix_is_to_resume():
    world = scattered()
    world.do(intents.pause_rebalancing, True)
    assert planned_for(world)["why_no_moves"] == "rebalancing is paused"
    big(world)
    assert about(why(world, "big"), "room")["fixes"][0]["command"] == "trimtab rebalance --resume"
    world.do(intents.pause_rebalancing, False)
    resume(world)
    assert runs(world)


def test_why_offers_no_move_to_an_overloaded_node():
    def stats(name):
        return NodeStats(node=name, time=world.now, usage=Usage(4.0, 0), allocations={})

    world = scattered(without=["rebalancer"])
    big(world)
    assert "1 move would make room" in said(why(world, "big"))
    assert "No moves would make room" in said(why(world, "big", stats_of=stats))


def test_why_follows_a_move_and_then_says_whom_it_was_for():
    world = among_strangers()
    stall(world)
    big(world)
    [move] = moves(world)
    (line,) = about(why(world, "big"), "claim")["details"]
    assert f"secret/{move.workload}, from {move.source} to {move.target}" in line and move.id in line
    resume(world)
    for name in (f"secret/{move.workload}", move.id):
        assert "to make room for big slot 0" in said(why(world, name))


def test_a_confined_token_learns_no_name_of_another_tenant():
    world = among_strangers(without=["rebalancer"])
    planned = plan(world, spec(**BIG), sees=only("default"))
    assert len(planned["documents"][0]["makes_room"]) == 1
    stall(world)
    big(world)
    answers = [planned, why(world, "big", sees=only("default"))]
    world.start("rebalancer")
    world.settle()
    [move] = moves(world)
    answers += [why(world, name, sees=only("default")) for name in ("big", move.source, move.target)]
    assert not [word for word in ("secret", "hidden", move.id) if word in json.dumps(answers)]
    for _ in ("while it moves", "and afterwards"):
        for name in (f"secret/{move.workload}", move.id, move.source):
            assert "big" not in json.dumps(why(world, name, sees=only("secret")))
        resume(world)


def test_the_preview_of_a_drain_has_the_moves_that_make_room_for_it():
    world = scattered()
    world.join("n4", world.view.nodes["n1"].capacity)
    big(world)
    preview = preview_moves(
        world.settings,
        world.view.records(),
        world.now,
        lambda draft: intents.drain_node(draft, draft.view.nodes["n4"], 600),
    )
    assert [move["workload"] for move in preview["moves"]] == ["big"] and not preview["problems"]
    assert [move["from"] for move in preview["makes_room"]] == [preview["moves"][0]["to"]]


@pytest.mark.wording
def test_the_commands_show_the_move(monkeypatch, capsys, tmp_path):
    console = Console(monkeypatch, capsys, nodes=3)
    console.world.start("rebalancer")
    console.world.apply("small", replicas=3, resources={"cpu": 1.2})
    console.world.advance(5)
    (file := tmp_path / "big.json").write_text(json.dumps(BIG | {"command": ["true"]}))
    assert "to make room, would move small slot" in console.run("plan", "-f", str(file))
    stall(console.world)
    assert "is being made for it" in console.run(
        "apply", "--wait", "--timeout", "9s", "-f", str(file), status=1
    )
