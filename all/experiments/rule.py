"""A scripted policy in an environment, to score or to record."""

import os
from pathlib import Path
from typing import Any

from all.core import InputError
from all.core.errors import choose
from all.core.settings import flag
from all.datasets import Dataset
from all.environments.settings import GameSettings
from all.experiments.evaluation import Evaluation
from all.experiments.evaluation.players import Player, rule_player
from all.experiments.offline.collecting import Collection, collect
from all.presets.run_builder import RunBuilder
from all.presets.run_settings import RunSettings

_OTHER_SETTINGS = ("cost", "cost_limit", "log_info", "eval_max_steps")


class Rule:
    """A scripted policy in an environment: a function from one observation to one action, a class, an object with
    `__call__` or `predict`, or the `file.py:name` of one. `settings` are the environment's, as in training, and `cost`,
    `cost_limit` or `log_info` to measure."""

    def __init__(self, rule: Any, env: Any, **settings: Any) -> None:
        if env is None:
            raise InputError("a rule needs an environment to play in: give it --env")
        builder = RunBuilder("ppo").env(env).hyperparameters(**{**settings, "device": "cpu"})
        source = builder.source
        assert source
        if source.game:
            raise InputError(f"a rule plays alone, and {source.name} is a game of several players")
        known = [flag(name) for name in (*source.settings_type.types(), *_OTHER_SETTINGS)]
        for name in settings:
            choose("setting of a rule", flag(name), known)
        self.player = rule_player(rule, builder.build(), source)

    def evaluate(
        self, episodes: int | None = None, seed: int = 0, baseline: Any = None, trust: bool = False
    ) -> Evaluation:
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
