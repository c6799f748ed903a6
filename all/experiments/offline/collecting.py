"""Collects a dataset by running a saved policy."""

import copy
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from all.core import Agent, Interrupted, Settings, State, setting
from all.core.random import derive_seed
from all.core.spaces import leaf_spaces, tensor_dtype
from all.core.tree import tree_map
from all.datasets import Dataset, write_minari
from all.datasets.log import Log
from all.datasets.memory_limit import require_room
from all.datasets.minari_writer import require_writable
from all.datasets.rows import assemble
from all.drivers.learner import Learner
from all.environments import VectorEnvironment
from all.environments.copies import Copies
from all.environments.source import EnvironmentSettings, Source
from all.experiments.evaluation import evaluation_environment
from all.experiments.evaluation.testbed import LONGEST_TRIAL, Testbed
from all.experiments.interaction import Interaction
from all.experiments.measures import numbers_in
from all.experiments.offline.logged import logged_space
from all.experiments.process import torch_for_run
from all.experiments.progress import Progress
from all.experiments.stopping import StopSignals
from all.policies.rule import RulePolicy
from all.presets.bodies import BodySettings
from all.presets.run_preset import RunPreset

STEPS_PER_ENVIRONMENT = 2_000  # more environments are faster, but each wastes an unfinished episode


@dataclass(frozen=True)
class Collection(Settings):
    """Collecting"""

    steps: int = setting(10_000, "transitions to collect", at_least=1)
    noise: float = setting(0.0, "probability of a random legal action (epsilon)", at_least=0, at_most=1)


def collect(
    preset: RunPreset, learner: Learner, source: Source, out: Path, wanted: Collection, seed: int, quiet: bool
) -> Dataset:
    """A stop signal ends it early, and what was played until then is written."""
    spaces = logged_space(preset), preset.action_space
    require_writable(out, *spaces)
    require_room(((wanted.steps, *leaf.shape), tensor_dtype(leaf)) for space in spaces for leaf in leaf_spaces(space))
    with (
        torch_for_run(preset.run.threads, seed),
        closing(
            evaluation_environment(source, preset, _copies(preset, learner, source, wanted.steps, seed))
        ) as environment,
        StopSignals() as signals,
    ):
        evaluator = copy.copy(learner.for_evaluation())  # a rule's is the rule itself
        evaluator.exploration = wanted.noise
        inner = preset.with_past(
            preset.bodies.wrap(evaluator, EnvironmentSettings(), False, actions=preset.action_space)
        )
        recorder = _Recorder(inner, environment, preset.summed_keys)
        environment.reset(derive_seed(seed))
        # Only Atari's raw-frame stages stay outside, so that every Atari preset gives the same kind of data.
        interaction = Interaction(
            recorder, lambda agent: BodySettings().wrap(agent, preset.environment, preset.fires), environment
        )
        progress = Progress(0, wanted.steps, quiet)
        try:
            while recorder.settled < wanted.steps and not (signals.received and recorder.settled):
                progress.scores.extend(episode.score for episode in interaction.step())
                too_long = [length >= preset.run.longest_episode for length in interaction.lengths]
                if any(too_long):
                    interaction.cut_short(too_long)
                progress.update(min(recorder.settled, wanted.steps))
        finally:
            progress.close(min(recorder.settled, wanted.steps))
        dataset = Dataset(**assemble(recorder.log(wanted.steps), spaces))
        dataset = replace(dataset, observations=preset.offsets.restored(dataset.observations))  # beyond float32
        is_here = isinstance(environment, Copies) and not (source.is_atari or preset.environment.env_workers)
        write_minari(
            out,
            dataset,
            environment.first.spec if is_here else None,  # type: ignore[attr-defined]
            algorithm_name=preset.name,
            description=f"{preset.name} on {source.name}, with random actions at probability {wanted.noise}",
        )
    if signals.received:
        raise Interrupted(signals.received, f"{dataset.transitions:,} transitions are in {out}")
    return dataset


def _copies(preset: RunPreset, agent: Agent, source: Source, steps: int, seed: int) -> int:
    """One, unless several would play different episodes, and as one alone would."""
    if steps < 2 * STEPS_PER_ENVIRONMENT or isinstance(agent, RulePolicy):
        return 1
    with closing(Testbed(source, preset, seed)) as testbed:
        seeding = testbed.try_seeding(preset, agent, min(steps // 20, LONGEST_TRIAL))
    return steps // STEPS_PER_ENVIRONMENT if seeding == "followed" else 1


class _Recorder(Agent):
    """Keeps the rows that pass through it, with the actions that the environment gets and the `keys` of its info.

    Episodes count in the order in which they began. Taking the first to finish would favour short ones.
    """

    def __init__(self, agent: Agent, environment: VectorEnvironment, keys: Sequence[str]) -> None:
        self._keys = keys
        self._agent, self._writer, self._n = agent, environment.writer, environment.num_envs
        self._calls: list[dict[str, Any]] = []
        self._lives: list[Any] = []
        self._episodes: list[list[int]] = []  # the rows of each, numbered through all calls
        self._open: dict[int, int] = {}  # each environment's unfinished episode
        self._rewards = np.zeros(self._n, np.float32)
        self._leading = self._leading_steps = 0  # the episodes before the oldest unfinished one

    @property
    def settled(self) -> int:
        """Transitions in the first episodes, of which only the last may be unfinished."""
        return self._leading_steps + sum(len(rows) - 1 for rows in self._episodes[self._leading : self._leading + 1])

    def act(self, state: State) -> Any:
        actions = self._agent.act(state)
        is_list = isinstance(actions, list)
        held = [is_list and actions[env] is None for env in range(self._n)]
        for env, done in enumerate(state.done.tolist()):
            # A state that is held comes again, as does the last one of a copy that waits for its reset.
            if not held[env] and (env in self._open or not done):
                if env not in self._open:
                    self._open[env] = len(self._episodes)
                    self._episodes.append([])
                self._episodes[self._open.pop(env) if done else self._open[env]].append(len(self._lives) + env)
        while self._leading < len(self._episodes) and self._leading not in self._open.values():
            self._leading_steps += len(self._episodes[self._leading]) - 1
            self._leading += 1
        rewards = self._rewards + state.reward.numpy()
        self._rewards = np.where(held, rewards, 0)
        fields = {key: state[key] for key in ("observation", "mask", "action_mask") if key in state}
        self._calls.append(
            {
                **tree_map(lambda leaf: leaf.numpy(), fields),
                "action": self._writer.convert(self._writer.gather(actions) if is_list else actions, self._n),
                "reward": rewards,
                "infos": {key: numbers_in(state, key) for key in self._keys},
            }
        )
        self._lives += state.get("lives", [None] * self._n)
        return actions

    def log(self, steps: int) -> Log:
        """The first `steps` transitions. The recorder is spent afterwards, so that frames are not held three times."""
        episodes = []
        for episode in self._episodes:
            if steps > 0:
                episodes.append(episode[: steps + 1])
                steps -= len(episode) - 1
        columns = tree_map(lambda *parts: np.concatenate(parts), *self._calls)
        self._calls = []
        rows = [row for episode in episodes for row in episode]
        extras = {"action_mask": columns["action_mask"][rows]} if "action_mask" in columns else {}
        lives = [self._lives[row] for row in rows]
        if all(isinstance(count, Integral) for count in lives):
            extras["lives"] = np.array(lives)
        starts = [row for episode in episodes for row in episode[:-1]]
        results = [row for episode in episodes for row in episode[1:]]
        infos = {key: values[results] for key, values in columns["infos"].items()}
        return Log(
            tree_map(lambda values: values[rows], columns["observation"]),
            tree_map(lambda values: values[starts], columns["action"]),
            columns["reward"][results],
            np.array([len(episode) - 1 for episode in episodes]),
            columns["mask"][[episode[-1] for episode in episodes]] == 0,
            closed=True,
            extras=extras,
            infos={key: np.nan_to_num(values) for key, values in infos.items() if not np.isnan(values).all()},
        )
