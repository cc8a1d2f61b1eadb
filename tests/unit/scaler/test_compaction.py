"""Compaction of pools in which no node's work fits the gaps on the others."""

import random

import pytest

from tests.support.world import Sandbox
from trimtab.changes import intents
from trimtab_services.scaler.pools import compaction


def laid_out(*nodes, fields=None):
    """Nodes of 100 cores and 100 GiB, each with workloads of the given cores, or cores and GiB."""
    world, template = Sandbox(nodes=0), {"resources": {"cpu": 100, "memory": "100GiB"}}
    world.pool(min=len(nodes), max=len(nodes), node=template)
    names = list(world.view.nodes)
    for node in names:
        world.do(intents.cordon_node, world.view.nodes[node])
    for row, (node, sizes) in enumerate(zip(names, nodes, strict=True)):
        world.do(intents.uncordon_node, world.view.nodes[node])
        for number, size in enumerate(sizes):
            cpu, memory = size if isinstance(size, tuple) else (size, 1)
            name, resources = f"w{row}-{number}", {"cpu": cpu, "memory": f"{memory}GiB"}
            world.apply(name, resources=resources, **(fields or {}).get(name, {}))
        world.do(intents.cordon_node, world.view.nodes[node])
    for node in names:
        world.do(intents.uncordon_node, world.view.nodes[node])
    world.pool(max=len(nodes), node=template)
    return world


def settle(world):
    """Returns the moves, having checked that each found room and that no more follow."""
    moves = {}
    for _ in range(12):
        world.advance(300)
        moves |= {move.id: move for move in world.operations("move")}
    world.advance(3600)
    assert {move.id for move in world.operations("move")} <= moves.keys()
    assert all(move.state == "done" and not move.stop_first for move in moves.values())
    assert all(world.status(w.workload).status == "steady" for w in world.view.workloads.values())
    return list(moves.values())


STAYS = {"disruption": {"move": "never"}}


def test_a_replica_takes_the_place_of_a_smaller_one_which_moves_first():
    world = laid_out([50], [40, 20], [70], fields={"w1-0": STAYS, "w2-0": STAYS})
    moves = sorted(settle(world), key=lambda move: move.created_at)
    assert (len(world.view.nodes), [move.workload for move in moves]) == (2, ["w1-1", "w0-0"])


def test_replicas_that_must_change_places_wait_on_a_third_node():
    world = laid_out([50, 40], [60, 30], [20])
    moves = settle(world)
    assert len(world.view.nodes) == 2
    assert len({move.workload for move in moves}) == len(moves) - 1


def test_it_does_not_break_a_rule_to_free_a_node():
    port = {"ports": {"http": {"host": 8080}}}
    world = laid_out([50], [40, 20], [70], fields={"w1-0": STAYS, "w2-0": STAYS | port, "w1-1": port})
    assert (settle(world), len(world.view.nodes)) == ([], 3)


def test_a_search_in_vain_is_not_repeated(monkeypatch):
    plans, plan = [], compaction.plan
    monkeypatch.setattr(compaction, "plan", lambda *given: plans.append(plan(*given)))
    settle(laid_out([(70, 10)], [(10, 70)], [(40, 40)], fields={"w0-0": STAYS, "w1-0": STAYS}))
    assert plans == [None]


@pytest.mark.parametrize("seed", range(2))
def test_a_pool_filled_in_order_of_arrival_shrinks_in_few_moves_and_settles(seed):
    chance, nodes = random.Random(seed), []
    for _ in range(60):
        size = chance.randint(10, 50), chance.randint(10, 50)
        fitting = (n for n in nodes if all(sum(column) <= 100 for column in zip(size, *n, strict=True)))
        if node := next(fitting, None):
            node.append(size)
        else:
            nodes.append([size])
    world = laid_out(*nodes)
    moves, freed = settle(world), len(nodes) - len(world.view.nodes)
    assert 0 < len(moves) <= 24 * freed
