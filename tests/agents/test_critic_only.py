"""What only the critic may see, and mappo, which gives it a whole game's state."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from all import load, train
from all.core import InputError
from all.environments.games.central import WithState
from tests.experiments.runs import outcome, start, stop
from tests.games.games import Relay

CUES = np.float32([[1], [-1]])


class Windy(gymnasium.Env):
    """The cue says which action earns 1. The wind, which no action changes, adds noise of deviation 30."""

    action_space = Discrete(2)

    def __init__(self, keys=("cue", "wind"), continuous=False):
        self.keys, self.observation_space = keys, Dict({key: Box(-np.inf, np.inf, (1,)) for key in keys})
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.wind = self.np_random.choice([-1, 1]), self.np_random.normal()
        self.shown = dict(zip(self.keys, np.float32([[self.cue], [self.wind]]), strict=True))
        return self.shown, {}

    def step(self, action):
        return self.shown, float(np.ravel(action)[0] > 0) * self.cue + 30 * self.wind, True, False, {}


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ppo", {}), ("ppo", {"core": "gru", "core_size": 4}), ("sac", {}), ("td3", {"env_kwargs": {"continuous": True}})],
)
def test_the_policy_and_its_export_never_see_it_and_the_critic_does(name, settings, tmp_path):
    run = start(tmp_path / "run", name, Windy, steps=60, critic_only="wind", **settings)
    policy = load(run.path)
    calm, stormy = ({"cue": CUES, "wind": np.full((2, 1), wind, np.float32)} for wind in (0, 2))
    reading = policy.probabilities if name != "td3" else lambda observation: policy.predict(observation)[0]
    assert (
        reading(calm).tolist() == reading(stormy).tolist() == reading({"cue": CUES}).tolist() == reading(CUES).tolist()
    )
    assert policy.values(calm).tolist() != policy.values(stormy).tolist()
    assert len(policy.predict({"cue": CUES}, deterministic=False)[0]) == 2
    assert policy.in_range(CUES).all()
    assert policy.in_range({"cue": CUES, "wind": CUES * 1e6}).all()
    assert load(run.path, fallback=lambda _: 1 if name != "td3" else [1]).predict({"cue": CUES[0] * 9})[0] == 1
    assert (load(run.path, fallback=np.ones_like).predict(CUES * 9)[0] == 1).all()
    if name == "td3":
        assert "wind" not in run.export(tmp_path / "policy.c").with_suffix(".h").read_text()
        program = torch.export.load(run.export(tmp_path / "policy.pt2")).module()
        assert program({"cue": torch.from_numpy(CUES)}).detach().numpy() == pytest.approx(reading(CUES), abs=1e-6)


def test_it_goes_with_a_limit_on_changes(tmp_path):
    run = start(tmp_path, "td3", Windy, steps=60, critic_only="wind", max_change=0.1, env_kwargs={"continuous": True})
    first, state = load(run.path).predict({"cue": CUES[0]})
    assert abs(load(run.path).predict({"cue": CUES[1]}, state)[0] - first) <= 0.1


class Sheltered(Windy):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown["wind"] = np.zeros(1, np.float32)
        return self.shown, {}


@pytest.mark.slow
def test_a_critic_that_sees_the_noise_teaches_faster(tmp_path):
    def certainty(env, seed):
        folder = tmp_path / f"{env.__name__}{seed}"
        train("ppo", env, out=folder, steps=6_144, seed=seed, critic_only="wind", eval_every=0, quiet=True)
        return np.fliplr(load(folder).probabilities(CUES)).diagonal().mean()

    seeing, blind = (np.mean([certainty(env, seed) for seed in range(4)]) for env in (Windy, Sheltered))
    assert seeing > max(0.95, blind + 0.1)


def test_isaac_labs_critic_group_is_critic_only_by_default(tmp_path):
    run = start(tmp_path, "ppo", Windy, steps=20, env_kwargs={"keys": ["policy", "critic"]})
    assert run.config["settings"]["critic_only"] == ["critic"]


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("ppo", Windy, {"critic_only": "wnid"}, "keys: cue, wind"),
        ("ppo", Windy, {"critic_only": ["cue", "wind"]}, "nothing to observe"),
        ("ppo", Windy, {"critic_only": "wind", "share_encoder": True}, "--share-encoder false"),
        ("ppo", "CartPole-v1", {"critic_only": "wind"}, "keys of a Dict"),
        ("dqn", Windy, {"critic_only": "wind"}, "--critic-only"),
        ("mappo", "CartPole-v1", {}, "parallel games"),
        ("mappo", "pettingzoo:tictactoe", {}, "take turns"),
    ],
)
def test_what_cannot_work_is_refused(name, env, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(name, env, out=tmp_path, steps=20, **settings)


def test_with_no_state_the_critic_sees_all_who_are_playing():
    game = WithState(Relay())
    game.reset()
    states = [game.step(dict.fromkeys(game.agents, 0))[0]["whole"]["state"].tolist() for _ in range(4)]
    assert states == [[1, 1, 0], [2, 2, 0], [0, 3, 3], [0, 4, 4]]


def test_mappo_shares_a_policy_that_takes_a_players_own_observation_and_resumes(tmp_path):
    settings = {"n_envs": 3, "steps": 150, "eval_every": 75}
    whole = start(tmp_path / "whole", "mappo", "pettingzoo:simple_spread", **settings)
    part = start(tmp_path / "part", "mappo", "pettingzoo:simple_spread", on_checkpoint=stop, **settings)
    assert outcome(part.resume(quiet=True)) == outcome(whole)
    policy = load(whole.path)
    assert policy.observation_space["state"].shape == (54,)
    assert policy.predict(np.zeros((3, 18), np.float32))[0].shape == (3,)


def test_players_with_other_spaces_each_have_a_policy_and_a_central_critic(tmp_path):
    run = start(tmp_path, "mappo", "pettingzoo:simple_speaker_listener", steps=60)
    assert load(run.path, player="speaker_0").predict(np.zeros(3, np.float32))[0] in range(3)
