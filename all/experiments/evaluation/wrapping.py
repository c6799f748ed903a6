"""Whether a policy that was trained under some wrappers can play under others."""

import pickle
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from operator import ne
from typing import Any

import gymnasium

from all.core import InputError
from all.core.imports import reference_to
from all.core.random import forked_random
from all.environments.source import Source
from all.experiments.evaluation.playing import evaluation_environment
from all.policies.layout import ActionLayout
from all.presets.run_preset import RunPreset

TRIED_STEPS = 50


def require_same_effect(source: Source, preset: RunPreset, theirs: Sequence[Any]) -> None:
    """A baseline plays under the wrappers of `preset`, so that both are paid alike. Rewards may therefore differ."""
    ours = preset.environment.wrapper
    if tuple(theirs) == ours:
        return
    if preset.environment.single_copy or any(map(ne, *(_effects(source, preset, each) for each in (ours, theirs)))):
        names = [[reference_to(each) or "one with no name" for each in wrappers] for wrappers in (theirs, ours)]
        raise InputError(
            f"the baseline was trained with --wrapper {names[0]}, and may observe or act otherwise under {names[1]}; "
            "evaluate each on its own, with the same --seed"
        )


def _effects(source: Source, preset: RunPreset, wrappers: Sequence[Any]) -> list[tuple[bytes, bytes | None]]:
    """For each step of some random play: the action that the simulator got, and the observation if they changed it.

    So a simulator need not follow its seed, where the wrappers leave its observations alone.
    """
    inner, outer = list[tuple[bytes, bytes]](), list[tuple[bytes, bytes]]()
    wrappers = (lambda env: _Recorded(env, inner), *wrappers, lambda env: _Recorded(env, outer))
    preset = replace(preset, environment=replace(preset.environment, wrapper=wrappers, env_workers=0))
    with forked_random(0), closing(evaluation_environment(source, preset, 1)) as environment:
        layout, states = ActionLayout(preset.action_space), environment.reset(0)
        while len(outer) < TRIED_STEPS and not states.done.any():
            states = environment.step(layout.random(1, states.get("action_mask")))
    pairs = zip(inner, outer, strict=False)
    return [(action, None if shown == given else shown) for (action, given), (_, shown) in pairs]


class _Recorded(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, steps: list[tuple[bytes, bytes]]) -> None:
        super().__init__(env)
        self._steps = steps

    def step(self, action: Any) -> Any:
        taken, row = pickle.dumps(action), self.env.step(action)
        self._steps.append((taken, pickle.dumps(row[0])))
        return row
