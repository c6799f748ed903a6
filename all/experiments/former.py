"""The experiment functions of autonomous-learning-library 0.9, over our own loop and run folders."""

import os
import sys
import time
from dataclasses import replace
from typing import Any

from all.agents.lone import OneAtATime
from all.core.random import new_seed
from all.environments import GymEnvironment
from all.experiments.analysis.figures import draw, panels_of
from all.experiments.interaction import Interaction
from all.experiments.launch import start
from all.experiments.run import Run
from all.experiments.training import Sitting
from all.presets.run_builder import RunBuilder


def run_experiment(
    agents: Any,
    envs: Any,
    frames: int,
    logdir: str | os.PathLike[str] = "runs",
    quiet: bool = False,
    render: bool = False,
    save_freq: float = 100,
    test_episodes: int = 100,
    verbose: bool = True,
) -> list[Run]:
    """Train each preset in each environment for `frames` steps, and test it. Either may be one, or a list.

    Each run draws its seed from torch's generator. `save_freq` and `verbose` change nothing: checkpoints and losses are
    cheap enough to be always written.
    """
    runs = []
    for env in envs if isinstance(envs, (list, tuple)) else [envs]:
        for agent in agents if isinstance(agents, (list, tuple)) else [agents]:
            builder = RunBuilder.of(agent).env(env)
            settings = {"seed": new_seed(), "eval_every": 0, **builder.settings}
            if render:
                settings["env_kwargs"] = {**(settings.get("env_kwargs") or {}), "render_mode": "human"}
            builder = replace(builder, settings={**settings, "steps": frames, "eval_episodes": test_episodes})
            folder, objects = start(builder, None, False, Sitting(quiet), root=logdir)
            runs.append(Run(folder.path, **objects))
    return runs


def watch(agent: Any, env: GymEnvironment, fps: float = 60, n_episodes: int = sys.maxsize) -> None:
    """Play, and print each return. An environment built with `render_mode="human"` shows itself."""
    env.reset()
    interaction = Interaction(OneAtATime(lambda: agent), lambda inner: inner, env.batch)
    while n_episodes > 0:
        for episode in interaction.step():
            print("returns:", episode.score)
            n_episodes -= 1
        time.sleep(1 / fps)


def plot_returns_100(runs_dir: str | os.PathLike[str], timesteps: int = -1) -> Any:
    """Show what `all plot` draws, up to `timesteps` if that is above 0. Gives the figure."""
    from matplotlib import pyplot

    figure = draw(*panels_of(runs_dir, "steps", "auto"), pyplot.figure)
    if timesteps > 0:
        for axes in figure.axes:
            if axes.get_xlabel() == "Steps":
                axes.set_xlim(0, timesteps)
    pyplot.show()
    return figure
