"""Every agent, briefly, on the real simulators."""

import functools

import pytest

from all import train
from tests.agents.forms import forms, is_offline, is_replay


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    @functools.cache
    def collect(env):
        folder = tmp_path_factory.mktemp("collected")
        run = train("ppo", env, out=folder / "run", eval_episodes=0, quiet=True, hidden=[8], **brief("ppo"))
        return run.collect(40, folder / "data", noise=1, quiet=True)

    return collect


def brief(name):
    if is_offline(name):
        return {"updates": 3, "steps": 8, "minibatch_size": 4, "update_frequency": 8, "replay_buffer_size": 100}
    if is_replay(name):
        return {"steps": 48, "replay_start_size": 24, "minibatch_size": 4, "update_frequency": 8, "n_quantiles": 8}
    rollout = {"n_steps": 16, "epochs": 1, "minibatches": 1}
    return {"steps": 250 if name == "vpg" else 40, "n_envs": 1, **rollout}


@pytest.mark.parametrize(("name", "kind"), list(forms()))
def test_every_agent_trains_on_atari_or_mujoco(name, kind, tmp_path, collected):
    env = "Breakout" if kind == "discrete" else "Hopper-v5"
    dataset = collected(env) if is_offline(name) else None
    run = train(name, env, dataset=dataset, out=tmp_path, eval_episodes=0, quiet=True, hidden=[32], **brief(name))
    assert run.summary["updates"] >= 1


@pytest.mark.parametrize("preset", ["atari", "bodies"])
def test_scores_are_unclipped_and_cover_whole_games(preset, tmp_path):
    run = train(
        "dqn",
        "SpaceInvaders",
        preset=preset,
        steps=1_200,
        out=tmp_path,
        eval_episodes=0,
        quiet=True,
        encoder="small",
        frame_size=20,
    )
    # Invaders are worth 5 to 30. A life lasts some 150 steps, and a game has three.
    assert run.episodes
    assert all(row["return"] % 5 == 0 and row["length"] > 250 for row in run.episodes)
    assert max(row["return"] for row in run.episodes) > 30
    assert run.episodes[-1]["step"] == sum(row["length"] for row in run.episodes)


@pytest.mark.parametrize(("name", "share_policy"), [("ppo", True), ("dqn", False)])
def test_two_players_train_on_pong(name, share_policy, tmp_path):
    settings = {**brief(name), "steps": 120, "n_envs": 2, "max_episode_steps": 25, "hidden": [32], "frame_size": 42}
    run = train(
        name, "pettingzoo:pong", share_policy=share_policy, out=tmp_path, eval_episodes=2, quiet=True, **settings
    )
    assert run.summary["updates"] >= 2
    assert [row["player"] for row in run.episodes] == ["first_0", "second_0"] * 2
    assert run.summary["evaluation"]["lengths"] == [25, 25]
