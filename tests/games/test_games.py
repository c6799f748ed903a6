import json

import numpy as np
import pettingzoo
import pytest
import torch

from all import load, train
from all.cli import main
from all.core import InputError
from all.environments.settings import AtariGameSettings, GameSettings
from all.environments.source import Source
from all.experiments.interaction import Interaction
from all.presets.run_builder import RunBuilder
from tests.agents.forms import small
from tests.experiments.test_resume import assert_resumes_exactly
from tests.games.games import Relay, Tolls, Wiggle
from tests.helpers import Recorder

TICTACTOE = "pettingzoo:classic/tictactoe-v3"
SPEAKER = "pettingzoo:simple_speaker_listener"


class Legal(Recorder):
    def act(self, state):
        self.seen.append(state)
        return state["action_mask"].float().argmax(1)


def play(game, agent, calls, **settings):
    """The episodes of one policy in every seat, as (player, return, length), and the steps that they took."""
    environment = Source(game).build(GameSettings(**{"share_policy": True, "opponents": "random", **settings}))
    interaction = Interaction(agent, lambda agent: agent, environment)
    environment.reset(0)
    episodes = [episode for _ in range(calls) for episode in interaction.step()]
    return [(environment.player_of(env), score, length) for env, score, length, *_ in episodes], interaction.steps


def column(agent, row):
    return [(state.observation[row].item(), state.reward[row].item(), state.done[row].item()) for state in agent.seen]


def quick(folder, name, game, **settings):
    return train(name, game, out=folder, **{"quiet": True, "steps": 60, "eval_episodes": 0, **small(name), **settings})


def test_a_player_who_is_not_in_the_game_waits_on_a_done_row():
    agent = Recorder(1)
    episodes, steps = play(Relay, agent, 12, opponents="self")
    assert episodes == [("early", 4, 2), ("whole", 10, 5), ("late", 4, 2)] * 2
    assert steps == 18
    assert column(agent, 0)[:7] == [(0, 0, False), (1, 2, False), (2, 2, True), *[(2, 0, True)] * 3, (0, 0, False)]
    assert column(agent, 2)[2:7] == [(0, 0, True), (3, 0, False), (4, 2, False), (5, 2, True), (0, 0, True)]


def test_replay_holds_no_transition_of_a_waiting_player(tmp_path):
    settings = {"share_policy": True, "n_steps": 1, "compile": "off", "reward_scaler": "none"}
    preset = RunBuilder("dqn").hyperparameters(**settings).env(Relay).build()
    learner, environment = preset.learner(), Source(Relay).build(preset.environment)
    interaction = Interaction(learner, preset.wrap, environment)
    environment.reset(0)
    for _ in range(13):
        interaction.step()
    batch = learner.memory.sample(200)
    assert len(learner.memory) == 18
    assert (batch.next_states.observation == batch.states.observation + 1).all()
    assert (batch.rewards == batch.actions + 1).all()


def test_rewards_between_turns_add_up():
    agent = Legal()
    episodes, _ = play(Tolls, agent, 3)
    assert column(agent, 0) == [(0, 0, False), (3, 2 + 3, False), (6, 5 + 6, False)]
    assert column(agent, 2) == [(2, 1 + 2, False), (5, 4 + 5, False), (7, 7, True)]
    assert sorted(episodes) == [("a", 16, 3), ("b", 21, 2), ("c", 19, 2)]


def test_a_turn_based_game_goes_on_without_a_player_who_left():
    episodes, _ = play(Tolls, Legal(), 3, env_kwargs={"b_leaves": 3})
    assert sorted(episodes)[:3] == [("a", 2 + 3 + 5 + 7, 3), ("b", 1 + 3, 1), ("b", 1 + 3, 1)]
    assert ("c", 1 + 2 + 4 + 6, 3) in episodes


def test_a_game_that_ends_before_a_players_first_turn_still_counts():
    episodes, steps = play(Tolls, Legal(), 3, env_kwargs={"length": 2})
    assert [episode for episode in episodes if episode[0] == "c"] == [("c", 3, 0)] * 4
    assert steps == 4


def test_a_time_limit_counts_each_players_own_moves_and_keeps_the_bootstrap():
    agent = Legal()
    episodes, _ = play(Tolls, agent, 2, max_episode_steps=1)
    assert [length for *_, length in episodes] == [1, 1, 1]
    assert agent.seen[1].done.all() and agent.seen[1].mask.tolist() == [1, 1, 1]


def test_against_random_players_each_seat_of_a_parallel_game_has_its_own_table():
    episodes, _ = play(Relay, Recorder(0), 5)
    assert set(episodes) == {("early", 2, 2), ("whole", 5, 5), ("late", 2, 2)}


@pytest.mark.parametrize(
    ("name", "game", "settings"),
    [
        ("dqn", TICTACTOE, {"share_policy": True}),
        ("ppo", Tolls, {"frame_stack": 2, "replay_actions": "on"}),
        ("ppo", TICTACTOE, {"core": "gru", "share_policy": True, "steps": 100}),
        ("sac", SPEAKER, {"env_kwargs": {"continuous_actions": True}}),
        ("ppo", Relay, {"share_policy": True, "replay_actions": "on"}),
    ],
)
def test_games_resume_exactly(name, game, settings, tmp_path):
    assert_resumes_exactly(tmp_path, name, game, **{"steps": 120, **settings})


def test_independent_players_with_different_spaces_are_loaded_by_name(tmp_path):
    run = quick(tmp_path, "ppo", SPEAKER)
    speaker, listener = (load(run.path, player=name) for name in ("speaker_0", "listener_0"))
    assert (speaker.action_space.n, listener.action_space.n) == (3, 5)
    assert speaker.predict(np.zeros(3))[0] in speaker.action_space
    assert listener.predict(np.zeros((4, 11)))[0].shape == (4,)
    with pytest.raises(InputError, match="name one as player: speaker_0, listener_0"):
        load(run.path)


def test_workers_play_the_same_games(tmp_path):
    runs = [quick(tmp_path / str(n), "ppo", TICTACTOE, share_policy=True, env_workers=n) for n in (0, 1)]
    assert len({(run.path / "policy.safetensors").read_bytes() for run in runs}) == 1


@pytest.mark.parametrize("name", ["tictactoe", "TicTacToe_v3", "classic/tictactoe_v3"])
def test_a_games_family_and_version_may_be_left_out(name):
    assert Source(f"pettingzoo:{name}").reference == TICTACTOE


def test_a_factory_of_games_needs_no_prefix(tmp_path):
    run = quick(tmp_path / "lambda", "dqn", lambda: pettingzoo.make("aec", "classic/connect_four-v3"))
    assert list(run.evaluate(2, opponents="random").players) == ["player_0", "player_1"]
    assert quick(tmp_path / "class", "dqn", Relay).config["env"] == "pettingzoo:tests.games.games:Relay"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([SPEAKER, "--share-policy"], "observation space of speaker_0 is Box(-inf, inf, (3,), float32), and that of"),
        (["pettingzoo:tictacto"], "did you mean 'tictactoe'"),
        ([TICTACTOE, "--env-kwargs", '{"size": 4}'], "cannot build classic/tictactoe-v3: TypeError"),
        (["pettingzoo:tests.tasks:Counting"], "must give a pettingzoo.AECEnv or ParallelEnv"),
        (["CartPole-v1", "--share-policy"], "--share-policy"),
    ],
)
def test_bad_games_are_refused_before_a_folder_is_made(arguments, message, tmp_path, capsys):
    assert main(["train", "ppo", *arguments, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_random_opponents_need_a_game(tmp_path):
    with pytest.raises(InputError, match="--opponents needs a game"):
        quick(tmp_path, "ppo", "CartPole-v1").evaluate(opponents="random")


def test_atari_players_have_their_presets_frame_size():
    team = RunBuilder("ppo", "fast").env("pettingzoo:pong").build()
    assert {player.observation_space.shape for player in team.players} == {(1, 42, 42)}


def test_atari_players_see_one_screen_and_their_own_seat():
    environment = Source("pettingzoo:atari/pong-v3").build(AtariGameSettings(share_policy=True, frame_size=42))
    environment.reset(0)
    states = [environment.step(torch.tensor([1, 1])) for _ in range(100)]
    first, second = states[-1].observation
    assert first.shape == (1, 42, 42) and torch.equal(first[:, 2:], second[:, 2:])
    assert (first[0, 0, 0], first[0, 0, -1], second[0, 0, 0], second[0, 0, -1]) == (255, 0, 0, 255)
    rewards = torch.stack([state.reward for state in states])
    assert rewards.any() and not rewards.sum(1).any()


def test_self_play_learns_to_beat_a_random_player(tmp_path, capsys):
    arguments = ["--share-policy", "--steps", "8000", "--eval-every", "0", "--compile", "off", "--quiet"]
    assert main(["train", "ppo", TICTACTOE, *arguments, "--out", str(tmp_path)]) == 0
    capsys.readouterr()
    assert main(["eval", str(tmp_path), "--opponents", "random", "--episodes", "200", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["played_by"].count("player_1") == result["played_by"].count("player_2") == 100
    assert result["returns"].count(1) > 130  # a random player wins 87

    agent, game = load(tmp_path), pettingzoo.make("aec", "classic/tictactoe-v3")
    game.reset()
    while not any(game.terminations.values()):
        observation = game.last()[0]
        action = agent.predict(observation)[0]
        assert observation["action_mask"][action]
        game.step(action)


@pytest.mark.parametrize("share_policy", [True, False])
def test_players_who_do_better_by_sampling_are_delivered_so(share_policy, tmp_path):
    run = quick(tmp_path, "ppo", Wiggle, steps=400, eval_episodes=20, share_policy=share_policy)
    assert run.summary["evaluation"]["sampled"]
    assert run.evaluate(40).mean == pytest.approx(4.5, abs=0.8)
    assert run.evaluate(4, greedy=True).mean == 0
    assert load(tmp_path, player="b").sampled
