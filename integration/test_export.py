"""Exported policies, in a process that has neither this library nor torch. benchmarks/exports.py covers every agent."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from all import load, train
from all.core import InputError

PLAYER = """
import json, sys
import gymnasium, numpy as np, onnxruntime

for name, env in json.loads(sys.argv[1]).items():
    session = onnxruntime.InferenceSession(f"{name}.onnx")
    inputs = {each.name: each.shape for each in session.get_inputs()}
    options = {"stack_num": 1, "img_height": 42, "img_width": 42} if "Pong" in env else {"vectorization_mode": "sync"}
    envs = gymnasium.make_vec(env, 3, **options)
    (observation, info), seen = envs.reset(seed=0), []
    feed = {"state": np.zeros((3, inputs["state"][1]), "f4")} if "state" in inputs else {}
    for _ in range(25):
        mask = {"action_mask": info["action_mask"] > 0} if "action_mask" in inputs else {}
        action, *state = session.run(None, {"observation": observation, **feed, **mask})
        feed = dict(zip(feed, state))
        seen.append({"observation": observation, "action": action, **mask})
        observation, *_, info = envs.step(action)
    np.savez(f"{name}.npz", **{key: [step[key] for step in seen] for key in seen[0]})
assert not {"all", "torch"} & set(sys.modules)
"""
REPLAY = {"steps": 150, "replay_start_size": 100, "replay_buffer_size": 200, "minibatch_size": 8}
CASES = {
    "scaled": ("dqn", "CartPole-v1", REPLAY),
    "bounded": ("sac", "Pendulum-v1", {**REPLAY, "frame_stack": 3}),
    "stacked": ("ppo", "ale_py:ALE/Pong-v5", {"preset": "fast", "steps": 80, "n_envs": 1, "n_steps": 64}),
    "recurrent": ("ppo", "Pendulum-v1", {"core": "lstm", "core_size": 8, "steps": 600, "n_steps": 64, "epochs": 1}),
    "masked": ("dqn", "Taxi-v4", REPLAY),
}


def quickly(agent, env, **settings):
    return train(agent, env, hidden=[16], eval_every=0, quiet=True, threads=1, **settings)


def test_onnx_policies_play_as_predict_does(command):
    for name, (agent, env, settings) in CASES.items():
        quickly(agent, env, out=name, **settings)
        assert command(f"export {name} --out {name}.onnx") == (0, f"{name}.onnx\n", "")
    envs = repr({name: env for name, (_, env, _) in CASES.items()}).replace("'", '"')
    subprocess.run([sys.executable, "-c", PLAYER, envs], check=True)
    for name in CASES:
        played, agent, state = np.load(f"{name}.npz"), load(name), None
        for step, (observation, action) in enumerate(zip(played["observation"], played["action"], strict=True)):
            expected, state = agent.predict(
                observation, state, played["action_mask"][step] if name == "masked" else None
            )
            np.testing.assert_allclose(action, expected, atol=1e-5, rtol=0)
        assert len(np.unique(played["action"])) > 1 or name in ("scaled", "stacked")  # these have barely trained


def test_a_torch_program_takes_any_batch_size(command):
    run = quickly("td3", "Pendulum-v1", out="r", **REPLAY)
    program = torch.export.load(run.export("a.pt2")).module()
    for rows in (1, 7):
        observations = torch.randn(rows, 3)
        np.testing.assert_allclose(
            program(observations).detach(), load("r").predict(observations.numpy())[0], atol=1e-5
        )


class Jittery(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, observation):
        return observation + torch.rand_like(observation)


def test_a_policy_that_draws_its_best_action_is_refused(command):
    with pytest.raises(InputError, match="not deterministic"):
        quickly("a2c", "Pendulum-v1", steps=1, model=Jittery, out="r").export("a.onnx")


class Untraceable(Jittery):
    def forward(self, observation):
        if torch.compiler.is_exporting():
            raise NotImplementedError
        return observation


def test_an_error_without_a_message_is_named(command):
    with pytest.raises(InputError, match=r"cannot be traced \(NotImplementedError\)"):
        quickly("a2c", "Pendulum-v1", steps=1, model=Untraceable, out="r").export("a.pt2")
