"""The least time that a step could take: the bare environment, plus the bare products and convolutions."""

import statistics
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from speed import clock
from torch.utils._python_dispatch import TorchDispatchMode

from all.approximation.capture.rewrites import suits_onednn
from all.environments import atari
from all.experiments.interaction import Interaction
from all.experiments.launch import configured
from all.experiments.process import torch_for_run

ARITHMETIC = {"mm", "addmm", "bmm", "convolution", "convolution_backward"}


class Recorder(TorchDispatchMode):
    """Counts the calls of each shape, and keeps the arguments of one."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[str, list] = {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket.__name__ in ARITHMETIC:
            shapes = [(each.shape, each.stride()) if isinstance(each, torch.Tensor) else each for each in args]
            self.calls.setdefault(f"{operation} {shapes}", [0, operation, args])[0] += 1
        return operation(*args, **(kwargs or {}))


def seconds(function: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = clock()
        function()
        times.append(clock() - started)
    return statistics.median(times)


def least_seconds(operation: Any, args: tuple) -> float:
    """A product counts by the faster of torch's library and the one that a compiled graph would call."""
    ways = [operation]
    if operation.overloadpacket.__name__ in ("mm", "addmm") and suits_onednn(*args[-2:]):
        left = args[-2].contiguous()
        ways.append(lambda *_: torch.ops.all_rl.onednn_mm(left, args[-1], None))
    return min(seconds(lambda way=way: way(*args), 7) for way in ways)


def environment_seconds(env: Any, n_envs: int, calls: int) -> float:
    """For one random step. Atari games run on every core, at 84×84."""
    if not isinstance(env, str):
        env.reset(seed=0)
        batches = [env.action_space.sample() for _ in range(calls)]
        return seconds(lambda: [*map(env.step, batches)], 9) / (calls * n_envs)
    if env not in gymnasium.registry:
        games, random = atari.emulators(env.lower(), n_envs), np.random.default_rng(0)
        games.reset(seed=0)
        started = clock()
        for _ in range(calls):
            games.step(random.integers(games.single_action_space.n, size=n_envs))
        return (clock() - started) / (calls * n_envs)
    bare = gymnasium.make(env).unwrapped
    bare.reset(seed=0)
    actions = [bare.action_space.sample() for _ in range(calls)]
    return seconds(lambda: [bare.step(action)[2] and bare.reset() for action in actions], 9) / calls


def arithmetic_seconds(agent: str, env: Any, settings: dict, steps: int, threads: int) -> float:
    """For one step. An eager run of `steps` steps, once learning has begun, shows which operations it takes."""
    builder = configured(agent, env, None, None, {**settings, "compile": "off"})
    preset = builder.build()
    with torch_for_run(threads, 0):
        learner, environment = preset.learner(), builder.source.build(preset.environment)
        environment.reset(0)
        interaction = Interaction(learner, preset.wrap, environment)
        while not learner.updates:
            interaction.step()
        first = interaction.steps
        with Recorder() as recorder:
            for _ in range(steps // environment.num_envs):
                interaction.step()
        with torch.no_grad():
            calls = recorder.calls.values()
            total = sum(count * least_seconds(operation, args) for count, operation, args in calls)
    return total / (interaction.steps - first)
