"""`all check ENV`: a few episodes of random actions, and the start of training, to find problems early."""

import itertools
import os
import re
import statistics
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from all.agents import RolloutAgent
from all.core import InputError, RunError, StateArray
from all.core.padding import MARKS
from all.core.random import forked_random
from all.core.spaces import space_tree
from all.core.tree import Tree, path_name, tree_leaves, tree_paths
from all.environments import VectorEnvironment
from all.environments.games.seats import PlayerStates
from all.experiments.auto.opening import entrants, races
from all.experiments.auto.probe import PROBED_STEPS, probe
from all.experiments.evaluation.players import random_player
from all.experiments.interaction import Interaction
from all.experiments.launch import configured
from all.experiments.reporting.loggers import logger_kind
from all.experiments.run import train
from all.experiments.starting import resolve
from all.experiments.training.info_keys import InfoKeys
from all.policies.layout import ActionLayout
from all.presets.probing import Ranges
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import RunPreset
from all.storage.files import read_json
from all.storage.folder import RunFolder

EPISODES, LEAST_STEPS, MOST_STEPS, SECONDS = 10, 300, 5_000, 10
ADVICE_TO_RESUME = r"\. (If it is only rare, |[^.]*; continue with: ).*"
TIMED_STEPS = 100  # of an agent that has no rollouts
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
    learned: bool = False  # whether the trial of training got far enough to time its updates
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
        if self.projected_seconds is not None and self.seconds_per_step is not None:
            total = f"{'about' if self.learned else 'over'} {_duration(self.projected_seconds)}"
            pace = f"{1_000 * self.seconds_per_step:,.2f} ms a step"
            lines.append(f"Time: {pace}; {total} to train for {self.budget:,} steps")
        if self.repeats_from_seed is not None:
            lines.append(f"A seed {'repeats' if self.repeats_from_seed else 'does not repeat'} its episode")
        if self.auto:
            lines.append(self.auto)
        lines += [f"Note: {each}" for each in self.advice]
        return "\n".join(lines + [f"Fault: {each}" for each in self.faults])


def check(
    env: Any,
    agent: Any = "auto",
    *,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    trust: bool = False,
    **settings: Any,
) -> Check:
    """Play a few episodes at random, and start `train(agent, env, ...)` in a temporary folder. Says what was found,
    and refuses what training does."""
    builder = configured(agent, env, preset, config, settings, trust)
    is_auto = races(builder)
    if is_auto:  # the first of its agents stands for it
        builder = replace(entrants(builder).request, is_auto=False)
    built, source = resolve(builder)[0], builder.source
    assert source
    found = Check(source.name, str(built.observation_space), str(built.action_space), "", built.run.steps)
    found.advice += built.notes
    one = replace(built.environment, n_envs=1, env_workers=0, replay_actions="off")
    try:
        with closing(source.build(one)) as environment, forked_random(0):
            ranges = Ranges(environment)
            states = _play(environment, random_player(built, source).agent, built, found)
            _describe_observations(built, ranges, found)
            _describe_rewards(states, found)
            if source.game:
                found.advice.append(f"the figures are those of the first player, {environment.player_names[0]}")
            else:
                found.repeats_from_seed = _repeats(environment)
        if is_auto:
            deadline = time.monotonic() + SECONDS / 2
            found.auto = f"auto finds: {probe(built, source, PROBED_STEPS, lambda: time.monotonic() > deadline)}"
        _try_training(builder, built, found)
    except (InputError, RunError) as error:
        raise InputError(re.sub(ADVICE_TO_RESUME, "", str(error))) from error.__cause__
    if found.repeats_from_seed is False:
        found.advice.append(
            "a run may not repeat or resume exactly; call super().reset(seed=seed) and draw from self.np_random, "
            "or under @simulation from sim.random"
        )
    if not found.episode_lengths:
        found.advice.append(
            f"no episode ended in {found.steps:,} steps. If none ever does, runs are scored by reward per step; "
            "--max-episode-steps sets a limit"
        )
    return found


def _play(environment: VectorEnvironment, random: Any, preset: RunPreset, found: Check) -> list[StateArray]:
    """Random play is quicker than training, so it is here that keys of `info` are waited for."""
    interaction = Interaction(random, lambda agent: agent, environment, preset)
    states = [_first_player(environment.reset(0))]
    keys, began = InfoKeys(preset, interaction), time.perf_counter()
    length = 0
    while found.steps < MOST_STEPS and (found.steps < 2 or time.perf_counter() < began + SECONDS):
        if len(found.episode_lengths) >= EPISODES and found.steps >= LEAST_STEPS and not keys.missing:
            break
        before = interaction.steps
        episodes = interaction.step()
        keys.observe(interaction.steps - before, episodes)
        keys.require_given()
        states.append(state := _first_player(environment.state))
        if states[-2].done[0]:
            continue
        found.steps, length = found.steps + 1, length + 1
        if state.done[0]:
            found.episode_lengths.append(length)
            found.terminated, length = found.terminated + int(state.mask[0] == 0), 0
    found.seconds_per_step = (time.perf_counter() - began) / found.steps
    for key in keys.missing:
        may_come_in_evaluation = key not in preset.limits and (preset.run.eval_env or preset.run.eval_env_kwargs)
        if not may_come_in_evaluation:  # a key may come only as an episode ends
            (found.faults if found.episode_lengths else found.advice).append(
                f"{keys.complaint(key)}, in {found.steps:,} steps"
            )
    return states


def _first_player(states: StateArray | PlayerStates) -> StateArray:
    """Row 0 is theirs."""
    return next(iter(states.values())) if isinstance(states, PlayerStates) else states


def _describe_observations(preset: RunPreset, ranges: Ranges, found: Check) -> None:
    for path, space in tree_paths(space_tree(preset.observation_space)):
        if not isinstance(space, Box) or path not in ranges.ends:
            continue  # every step checks the discrete ones, and a set may always have been empty
        marks = MARKS.get(path[-1]) if path else None  # a padded set's rows are all alike
        name, own = path_name("observation", path), np.s_[0, marks:] if marks else np.s_[...]
        offsets = preset.offsets.by_path.get(path, np.zeros(space.shape))
        columns = (*ranges.ends[path], space.low, space.high, offsets)
        low, high, least, most, offsets = (each[own].ravel().astype(float) for each in columns)
        if not len(low):
            continue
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


def _describe_rewards(states: list[StateArray], found: Check) -> None:
    rewards = [float(state.reward[0]) for before, state in itertools.pairwise(states) if not before.done[0]]
    nonzero = sum(map(bool, rewards)) / len(rewards)
    found.rewards = {"low": min(rewards), "high": max(rewards), "mean": statistics.fmean(rewards), "nonzero": nonzero}
    if min(rewards) == max(rewards) and not found.terminated:
        found.advice.append("random play never changed the reward; --curiosity or a --teacher can find a rare one")


def _repeats(environment: VectorEnvironment) -> bool:
    """Whether seeds reproduce their episodes under another global random state, which a simulator should not use."""
    layout, deadline = ActionLayout(environment.action_space), time.monotonic() + SECONDS / 4
    calls: list[tuple[Tree, StateArray]] = [(None, environment.reset(0))]  # with no actions, a reset

    def call(number: int, actions: Tree) -> StateArray:
        return environment.reset(number) if actions is None else environment.step(actions)

    while len(calls) < REPEATED_STEPS and (len(calls) == 1 or time.monotonic() < deadline):
        state = calls[-1][1]
        actions = None if state.done.any() else layout.random(len(state), state.get("action_mask"))
        calls.append((actions, call(len(calls), actions)))
    with forked_random(1):
        for number, (actions, state) in enumerate(calls):
            both = (tree_leaves((each.observation, each.reward, each.done)) for each in (state, call(number, actions)))
            if not all(map(torch.equal, *both)):
                return False
    return True


def _try_training(builder: RunBuilder, preset: RunPreset, found: Check) -> None:
    """The run itself, until it has learned twice. Nothing is sent to a tracker, or compiled unless asked."""
    for logger in preset.run.log:
        logger_kind(logger)
    every = TIMED_STEPS
    if issubclass(preset.agent_type, RolloutAgent):
        every = max(every, preset.config.n_steps * preset.environment.n_envs)
    learned: dict[int, tuple[int, float]] = {}  # the step and the time at which each count of updates was first saved

    def goes_on(event: dict[str, Any]) -> bool:
        if updates := read_json(RunFolder(event["path"]).summary)["updates"]:
            learned.setdefault(updates, (event["step"], time.perf_counter()))
        return len(learned) < 2

    trial = {"log": (), "checkpoint_every": every, "compile": builder.settings.get("compile", "off")}
    with tempfile.TemporaryDirectory() as folder:
        train(builder, out=folder, quiet=True, max_time=SECONDS, on_checkpoint=goes_on, **trial)
    seconds, found.learned = found.seconds_per_step or 0.0, len(learned) > 1
    if found.learned:
        (first, began), *_, (last, ended) = learned.values()
        seconds = (ended - began) / (last - first)
    found.projected_seconds = preset.run.length * seconds


def _bound(end: float | None) -> str:
    return "no bound" if end is None else f"{end:.6g}"


def _duration(seconds: float) -> str:
    size, unit = (3_600, "hours") if seconds > 7_200 else (60, "minutes") if seconds > 120 else (1, "seconds")
    return f"{seconds / size:,.0f} {unit}"
