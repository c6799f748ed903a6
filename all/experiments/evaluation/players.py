"""A policy with the environment that it plays in: a trained one, or a scripted one (a rule)."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from all.core import InputError
from all.core.devices import running_on
from all.core.random import derive_seed
from all.core.settings import convert
from all.environments.settings import EnvironmentSettings, GameSettings
from all.environments.source import Source
from all.experiments.evaluation.comparison import compare_on_same_seeds
from all.experiments.evaluation.playing import evaluate, evaluation_environment
from all.experiments.evaluation.scores import Evaluation
from all.experiments.process import torch_for_run
from all.policies.rule import RulePolicy
from all.presets.bodies import BodySettings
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
        other = None if baseline is None else self._baseline(baseline, trust)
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

    def _baseline(self, baseline: Any, trust: bool) -> "Player":
        if is_rule(baseline):
            return rule_player(baseline, self.preset, self.source)
        folder = RunFolder(baseline if isinstance(baseline, (str, os.PathLike)) else baseline.path)
        return Player(*load_learner(folder, False, "cpu", {**WITHOUT_ENVIRONMENT, "trust": trust}), self.source)


def is_rule(given: Any) -> bool:
    """Whether `given` is a scripted policy, rather than a run."""
    if not isinstance(given, str):
        return callable(given)
    return ":" in given and given.rpartition(":")[2].replace(".", "_").isidentifier() and not os.path.isdir(given)


def rule_player(rule: Any, preset: RunPreset, source: Any) -> Player:
    policy = RulePolicy(rule, preset.observation_space, preset.action_space, preset.offsets)
    bare = replace(preset, name=policy.name, bodies=BodySettings(), frame_space=preset.observation_space)
    return Player(bare, policy, source)
