import random

import pytest

from tests.support.world import Sandbox, spec
from trimtab_services.allocator import placer


def homes_after_filling(seed):
    chance = random.Random(seed)
    world = Sandbox(nodes=0)
    for number in range(chance.randint(2, 30)):
        world.add(f"n{number}", cpu=chance.choice([2, 4, 4, 16]), memory=chance.choice(["4GiB", "32GiB"]))
    if seed % 2:
        # A pool's node, which has no room for most of them.
        world.pool(min=1, max=1, node={"resources": {"cpu": 0.05, "memory": "32MiB"}})
        assert any(node.pool for node in world.view.nodes.values())
    if chance.random() < 0.3:
        world.tenant("default", limit={"cpu": chance.randint(5, 60)})
    for number in range(5):
        world.apply(
            f"w{number}",
            replicas=chance.randint(1, 40),
            resources={"cpu": chance.choice([0, 0.1, 0.5, 1]), "memory": chance.choice([0, "64MiB", "1GiB"])},
            placement=chance.choice([{}, {"spread": "node"}, {"max_per_node": 2}]),
        )
    return {(a.workload, a.slot): a.node for a in world.view.allocations.values()}


@pytest.mark.parametrize("seed", range(25))
def test_sharing_a_ranking_places_every_replica_where_it_would_go_alone(seed, monkeypatch):
    together = homes_after_filling(seed)
    monkeypatch.setattr(placer, "BATCH_RECORDS", 1)
    assert together == homes_after_filling(seed)


def test_more_than_one_pass_can_hold_is_all_placed():
    world = Sandbox(nodes=4, cpu=1000)
    world.apply_together(*(spec(f"w{n}", replicas=300, resources={"memory": 0}) for n in range(20)))
    assert {world.view.live_on.count(node) for node in world.view.nodes} == {1500}
