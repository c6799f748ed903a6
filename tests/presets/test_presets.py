import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from all import StateArray, build, load, train
from all.core import InputError
from all.core.saving import find
from all.core.spaces import leaf_spaces
from all.core.threads import torch_threads
from all.environments import GymEnvironment
from all.environments.settings import AtariSettings, GameSettings
from all.nn.images import IMAGE_ENCODERS
from all.nn.layers import NoisyLinear
from all.parts.footprint import fits_on_gpu
from all.presets import classic_control, continuous
from all.presets.families import Problem, table_values, tables
from all.presets.registry import RECIPES
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import settings_types
from tests.tasks import Counting, Echo


@pytest.mark.parametrize("family", tables())
def test_every_number_in_a_table_is_a_valid_setting_of_its_agents(family):
    assert tables()[family].keys() <= {
        "extends",
        "every",
        "online",
        *(name for each in RECIPES.values() for name in each.sections),
    }
    traits = ["wide", "grids", "images", "bytes", "goals", "with.core", "with.cost", "with.teacher", "on.MountainCar"]
    for recipe in RECIPES.values():
        for kind, form in recipe.forms.items():
            groups = settings_types(recipe, form, GameSettings if family == "turn_based" else AtariSettings)
            own = [kind, *traits, *([] if recipe.offline else ["online"])]
            numbers = table_values(recipe, [family], own, Problem(Box(-1, 1), Box(-1, 1)))
            unknown = numbers.keys() - {name for group in groups for name in group.pick(numbers).values()}
            assert unknown <= {"initial_exploration", "critic_hidden", "polyak_rate"}  # for those that have them


@pytest.mark.parametrize(
    ("env", "family"),
    [
        ("CartPole-v1", "general"),
        ("Hopper-v5", "general"),
        ("Pong", "atari"),
        ("pettingzoo:tictactoe", "turn_based"),
    ],
)
def test_the_environment_chooses_the_table(env, family):
    assert RunBuilder("ppo").env(env).build().family == family


def test_builders_are_immutable_and_take_an_environment():
    base = classic_control.dqn
    preset = base.name("mine").device("cpu").hyperparameters(lr=0.5).env(GymEnvironment(Counting, length=9)).build()
    assert (preset.name, preset.hyperparameters["lr"], preset.environment.env_kwargs) == ("mine", 0.5, {"length": 9})
    assert not base.settings


@pytest.mark.parametrize(("steps", "expected"), [(2_000, "off"), (200_000, "on")])
def test_auto_compiles_only_long_runs(steps, expected):
    assert classic_control.dqn.env("CartPole-v1").hyperparameters(steps=steps).build().run.compile == expected


@pytest.mark.parametrize(("width", "batch", "threads"), [(64, 256, 1), (256, 64, 1), (256, 128, 3), (64, 2_048, 3)])
def test_threads_go_to_wide_layers_and_large_minibatches(width, batch, threads):
    builder = classic_control.ppo.env("CartPole-v1").hyperparameters(hidden=[width], minibatch_size=batch, n_steps=256)
    with torch_threads(3):
        assert builder.build().run.threads == threads


@pytest.mark.parametrize(("abilities", "precision"), [({}, "float32"), ({"avx512_bf16": True}, "bfloat16")])
def test_only_atari_takes_bfloat16(abilities, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: abilities)
    run = RunBuilder("ppo", "fast").env("Pong").device("cpu").build().run
    assert run.precision == precision
    assert classic_control.ppo.env("CartPole-v1").build().run.precision == "float32"


def test_rainbow_has_its_six_parts():
    agent = classic_control.rainbow.env("CartPole-v1").build().learner()
    kinds = {type(layer).__name__ for layer in agent.q.model.modules()} | {
        type(agent).__name__,
        type(agent.memory).__name__,
    }
    assert kinds >= {"DDQN", "CategoricalDueling", "CategoricalHead", "PrioritizedReplayBuffer"}
    assert find(agent.q, NoisyLinear)
    assert agent.memory.n_steps == agent.config.n_steps == 5


def test_each_component_can_have_its_own_network_optimizer_and_rate():
    own = {
        "hidden": [3],
        "critic_hidden": [5, 7],
        "lr": 0.1,
        "critic_lr": 0.2,
        "critic_optimizer": "torch.optim:Adagrad",
    }
    agent = continuous.td3.env("Pendulum-v1").hyperparameters(compile="off", **own).build().learner()
    for part, widths, optimizer, lr in ((agent.policy, {3, 1}, "Adam", 0.1), (agent.q, {5, 7, 1}, "Adagrad", 0.2)):
        assert {layer.out_features for layer in find(part.model, torch.nn.Linear)} == widths
        assert (type(part.optimizer).__name__, part.optimizer.defaults["lr"]) == (optimizer, lr)


@pytest.mark.parametrize("head", ["mean", "categorical", "qr", "iqn", "fqf"])
@pytest.mark.parametrize(
    ("name", "space"),
    [("ddqn", Discrete(3)), ("sac", Discrete(3)), ("sac", Box(-1, 1, (2,))), ("td3", Box(-1, 1, (2,)))],
)
@pytest.mark.parametrize(
    ("observations", "reduction"), [(Box(0, 1, (4,)), "none"), (Box(0, 255, (2, 8, 8), np.uint8), "mix")]
)
def test_every_head_serves_every_critic(name, space, head, observations, reduction):
    options = {"q_head": head, "n_critics": 3, "target_reduction": reduction, "prioritized": True, "n_quantiles": 4}
    settings = {
        "hidden": [8],
        "replay_start_size": 0,
        "update_frequency": 100,
        "n_envs": 100,
        "compile": "off",
        **options,
    }
    builder = RunBuilder(name).env(lambda: Echo(observations, space)).hyperparameters(**settings)
    agent, environment = builder.build().learner(), GymEnvironment(lambda: Echo(observations, space)).duplicate(100)
    before = [weight.clone() for weight in agent.q.trained]
    states = environment.reset(0)
    for _ in range(3):
        sampled = agent.act(states)
        states = environment.step(sampled)
    best = agent.for_evaluation().act(states)
    assert sampled.shape == best.shape == (100, *leaf_spaces(space)[0].shape)
    assert agent.q(states, best).shape == agent.q.returns(states, best).mean.std(0).shape == (100,)
    assert agent.updates == 1
    assert sum(not torch.equal(*pair) for pair in zip(before, agent.q.trained, strict=True)) > 0.8 * len(before)


@pytest.mark.parametrize("encoder", ["mlp", "tiny", "small", "shallow", "nature", "impala", "hadamax"])
def test_image_encoders_pass_gradients_to_every_weight(encoder):
    env = GymEnvironment(lambda: Echo(Box(0, 255, (40, 37, 3), np.uint8), Discrete(2)))
    agent = (
        RunBuilder("dqn")
        .env(env)
        .hyperparameters(encoder=encoder, conv_norm=True, precision="bfloat16")
        .build()
        .learner()
    )
    values = agent.q(env.duplicate(8).reset(0))
    assert (values.shape, values.dtype) == ((8, 2), torch.float32)
    assert all(gradient.any() for gradient in torch.autograd.grad(values.sum(), agent.q.trained))


@pytest.mark.parametrize(
    ("name", "env", "settings", "words"),
    [
        ("tqc", "Pendulum-v1", {"q_head": "mean"}, "qr and iqn do"),
        ("tqc", "Pendulum-v1", {"dropped_quantiles": 25}, "below --n-quantiles"),
        ("vpg", "CartPole-v1", {"n_envs": 2}, "a2c takes any"),
        ("dqn", "CartPole-v1", {"augment": "shift"}, "needs images.*try amplitude"),
        ("dqn", "CartPole-v1", {"encoder": "nature"}, "needs images.*mlp would work"),
        ("c51", "CartPole-v1", {"v_min": 200}, "--v-min must be below"),
        ("ppo", "CartPole-v1", {"minibatches": 10**6}, "at most the rollout's"),
        ("ppo", "CartPole-v1", {"q_head": "qr"}, "unknown setting of ppo"),
        ("sac", lambda: Counting(action_space=Box(0, np.inf, (1,))), {}, "finite action bounds.*ppo"),
        ("dqn", "CartPole-v1", {"replay_buffer_size": 1e13}, r"needs about [\d,.]+ GB.*--replay-buffer-size"),
        ("ppo", "CartPole-v1", {"n_steps": 1e12}, r"needs about [\d,.]+ GB.*--n-steps"),
        (
            "dqn",
            "CartPole-v1",
            {"model": lambda space: torch.nn.Flatten(0)},
            r"expected \(3, features\).*got shape \(12,\)",
        ),
        (
            "dqn",
            "CartPole-v1",
            {"model": lambda space: torch.nn.Linear(5, 2)},
            r"cannot take observations of shape \[3, 4\]",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(name, env, settings, words):
    with pytest.raises(InputError, match=words):
        RunBuilder(name).env(env).hyperparameters(**settings).build().learner()


def test_replay_stays_on_a_gpu_if_its_single_frames_take_under_a_third(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=21_200_000))
    stack = Box(0, 255, (4, 84, 84), np.uint8)
    gpu, cpu = (
        SimpleNamespace(observation_space=stack, frames=4, device=torch.device(name)) for name in ("cuda", "cpu")
    )
    assert [fits_on_gpu(gpu, 1_000), fits_on_gpu(gpu, 1_002), fits_on_gpu(cpu, 1)] == [True, False, False]


@pytest.mark.parametrize("encoder", ["auto", "tiny", "small", "shallow", "nature", "impala", "hadamax"])
def test_every_pixel_reaches_the_policy_whatever_the_images_size(encoder):
    for height, width in zip(range(36, 44), [64, 41, 96, 39, 42, 37, 38, 43], strict=True):
        space = Box(0, 1, (1, height, width), np.float32)
        q = build("dqn", space, Discrete(2), encoder=encoder, observation_scaler="none", steps=10).learner.q
        images = torch.randn(32, *space.shape, requires_grad=True)
        q(StateArray(images, (32,))).sum().backward()
        assert images.grad.abs().sum((0, 1)).all()


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_the_fast_networks_strides_skip_no_pixel(agent):
    settings = replace(RunBuilder.of(agent), family="fast").env("Pong").build().hyperparameters
    frames = torch.randn(16, 4, *[settings["frame_size"]] * 2, requires_grad=True)
    IMAGE_ENCODERS[settings["encoder"]][0](4, False)(frames).sum().backward()
    assert frames.grad.abs().sum((0, 1)).all()


def test_a_run_that_records_no_padding_loads_and_is_inherited_with_none(tmp_path):
    space, options = Box(0, 255, (1, 24, 24), np.uint8), {"steps": 8, "eval_every": 0, "quiet": True}
    env, image = lambda: Echo(space, Discrete(2)), np.random.default_rng(0).integers(256, size=space.shape, dtype="u1")
    old = train("dqn", env, conv_padding=False, out=tmp_path / "old", **options).path
    values, record = load(old).values(image), json.loads((old / "config.json").read_text())
    del record["settings"]["conv_padding"]
    (old / "config.json").write_text(json.dumps(record | {"format_version": 2}))
    assert load(old).values(image).tolist() == values.tolist()
    assert train("dqn", env, init=old, out=tmp_path / "new", **options).config["settings"]["conv_padding"] is False
