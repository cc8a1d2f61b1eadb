"""What is learnt from usage, however that arrives."""

import math
import pickle

import numpy as np
import pytest

from trimtab.model.errors import BadInput
from trimtab.model.settings import RightsizeSettings, build_settings
from trimtab.usage.estimator import CPU_SPANS, RESOURCES, Estimator, Step

MiB, GiB, HOUR, DAY = 2**20, 2**30, 3600, 86400
START = 20_000 * DAY
USUAL = RightsizeSettings()


def hear(estimator, seconds, cpu=1.0, memory=GiB, every=300, start=None):
    first = start or (estimator.at + every if math.isfinite(estimator.at) else START)
    for number in range(int(seconds / every)):
        estimator.add(first + number * every, cpu, memory)
    return estimator


def wavy(seed, seconds, every):
    """A daily wave with noise, and a few spikes of memory."""
    chance, times = np.random.default_rng(seed), np.arange(0, seconds, every)
    cpu = (2 + np.sin(times / DAY * 2 * np.pi)) * chance.uniform(0.8, 1.2, len(times))
    spikes = chance.random(len(times)) < every / DAY
    return times + START, cpu, GiB * (1 + 0.05 * chance.random(len(times)) + 0.5 * spikes)


def test_it_knows_nothing_at_first():
    estimator = Estimator(USUAL)
    assert estimator.confidence == "none"
    assert [estimator.wish(name) for name in RESOURCES] == [None, None]
    assert [estimator.change(name, 1) for name in RESOURCES] == [None, None]


def test_memory_grows_at_once_and_cpu_after_a_whole_span():
    estimator = hear(Estimator(USUAL), 10, every=1)
    assert GiB < estimator.change("memory", 64 * MiB) < 1.1 * GiB
    assert estimator.change("cpu", 0.1) is None
    assert 1 < hear(estimator, 300, every=1).change("cpu", 0.1) < 1.1


@pytest.mark.parametrize("window", [14 * DAY, 70])
def test_it_shrinks_only_on_enough_history(window):
    day = window / 14
    estimator = hear(Estimator(RightsizeSettings(window=f"{window}s")), 0.9 * day, every=day / 100)
    assert (estimator.confidence, estimator.change("memory", 8 * GiB), estimator.change("cpu", 8)) == (
        "low",
        None,
        None,
    )
    hear(estimator, 0.2 * day, every=day / 100)
    assert estimator.confidence == "medium"
    assert GiB < estimator.change("memory", 8 * GiB) < 1.1 * GiB
    assert 1 < estimator.change("cpu", 8) < 1.1
    assert hear(estimator, 6 * day, every=day / 100).confidence == "high"


def test_silence_is_no_history_and_forgets_nothing():
    estimator = hear(Estimator(USUAL), 60, memory=4 * GiB, every=1)
    hear(estimator, 60, every=1, start=START + 400 * DAY)
    hear(estimator, 60, every=1, start=START - DAY)
    assert estimator.history_s < 200 and not estimator.can_shrink
    assert estimator.memory_peak == 4 * GiB


def test_a_nightly_job_is_known_after_some_nights():
    estimator, known = Estimator(USUAL), []
    for night in range(12):
        known.append(hear(estimator, 600, every=10, start=START + night * DAY).can_shrink)
    assert known == [False] * 9 + [True] * 3


@pytest.mark.parametrize("kill", [False, True])
def test_a_peak_is_remembered_for_the_window(kill):
    estimator = hear(Estimator(USUAL), DAY)
    estimator.needed(3 * GiB) if kill else hear(estimator, 300, memory=3 * GiB)
    assert hear(estimator, 13.9 * DAY).wish("memory") > 3 * GiB
    assert hear(estimator, 0.5 * DAY).wish("memory") < 1.1 * GiB


def test_a_spike_that_repeats_gets_more_margin():
    estimator, wishes = hear(Estimator(USUAL), DAY), []
    for _ in range(2):
        wishes.append(hear(hear(estimator, 300, memory=2 * GiB), DAY).wish("memory"))
    assert 2 * GiB < wishes[0] < wishes[1] - 0.2 * GiB


def test_cpu_ignores_a_short_burst_and_follows_a_lasting_one():
    estimator = hear(Estimator(USUAL), 3 * DAY)
    booked = estimator.wish("cpu")
    assert hear(estimator, HOUR, cpu=4).change("cpu", booked) is None
    assert hear(estimator, HOUR, cpu=4).change("cpu", booked) > 4
    assert hear(estimator, 3 * DAY).wish("cpu") == booked


def test_a_change_keeps_within_its_bounds_and_settles():
    estimator = hear(Estimator(USUAL), 2 * DAY)
    assert estimator.change("cpu", 0.1, most=0.5) == 0.5
    assert estimator.change("cpu", 0.5, most=0.5) is None
    assert estimator.change("cpu", 8, least=2) == 2
    assert estimator.change("cpu", 2, least=2) is None
    for name in RESOURCES:
        assert [estimator.change(name, estimator.wish(name) * n) for n in (0.99, 1, 1.1)] == [None] * 3


@pytest.mark.parametrize("seed", range(3))
def test_the_percentile_that_it_keeps_is_the_true_one(seed):
    chance, estimator = np.random.default_rng(seed), hear(Estimator(USUAL), 600, cpu=0)
    heard = []
    for cores in chance.choice([0.5, 1, 2, 3, 4, 5], 2500, p=[0.5, 0.47, 0.008, 0.008, 0.007, 0.007]):
        heard = [*heard, cores][-CPU_SPANS:]
        busy = hear(estimator, 300, cpu=cores).cpu_busy
        assert busy == pytest.approx(sorted(heard)[len(heard) * 98 // 100], rel=1e-3)


@pytest.mark.parametrize(("step_s", "cpu_error"), [(60, 0.01), (600, 0.04), (HOUR, 0.15), (DAY, 0.2)])
def test_recorded_steps_teach_what_samples_do(step_s, cpu_error):
    times, cpu, memory = wavy(step_s, 4 * DAY, 20)
    live, recalled = Estimator(USUAL), Estimator(USUAL)
    for sample in zip(times.tolist(), cpu.tolist(), memory.tolist(), strict=True):
        live.add(*sample)
    for at, cores, used in zip(
        *(each.reshape(-1, step_s // 20) for each in (times, cpu, memory)), strict=True
    ):
        recalled.add_step(Step(at[0], step_s, step_s, cores.mean(), cores.max(), used.mean(), used.max()))
    assert recalled.wish("memory") == pytest.approx(live.wish("memory"), rel=0.01)
    assert recalled.wish("cpu") == pytest.approx(live.wish("cpu"), rel=cpu_error)
    assert recalled.history_s == pytest.approx(live.history_s, abs=60)


def test_it_stays_small_and_takes_absurd_usage():
    estimator = hear(Estimator(USUAL), 20 * DAY)
    hear(estimator, DAY, cpu=1e15, memory=2**63)
    assert all(math.isfinite(estimator.wish(name)) for name in RESOURCES)
    assert len(pickle.dumps(estimator)) < 3 * 1024 + 512


def test_a_window_must_hold_the_history_to_shrink_on():
    with pytest.raises(BadInput, match="shrink_after"):
        build_settings({"rightsize.window": "1h", "rightsize.shrink_after": "2h"})
