"""Every agent trains, evaluates, saves and resumes on a device that is not the CPU."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from all import load, train
from tests.agents.forms import forms, is_offline, logged, small
from tests.devices.simulated import DeviceFault
from tests.environments.batched import Carts, PartlyResetCarts
from tests.tasks import Echo

pytestmark = pytest.mark.filterwarnings("ignore:.*to a meta parameter")
VECTOR = Box(-1, 1, (2,))
TASKS = {
    "discrete": partial(Echo, VECTOR, Discrete(3), masked=True),
    "continuous": partial(Echo, VECTOR, VECTOR),
    "hybrid": partial(Echo, VECTOR, Dict(kind=Discrete(2), x=VECTOR)),
}
PICTURES = partial(Echo, Dict(image=Box(0, 255, (6, 6, 3), np.uint8), x=VECTOR), Discrete(4), masked=True)


def stopped_and_resumed(name, env, out, device="meta", **options):
    short = {"steps": 6, "checkpoint_every": 4, "eval_episodes": 1, "replay_start_size": 2, "update_frequency": 2}
    settings = {**small(name), **short, "compile": "on", "replay_actions": "on"}
    if "minibatch_size" not in settings:
        del settings["replay_start_size"], settings["update_frequency"]
        settings |= {"n_envs": 1} if name in ("vpg", "vac", "vqn", "vsarsa") else {"n_envs": 1, "n_steps": 4}
        settings |= {"epochs": 1, "minibatches": 1, **({"n_steps": 2} if name == "vpg" else {})}
    if is_offline(name):
        settings |= {"dataset": logged(env(), 10), "updates": 1, "steps": 4, "update_frequency": 4}
    run = train(
        name, env, out=out, device=device, quiet=True, **{"on_checkpoint": lambda _: False, **settings, **options}
    )
    before = run.summary
    run.resume(quiet=True)
    return run, before


@pytest.mark.parametrize(("name", "kind"), [*forms(distinct=True), ("ppo", "continuous"), ("sac", "hybrid")])
def test_every_agent(name, kind, accelerator, tmp_path):
    run, before = stopped_and_resumed(name, TASKS[kind], tmp_path)
    assert 0 < before["updates"] < run.summary["updates"]
    assert run.summary["evaluation"] and accelerator.operations


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dqn", {"augment": ["shift", "amplitude"], "n_critics": 2, "bootstrap": True, "norm": "batch"}),
        (
            "dqn",
            {
                "core": "gru",
                "core_size": 4,
                "sequence_length": 2,
                "burn_in": 1,
                "prioritized": True,
                "n_steps": 1,
                "steps": 16,
            },
        ),
        *(
            ("ppo", {"core": core, "core_size": 8, "history_length": 2})
            for core in ("lstm", "gtrxl", "history", "tokens")
        ),
    ],
)
def test_options_resume_exactly_and_load_anywhere(name, options, accelerator, tmp_path):
    options = {"observation_scaler": "standard", **options}
    resumed, _ = stopped_and_resumed(name, PICTURES, tmp_path / "resumed", **options)
    whole, before = stopped_and_resumed(name, PICTURES, tmp_path / "whole", on_checkpoint=None, **options)
    assert before["finished"] and before["updates"] and accelerator.graphs
    assert (resumed.path / "policy.safetensors").read_bytes() == (whole.path / "policy.safetensors").read_bytes()
    observation, info = PICTURES().reset(seed=0)
    policies = [load(whole.path, device=device) for device in ("meta", "cpu")]
    assert len({int(policy.predict(observation, **info)[0]) for policy in policies}) == 1


def test_frames_that_stay_on_the_device_resume_exactly(accelerator, tmp_path):
    env, options = partial(Echo, Box(0, 255, (1, 32, 32), np.uint8), Discrete(2)), {"frame_stack": 2, "steps": 10}
    resumed, _ = stopped_and_resumed("dqn", env, tmp_path / "resumed", **options)
    whole, _ = stopped_and_resumed("dqn", env, tmp_path / "whole", on_checkpoint=None, **options)
    assert (resumed.path / "policy.safetensors").read_bytes() == (whole.path / "policy.safetensors").read_bytes()
    assert accelerator.most_bytes > 50 * 32 * 32  # the whole ring


def test_kernels_are_deterministic_during_a_run_on_an_accelerator_only(accelerator, tmp_path):
    seen = {"meta": set(), "cpu": set()}
    for device, modes in seen.items():

        def look(event, modes=modes):
            modes.add(torch.are_deterministic_algorithms_enabled())

        stopped_and_resumed("dqn", TASKS["discrete"], tmp_path / device, device, on_episode=look, compile="off")
    assert seen == {"meta": {True}, "cpu": {False}}


@pytest.mark.parametrize(
    ("fault", "in_graph", "words"),
    [
        (lambda x: x + torch.ones(2), False, "mixes devices"),
        (lambda x: x.double(), False, "float64"),
        (lambda x: x.sum().item(), True, "synchronizes"),
        (lambda x: x[x > 0], True, "synchronizes"),
        (lambda x: x.cpu(), True, "synchronizes"),
        (lambda x: x * torch.rand(()), True, "would freeze"),
    ],
)
def test_the_simulation_is_strict(fault, in_graph, words, accelerator):
    x = torch.tensor([1.0, 2.0], device="meta")
    assert (x * 2).tolist() == [2, 4]
    with pytest.raises(DeviceFault, match=words), accelerator.graph(in_graph):
        fault(x)


@pytest.mark.parametrize("kind", [Carts, PartlyResetCarts])
def test_a_tensor_simulators_observations_never_visit_main_memory(kind, accelerator, tmp_path):
    crossed, check = [], accelerator._check

    def watch(operation, tensors, target):
        if operation is torch.ops.aten._to_copy.default and target not in (None, tensors[0].device):
            crossed.append((tensors[0].is_meta, tensors[0].dtype, tuple(tensors[0].shape)))
        check(operation, tensors, target)

    def between_checkpoints(event):
        accelerator._check = watch if 30 < event["step"] < 90 else check

    options = {"n_steps": 4, "epochs": 1, "eval_episodes": 1, "quiet": True, "on_episode": between_checkpoints}
    run = train("ppo", kind(7, device="meta"), steps=130, device="meta", out=tmp_path, **options)
    assert (True, torch.float32, (7,)) in crossed  # rewards
    assert not [each for each in crossed if each[2] in ((7, 2), (28, 2), (14, 2)) and each[0]]
    run.resume(steps=200, quiet=True)
    assert run.summary["steps"] >= 200
