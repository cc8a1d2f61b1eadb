"""Known cases of sizing, compacting and filling a pool, on the production policies.

The numbers are from knative/eventing's pkg/scheduler/statefulset tests (commit 37fa6e0d). A host with ten
slots is a node with ten cores, and a slot is a replica that books one. Lists give a workload's replicas
on each host, from host 0. Its zone policy is `spread: zone` over three zones here, and its policies for
spreading over machines or evenly over hosts are `spread: node`.
"""

from collections import Counter

import pytest

from trimtab.model.records.allocations import each_replica
from trimtab.simulation.scenario import check_scenario
from trimtab_services.api.audit.totals import audit
from trimtab_services.cli.simulate.run import Simulation

HOST = {"cpu": 10, "memory": "64GiB"}
ZONES = ["a", "b", "c"]
# Steps of five minutes, in which `idle` passes several times.
LONG_ENOUGH = 12

# Hosts, placed, waiting, whether it may shrink, spread; then the hosts that it ends with, and Trimtab's.
SIZES = {
    "idle_stays_at_zero": (0, [], 0, False, None, 0, 0),
    "first_host_for_5_waiting": (0, [], 5, False, None, 1, 1),
    "zero_hosts_restored_under_placements": (0, [8, 7], 0, False, None, 2, 2),
    "zero_hosts_8_waiting": (0, [8, 7], 8, False, None, 3, 3),
    "empty_pool_shrinks_to_zero": (3, [], 0, True, None, 0, 0),
    "shrink_keeps_one_for_waiting": (3, [], 5, True, None, 1, 1),
    "40_waiting_needs_four": (3, [], 40, False, None, 4, 4),
    "steady_two": (2, [8, 7], 0, False, None, 2, 2),
    "trailing_empty_hosts_dropped": (5, [8, 7], 0, True, None, 2, 2),
    "grows_for_8_waiting": (2, [8, 7], 8, False, None, 3, 3),
    "sparse_tail_holds_five": (5, [8, 7, 1, 1, 1], 0, False, None, 5, 5),
    # On purpose there is no step: the three that wait fit on the two hosts, and a spread over zones
    # adds only the node that the third zone lacks.
    "zone_step_of_three": (2, [8, 7], 3, False, "zone", 5, 3),
    "even_spread_sizes_by_smallest_gap": (2, [8, 7], 3, False, "node", 4, 2),
    "even_spread_zone_step": (2, [8, 7], 3, False, "zone", 5, 3),
    "even_spread_machine_step": (2, [8, 7], 3, False, "node", 8, 2),
}
# Each workload's placements, spread; then the hosts to empty, and the most slots to evict.
COMPACTIONS = {
    "pack_nothing_placed": ([[]], None, 0, 0),
    "pack_8_7_stays": ([[8, 7]], None, 0, 0),
    "pack_8_3_one_slot_short": ([[8, 3]], None, 0, 0),
    "pack_6_8_7_stays": ([[4, 8, 0], [2, 0, 7]], None, 0, 0),
    "pack_6_7_7_exact_fit": ([[4, 7, 0], [2, 0, 7]], None, 1, 7),
    "scored_nothing_placed": ([[]], "node", 0, 0),
    "scored_8_3_one_slot_short": ([[8, 3]], "node", 0, 0),
    "scored_8_2_exact_fit": ([[8, 2]], None, 1, 2),
    # On purpose compaction never makes a spread worse, so the same ten keep both hosts if they ask for one.
    "scored_8_2_exact_fit_with_its_spread": ([[8, 2]], "node", 0, 0),
    "scored_6_8_7_stays": ([[4, 8, 0], [2, 0, 7]], "node", 0, 0),
    "zone_nothing_placed": ([[]], "zone", 0, 0),
    "zone_8_7_stays": ([[8, 7]], "zone", 0, 0),
    "zone_8_3_stays": ([[8, 3]], "zone", 0, 0),
    "machine_6_8_7_stays": ([[4, 8, 0], [2, 0, 7]], "node", 0, 0),
    "zone_six_hosts_drop_three": ([[4, 2, 2, 2, 3, 3], [2, 4, 5, 0, 0, 0]], "zone", 3, 8),
}
# Hosts, wanted, placed (on hosts beyond the pool too, which are lost); then what is placed.
PLACEMENTS = {
    "nothing_wanted": (0, 0, [], []),
    "no_hosts_waits": (0, 1, [], []),
    "one_slot": (1, 1, [], [1]),
    "lost_host_refilled": (1, 8, [3, 0, 5], [8]),
    "lost_host_then_trim": (1, 1, [3, 0, 5], [1]),
    "overflow_keeps_partial": (1, 15, [], [10]),
    "already_satisfied": (2, 15, [10, 5], [10, 5]),
    "tops_up_both": (2, 20, [5, 5], [10, 10]),
    "trims_from_the_top": (2, 15, [10, 10], [10, 5]),
}


def workload(name, replicas, spread=None):
    placement = {"spread": spread} if spread else {}
    booking = {"cpu": 1}
    return {
        "name": name,
        "command": ["true"],
        "replicas": replicas,
        "resources": booking,
        "placement": placement,
    }


def running(name, placed):
    homes = [f"h{host}" for host, slots in enumerate(placed) for _ in range(slots)]
    return [{"workload": name, "slot": slot, "node": node} for slot, node in enumerate(homes)]


def play(**scenario):
    simulation = Simulation(check_scenario({"step": "5m", **scenario}))
    events = [event for step in simulation.steps() for event in step.events]
    assert audit(simulation.world.ledger.copy()) == []
    return simulation.world, events


def play_pool(hosts, spread, documents, **scenario):
    zones = ZONES if spread == "zone" else []
    pool = {"kind": "pool", "name": "fleet", "max": 20, "zones": zones, "node": {"resources": HOST}}
    nodes = [{"name": f"h{host}", "pool": "fleet", "resources": HOST} for host in range(hosts)]
    return play(nodes=nodes, documents=[pool, *documents], **scenario)


def homes(world):
    """Replicas by node, with those that wait under None."""
    return Counter(a.node for a in each_replica(world.view.allocations.values()) if not a.finished)


@pytest.mark.parametrize("case", SIZES)
def test_size(case):
    """A pool may shrink once `idle` has passed. Slots placed on hosts that do not exist are waiting."""
    hosts, placed, waiting, may_shrink, spread, theirs, ours = SIZES[case]
    wanted = sum(placed) + waiting
    world, events = play_pool(
        hosts,
        spread,
        [workload("w", wanted, spread)],
        running=running("w", placed[:hosts]),
        steps=LONG_ENOUGH if may_shrink else 1,
        without=["rebalancer"],
    )
    assert len(world.view.nodes) == ours <= theirs
    assert (homes(world).total(), homes(world)[None]) == (wanted, 0)
    assert "stop" not in {event["kind"] for event in events}


@pytest.mark.parametrize("case", COMPACTIONS)
def test_compact(case):
    """On purpose it empties any host rather than the last, and each move starts before it stops."""
    placements, spread, emptied, evicted = COMPACTIONS[case]
    world, events = play_pool(
        len(placements[0]),
        spread,
        [workload(f"w{number}", sum(placed), spread) for number, placed in enumerate(placements)],
        running=[
            entry for number, placed in enumerate(placements) for entry in running(f"w{number}", placed)
        ],
        steps=LONG_ENOUGH,
        without=["rebalancer"],
    )
    kinds = Counter(event["kind"] for event in events)
    assert kinds["node_removed"] == emptied
    assert kinds["start"] == kinds["stop"] <= evicted
    assert (homes(world).total(), homes(world)[None]) == (sum(map(sum, placements)), 0)
    extra_copies = Counter()
    for event in events:
        if "slot" in event:
            extra_copies[event["workload"], event["slot"]] += 1 if event["kind"] == "start" else -1
            assert min(extra_copies.values()) >= 0
    if spread == "zone" and world.view.nodes:
        assert sorted(node.labels["zone"] for node in world.view.nodes.values()) == ZONES


@pytest.mark.parametrize("case", PLACEMENTS)
def test_place(case):
    """On purpose there is no retry after five seconds: what waits is placed as soon as there is room."""
    hosts, wanted, placed, expected = PLACEMENTS[case]
    lost = [host for host, slots in enumerate(placed) if slots and host >= hosts]
    world, _ = play(
        settings={"allocator.strategy": "pack"},
        nodes=[{"name": f"h{host}", "resources": HOST} for host in (*range(hosts), *lost)],
        documents=[workload("w", sum(placed))],
        running=running("w", placed),
        timeline=[{"at": 0, "apply": [workload("w", wanted)]}, *({"at": 0, "lose": f"h{h}"} for h in lost)],
    )
    waiting = wanted - sum(expected)
    assert homes(world) == Counter({None: waiting, **{f"h{host}": n for host, n in enumerate(expected)}})
    world.join("later", {"cpu": 10, "memory": 2**36})
    world.settle()
    assert (homes(world)["later"], homes(world)[None]) == (waiting, 0)
