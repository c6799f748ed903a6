"""The simulators that `auto` is measured on."""

import statistics

import pytest
from gymnasium.utils.env_checker import data_equivalence

from benchmarks.rules import episode, returns
from benchmarks.simulators_held_out import HELD_OUT
from benchmarks.simulators_textbook import TEXTBOOK

SIMULATORS = *TEXTBOOK, *HELD_OUT


@pytest.mark.parametrize("number", range(len(SIMULATORS)))  # by number, so that no log names those that are held out
def test_a_simulator_repeats_from_its_seed_and_its_rule_beats_random_play(number):
    kind = SIMULATORS[number]
    simulator = kind()
    first, other, again = (list(episode(simulator, seed, kind.Rule())) for seed in (0, 1, 0))
    assert data_equivalence(first, again, exact=True)
    assert not data_equivalence(first, other, exact=True)
    assert all(observation in simulator.observation_space for observation, _ in first)

    ruled, random = returns(kind, range(6), kind.Rule), returns(kind, range(6))
    gains = [ours - theirs for ours, theirs in zip(ruled, random, strict=True)]
    assert statistics.fmean(gains) > 2 * statistics.stdev(gains) / 6**0.5
