"""A name is one algorithm, a subclass is its parent, and a value's source changes nothing."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from all import Run, train
from all.agents import DQN, PPO, SAC, ReplayAgent
from all.core import InputError, setting
from all.experiments.launch import configured
from all.presets.registry import RECIPES
from all.presets.run_builder import RunBuilder
from tests.agents.forms import forms, is_offline, logged
from tests.experiments.runs import QUICK, small
from tests.tasks import Counting

ACTIONS = {"discrete": Discrete(3), "continuous": Box(-1, 1, (2,))}
VECTOR, IMAGE = Box(-1, 1, (4,)), Box(0, 255, (3, 20, 20), np.uint8)
FOLLOW_THE_BUDGET = {"steps", "updates", "schedule_steps", "checkpoint_every", "eval_every", "compile"}
SIZES = {"hidden", "critic_hidden", "minibatch_size", "threads", "device"}
STORED = Path(__file__).parents[1] / "experiments" / "stored"


def settings_of(name, kind, observations=VECTOR, preset=None, **given):
    given = {"dataset": "log.csv", **given} if isinstance(name, str) and is_offline(name) else given
    return RunBuilder(name, preset, given, own_loop=True).build((observations, ACTIONS[kind])).hyperparameters


def differences(one, other):
    return {name for name in one if one[name] != other[name]}


@pytest.mark.parametrize(("name", "kind"), list(forms()))
def test_a_name_is_the_same_at_every_budget_and_width(name, kind):
    budget = "updates" if is_offline(name) else "steps"
    short, long = (settings_of(name, kind, **{budget: n}) for n in (2_000, 5_000_000))
    assert differences(short, long) <= FOLLOW_THE_BUDGET
    assert differences(short, settings_of(name, kind, Box(-1, 1, (200,)), **{budget: 2_000})) <= SIZES


@pytest.mark.parametrize(("name", "kind"), list(forms()))
def test_an_empty_subclass_trains_to_the_same_bits(name, kind, tmp_path):
    parent, recipe = RECIPES[name].forms[kind], RECIPES[name]
    is_variant = bool(recipe.numbers)
    subclass = type("Mine", (parent,), {"presets": name} if is_variant else {})
    settings = QUICK | small(name) | {"steps": 40, "eval_episodes": 0, "max_episode_steps": None, "n_envs": 1}
    env = Counting(7, truncates=True, action_space=ACTIONS[kind])
    if is_offline(name):
        settings |= {"dataset": logged(env, 30), "updates": 4, "steps": 0}
    runs = [train(each, env, out=tmp_path / str(n), **settings) for n, each in enumerate((name, subclass))]
    assert runs[0].summary["updates"] > 0
    assert runs[0].config["settings"] == runs[1].config["settings"]
    assert len({(run.path / "policy.safetensors").read_bytes() for run in runs}) == 1


@pytest.mark.parametrize(
    ("name", "kind", "observations"),
    [
        *(("ppo", kind, VECTOR) for kind in ACTIONS),
        ("sac", "continuous", Box(-1, 1, (40,))),
        ("cql", "discrete", VECTOR),
        ("qrdqn", "discrete", IMAGE),
    ],
)
def test_typing_any_default_changes_nothing(name, kind, observations):
    defaults = settings_of(name, kind, observations)
    for key, value in defaults.items():
        assert settings_of(name, kind, observations, **{key: value}) == defaults, key
    assert settings_of(name, kind, observations, "general") == defaults


class Declared(PPO):
    @dataclass(frozen=True)
    class Config(PPO.Config):
        n_steps: int = 7
        discount_factor: float = 0.5
        clip: float = setting(0.3, "its own", above=0)
        lr: float = 0.02
        epochs = 3  # no annotation, as people forget them


class Borrower(ReplayAgent):
    presets = "dqn"

    @dataclass(frozen=True)
    class Config(ReplayAgent.Config):
        minibatch_size: int = 9

    def update(self, batch):
        return {}


@pytest.mark.parametrize("env", ["CartPole-v1", "Pong", Counting()])
def test_what_a_config_declares_holds(env):
    preset = RunBuilder(Declared).env(env).build()
    wanted = {"n_steps": 7, "discount_factor": 0.5, "clip": 0.3, "lr": 0.02, "epochs": 3}
    assert {name: preset.hyperparameters[name] for name in wanted} == wanted
    assert (preset.config.epochs, preset.kit().config.adapt_discount) == (3, False)


def test_an_agent_that_borrows_has_its_parents_defaults_but_for_its_own():
    assert differences(settings_of(Borrower, "discrete"), settings_of("dqn", "discrete")) - {"compile"} == {
        "minibatch_size"
    }


def test_typed_beats_a_named_preset_which_beats_a_config_which_beats_the_size(tmp_path):
    values = settings_of(Declared, "discrete", IMAGE)
    assert (values["lr"], values["hidden"]) == (0.02, (256,))
    builder = RunBuilder(Declared, "box2d", {"epochs": 2}).env("CartPole-v1")
    preset = builder.build()
    found = {name: (preset.hyperparameters[name], preset.sources[name]) for name in ("epochs", "n_steps", "clip_grad")}
    assert found == {"epochs": (2, "given"), "n_steps": (128, "preset"), "clip_grad": (0.5, "agent")}
    run = train(Declared, Counting, out=tmp_path, steps=8, seed=1, eval_episodes=0, quiet=True)
    sources = json.loads((run.path / "config.json").read_text())["sources"]
    assert sources.keys() == run.config["settings"].keys()
    names = "seed", "lr", "reward_scaler", "minibatches", "compile", "weight_decay"
    assert [sources[name] for name in names] == ["given", "subclass", "preset", "agent", "automatic", "default"]


def test_another_default_keeps_its_bounds():
    with pytest.raises(InputError, match="--n-steps must be at least 1"):
        replace(DQN.Config(), n_steps=0)


class Cooler(SAC):
    @dataclass(frozen=True)
    class Config(SAC.Config):
        initial_temperature: float = 0.03


def test_a_subclass_with_no_code_takes_any_actions_that_its_parents_name_does(tmp_path):
    settings = QUICK | small("sac") | {"steps": 40, "eval_episodes": 0}
    ours = train(Cooler, Counting, out=tmp_path / "ours", **settings)
    theirs = train("sac", Counting, out=tmp_path / "theirs", initial_temperature=0.03, **settings)
    assert ours.config["settings"] == theirs.config["settings"]
    assert len({(run.path / "policy.safetensors").read_bytes() for run in (ours, theirs)}) == 1
    assert Run(ours.path).resume(steps=50, quiet=True).summary["updates"] > theirs.summary["updates"] > 0


def test_code_for_one_form_names_the_form_that_other_actions_need():
    with pytest.raises(InputError, match="must be a subclass of DiscreteSAC"):
        settings_of(type("Mine", (SAC,), {"update": SAC.update}), "discrete")


@pytest.mark.parametrize("name", ["v1-ppo", "v1-rainbow", "v2-ppo", "v2-sac"])
def test_an_older_config_json_starts_the_run_that_it_describes(name):
    record = Run(STORED / name).config
    again = configured(record["agent"], record["env"], None, STORED / name / "config.json", {}).build().hyperparameters
    resumed = Run(STORED / name).player().preset.hyperparameters
    for_serving = {"compile", "optimizer", "device", "precision"}
    assert differences(again, resumed) <= for_serving
    assert not again["conv_padding"] and again.get("huber", True) and not again.get("advantage_rollouts")


def test_help_begins_with_the_flags_that_people_use_and_gives_each_flag_once(command):
    lines = command("train dqn --help")[1].splitlines()
    flags = [line.split()[0] for line in lines[lines.index("Most used:") :] if line.startswith("  --")]
    assert flags[:3] == ["--steps", "--seed", "--teacher"]
    assert len(flags) == len(set(flags))
    assert any(line.startswith("  --n-steps") and "length of the n-step return" in line for line in lines)
