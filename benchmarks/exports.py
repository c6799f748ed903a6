"""Exports every agent, and each kind of network, in both formats, and measures the largest difference from `predict`.

    python benchmarks/exports.py [WORD ...]

With words, only the cases whose names have one of them run. Each policy is trained for a moment, so that its scalers
and weights have moved, and then plays three environments side by side. It needs onnxruntime.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
import torch

from all import Run, load, train
from all.presets.registry import RECIPES

ENVIRONMENTS = {"discrete": "CartPole-v1", "continuous": "Pendulum-v1"}
STEPS, TOLERANCE = 40, 1e-5


def cases() -> Iterator[tuple[str, str, dict[str, Any]]]:
    for agent, recipe in RECIPES.items():
        if agent == "mappo":  # it is ppo, and needs a game
            continue
        yield from ((agent, env, {}) for kind, env in ENVIRONMENTS.items() if kind in recipe.forms)
    for core in ("lstm", "gru", "gtrxl", "history", "tokens"):
        yield "ppo", "CartPole-v1", {"core": core}
    yield "dqn", "CartPole-v1", {"core": "lstm", "frame_stack": 2}
    yield "sac", "Pendulum-v1", {"core": "gru"}
    yield "td3", "Pendulum-v1", {"core": "gtrxl"}
    yield "dqn", "Taxi-v4", {"n_critics": 2, "dueling": True, "noisy": True}
    for encoder in ("nature", "small", "shallow", "tiny", "impala", "hadamax"):
        yield "dqn", "Pong", {"encoder": encoder, "frame_size": 42}


def trained(agent: str, env: str, settings: dict[str, Any], folder: Path) -> Run:
    common = {"eval_every": 0, "quiet": True, "compile": "off", "threads": 1}
    if getattr(RECIPES[agent], "offline", False):
        logged = train("a2c", env, steps=1, out=folder / "logger", **common).collect(400, folder / "log", 1, quiet=True)
        common |= {"dataset": logged, "updates": 20}
    elif "replay" in RECIPES[agent].sections:
        common |= {"steps": 150, "replay_start_size": 100, "replay_buffer_size": 1_000, "update_frequency": 5}
    else:
        common |= {"steps": 300} if agent in ("vpg", "vac", "vqn", "vsarsa") else {"steps": 300, "n_steps": 16}
    return train(agent, env, out=folder / "run", **common, **settings)


def differences(run: Run, env: str, folder: Path) -> list[float]:
    session = onnxruntime.InferenceSession(run.export(folder / "policy.onnx"))
    program, agent = torch.export.load(run.export(folder / "policy.pt2")).module(), load(run.path)
    if env == "Pong":
        envs = gymnasium.make_vec("ale_py:ALE/Pong-v5", 3, stack_num=1, img_height=42, img_width=42)
    else:
        envs = gymnasium.make_vec(env, 3, "sync")
    names = [each.name for each in session.get_inputs()]
    states = [[np.zeros((3, each.shape[1]), "f4") for each in session.get_inputs() if each.name == "state"]] * 2
    (observation, info), memory, worst = envs.reset(seed=0), None, [0.0, 0.0]
    for _ in range(STEPS):
        mask = info.get("action_mask")
        expected, memory = agent.predict(observation, memory, mask)
        given = [observation] if mask is None else [observation, mask.astype(bool)]
        from_onnx = session.run(None, dict(zip(names, given + states[0], strict=True)))
        from_torch = program(*map(torch.tensor, given + states[1]))
        from_torch = [each.detach().numpy() for each in (from_torch if states[1] else [from_torch])]
        for index, (action, *state) in enumerate([from_onnx, from_torch]):
            worst[index], states[index] = max(worst[index], float(np.abs(action - expected).max())), state
        observation, *_, info = envs.step(expected)
    return worst


def main() -> int:
    print("| Agent | Environment | Settings | ONNX | pt2 |\n|---|---|---|---|---|")
    failures = 0
    for agent, env, settings in cases():
        name = f"{agent} | {env} | {' '.join(f'{key}={value}' for key, value in settings.items())}"
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    worst = differences(trained(agent, env, settings, Path(folder)), env, Path(folder))
                    failures += not max(worst) <= TOLERANCE
                    print(f"| {name} | {worst[0]:.1e} | {worst[1]:.1e} |", flush=True)
                except Exception as error:
                    failures += 1
                    print(f"| {name} | {type(error).__name__}: {error} | |", flush=True)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
