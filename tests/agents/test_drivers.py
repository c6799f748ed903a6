import copy

import pytest
import torch
from gymnasium.spaces import Box

from all import agents
from all.core import InputError, RunError
from all.core.random import random_state
from all.core.threads import torch_threads, usable_cores
from all.drivers.rewards import RewardScaler
from all.environments import GymEnvironment
from all.environments.copies import Copies
from all.experiments.evaluation import evaluate
from all.experiments.interaction import Interaction, sharing_cores
from all.memory import Batch, ExperienceReplayBuffer
from all.policies import GaussianNoise
from all.presets import atari, classic_control
from all.storage.files import write_tree
from tests.helpers import Recorder, close, row
from tests.tasks import Counting


def learner(preset, env="CartPole-v1", **settings):
    return preset.env(env).hyperparameters(compile="off", **settings).build().learner()


def run(agent, calls, env="CartPole-v1", n_envs=1):
    environment = GymEnvironment(env).duplicate(n_envs)
    environment.reset(0)
    interaction = Interaction(agent, lambda inner: inner, environment)
    for _ in range(calls):
        interaction.step()


class Watched(agents.PPO):
    def update(self, batch):
        metrics = super().update(batch)
        self.batches.append(batch)
        self.seen.append(metrics)
        return metrics


def watched_ppo(**settings):
    agent = learner(type(classic_control.ppo)(Watched), Counting, **settings)
    agent.batches, agent.seen = [], []
    return agent


def test_the_rollout_driver():
    agent = watched_ppo(n_envs=4, n_steps=128, minibatch_size=32, epochs=4)
    for call in range(128):
        agent.act(row(*range(4 * call, 4 * call + 4), reward=1))
    assert not agent.memory.ready
    with pytest.raises(RuntimeError, match="not ready"):
        agent.learn()
    agent.act(row(0, 0, 0, 0))
    assert (agent.updates, len(agent.memory)) == (64, 1)  # the row that gave the bootstrap starts the next rollout
    first = agent.batches[0]
    assert {getattr(first, name).shape for name in ("actions", "log_probs", "returns", "advantages", "values")} == {
        (32,)
    }
    epoch = torch.cat([batch.states.observation[:, 0] for batch in agent.batches[:16]]).tolist()
    assert sorted(epoch) == list(range(512)) != epoch
    assert agent.metrics["total_loss"] == pytest.approx(sum(each["total_loss"].item() for each in agent.seen) / 64)


def test_every_ratio_is_one_before_the_first_update_though_the_scaler_moves():
    agent = watched_ppo(n_envs=2, n_steps=6, epochs=2, minibatches=1, observation_scaler="standard", lr=0.003)
    run(agent, 20, Counting, 2)
    kl = [each["kl"].item() for each in agent.seen]
    close(kl[::2], [0, 0, 0], 1e-7)
    assert min(kl[1::2]) > 1e-5


def test_a_short_minibatch_is_padded_with_weight_zero():
    agent = watched_ppo(n_envs=1, n_steps=5, minibatch_size=4, epochs=1)
    for call in range(6):
        agent.act(row(call, reward=1))
    assert [batch.weights.tolist() for batch in agent.batches] == [[1, 1, 1, 1], [1, 0, 0, 0]]
    assert all(weight.isfinite().all() for weight in agent.networks().parameters())


def test_a_rollout_gives_weight_zero_between_episodes_and_real_values_after_a_lost_life():
    agent = watched_ppo(n_envs=1, n_steps=4, minibatches=1, epochs=1, discount_factor=0.5, observation_scaler="none")
    for states in (row(1), row(2, mask=[0]), row(3, done=[True], mask=[1]), row(4), row(5)):
        agent.act(states)
    (batch,) = agent.batches
    assert (batch.weights.tolist(), batch.discount.tolist()) == ([1, 1, 0, 1], [0, 0.5, 0.5, 0.5])
    assert batch.values.all()
    assert agent.steps == 4


def test_the_action_after_a_lost_life_comes_from_real_values():
    agent = learner(classic_control.dqn, Counting, exploration=0, observation_scaler="none")
    agent.q.model.model.heads[0].outputs[-1].bias.data = torch.tensor([0.0, 100])
    assert agent.act(row(1, mask=[0])) == agent.for_evaluation().act(row(1, mask=[0])) == 1


def test_the_replay_driver_with_doubles():
    log = []

    class Noise(GaussianNoise):
        def draw(self, like):
            log.append("draw")
            return torch.full_like(like, 0.25)

        def reset(self, done):
            log.extend(["reset"] * done.item())

    class Memory(ExperienceReplayBuffer):
        def append(self, states, actions):
            log.append(actions.item())
            super().append(states, actions)

    class Double(agents.ReplayAgent):
        def decide(self, states):
            return {"actions": torch.full((1, 1), 0.5)}

        def update(self, batch: Batch):
            log.append("update")
            return {"q_loss": torch.tensor(1.0), "policy_loss": torch.tensor(2.0)}

    agent = Double(Double.Config(replay_start_size=2), policy=None, memory=Memory(9), noise=Noise(Box(-1, 1, (1,))))
    actions = [agent.act(row(0, done=done)[0]).item() for done in (False, False, False, True, False)]
    assert actions == [0.75] * 5
    step = ["draw", 0.75]
    assert log == [*step, *step, *step, "update", "draw", "reset", 0.75, *step, "update"]
    assert (agent.steps, agent.metrics) == (4, {"q_loss": 1, "policy_loss": 2})


@pytest.mark.parametrize(("n_envs", "frequency"), [(1, 4), (3, 4), (8, 4), (3, 0.4)])
def test_intervals_count_total_steps(n_envs, frequency):
    agent = learner(
        classic_control.dqn,
        Counting,
        update_frequency=frequency,
        replay_start_size=0,
        n_steps=1,
        hidden=[],
        target_update_frequency=20,
    )
    for _ in range(48 // n_envs):
        agent.act(row(*[0] * n_envs))
    assert agent.updates == round(48 / frequency) - int(n_envs / frequency)  # nothing is complete in the first call
    assert agent.q.target_network.update_frequency == 20 / frequency


def test_learning_while_the_emulator_runs_changes_no_result():
    environment, weights, was_running = GymEnvironment("Pong", frame_size=8).duplicate(2), [], []
    settings = {"frame_size": 8, "encoder": "mlp", "hidden": [8], "replay_start_size": 4, "replay_buffer_size": 50}
    preset = atari.dqn.env("Pong").hyperparameters(compile="off", precision="float32", **settings).build()
    games, calls = environment._games, []
    games.send = lambda actions, send=games.send: (calls.append("send"), send(actions))[1]
    games.recv = lambda recv=games.recv: (calls.append("recv"), recv())[1]
    for threads in (2, 0):
        torch.manual_seed(0)
        agent, environment.background_threads = preset.learner(), threads
        agent.learn = lambda learn=agent.learn: (was_running.append(calls[-1] == "send"), learn())
        environment.reset(0)
        interaction = Interaction(agent, preset.wrap, environment)
        for _ in range(14):
            interaction.step()
        weights.append(agent.networks().state_dict())
    assert was_running == [True] * 6 + [False] * 6
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_rollout_leaves_the_cores_to_the_simulators_and_learning_takes_them_back():
    environment, threads = GymEnvironment("CartPole-v1").duplicate(2), {"decide": set(), "learn": set()}
    environment.background_threads = usable_cores()
    preset = classic_control.ppo.env("CartPole-v1").hyperparameters(n_envs=2, n_steps=2, compile="off").build()
    agent = preset.learner()
    agent._decide = lambda *inputs, f=agent._decide: (threads["decide"].add(torch.get_num_threads()), f(*inputs))[1]
    agent.learn = lambda f=agent.learn: (threads["learn"].add(torch.get_num_threads()), f())
    environment.reset(0)
    with torch_threads(2), sharing_cores(agent, environment):
        for _ in range(4):
            environment.step(agent.act(environment.state))
    assert threads == {"decide": {1}, "learn": {2}}


def test_a_missing_part_is_named():
    with pytest.raises(InputError, match="DQN needs the parts policy, q"):
        agents.DQN(memory=ExperienceReplayBuffer(1))


def test_a_loss_that_is_not_finite_stops_the_agent():
    agent = learner(classic_control.dqn, Counting, replay_start_size=0, update_frequency=1, n_steps=1)
    agent.act(row(0))
    with pytest.raises(RunError, match=r"q_loss is not finite.*step 2"):
        agent.act(row(0, reward=float("nan")))


def scaler_after(kind, rewards, ends=()):
    scaler = RewardScaler(kind, discount_factor=0.99)
    for time, reward in enumerate([0, *rewards]):
        scaler.observe([reward], [time in ends], [1.0])
    return scaler


def test_the_running_return_restarts_with_each_episode():
    scaler = scaler_after("return", [1, 1, 0, 1], ends=[2])
    assert (scaler.returns, scaler.count) == ([1], 3)
    close(scaler(torch.ones(())), 1 / torch.tensor([1, 1.99, 1]).std(correction=0))


@pytest.mark.parametrize(("kind", "expected"), [("clip", 1), ("min-max", 0.25), ("standard", -1 / 2.001), ("none", 3)])
def test_reward_scalers(kind, expected):
    close(scaler_after(kind, [2, 6])(torch.tensor(3.0)), expected, 1e-6)
    assert scaler_after(kind, [3, 3])(torch.tensor(3.0)).isfinite()


@pytest.mark.parametrize("preset", [classic_control.rainbow, classic_control.ppo])
def test_evaluation_changes_nothing(preset, tmp_path):
    agent = learner(
        preset, eval_exploration=0.5, n_envs=1, **({"replay_start_size": 20} if preset.agent == "rainbow" else {})
    )
    run(agent, 70)
    for name in ("before", "after"):
        write_tree(tmp_path / name, copy.deepcopy([agent.state_dict(), random_state()]))
        evaluate(agent, lambda inner: inner, GymEnvironment("CartPole-v1").duplicate(2), 3, seed=0, max_steps=99)
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize(("episodes", "returns"), [(4, [1, 1, 10, 10]), (1, [1]), (3, [1, 1, 10])])
def test_evaluation_shares_its_quota_among_environments(episodes, returns):
    environment = Copies("counting", [lambda: Counting(1), lambda: Counting(10)])
    assert evaluate(Recorder(0), lambda inner: inner, environment, episodes, 0, 99).returns == returns


def test_evaluation_infers_once_a_step_and_passes_the_action_on():
    env, agent = Counting(3, action_space=Box(0, 99, ())), Recorder()
    agent.for_evaluation = lambda: agent
    evaluate(agent, lambda inner: inner, Copies("counting", [lambda: env]), 2, 0, 99)
    assert env.actions == [1, 2, 3, 5, 6, 7]


def test_evaluation_stops_at_its_limit_and_says_so(caplog):
    environment = Copies("counting", [lambda: Counting(10**9), lambda: Counting(2)])
    evaluation = evaluate(Recorder(0), lambda inner: inner, environment, 4, 0, max_steps=7)
    assert (evaluation.returns, evaluation.cut_short) == ([7, 7, 2, 2], 2)
    assert "limit of 7 steps" in caplog.text
