"""A policy with the environment that it plays in: a trained one, or a scripted one (a rule)."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from all.core import InputError
from all.core.devices import running_on
from all.core.random import derive_seed
from all.core.settings import convert
from all.datasets import Dataset
from all.environments.settings import EnvironmentSettings, GameSettings
from all.environments.source import Source
from all.experiments.baseline import compare_on_same_seeds
from all.experiments.evaluation import Evaluation, evaluate, evaluation_environment
from all.experiments.offline.collecting import Collection, collect
from all.experiments.process import torch_for_run
from all.policies.rule import RulePolicy
from all.presets.bodies import BodySettings
from all.presets.run_builder import RunBuilder
from all.presets.run_preset import RunPreset
from all.presets.run_settings import RunSettings
from all.serving.prediction import WITHOUT_ENVIRONMENT, load_learner
from all.storage.folder import RunFolder


class Player(NamedTuple):
    preset: RunPreset
    agent: Any
    source: Source

    def elsewhere(self, env: Any, env_kwargs: Any) -> "Player":
        """`env_kwargs` override the current ones, which are dropped if `env` is given."""
        kwargs = EnvironmentSettings(env_kwargs=env_kwargs).env_kwargs
        return Player(self.preset.in_another(env, kwargs), self.agent, self.source if env is None else Source(env))

    def evaluate(
        self, episodes: int, seed: int, opponents: str = "self", baseline: Any = None, trust: bool = False
    ) -> Evaluation:
        preset, episodes, seed = self.preset, convert("episodes", int, episodes), RunSettings(seed=seed).seed
        is_game = isinstance(preset.environment, GameSettings)
        if episodes < 1:
            raise InputError(f"--episodes must be at least 1, not {episodes}")
        if GameSettings(opponents=opponents).opponents != "self" and not is_game:  # type: ignore[arg-type]
            raise InputError(f"--opponents needs a game of several players, and {self.source.name} is not one")
        if baseline is not None and is_game:
            raise InputError("--baseline compares single policies; in a game, use --opponents random")
        other = None if baseline is None else self._rival(baseline, trust)
        with (
            running_on(preset.run.device),
            torch_for_run(preset.run.threads, seed),
            closing(evaluation_environment(self.source, preset, episodes, opponents)) as environment,
        ):

            def play(player: Player) -> Callable[[int, int], Evaluation]:
                player.preset.require_fit(environment)
                limit = preset.run.longest_episode
                return lambda n, seed: evaluate(
                    player.agent, player.preset.wrap, environment, n, seed, limit, preset=preset
                )

            if other is None:
                return play(self)(episodes, derive_seed(seed))
            return compare_on_same_seeds(play(self), play(other), episodes, environment.num_envs, seed)

    def collect(
        self, steps: int, out: str | os.PathLike[str], noise: float = 0.0, seed: int = 0, quiet: bool = False
    ) -> Dataset:
        wanted, seed = Collection(steps=steps, noise=noise), RunSettings(seed=seed).seed
        if isinstance(self.preset.environment, GameSettings):
            raise InputError("a dataset holds the episodes of one agent, so a game cannot be collected")
        return collect(self.preset, self.agent, self.source, Path(out).expanduser(), wanted, seed, quiet)

    def _rival(self, baseline: Any, trust: bool) -> "Player":
        if is_rule(baseline):
            return _following(baseline, self.preset, self.source)
        folder = RunFolder(baseline if isinstance(baseline, (str, os.PathLike)) else baseline.path)
        return Player(*load_learner(folder, False, "cpu", {**WITHOUT_ENVIRONMENT, "trust": trust}), self.source)


class Rule:
    """A scripted policy in an environment: a function from one observation to one action, or its `file.py:name`.
    `settings` are the environment's, such as `env_kwargs`, and `cost` or `log_info` to measure."""

    def __init__(self, rule: Any, env: Any, **settings: Any) -> None:
        if env is None:
            raise InputError("a rule needs an environment to play in: give it --env")
        builder = RunBuilder("ppo").env(env).hyperparameters(**{"device": "cpu", **settings})
        preset = builder.build()
        if builder.source and builder.source.game:
            raise InputError(f"a rule plays alone, and {builder.source.name} is a game of several players")
        self.player = _following(rule, preset, builder.source)

    def evaluate(self, episodes: int = 10, seed: int = 0, baseline: Any = None, trust: bool = False) -> Evaluation:
        """Play new episodes. With a `baseline`, which is a rule or a run's folder, both play the same seeds."""
        return self.player.evaluate(episodes, seed, baseline=baseline, trust=trust)

    def collect(
        self, steps: int, out: str | os.PathLike[str], noise: float = 0.0, seed: int = 0, quiet: bool = False
    ) -> Dataset:
        """Record `steps` transitions as a new Minari dataset. `noise` is the probability of a random legal action."""
        return self.player.collect(steps, out, noise, seed, quiet)


def is_rule(given: Any) -> bool:
    """Whether `given` is a scripted policy, rather than a run."""
    if not isinstance(given, str):
        return callable(given)
    return ":" in given and given.rpartition(":")[2].replace(".", "_").isidentifier() and not os.path.isdir(given)


def _following(rule: Any, preset: RunPreset, source: Any) -> Player:
    policy = RulePolicy(rule, preset.observation_space, preset.action_space, preset.offsets)
    bare = replace(preset, name=policy.name, bodies=BodySettings(), frame_space=preset.observation_space)
    return Player(bare, policy, source)
