import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.placement import packing
from trimtab.placement.packing import Space, fewest_bins
from trimtab.placement.squeeze import MOST_STEPS, Squeeze

SPACE, NODE = Space([{"cpu": 1, "memory": 1, "disk": 1}]), np.array([100, 100, 100])


def triplets(bins, seed):
    """Items that fill that many bins to the brim, three to each."""
    chance = np.random.default_rng(seed)
    pairs = chance.integers(25, 40, (bins, 2, 3))
    return chance.permutation(np.vstack([pairs.reshape(-1, 3), NODE - pairs.sum(axis=1)]))


def assert_valid(bins, items, capacity):
    assert sorted(row for contents in bins for row in contents) == list(range(len(items)))
    assert all(contents and (items[contents].sum(axis=0) <= capacity).all() for contents in bins)


@pytest.fixture
def steps(monkeypatch):
    taken, place = [], Squeeze._place
    monkeypatch.setattr(Squeeze, "_place", lambda *given: taken.append(1) or place(*given))
    packing._solve.cache_clear()
    return taken


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 40), st.sampled_from([10, 45, 70, 100]), st.integers(1, 3))
def test_it_never_overbooks_is_never_worse_than_greedy_and_always_answers_alike(seed, shapes, most, copies):
    items = np.repeat(np.random.default_rng(seed).integers(0, most + 1, (shapes, 3)), copies, axis=0)
    bins = SPACE.pack(items, NODE, steps=1500)
    assert_valid(bins, items, NODE)
    assert fewest_bins(items, NODE) <= len(bins) <= len(SPACE.pack(items, NODE, steps=0))
    packing._solve.cache_clear()
    assert SPACE.pack(items, NODE, steps=1500) == bins


@pytest.mark.parametrize("seed", range(3))
def test_the_search_saves_nodes_that_the_greedy_rules_cannot(seed):
    items = triplets(50, seed)
    assert fewest_bins(items, NODE) == 50
    assert len(SPACE.pack(items, NODE)) < len(SPACE.pack(items, NODE, steps=0))


def test_it_keeps_rules_that_are_dimensions():
    sizes = [
        {"cpu": a, "disk": b, "memory": c, f"#port {n % 5}": 1} for n, (a, b, c) in enumerate(triplets(20, 0))
    ]
    space = Space(sizes)
    items = np.array([space.vector(size) for size in sizes])
    capacity = np.where(space.scored, 100, 1)
    bins = space.pack(items, capacity)
    assert_valid(bins, items, capacity)
    assert len(bins) < len(space.pack(items, capacity, steps=0))


def test_it_does_not_search_when_a_bound_shows_that_nothing_can_be_gained(steps):
    items = np.array([[34 + n, 1, 1] for n in range(16)])
    assert (len(SPACE.pack(items, NODE)), steps) == (8, [])


def test_a_large_problem_takes_no_more_steps_and_is_not_searched_twice(steps):
    items = triplets(900, 0)
    assert_valid(SPACE.pack(items, NODE), items, NODE)
    assert 0 < (taken := len(steps)) <= MOST_STEPS
    SPACE.pack(items[::-1], NODE)
    assert len(steps) == taken


def test_no_items_need_no_bins():
    assert SPACE.pack(np.zeros((0, 3), np.int64), NODE) == []
