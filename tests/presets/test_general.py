"""The defaults know no units and no names."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Text

from all import Run, StateArray, build, load, train
from all.drivers.advantages import AdvantageScaler
from all.drivers.rewards import RewardScaler
from all.extensions.horizon import discount_for
from all.nn import Scaler
from all.nn.encoders import ImageEncoder
from all.presets.run_builder import RunBuilder
from benchmarks.puzzles import BitFlip
from tests.agents.forms import forms, is_offline, small
from tests.experiments.runs import outcome, start, stop
from tests.tasks import Counting

ACTIONS = {"discrete": Discrete(3), "continuous": Box(-1, 1, (2,))}
ONLINE = [each for each in forms(distinct=True) if not is_offline(each.values[0])]


def actions_in_units(name, kind, columns, reward):
    agent = build(name, Box(-np.inf, np.inf, (4,)), ACTIONS[kind], steps=60, **small(name) | {"n_envs": 1})
    random, actions = np.random.default_rng(0), []
    torch.manual_seed(0)
    for step in range(60):
        observation = np.array([*random.normal(3, 1, 2), 7, step > 55]) * columns
        ends = step % 9 == 8, step % 23 == 22
        actions.append(agent.act(observation, (1 + random.random() * (step > 3)) * reward, *ends).tolist())
    assert agent.learner.updates
    return actions, [weight.tolist() for weight in agent.learner.networks().parameters()]


@pytest.mark.parametrize(("name", "kind"), ONLINE)
def test_units_change_no_action_and_no_weight(name, kind):
    plain = actions_in_units(name, kind, 1.0, 1.0)
    assert actions_in_units(name, kind, 2.0 ** np.array([20, -20, 9, -13]), 2.0**14) == plain
    assert actions_in_units(name, kind, 2.0 ** np.array([-20, 3, -20, 20]), 2.0**-14) == plain


def test_a_large_offset_hides_no_variation():
    values = torch.randn(3_000, 3) * torch.tensor([1, 1e-6, 0]) + torch.tensor([101_325, 0, 0.1])
    scaler = Scaler((3,), epsilon=0)
    assert scaler(values).abs().max() == 0
    for part in values.split(50):
        scaler.observe(part)
    expected = (values.double() - values.double().mean(0)) / values.double().std(0)
    assert scaler(values)[:, :2].numpy() == pytest.approx(expected[:, :2].numpy(), abs=0.05)
    assert scaler(values + 1)[:, 2].abs().max() == 0


def test_a_rare_reward_is_not_clipped_and_its_return_stays_within_five():
    scaler = RewardScaler("adaptive", discount_factor=0.5)
    scaler.fit([0.0] * 999 + [80.0, 40.0], [False] * 1000 + [True], [1.0] * 1001)
    assert scaler(np.array([80.0, 800.0])).tolist() == [5, 50]


@pytest.mark.parametrize(
    ("name", "settings", "pull"),
    [
        *((name, {}, 5) for name in ("dqn", "ddqn", "sac")),
        ("dqn", {"preset": "turn_based"}, 5),
        ("dqn", {"huber": True}, 1),
    ],
)
def test_a_rare_large_error_pulls_on_a_discrete_critic_in_proportion(name, settings, pull):
    """Only then is the value that it settles on the mean return."""
    q = build(name, Box(-1, 1, (2,)), Discrete(2), steps=100, **settings).learner.q
    returns = q.returns(StateArray({"observation": torch.zeros(1, 2)}, (1,)), torch.zeros(1, dtype=torch.long))
    (slope,) = torch.autograd.grad(returns.loss(returns.plus(torch.tensor(-5.0))).sum(), returns.values)
    assert slope.flatten().tolist() == pytest.approx([pull] * slope.numel())


def test_advantages_are_standardized_over_rollouts_so_that_a_disaster_outweighs_them():
    scaler, weights = AdvantageScaler(rollouts=2), torch.tensor([1.0, 1, 0])
    rollouts = [[4, 6, 99], [-7, 7, 99], [1, -1, 99]]  # variances 1, 49 and 1, which run to 1, 25 and 13
    scaled = [scaler(torch.tensor(each, dtype=torch.float32), weights)[:2].tolist() for each in rollouts]
    assert scaled == [pytest.approx(each) for each in ([-1, 1], [-1.4, 1.4], [13**-0.5, -(13**-0.5)])]


@pytest.mark.parametrize(
    ("settings", "pays"), [({}, True), ({"normalize_advantages": True, "advantage_rollouts": 0}, False)]
)
def test_ppo_pays_a_little_to_avoid_a_disaster_that_most_rollouts_do_not_hold(settings, pays):
    """Action 1 earns 1 more, but every 100th use of it costs 300."""
    sizes = {"n_envs": 1, "n_steps": 32, "epochs": 2, "minibatches": 1, "discount_factor": 0, "lr": 3e-3}
    torch.manual_seed(0)
    agent = build("ppo", Box(-1, 1, (1,)), Discrete(2), steps=2_500, **sizes, **settings)
    reward, actions = 0, []
    for _ in range(2_500):
        actions.append(int(agent.act(np.zeros(1, np.float32), reward)))
        reward = actions[-1] * (1 if sum(actions) % 100 != 5 else -300)
    assert (np.mean(actions[-500:]) < 0.5) == pays


@pytest.mark.parametrize("space", [Box(0, 9, (5, 5, 3), np.uint8), Box(0, 255, (3, 20, 20), np.uint8)])
def test_ppo_standardizes_over_rollouts_on_grids_and_images_too(space):
    learner = build("ppo", space, Discrete(2), steps=100).learner
    assert learner.advantage_scaler and not learner.config.normalize_advantages


@pytest.mark.parametrize(
    ("settings", "is_standardized"),
    [
        ({}, True),
        ({"augment": "shift"}, False),
        ({"observation_scaler": "adaptive"}, True),
        ({"pixel_samples": 0}, False),
    ],
)
def test_a_still_background_is_subtracted_from_byte_images(settings, is_standardized):
    agent = build("dqn", Box(0, 255, (1, 20, 20), np.uint8), Discrete(2), steps=100, **settings)
    for _ in range(60):
        agent.act(np.full((1, 20, 20), 200, np.uint8), 0)
    (encoder,) = (each for each in agent.learner.q.model.modules() if isinstance(each, ImageEncoder))
    shown = encoder.scaler(torch.full((1, 1, 20, 20), 200.0))
    assert shown.unique().tolist() == pytest.approx([0 if is_standardized else 200 / 255])


@pytest.mark.parametrize(("length", "discount"), [(4, 0.5), (20, 0.9), (100, 0.98), (500, 0.99), (9_999, 0.995)])
def test_the_discount_follows_the_time_limit(length, discount):
    assert discount_for(length) == discount
    assert RunBuilder("ppo").env(Counting).hyperparameters(max_episode_steps=length).build().discount_factor == discount


@pytest.mark.parametrize(
    ("truncation", "values"), [("cuts", [1 / (1 - 0.75)] * 2), ("auto", [(1 - 0.99**left) / 0.01 for left in (8, 3)])]
)
def test_values_on_short_truncated_episodes_settle_at_the_discounted_sum(tmp_path, truncation, values):
    """The observation counts the steps, so by default these are days."""
    settings = {"env_kwargs": {"length": 8, "truncates": True}, "n_steps": 16, "n_envs": 4, "hidden": [8], "lr": 1e-2}
    train("ppo", Counting, out=tmp_path, steps=1_500, quiet=True, truncation=truncation, **settings)
    assert load(tmp_path).values([[0.0], [5.0]]) == pytest.approx(values, rel=0.1)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_discount_that_has_moved_resumes_exactly_and_a_chosen_one_stays(name, tmp_path):
    settings = {"env_kwargs": {"length": 8, "truncates": True}, "replay_actions": "on", "max_episode_steps": None}
    whole = start(tmp_path / "whole", name, Counting, **settings)
    part = start(tmp_path / "part", name, Counting, on_checkpoint=stop, **settings)
    assert outcome(part.resume(quiet=True)) == outcome(whole)
    assert not RunBuilder(name).env(Counting).hyperparameters(discount_factor=0.9).build().learner().extensions


@pytest.mark.parametrize(
    ("name", "env"),
    [("dqn", "MountainCar-v0"), ("ppo", "Pendulum-v1"), ("ppo", "LunarLander-v3"), ("sac", "Hopper-v5")],
)
def test_only_the_budget_comes_from_a_name(name, env):
    def settings(env, **chosen):
        preset = RunBuilder(name).env(env).hyperparameters(max_episode_steps=200, **chosen).build()
        return {
            key: value for key, value in preset.hyperparameters.items() if not key.startswith(("eval_", "replay_act"))
        }

    named = settings(env)
    assert settings(lambda: gymnasium.make(env), steps=named["steps"]) == named


class Orders(gymnasium.Env):
    """A text says which action pays, unless a grid holds the code 1, which turns that round."""

    observation_space = Dict(mission=Text(20), image=Box(0, 255, (3, 3, 2), np.uint8))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.order, self.code = self.np_random.integers(2, size=2)
        return self.told(self.order, self.code), {}

    def step(self, action):
        return self.told(0, 0), float(action == self.order ^ self.code), True, False, {}

    @staticmethod
    def told(order, code):
        return {"mission": ["go left", "Go right"][order], "image": np.full((3, 3, 2), code, np.uint8)}


def test_text_and_grids_of_codes_are_learned_from(tmp_path):
    train("ppo", Orders, out=tmp_path, steps=1_200, n_steps=16, lr=5e-3, hidden=[32], quiet=True)
    policy, cases = load(tmp_path), [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [policy.predict(Orders.told(*case))[0] for case in cases] == [0, 1, 1, 0]
    assert Run(tmp_path).evaluate().mean == 1


def test_a_plugin_registers_its_environments_and_an_unknown_id_gets_a_hint(command, tmp_path, monkeypatch):
    status, _, messages = command("train ppo Suite-Pump-v0")
    assert (status, "write package:Suite-Pump-v0" in messages) == (2, True)
    (tmp_path / "suite.py").write_text(
        "import gymnasium\ndef register():\n gymnasium.register('Suite-Pump-v0', 'tests.tasks:Counting')"
    )
    (about := tmp_path / "suite-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: suite\nVersion: 1")
    (about / "entry_points.txt").write_text("[gymnasium.envs]\n__root__ = suite:register")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert command("train ppo Suite-Pump-v0 --steps 8")[0] == 0
    finally:
        gymnasium.registry.pop("Suite-Pump-v0", None)


@pytest.mark.parametrize("name", ["dqn", "rainbow", "sac"])
def test_goals_bring_hindsight_and_one_step_returns(name):
    settings = RunBuilder(name).env(BitFlip).build().hyperparameters
    assert (settings["hindsight"], settings["n_steps"]) == (0.8, 1)


@pytest.mark.parametrize(
    ("name", "settings", "why"),
    [("dqn", {"frame_stack": 2}, "--frame-stack"), ("ppo", {}, "a replay buffer"), ("dqn", {"hindsight": 0}, None)],
)
def test_a_run_says_why_its_goals_get_no_hindsight(name, settings, why):
    notes = RunBuilder(name).env(BitFlip).hyperparameters(**settings).build().notes
    assert [why in note for note in notes] == ([True] if why else [])


@pytest.mark.parametrize(("name", "scale"), [("qrdqn", 3), ("dqn", 1), ("c51", 1)])
def test_qrdqn_gets_larger_values_than_its_relatives(name, scale):
    assert RunBuilder(name).env(Counting).build().hyperparameters["reward_scale"] == scale


@pytest.mark.parametrize(
    ("name", "env", "settings", "support"),
    [
        ("c51", "CartPole-v1", {}, (-6, 6)),
        ("qrdqn", "CartPole-v1", {"q_head": "categorical"}, (-18, 18)),
        ("c51", "CartPole-v1", {"reward_scale": "10", "v_min": 0}, (0, 60)),
        ("xqc", "Pendulum-v1", {"reward_scale": 0.5}, (-2.5, 2.5)),
        ("c51", "CartPole-v1", {"reward_scale": 0.1, "reward_scaler": "none"}, (-6, 6)),
    ],
)
def test_the_default_support_follows_the_reward_scale(name, env, settings, support):
    values = RunBuilder(name).env(env).hyperparameters(**settings).build().hyperparameters
    assert (values["v_min"], values["v_max"]) == support
