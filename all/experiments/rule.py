"""A scripted policy in an environment, to score or to record."""

import os
from pathlib import Path
from typing import Any

from all.core import InputError
from all.datasets import Dataset
from all.environments.settings import GameSettings
from all.experiments.evaluation import Evaluation
from all.experiments.evaluation.players import Player, rule_player
from all.experiments.offline.collecting import Collection, collect
from all.presets.run_builder import RunBuilder
from all.presets.run_settings import RunSettings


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
        self.player = rule_player(rule, preset, builder.source)

    def evaluate(self, episodes: int = 10, seed: int = 0, baseline: Any = None, trust: bool = False) -> Evaluation:
        """Play new episodes. With a `baseline`, which is a rule or a run's folder, both play the same seeds."""
        return self.player.evaluate(episodes, seed, baseline=baseline, trust=trust)

    def collect(
        self, steps: int, out: str | os.PathLike[str], noise: float = 0.0, seed: int = 0, quiet: bool = False
    ) -> Dataset:
        """Record `steps` transitions as a new Minari dataset. `noise` is the probability of a random legal action."""
        return collect_from(self.player, steps, out, noise, seed, quiet)


def collect_from(
    player: Player, steps: int, out: str | os.PathLike[str], noise: float = 0.0, seed: int = 0, quiet: bool = False
) -> Dataset:
    wanted, seed = Collection(steps=steps, noise=noise), RunSettings(seed=seed).seed
    if isinstance(player.preset.environment, GameSettings):
        raise InputError("a dataset holds the episodes of one agent, so a game cannot be collected")
    return collect(*player, Path(out).expanduser(), wanted, seed, quiet)
