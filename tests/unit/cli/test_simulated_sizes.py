"""Right-sizing in scenarios: `history`, the `rebook` event, and how many nodes are needed."""

import json
import sys

import pytest

from tests.support.world import GiB, Sandbox
from trimtab.model.errors import BadInput
from trimtab.model.messages import NodeStats, Usage
from trimtab.simulation.reading import read_scenario, with_rightsizing
from trimtab_services.api.plan.snapshot import take_snapshot
from trimtab_services.cli.main import main
from trimtab_services.cli.simulate.run import Simulation

DAY = 86400
NODE = {"cpu": 4, "memory": "8GiB"}


def days(count, memory=GiB):
    return [[DAY * ago, DAY, DAY, 0.25, 0.25, memory, memory] for ago in range(count, 0, -1)]


def overbooked(**more):
    """Four nodes, each with one replica that uses a sixth of its booking."""
    web = {"name": "web", "command": ["true"], "replicas": 4, "resources": {"cpu": 1, "memory": "6GiB"}}
    return {
        "steps": 3,
        "nodes": [{"name": f"n{n}", "resources": NODE} for n in range(4)],
        "documents": [web | more],
        "running": [{"workload": "web", "slot": n, "node": f"n{n}"} for n in range(4)],
        "usage": {"web": {"cpu": [0.25], "memory": ["1GiB"]}},
        "history": {"web": days(3)},
    }


def read(scenario):
    return read_scenario(json.dumps(scenario).encode(), "s.json")


def play(scenario):
    return [event for step in Simulation(read(scenario)).steps() for event in step.events]


@pytest.fixture
def simulate(tmp_path, capsys, monkeypatch):
    def run(scenario, *options):
        (tmp_path / "s.json").write_text(json.dumps(scenario))
        monkeypatch.setattr(sys, "argv", ["trimtab", "simulate", str(tmp_path / "s.json"), *options])
        with pytest.raises(SystemExit) as ended:
            main()
        assert not ended.value.code
        return [line.split() for line in capsys.readouterr().out.splitlines()]

    return run


def nodes_needed(lines):
    return [line[1:3] for line in lines if line[:1] in (["start"], ["end"])]


def test_each_slot_is_rebooked_by_its_own_history():
    scenario = overbooked(rightsize=True)
    scenario["history"] |= {"web:1": days(3, 3 * GiB), "web:2": [[60, 60, 60, 1, 1, GiB, GiB]]}
    events = play(scenario)
    assert events[0].keys() == {"step", "kind", "node", "tenant", "workload", "slot", "resources"}
    sizes = {(e["step"], e["kind"], e["slot"]): round(e["resources"]["memory"] / GiB) for e in events}
    assert sizes == {(0, "rebook", "0"): 1, (0, "rebook", "1"): 3, (0, "rebook", "3"): 1}


def test_a_new_replica_starts_at_the_learnt_size():
    scenario = overbooked(rightsize=True)
    scenario["timeline"] = [{"at": 1, "apply": [scenario["documents"][0] | {"replicas": 5}]}]
    (start,) = (event for event in play(scenario) if event["kind"] == "start")
    assert GiB < start["resources"]["memory"] < 1.1 * GiB


@pytest.mark.wording
def test_the_summary_says_how_many_nodes_are_needed(simulate):
    assert not nodes_needed(simulate(overbooked()))
    assert nodes_needed(simulate(overbooked(), "--rightsize")) == [["4", "4"], ["4", "1"]]
    apart = overbooked(placement={"max_per_node": 2})
    assert nodes_needed(simulate(apart, "--rightsize"))[1] == ["4", "2"]
    lines = simulate(overbooked() | {"history": {}}, "--rightsize")
    assert nodes_needed(lines)[1] == ["4", "4"]
    assert any(line[:2] == ["Not", "shrunk,"] and line[-2] == "4" for line in lines)


@pytest.mark.wording
def test_a_pool_gives_the_freed_nodes_back(simulate, tmp_path):
    scenario = overbooked() | {"steps": 60}
    scenario["documents"].append({"kind": "pool", "name": "p", "max": 4, "node": {"resources": NODE}})
    scenario["nodes"] = [node | {"pool": "p"} for node in scenario["nodes"]]
    lines = simulate(scenario, "--rightsize", "--plot", str(tmp_path / "plot.svg"))
    assert nodes_needed(lines) == [["4", "4"], ["1", "1"]]
    assert "booked" in (tmp_path / "plot.svg").read_text()


def test_the_option_leaves_bounds_and_autoscaling_alone():
    sections = [
        {"rightsize": {"cpu": False}},
        {"autoscale": {"max": 3, "cpu": 0.5}},
        {"autoscale": {"max": 3, "cpu": 0.5, "memory": 0.5}},
        {"type": "system", "tenant": "unmanaged", "name": "other-programs"},
    ]
    documents = [{"name": f"w{n}", "command": ["true"], **more} for n, more in enumerate(sections)]
    specs = with_rightsizing(read({"documents": documents})).documents
    assert [list(spec.rightsized) for spec in specs] == [["memory"], ["memory"], [], []]


def test_an_oom_kill_outweighs_the_history():
    scenario = overbooked(rightsize=True)
    scenario["running"][0] |= {"resources": {"memory": "7GiB"}, "needs_memory": "3GiB"}
    assert [e["resources"]["memory"] for e in play(scenario) if e["slot"] == "0"] == [3 * GiB]


def test_a_snapshot_keeps_learnt_bookings():
    world = Sandbox(nodes=1, settings={"rightsize.window": "140s"})
    world.apply(resources={"cpu": 3, "memory": "6GiB"}, rightsize=True, replicas=3)
    for _ in range(60):
        each = {a.id: Usage(0.25, GiB) for a in world.live() if a.node}
        stats = NodeStats(node="n1", time=world.now, usage=Usage(0.75, 3 * GiB), allocations=each)
        world.publish(stats)
        world.advance(1)
    snapshot = take_snapshot(world.view, world.settings, {"n1": stats}, world.now)
    simulation = Simulation(read(snapshot))
    assert len(snapshot["running"]) == 3 and not any(step.events for step in simulation.steps())
    booked = [
        {a.slot: a.resources for a in view.live_on["n1"]} for view in (world.view, simulation.world.view)
    ]
    assert booked[0] == booked[1]


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"history": {"web": [[1, 2, 3]]}}, r"history.web\[0\]: write \[ago"),
        ({"history": {"web": [[60, 60, 0, 1, 1, 1, 1]]}}, r"history.web\[0\]: `measured`"),
        ({"history": {"web": [[60, 60, 60, -1, 1, 1, 1]]}}, r"history.web\[0\]\[3\]"),
        ({"history": {"wbe": []}}, "history.wbe: no document"),
        ({"running": [{"workload": "web", "node": "n0", "resources": {"gpu": 1}}]}, r"running\[0\]: .*'gpu'"),
        (
            {"running": [{"workload": "web", "node": "n0", "resources": {"cpu": 9}}]},
            r"running\[0\]: .*not fit",
        ),
    ],
)
def test_bad_input_names_its_place(change, place):
    with pytest.raises(BadInput, match=place):
        play(overbooked(rightsize=True) | change)
