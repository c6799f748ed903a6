"""Settings that change what another one means."""

import gymnasium
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

from all import train
from all.core import StateArray
from all.core.saving import find
from all.experiments.launch import configured


def preset(agent, env="CartPole-v1", **settings):
    return configured(agent, env, None, None, settings).build()


@pytest.mark.parametrize("settings", [{"share_encoder": True, "n_critics": 4}, {"norm": "batch"}], ids=str)
def test_an_actor_gets_the_true_slope_of_its_critic(settings):
    torch.manual_seed(0)
    q = preset("sac", "Pendulum-v1", hidden=[8, 8], activation="tanh", **settings).learner().q
    states, actions = StateArray(torch.randn(6, 3), (6,)), torch.randn(6, 1, requires_grad=True)
    (slope,) = torch.autograd.grad(q(states, actions).sum(), actions)
    differences = (q.eval(states, actions + 0.01) - q.eval(states, actions - 0.01)) / 0.02
    assert slope.flatten().tolist() == pytest.approx(differences.tolist(), rel=0.02, abs=1e-5)
    assert all(layer.training for layer in find(q.model, torch.nn.Module))


def test_any_categorical_head_follows_the_reward_scale():
    values = preset("sac", "Pendulum-v1", q_head="categorical", reward_scale=10).hyperparameters
    assert (values["v_min"], values["v_max"]) == (-100, 100)


@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_rollouts_hold_the_sequences_asked_for(agent):
    assert preset(agent, core="lstm", sequence_length=128, n_envs=64).learner().sequence_length == 128
    assert "keeps it to 8 steps" in preset(agent, core="lstm", sequence_length=128, n_steps=8).notes[0]


def test_replay_leaves_room_for_a_transformers_memory():
    values = preset("sac", core="gtrxl").hyperparameters
    memory = 3 * 2 * values["history_length"] * values["core_size"] * 4  # of three networks, for one step in six
    assert 0.9e9 < values["replay_buffer_size"] * memory / 6 < 1e9


def test_a_setting_that_does_nothing_says_so():
    assert preset("dqn", n_atoms=11, priority_exponent=0.3).notes == (
        "--n-atoms has no effect without --q-head categorical.",
        "--priority-exponent has no effect without --prioritized.",
    )
    assert not preset("rainbow", n_atoms=11, priority_exponent=0.3).notes


def test_a_time_baseline_takes_rollouts_of_whole_episodes(tmp_path):
    options = {"steps": 100, "n_steps": 7, "eval_episodes": 0, "quiet": True}
    assert train("vpg", "CartPole-v1", out=tmp_path, time_baseline=True, **options).summary["updates"] > 1


class Timed(CartPoleEnv):
    duration_key = "hours"

    def __init__(self, visits=None):
        super().__init__()
        self.visits = visits


def test_a_wrapped_batch_names_its_duration():
    batch = gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.vector.SyncVectorEnv([Timed] * 2))
    assert preset("ppo", batch).hyperparameters["duration"] == "hours"


def test_copies_share_no_list_among_their_arguments():
    builder = configured("ppo", Timed, None, None, {"env_kwargs": {"visits": [0]}})
    first, second, *_ = builder.source.build(builder.build().environment).group.envs
    first.visits[0] += 1
    assert second.visits == [0]
