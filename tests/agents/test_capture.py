"""Captured and eager updates give the same weights."""

import copy
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from all.approximation import capture
from all.approximation.capture import Captured, Compiler
from all.approximation.capture.replay import replayed_graph
from all.core.random import random_state, set_random_state
from all.core.saving import find
from all.environments import GymEnvironment
from all.experiments.interaction import Interaction
from all.experiments.offline.logged import fill
from all.presets.registry import RECIPES
from all.presets.run_builder import RunBuilder
from tests.agents.forms import forms, is_offline, logged, small
from tests.helpers import needs_gpu
from tests.tasks import Echo

HYBRID = partial(Echo, Box(-1, 1, (2,)), Dict(kind=Discrete(2), x=Box(0, 1, (1,))))
ENVIRONMENTS = {"discrete": "CartPole-v1", "continuous": "Pendulum-v1", "hybrid": HYBRID}
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def weights_after(name, env, steps, **settings):
    torch.manual_seed(0)
    if is_offline(name):  # a few updates from a log, then online
        settings |= {"dataset": logged(env, 40), "updates": 5, "update_frequency": 12}
    preset = RunBuilder(name).env(env).hyperparameters(steps=steps, **{**small(name), **settings}).build()
    learner, environment = preset.learner(), GymEnvironment(env).duplicate(preset.environment.n_envs)
    environment.reset(0)
    if is_offline(name) and steps > 1:
        fill(learner, preset, settings["dataset"])
        for _ in range(settings["updates"]):
            learner.learn_offline()
    interaction = Interaction(learner, preset.wrap, environment)
    while interaction.steps < steps and not (is_offline(name) and steps == 1):
        interaction.step()
    layers = find(learner, torch.nn.Module)  # targets too
    return torch.cat(
        [x.flatten().cpu() for layer in layers for x in (*layer.parameters(False), *layer.buffers(False))]
    ), learner


def assert_paths_agree(name, env, steps=50, **settings):
    untrained, _ = weights_after(name, env, 1, compile="off", **settings)
    eager, _ = weights_after(name, env, steps, compile="off", **settings)
    captured, learner = weights_after(name, env, steps, compile="on", **settings)
    graphs = [*learner._captured.values()]
    assert all(graph.is_compiled for graph in [*graphs, learner._captured_decide])
    assert learner.updates >= 3
    assert not any(graph._changes for graph in [*graphs, learner._captured_decide])  # nothing that it reads has moved
    # Adam magnifies rounding in a gradient near zero, so the measure is the share of the distance travelled.
    assert (captured - eager).norm() < 1e-3 * (eager - untrained).norm()


def interpreted(trace, examples):
    """The recorded operations as they stand. Recording is what can freeze an agent's state, and inductor takes time."""
    return replayed_graph(trace)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "kind"), [*forms(distinct=True), ("ppo", "continuous"), ("sac", "hybrid")])
def test_every_agent(name, kind, device):
    if not RECIPES[name].forms[kind].capturable:
        pytest.skip("its batches have no fixed shape")
    assert_paths_agree(name, ENVIRONMENTS[kind], device=device, observation_scaler="none", optimizer_epsilon=1e-5)


@pytest.mark.compiles
def test_one_agent_through_the_real_compiler():
    assert_paths_agree("dqn", "CartPole-v1", observation_scaler="none", optimizer_epsilon=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [*forms(distinct=True), ("ppo", "continuous"), ("sac", "hybrid")])
def test_every_agent_through_the_real_compiler(name, kind):
    if not RECIPES[name].forms[kind].capturable:
        pytest.skip("its batches have no fixed shape")
    assert_paths_agree(name, ENVIRONMENTS[kind], observation_scaler="none", optimizer_epsilon=1e-5)


@pytest.mark.slow
def test_wide_layers_compiled():
    assert_paths_agree("dqn", "CartPole-v1", hidden=[2048, 512], observation_scaler="none", optimizer="sgd", lr=0.001)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_option_at_once(compiled, monkeypatch):
    if not compiled:
        monkeypatch.setattr(capture, "inductor_graph", interpreted)
    env = partial(Echo, Dict(image=Box(0, 255, (6, 6, 3), np.uint8), x=Box(-1, 1, (2,))), Discrete(4), masked=True)
    options = {"n_critics": 2, "bootstrap": True, "share_encoder": True, "target_reduction": "mix", "norm": "batch"}
    augment = {"augment": ["shift", "amplitude"], "augment_draws": 2, "observation_scaler": "standard"}
    assert_paths_agree("dqn", env, optimizer="sgd", lr=0.01, **options, **augment)


def test_capturing_changes_no_state_and_other_shapes_run_eagerly(monkeypatch):
    monkeypatch.setattr(capture, "inductor_graph", interpreted)
    total, calls = torch.zeros(()), torch.zeros(())

    def function(x):
        calls.add_(1)
        total.add_(x.sum() + torch.rand(()))
        return {"total": total}

    captured, before = Captured(function, Compiler(True)), copy.deepcopy(random_state())
    first = captured(torch.ones(3))["total"]
    second = captured(torch.ones(2))["total"].item()
    set_random_state(before)
    draws = torch.rand(()).item(), torch.rand(()).item()
    assert (captured.is_compiled, calls) == (True, 2)
    assert (first.item(), second) == pytest.approx((3 + draws[0], 5 + sum(draws)))


@pytest.mark.slow
def test_outputs_outlive_later_calls_and_any_layout_of_inputs_is_read_rightly():
    weight = torch.randn(300, 300)

    def function(x):
        return (x.relu() @ weight).relu() @ weight.T

    captured, inputs = (
        Captured(function, Compiler(True)),
        [torch.randn(3, 300), torch.randn(300, 3).T, torch.ones(3, 300)],
    )
    outputs = [captured(x) for x in inputs]
    assert captured.is_compiled
    torch.testing.assert_close(outputs, [function(x) for x in inputs], atol=1e-2, rtol=1e-4)


def test_what_cannot_be_traced_runs_eagerly_and_says_so_once(caplog):
    compiler = Compiler(True)
    functions = [Captured(lambda x: x if x.sum() > 0 else -x, compiler) for _ in range(2)]
    assert [function(torch.tensor([sign])).item() for function in functions for sign in (1.0, -2.0)] == [1, 2, 1, 2]
    assert [record.name for record in caplog.records].count("all") == 1


FORKING = """
import multiprocessing, torch
from all.approximation.capture import Captured, Compiler

def compiled(function):
    captured = Captured(function, Compiler(True))
    return captured(torch.zeros(1)).item(), captured.is_compiled

print(compiled(torch.cos))
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(compiled, [torch.sigmoid]).get(timeout=120))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_process_forked_after_compiling_can_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    output = subprocess.run([sys.executable, "-c", FORKING], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert output.splitlines() == ["(1.0, True)", "(0.5, True)"]
