import numpy as np
import pytest

from all.core import InputError
from all.datasets import Dataset
from all.datasets.splitting import hold_out, independent_episodes, subset


def counting(episodes, length):
    """Each transition is known by its observation. Every other episode terminates."""
    steps = np.arange(episodes * length)
    ends = steps % length == length - 1
    fails = ends & (steps // length % 2 == 1)
    return Dataset.from_arrays(steps, steps % 2, steps + 0.5, fails, ends & ~fails, steps + 1, infos={"cost": -steps})


def transitions(data):
    at, seen = np.flatnonzero(~data.done), data.observations[:, 0]
    results = data.rewards[at + 1], seen[at + 1], data.mask[at + 1], data.extras["cost"][at + 1]
    return list(zip(seen[at], data.actions[at], *results, strict=True))


@pytest.mark.parametrize(("episodes", "length"), [(50, 4), (1, 1_000), (5, 251), (1, 2)])
def test_every_transition_is_on_one_side_and_none_is_invented(episodes, length):
    whole = counting(episodes, length)
    is_held = hold_out(whole, 0.2, seed=0)
    rest, held = subset(whole, ~is_held), independent_episodes(whole, is_held)
    assert sorted(transitions(rest) + transitions(held)) == transitions(whole)
    assert held.transitions == pytest.approx(0.2 * whole.transitions, abs=1)
    assert rest.returns().sum() + held.returns().sum() == whole.returns().sum()


@pytest.mark.parametrize(("episodes", "held"), [(2, 1), (24, 5), (50, 10)])
def test_episodes_stay_whole_however_few(episodes, held):
    whole = counting(episodes, 101)
    assert independent_episodes(whole, hold_out(whole, 0.2, seed=0)).lengths.tolist() == [101] * held


def test_the_seed_picks_the_episodes():
    first, again, other = (hold_out(counting(50, 4), 0.2, seed).tolist() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(("day", "fewest", "most"), [(1, 30, 30), (100, 3, 5), (1_000, 1, 1)])
def test_the_only_episode_gives_its_end_in_stretches_that_outlast_its_readings(day, fewest, most):
    """A reading holds for a `day` of rows. The last fifth has 600, 6, or part of one."""
    readings = np.repeat(np.random.default_rng(0).normal(size=3_000 // day + 1), day)[:3_001]
    whole = Dataset.from_arrays(readings, np.arange(3_001) % 2, np.zeros(3_001))
    is_held = hold_out(whole, 0.2, seed=0)
    assert is_held.tolist() == [False] * 2_400 + [True] * 600
    assert fewest <= independent_episodes(whole, is_held).episodes <= most


def test_one_transition_cannot_be_split():
    with pytest.raises(InputError, match="--holdout 0"):
        hold_out(counting(1, 1), 0.2, seed=0)
