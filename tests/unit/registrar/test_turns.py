import random

import pytest

from trimtab_services.registrar.turns import Turns


def names(count, prefix="n"):
    return [f"{prefix}{number}" for number in range(count)]


def drain(turns, now_s):
    taken = []
    while turns.wait_s(now_s) == 0:
        taken += turns.take(now_s, 50)
    return taken


def test_a_single_node_goes_before_the_rest_of_a_burst():
    turns = Turns(1.0)
    turns.add_all(names(1000), "burst")
    assert turns.take(0, 50) == names(50)
    turns.add("n900", "other")
    assert turns.take(0, 50) == ["n900"]
    assert len(drain(turns, 0)) == 949


def test_a_burst_rests_and_others_do_not():
    turns = Turns(1.0)
    turns.add_all(names(1000), "burst")
    drain(turns, 0)
    turns.add("n1", "burst")
    assert (turns.take(0.25, 50), turns.wait_s(0.25)) == ([], 0.75)
    turns.add("n2", "other")
    assert (drain(turns, 0.25), drain(turns, 1)) == (["n2"], ["n1"])


def test_a_smaller_burst_shares_the_round_of_a_larger():
    turns = Turns(1.0)
    turns.add_all(names(1000), "large")
    turns.take(0, 50)
    turns.add_all(names(25, "s"), "small")
    assert set(names(25, "s")) <= set(turns.take(0, 50))


@pytest.mark.parametrize("seed", range(20))
def test_each_node_is_taken_once_for_all_that_it_waited_for(seed):
    chance, turns, waiting, now_s = random.Random(seed), Turns(1.0), set(), 0.0
    for step in range(1000):
        if step < 200:
            nodes = chance.sample(names(100), chance.choice([0, 1, 1, 5, 60]))
            turns.add_all(nodes, chance.choice("abcd"))
            waiting.update(nodes)
        now_s += chance.random() / 20
        must_wait = turns.wait_s(now_s) != 0
        taken = turns.take(now_s, 10)
        assert len(taken) <= 10 * (not must_wait)
        for node in taken:
            waiting.remove(node)
    assert not waiting and turns.wait_s(now_s) is None
