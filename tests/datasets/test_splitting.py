import numpy as np
import pytest

from all.core import InputError
from all.datasets import Dataset
from all.datasets.splitting import hold_out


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


@pytest.mark.parametrize(("episodes", "length"), [(50, 4), (1, 1_000), (4, 251), (1, 2)])
def test_every_transition_is_on_one_side_and_none_is_invented(episodes, length):
    whole = counting(episodes, length)
    rest, held = hold_out(whole, 0.2, seed=0)
    assert sorted(transitions(rest) + transitions(held)) == transitions(whole)
    assert held.transitions == pytest.approx(0.2 * whole.transitions, rel=0.15, abs=1)
    assert rest.returns().sum() + held.returns().sum() == whole.returns().sum()


def test_many_episodes_stay_whole_and_the_seed_picks_them():
    first, again, other = (hold_out(counting(50, 4), 0.2, seed)[1] for seed in (0, 0, 1))
    assert first.lengths.tolist() == [4] * 10
    assert first.fingerprint() == again.fingerprint() != other.fingerprint()


def test_one_transition_cannot_be_split():
    with pytest.raises(InputError, match="--holdout 0"):
        hold_out(counting(1, 1), 0.2, seed=0)
