"""Agents with a core: what they learn from is what they acted on."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from all import load, train
from all.agents import PPO
from all.approximation import capture
from all.core import InputError
from all.environments import GymEnvironment
from all.environments.wrappers import HideVelocity
from all.experiments.interaction import Interaction
from all.memory.sequences import SequenceReplayBuffer
from all.nn.cores import CellCore
from all.presets.run_builder import RunBuilder
from all.serving.prediction import load_learner
from tests.agents.forms import small
from tests.agents.test_capture import assert_paths_agree, interpreted
from tests.experiments.test_resume import assert_resumes_exactly
from tests.experiments.test_spaces import Sampling
from tests.helpers import close, frequencies, row
from tests.tasks import Echo, Recall

CORES = ["lstm", "gru", "gtrxl", "history", "tokens"]
TINY = {"core_size": 8, "sequence_length": 3, "history_length": 4}
NESTED = Dict(image=Box(0, 255, (6, 6, 3), np.uint8), kind=Discrete(3, start=2), x=Box(-1, 1, (2,)))


def play(agent, env, steps, **settings):
    preset = RunBuilder(agent).env(env).hyperparameters(compile="off", **settings).build()
    learner, environment = preset.learner(), GymEnvironment(env).duplicate(preset.environment.n_envs)
    environment.reset(0)
    interaction = Interaction(learner, preset.wrap, environment)
    for _ in range(steps):
        interaction.step()
    return learner


class Watched(PPO):
    """Never learns, so that every minibatch of every rollout meets the policy that acted."""

    def update(self, batch):
        features = self.features(batch.states)
        counted = batch.weights > 0
        ratios = (self.policy(features).log_prob(batch.actions) - batch.log_probs).exp()
        self.seen = [*getattr(self, "seen", []), (ratios[counted], (self.v(features) - batch.values)[counted])]
        return {}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("core", CORES)
def test_every_ratio_is_one_before_the_first_update(core, shared):
    """Episodes have 6 rows and rollouts 7, so rollouts start mid-episode, hold resets, and end in padding."""
    env = partial(Sampling, Dict(kind=Discrete(3), x=Box(-1, 1, (2,))), MultiDiscrete([2, 3]))
    settings = {"n_envs": 3, "n_steps": 7, "epochs": 1, "minibatches": 2, "observation_scaler": "none"}
    learner = play(Watched, env, 22, core=core, share_encoder=shared, **settings, **TINY)
    ratios, value_errors = map(torch.cat, zip(*learner.seen, strict=True))
    assert len(ratios) == 3 * (21 - 3)
    close(ratios, np.ones(len(ratios)), 1e-5)
    close(value_errors, np.zeros(len(ratios)), 1e-5)


@pytest.mark.parametrize("core", ["lstm", "gtrxl"])
def test_replayed_sequences_give_the_values_that_acting_gave(core):
    class Noting(RunBuilder("dqn").recipe.forms["discrete"]):
        def decide(self, states):
            return {**super().decide(states), "values": self.q.eval(states)}

    settings = {**TINY, "sequence_length": 6, "burn_in": 2, "n_steps": 2, "n_envs": 2, "replay_buffer_size": 40}
    env = partial(Sampling, Box(-1, 1, (2,)), Discrete(3))
    learner = play(Noting, env, 70, core=core, frame_stack=2, observation_scaler="none", **settings)
    batch = learner.memory.sample(40)
    close(learner.q.eval(batch.states), batch.values, 1e-5)
    # Ten sequences, time-major: a return of full length ends two rows, or 20 places, further on.
    full = (batch.weights > 0)[:20] & (batch.discount[:20] - 0.99**2).abs().lt(1e-6)
    assert full.sum() > 5
    close(learner.q.eval(batch.next_states)[:20][full], batch.values[20:][full], 1e-5)


def numbered_buffer(**options):
    """Row t has observation, reward and hidden state t. Rows 4 and 9 end episodes: by a time limit, and for good."""
    buffer = SequenceReplayBuffer(100, length=5, burn_in=1, **options)
    buffer.set_returns(2, 0.5)
    for t in range(13):
        flags = {"reward": float(t), "done": t in (4, 9), "mask": float(t != 9)}
        buffer.append(row(t, **flags), torch.tensor([t]), hidden={"core": {"h": torch.tensor([[float(t)]])}})
    return buffer


def test_sequences_against_worked_numbers():
    buffer = numbered_buffer()
    batches = {int(batch.actions[0]): batch for batch in (buffer.sample(4) for _ in range(40))}
    assert sorted(batches) == [1, 3, 5, 7]
    past = batches[3].states.observation
    assert (past.hidden["core"]["h"].item(), past.burn_in["observation"].item()) == (2, 2)
    assert (past.observation.flatten().tolist(), past.starts.flatten().tolist()) == ([3, 4, 5, 6], [0, 0, 1, 0])
    for first, rewards, discounts, later in (
        (3, [4, 6 + 3.5, 7 + 4], [0.5, 0.25, 0.25], [4, 7, 8]),
        (7, [8 + 4.5, 9, 11 + 6], [0, 0, 0.25], [9, 9, 12]),
    ):
        batch = batches[first]
        counted, following = batch.weights > 0, batch.next_states.observation
        assert (batch.rewards[counted].tolist(), batch.discount[counted].tolist()) == (rewards, discounts)
        assert following.observation.flatten()[following.rows][counted].tolist() == later


def test_a_sequences_priority_mixes_its_largest_and_mean_errors():
    buffer = numbered_buffer(alpha=1.0)
    batch = buffer.sample(16)
    assert batch.actions[:4].tolist() == [1, 3, 5, 7]
    # Row 4 is no transition, so its error does not count: 0.9·3 + 0.1·2 = 2.9, and the others have 1.
    buffer.update_priorities(torch.tensor([[1.0, -3, 2, 50], [1, 50, 1, 1], [1] * 4, [1, 1, 50, 1]]).T.flatten())
    close(frequencies(buffer.sample(4_000).actions[:1_000] // 2, 4), np.array([2.9, 1, 1, 1]) / 5.9, 0.005)


RESUMED = [*(("ppo", "CartPole-v1", core) for core in CORES), ("rainbow", "CartPole-v1", "gtrxl")]


@pytest.mark.parametrize(("name", "env", "core"), [*RESUMED, ("sac", "Pendulum-v1", "gru")])
def test_resuming_is_exact(name, env, core, tmp_path):
    burn_in = {} if name == "ppo" else {"burn_in": 1, "update_frequency": 20, "n_envs": 1}
    epochs = {"epochs": 1} if name == "ppo" else {}
    settings = {"core": core, "wrapper": HideVelocity, "steps": 100, **TINY, **burn_in, **epochs}
    assert_resumes_exactly(tmp_path, name, env, **settings)


@pytest.mark.parametrize(
    ("name", "env", "core"),
    [("ppo", "CartPole-v1", "tokens"), ("dqn", "CartPole-v1", "gtrxl"), ("td3", "Pendulum-v1", "lstm")],
)
def test_captured_and_eager_agree(name, env, core, monkeypatch):
    monkeypatch.setattr(capture, "inductor_graph", interpreted)
    replay = {} if name == "ppo" else {"burn_in": 1, "n_envs": 1}
    settings = {**TINY, "sequence_length": 2, "share_encoder": True, **replay}
    assert_paths_agree(name, env, core=core, observation_scaler="none", optimizer_epsilon=1e-5, **settings)


@pytest.mark.parametrize(
    ("name", "core"),
    [*(("ppo", core) for core in CORES), ("vpg", "gru"), ("pqn", "lstm"), ("iqn", "lstm"), ("sac", "gru")],
)
def test_masks_nested_spaces_and_frames(name, core, tmp_path):
    observations = Dict(kind=Discrete(3), x=Box(-1, 1, (2,))) if core == "tokens" else NESTED
    env = partial(Echo, observations, Discrete(6, start=-5), masked=True)  # it asserts that each action is legal
    extras = {"burn_in": 1, "n_envs": 1} if "replay_start_size" in small(name) else {"epochs": 1}
    settings = {"steps": 24, "frame_stack": 2, "eval_exploration": 0.5, "eval_episodes": 2, **TINY, **extras}
    assert train(name, env, core=core, out=tmp_path, quiet=True, **small(name) | settings).summary["updates"] > 0


@pytest.mark.parametrize("core", ["lstm", "history"])
def test_predict_carries_the_state_and_clears_it_where_an_episode_is_done(core, tmp_path):
    run = train("ppo", "Pendulum-v1", core=core, steps=1, eval_episodes=0, out=tmp_path, quiet=True, **TINY)
    agent, observations = load(tmp_path), np.random.default_rng(0).uniform(-1, 1, (5, 2, 3)).astype("float32")

    def answers(sequence, dones=None):
        state, actions = None, []
        for t, observation in enumerate(sequence):
            action, state = agent.predict(observation, state, done=dones[t] if dones else False)
            actions.append(action)
        return np.array(actions)

    together = answers(observations, [[False, t == 1] for t in range(5)])
    close(together[:, 0], answers(observations[:, 0]), 1e-7)
    close(together[2:, 1], answers(observations[2:, 1]), 1e-7)
    assert abs(together[4, 0] - answers(observations[4:, 0])[0]) > 1e-6
    learner = load_learner(run._folder, None, "cpu", {})[1]
    learner.for_evaluation().act(row(0.0, 0.0).update("observation", observations[0]))
    assert learner.core_states.hidden == {}


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("dqn", "CartPole-v1", {"core": "lstm", "burn_in": 16}, "--burn-in of 16 leaves nothing"),
        ("ppo", "CartPole-v1", {"core": "history", "history_length": 513}, "--history-length must be at most 512"),
        ("ppo", "CartPole-v1", {"core": "tokens", "history_length": 60}, "lower --history-length to 56"),
        ("ppo", "Pong", {"core": "tokens"}, "use --core history"),
        ("ppo", "Taxi-v4", {"core": "tokens"}, "raise --vocabulary"),
        ("ppo", "Pendulum-v1", {"core": "tokens"}, "needs discrete actions"),
        ("dqn", "CartPole-v1", {"core": "history"}, "lstm, gru and gtrxl work"),
        ("dqn", "CartPole-v1", {"core": "gru", "augment": "amplitude"}, "--augment"),
        ("vac", "CartPole-v1", {"core": "gru"}, "raise --n-steps"),
        ("ppo", "CartPole-v1", {"core": "gtrxl", "core_size": 7}, "--core-size must be a multiple"),
        ("ppo", "Taxi-v4", {"wrapper": HideVelocity}, "HideVelocity knows"),
    ],
)
def test_refusals_name_the_setting(name, env, settings, message):
    with pytest.raises(InputError, match=message):
        RunBuilder(name).env(env).hyperparameters(**settings).build()


@pytest.mark.parametrize(("env", "kept"), [("CartPole-v1", [0, 2]), ("Pendulum-v1", [0, 1])])
def test_hiding_velocities(env, kept):

    hidden, (whole, _) = HideVelocity(gymnasium.make(env)), gymnasium.make(env).reset(seed=0)
    observation, _ = hidden.reset(seed=0)
    assert observation in hidden.observation_space
    assert observation.tolist() == whole[kept].tolist()


def test_an_agent_remembers_only_with_a_core(tmp_path):
    """benchmarks/cores.py does this for every core, with a delay of 10."""
    settings = {"steps": 5_000, "eval_every": 0, "eval_episodes": 200, "epochs": 4, "quiet": True}
    scores = [
        train("ppo", partial(Recall, 2), core=core, out=tmp_path / core, **settings).summary["evaluation"]["mean"]
        for core in ("none", "gru")
    ]
    assert scores == [pytest.approx(0.5, abs=0.12), 1]


@pytest.mark.parametrize(("norm", "count"), [("none", 0), ("layer", 2)])
def test_layer_norm_reaches_a_cells_gates(norm, count):
    learner = play("ppo", "CartPole-v1", 2, core="lstm", norm=norm, **TINY)
    [core] = [layer for layer in learner.networks().modules() if isinstance(layer, CellCore)]
    assert sum(isinstance(layer, torch.nn.LayerNorm) for layer in core.modules()) == count
