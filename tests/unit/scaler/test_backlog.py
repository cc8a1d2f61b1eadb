"""A row of waiting replicas shares one record, and behaves as if each had its own."""

import random
from collections import Counter

import pytest

from tests.support.world import Sandbox, spec
from trimtab.changes import lifecycle, versions
from trimtab.ledger import codec
from trimtab.model.reasons import Why
from trimtab.model.records import replace
from trimtab.model.records.allocations import each_replica
from trimtab.queries.lookup import find_allocation
from trimtab_services.evictor import budget
from trimtab_services.scaler import backlog

TOO_LARGE = {"cpu": 64}


def notes(world, since=0):
    return [note for entry in list(world.ledger._log)[since:] for note in entry.notes]


def test_what_can_never_fit_is_one_record_and_counts_in_full():
    world = Sandbox()
    world.apply(replicas=50_000, resources=TOO_LARGE)
    status = world.status()
    assert (len(world.view.allocations), status.pending, status.status) == (1, 50_000, "failing")
    assert max(len(codec.dump_entry(entry)[0]) for entry in world.ledger._log) < 10_000


def test_each_keeps_its_id_from_waiting_to_running():
    world = Sandbox(nodes=0)
    world.apply(replicas=40, resources={"cpu": 0.1})
    waiting = {a.slot: a.id for a in world.live()}
    found = find_allocation(world.view, waiting["17"][:9])
    assert (found.slot, found.more_slots, len(set(waiting.values()))) == ("17", 0, 40)
    world.add("n1")
    assert {a.slot: a.id for a in world.live() if a.healthy} == waiting


def test_those_that_fit_are_first_written_with_their_node():
    world = Sandbox(nodes=30, cpu=1)
    before = len(world.ledger._log)
    world.apply(replicas=100, resources={"cpu": 0.5})
    written = [(note.kind, a) for note in notes(world, before) for a in note.records.values()]
    unplaced = {a.slot for _, a in written if getattr(a, "state", "") == "pending"}
    assert world.homes()[None] == 40 and len(unplaced) < 6
    assert all(a.node and not a.more_slots for kind, a in written if kind == "place")


@pytest.mark.parametrize("size", [0, 5, 8, 20, 200])
def test_scaling_trims_or_lengthens_the_row(size):
    world = Sandbox(nodes=2)
    world.apply(replicas=100, resources={"cpu": 1})
    world.apply(replicas=size, resources={"cpu": 1})
    assert [a.slot for a in world.live()] == [str(slot) for slot in range(size)]
    assert sum(a.healthy for a in world.live()) == min(size, 8)


def test_a_row_that_gets_named_slots_or_volumes_comes_apart():
    for fields in (
        {"slots": [str(n) for n in range(20)]},
        {"replicas": 20, "volumes": {"data": {"at": "/data"}}},
    ):
        world = Sandbox()
        world.apply(replicas=20, resources=TOO_LARGE)
        world.apply(resources=TOO_LARGE, **fields)
        assert [a.more_slots for a in world.view.live_of["default/web"]] == [0] * 20


def test_one_can_be_singled_out_anywhere_in_the_row():
    for slot in ("0", "1", "7", "19"):
        world = Sandbox(nodes=0)
        world.apply(replicas=20)
        before = {a.slot: a.id for a in world.live()}
        world.do(lifecycle.single_out, "default/web", slot)
        assert {a.slot: a.id for a in world.live()} == before
        assert world.view.allocations[before[slot]].more_slots == 0


def test_a_node_that_is_meant_for_the_first_is_not_meant_for_the_row():
    world = Sandbox(nodes=0)
    world.apply(replicas=20)
    [row] = world.view.allocations.values()
    records = world.workload(), replace(row, prefers="n1")
    world.change(lambda draft: draft.write("wait", "running", row.why, *records))
    assert [a.prefers for a in world.live()] == ["n1"] + [None] * 19


def test_a_batch_row_counts_in_full_against_the_disruption_budget():
    world = Sandbox(nodes=2)
    world.apply(type="batch", replicas=40, resources={"cpu": 1}, disruption={"max_unavailable": 3})
    obstacle = budget.no_gap(world.view, world.workload(), world.live()[0])
    assert obstacle == Why.too_few_healthy(left=7, desired=40, allowed=3)


def test_one_tenants_burst_does_not_keep_anothers_replica_waiting():
    world = Sandbox(nodes=20, cpu=1000)
    burst = [spec(f"w{n}", tenant="a", replicas=50, resources={"memory": 0}) for n in range(300)]
    world.change(lambda draft: [versions.apply_workload(draft, each) for each in burst])
    world.turn("scaler")
    world.turn("allocator")
    world.change(lambda draft: versions.apply_workload(draft, spec("one", tenant="z")))
    world.turn("scaler")
    world.turn("allocator")
    assert world.live("z/one")[0].node
    assert sum(bool(a.node) for a in world.view.allocations.values()) < 3000


def history(seed):
    chance, world = random.Random(seed), Sandbox(nodes=2, without=["rebalancer"])
    world.tenant("default", limit={"cpu": chance.choice([30, 1000])})
    outcomes = []
    for step in range(8):
        name = chance.choice("ab")
        match chance.randrange(6):
            case 0:
                world.add(f"m{step}")
            case 1:
                world.pool(max=chance.randint(1, 4))
            case _:
                size = {"cpu": 0.5 if name == "a" else 1}
                world.apply(name, replicas=chance.randint(0, 60), resources=size, priority=10 * (name == "b"))
        world.advance(30)
        live = each_replica(a for a in world.view.allocations.values() if not a.finished)
        outcomes.append((len(world.view.nodes), Counter((a.workload, a.state) for a in live)))
    return outcomes


@pytest.mark.parametrize("seed", range(6))
def test_limits_pools_and_preemption_come_out_as_with_a_record_each(seed, monkeypatch):
    shared = history(seed)
    monkeypatch.setattr(backlog, "FEWEST_IN_A_ROW", 10**6)
    assert shared == history(seed)


def test_a_pool_grows_for_a_burst_only_once_all_of_it_waits():
    world = Sandbox(nodes=0)
    world.pool(max=300)
    burst = [spec(f"w{n}", resources={"cpu": 1}) for n in range(250)]
    world.change(lambda draft: [versions.apply_workload(draft, each) for each in burst])
    world.turn("scaler")
    assert len(world.view.allocations) < 250 and not world.view.machines
    world.turn("scaler")
    assert len(world.view.machines) == 63
