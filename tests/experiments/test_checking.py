"""`all check` says what a seed does, and refuses what training does."""

import numpy as np
import pytest
from gymnasium.wrappers import NormalizeReward

from all import check, train
from all.core import InputError, RunError
from tests.tasks import Counting, Faulty

SHORT = {"agent": "a2c", "steps": 40}


class NewGeneratorEachEpisode(Counting):
    def reset(self, *, seed=None, options=None):
        self.random = np.random.default_rng(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.random.random() < 0.1), *rest


class IgnoresItsSeed(NewGeneratorEachEpisode):
    def reset(self, *, seed=None, options=None):
        return super().reset()


@pytest.mark.parametrize(("env", "repeats"), [(NewGeneratorEachEpisode, True), (IgnoresItsSeed, False)])
def test_a_seed_answers_only_for_its_own_episode(env, repeats):
    found = check(env, **SHORT)
    assert found.repeats_from_seed is repeats
    assert ("may not repeat" in str(found)) is not repeats


def confused(observation):
    return "up"


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("td3", {}),
        ("a2c", {"teacher": confused}),
        ("a2c", {"wrapper": [NormalizeReward]}),
        ("a2c", {"eval_env": "Pendulum-v1"}),
        ("a2c", {"init": "nowhere"}),
        ("a2c", {"log": ["wandbb"]}),
        ("dqn", {"replay_buffer_size": 10**12, "steps": 10**12}),
    ],
)
def test_it_refuses_in_the_words_of_training(agent, settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((InputError, RunError)) as refusal:
        train(agent, Counting, out="run", quiet=True, **settings)
    with pytest.raises(InputError) as same:
        check(Counting, agent, **settings)
    assert str(same.value)[:40] == str(refusal.value)[:40]


@pytest.mark.parametrize("flag", ["--cost waer --cost-limit 9", "--cost kwh --cost-limit 9", "--log-info kwh"])
def test_a_key_that_never_comes_is_refused_with_those_that_do(flag, command):
    status, _, messages = command(f"check examples.oven:Oven {flag}")
    assert (status, "only under wear" in messages, "resum" in messages) == (2, True, False)


def test_a_rare_key_is_waited_for():
    class Trips(Counting):
        def step(self, action):
            return *super().step(action)[:4], {"trips": 1} if len(self.actions) % 400 == 0 else {}

    found = check(Trips, "a2c", cost="trips", cost_limit=1)
    assert (found.faults, found.steps) == ([], 400)


def test_a_fault_in_training_comes_with_no_advice_to_resume():
    with pytest.raises(InputError, match=r"the pump stalled$"):
        check(lambda: Faulty("raises", after=550), "a2c", n_envs=1, n_steps=600)


def test_the_command_takes_an_agent_and_leaves_no_run(command, tmp_path):
    status, result, messages = command("check CartPole-v1 --agent a2c")
    assert (status, "about" in result, "auto" in result, messages) == (0, True, False, "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("game", "shortest", "longest"), [("pettingzoo:tictactoe", 3, 5), ("pettingzoo:simple_speaker_listener", 25, 25)]
)
def test_a_game_is_shown_as_its_first_player_sees_it(game, shortest, longest):
    found = check(game, "a2c", steps=40, n_envs=2, eval_episodes=0)
    assert (min(found.episode_lengths), max(found.episode_lengths), found.faults) == (shortest, longest, [])
    assert "of the first player" in str(found)
