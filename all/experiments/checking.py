"""`all check ENV`: a few episodes of random actions, to find problems before training."""

import itertools
import statistics
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from all.core import InputError, RunError
from all.core.random import forked_random
from all.core.spaces import space_tree
from all.core.tree import path_name, tree_leaves, tree_map, tree_paths
from all.environments import VectorEnvironment
from all.experiments.launch import configured
from all.policies.layout import ActionLayout
from all.presets.probing import Ranges
from all.presets.run_preset import RunPreset

EPISODES, LEAST_STEPS, MOST_STEPS, SECONDS = 10, 300, 5_000, 15
REPEATED_STEPS, MOST_COLUMNS, FEWEST_LEVELS = 200, 32, 8


@dataclass
class Check:
    """`faults` would stop a run or make it wrong. `advice` holds warnings and tips."""

    environment: str
    observation_space: str
    action_space: str
    auto: str
    budget: int
    steps: int = 0
    episode_lengths: list[int] = field(default_factory=list)
    terminated: int = 0
    observations: list[dict[str, Any]] = field(default_factory=list)
    rewards: dict[str, float] = field(default_factory=dict)
    seconds_per_step: float | None = None
    projected_seconds: float | None = None
    repeats_from_seed: bool | None = None
    advice: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        return vars(self)

    def __str__(self) -> str:
        lines = [f"{self.environment}: {self.steps:,} random steps", f"Actions: {self.action_space}"]
        for each in self.observations:
            declared = (
                "unbounded" if each["declared"] == [None, None] else "{} to {}".format(*map(_bound, each["declared"]))
            )
            lines.append(f"{each['name']}: {each['low']:.6g} to {each['high']:.6g} (declared: {declared})")
        if self.rewards:
            lines.append(
                "Rewards: {low:.4g} to {high:.4g}, mean {mean:.4g}; {nonzero:.1%} are not 0".format(**self.rewards)
            )
        if lengths := self.episode_lengths:
            lines.append(
                f"Episodes: {len(lengths)}, of {min(lengths):,} to {max(lengths):,} steps; {self.terminated} terminated"
            )
        if self.projected_seconds is not None:
            total = f"about {_duration(self.projected_seconds)} to train for {self.budget:,} steps"
            lines.append(f"Time: {self.seconds_per_step:.2g} s a step; {total}")
        if self.repeats_from_seed is not None:
            lines.append(f"A seed {'repeats' if self.repeats_from_seed else 'does not repeat'} its episode")
        return "\n".join(
            [*lines, self.auto, *(f"Note: {each}" for each in self.advice), *(f"Fault: {each}" for each in self.faults)]
        )


def check(env: Any, **settings: Any) -> Check:
    """Play a few episodes at random, and say what was found. `settings` are those of `train("auto", env)`."""
    builder = configured("auto", env, None, None, settings)
    preset, source = builder.build(), builder.source
    assert source
    if source.game:
        raise InputError(f"{source.name} is a game of several players, which all check does not play")
    spaces = str(preset.observation_space), str(preset.action_space)
    found = Check(source.name, *spaces, preset.notes[0].replace("picked", "would pick"), preset.run.steps)
    one = replace(preset.environment, n_envs=1, env_workers=0, replay_actions="off")
    with closing(source.build(one)) as environment, forked_random(0):
        ranges = Ranges(environment)
        try:
            states, actions = _play(environment, found)
            _describe_observations(preset, ranges, found)
            _describe_rewards(states, found)
            found.repeats_from_seed = _repeats(environment, states, actions, found.seconds_per_step or 0)
            found.projected_seconds = preset.run.steps * (
                1.1 * (found.seconds_per_step or 0) + _learning_seconds(preset, states)
            )
        except RunError as error:
            raise InputError(str(error)) from error.__cause__
    if found.repeats_from_seed is False:
        found.advice.append(
            "runs will not be reproducible; call super().reset(seed=seed), and draw from self.np_random"
        )
    elif preset.environment.replay_actions == "off" and not source.is_ready_made:
        found.advice.append("if stepping has no side effects, --replay-actions on makes resuming exact")
    if not found.episode_lengths:
        found.advice.append("no episode ended, so runs are scored by reward per step; --max-episode-steps sets a limit")
    return found


def _play(environment: VectorEnvironment, found: Check) -> tuple[list[Any], list[Any]]:
    layout, states, actions = ActionLayout(environment.action_space), [environment.reset(0)], []
    deadline, length, seconds = time.monotonic() + SECONDS, 0, []
    while found.steps < MOST_STEPS and (len(found.episode_lengths) < EPISODES or found.steps < LEAST_STEPS):
        if time.monotonic() > deadline and found.steps > 1:
            break
        actions.append(layout.random(len(states[-1]), states[-1].get("action_mask")))
        began = time.perf_counter()
        states.append(state := environment.step(actions[-1]))
        seconds.append(time.perf_counter() - began)
        if not states[-2].done[0]:
            found.steps, length = found.steps + 1, length + 1
        if state.done[0]:
            found.episode_lengths.append(length)
            found.terminated, length = found.terminated + int(state.mask[0] == 0), 0
    found.seconds_per_step = sum(seconds) / found.steps
    return states, actions


def _describe_observations(preset: RunPreset, ranges: Ranges, found: Check) -> None:
    for path, space in tree_paths(space_tree(preset.observation_space)):
        if not isinstance(space, Box):
            continue  # every step checks these
        name, offsets = path_name("observation", path), preset.offsets.by_path.get(path, np.zeros(space.shape)).ravel()
        low, high = (end.ravel().astype(float) for end in ranges.ends[path])
        least, most = (bound.ravel().astype(float) for bound in (space.low, space.high))
        names = [f"{name}[{index}]" for index in range(len(low))] if 1 < len(low) <= MOST_COLUMNS else [name]
        for label, at in zip(names, np.array_split(np.arange(len(low)), len(names)), strict=True):
            declared = [float(end) if abs(end) < 1e30 else None for end in (least[at].min(), most[at].max())]
            found.observations.append(
                {"name": label, "low": float(low[at].min()), "high": float(high[at].max()), "declared": declared}
            )
            if _is_beyond(least[at], low[at]) or _is_beyond(high[at], most[at]):
                found.advice.append(f"{label} is outside its declared bounds at times; training does not rely on them")
            if len(at) == 1 and low[at] == high[at]:
                found.advice.append(f"{label} never changed")
            elif len(at) == 1 and high[at] - low[at] < FEWEST_LEVELS * np.spacing(
                np.float32(abs(high[at] - offsets[at]))
            ):
                found.faults.append(
                    f"{label} varies too little for float32 at its magnitude; subtract {low[at][0]:.15g}"
                )


def _is_beyond(greater: np.ndarray, lesser: np.ndarray) -> bool:
    """A space's bounds may have been rounded, and its values not."""
    return bool((greater.astype(np.float32) > lesser.astype(np.float32)).any())


def _describe_rewards(states: list[Any], found: Check) -> None:
    rewards = [float(state.reward[0]) for before, state in itertools.pairwise(states) if not before.done[0]]
    nonzero = sum(map(bool, rewards)) / len(rewards)
    found.rewards = {"low": min(rewards), "high": max(rewards), "mean": statistics.fmean(rewards), "nonzero": nonzero}
    if min(rewards) == max(rewards) and not found.terminated:
        found.advice.append("random play never changed the reward; --curiosity or a --teacher can find a rare one")


def _repeats(environment: VectorEnvironment, states: list[Any], actions: list[Any], seconds: float) -> bool:
    """Whether the seed reproduces the episode under another global random state, which a simulator must not use."""
    count = min(REPEATED_STEPS, max(1, int(SECONDS / 3 / max(seconds, 1e-9))))
    with forked_random(1):
        again = [environment.reset(0), *(environment.step(action) for action in actions[:count])]
    leaves = ([(each.observation, each.reward) for each in played[: len(again)]] for played in (states, again))
    return all(map(torch.equal, *(tree_leaves(tuple(each)) for each in leaves)))


def _learning_seconds(preset: RunPreset, states: list[Any]) -> float:
    """The agent's time per step, measured uncompiled on the states that were played."""
    replays, n = hasattr(preset.config, "replay_start_size"), preset.environment.n_envs
    config = replace(preset.config, replay_start_size=1) if replays else preset.config
    parts = preset.parts.replace(hindsight=0, teacher=None, replay_buffer_size=1_000)
    agent = preset.wrap(replace(preset.with_run(compile="off"), config=config, parts=parts).learner(), noops=False)
    rows, fields = 40 if replays else config.n_steps + 1, ("observation", "reward", "done", "mask", "action_mask")
    began = time.perf_counter()
    for row in range(rows):
        state = states[row % len(states)]
        batch = tree_map(lambda leaf: torch.cat([leaf[:1]] * n), {key: state[key] for key in fields if key in state})
        agent.act(type(state)(batch, (n,)))
    return (time.perf_counter() - began) / (rows * n)


def _bound(end: float | None) -> str:
    return "no bound" if end is None else f"{end:.6g}"


def _duration(seconds: float) -> str:
    size, unit = (3_600, "hours") if seconds > 7_200 else (60, "minutes") if seconds > 120 else (1, "seconds")
    return f"{seconds / size:,.0f} {unit}"
