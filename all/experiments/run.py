import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from all.core import InputError
from all.core.saving import find
from all.core.settings import convert
from all.datasets import Dataset
from all.drivers.learner import Learner
from all.experiments.distilling.distill import Distilled, Distilling, distill
from all.experiments.evaluation import Evaluation
from all.experiments.evaluation.players import Player
from all.experiments.launch import configured
from all.experiments.offline.estimation import Estimation, estimate, read_for, seen_by
from all.experiments.offline.verdict import Estimate
from all.experiments.outcome import outcome
from all.experiments.process import torch_for_run
from all.experiments.reporting.curves import learning_curve, save_figure
from all.experiments.reporting.page import require_page, write_report
from all.experiments.reporting.watching import watch
from all.experiments.rule import collect_from
from all.experiments.starting import resume_run, start
from all.experiments.training.options import Callback, RunOptions
from all.presets.run_preset import RunPreset
from all.presets.run_settings import RunSettings
from all.serving.export import export
from all.serving.prediction import WITHOUT_ENVIRONMENT, load_learner
from all.serving.resizing import with_items
from all.storage.csv_files import read_table
from all.storage.delivery import override
from all.storage.files import read_json
from all.storage.folder import RunFolder
from all.storage.record import OBJECT_SETTINGS, read_record, restore_source


class Run:
    """A run's folder. `objects` are those that it could not record: `env`, `agent`, `model` and so on.

    `trust` lets someone else's run import the code that it names, now and from then on. `allow_changes` accepts a
    network, an environment factory or a dataset that has changed since the run began.

    Methods take the policy that the run delivers. `last` and `best` take the last one, or the best evaluated, instead.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, trust: bool = False, allow_changes: bool = False, **objects: Any
    ) -> None:
        self._folder, self._objects = RunFolder(path), {**objects, "trust": trust, "allow_changes": allow_changes}
        self.path: Path = self._folder.path
        known = ["agent", "env", *read_record(self._folder.config)["settings"], *OBJECT_SETTINGS]
        for name in objects.keys() - set(known):
            raise InputError(f"Run got {name}=..., which is no setting of this run")

    @property
    def config(self) -> dict[str, Any]:
        return read_record(self._folder.config)

    @property
    def summary(self) -> dict[str, Any]:
        return read_json(self._folder.summary)

    @property
    def episodes(self) -> list[dict[str, Any]]:
        """The rows of episodes.csv."""
        return read_table(self._folder.episodes)

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        """The rows of evaluations.csv."""
        return read_table(self._folder.evaluations)

    def evaluate(
        self,
        episodes: int | None = None,
        seed: int = 0,
        best: bool = False,
        device: Any = "cpu",
        opponents: str = "self",
        trust: bool = False,
        *,
        last: bool = False,
        sampled: bool = False,
        greedy: bool = False,
        env: Any = None,
        env_kwargs: Any = None,
        baseline: Any = None,
        vary: Any = None,
    ) -> Evaluation:
        """Evaluate the saved policy on new episodes of the run's evaluation environment. The folder is unchanged.

        `env_kwargs` override the run's own. A `baseline`, a scripted policy or another run, plays the same seeds. In a
        game, `opponents="random"` tests each player in turn against random legal moves.

        `vary` replaces the run's own ranges. There are 10 `episodes` by default, or 100 where anything varies.
        """
        player = self.player(best, device, trust, sampled, greedy, env, env_kwargs, for_evaluation=True, last=last)
        player = player if vary is None else player.varied(vary)
        rare_costs = self._rare_costs() if env is None and not env_kwargs else ()
        return player.evaluate(episodes, seed, opponents, baseline, trust or self._objects["trust"], rare_costs)

    def report(
        self,
        out: str | os.PathLike[str],
        baseline: Any = None,
        episodes: int | None = None,
        seed: int = 0,
        best: bool = False,
        *,
        last: bool = False,
        vary: Any = None,
    ) -> Path:
        """Write one HTML page: scores beside any `baseline`, curves, what the policy does, and the settings."""
        path, has_environment = require_page(out), self.config["env"] or self._objects.get("env")
        players, scores = [], None
        if has_environment or baseline or vary:
            player = self.player(best, for_evaluation=True, last=last)
            player, trust = player if vary is None else player.varied(vary), self._objects["trust"]
            opponents = getattr(player.preset.environment, "eval_opponents", "self")
            scores = player.evaluate(episodes, seed, opponents, baseline, trust, self._rare_costs())
            players = [player] if baseline is None else [player, player.rival(baseline, trust)]

        def with_log() -> tuple[RunPreset, Learner, Dataset]:
            given = {**WITHOUT_ENVIRONMENT, **self._objects}
            preset, learner = load_learner(self._folder, override(best, last), "cpu", given)
            return preset, learner, read_for(preset, "", preset.run.dataset, self.config["settings"]["columns"])

        write_report(path, self, override(best, last), players, scores, RunSettings(seed=seed).seed, with_log)
        return path

    def distill(
        self,
        out: str | os.PathLike[str],
        leaves: int = 16,
        episodes: int = 100,
        seed: int = 0,
        best: bool = False,
        *,
        last: bool = False,
        env: Any = None,
        env_kwargs: Any = None,
    ) -> Distilled:
        """Write a decision tree that acts as the policy does, as a Python rule, and score both on new episodes."""
        wanted = Distilling(leaves=leaves, episodes=episodes, seed=seed)
        player = self.player(best, env=env, env_kwargs=env_kwargs, last=last)
        longest = max((row["length"] for row in (self.episodes if self._folder.episodes.exists() else ())), default=0)
        return distill(player, out, wanted, longest, self._rare_costs() if env is None and not env_kwargs else ())

    def player(
        self,
        best: bool = False,
        device: Any = "cpu",
        trust: bool = False,
        sampled: bool = False,
        greedy: bool = False,
        env: Any = None,
        env_kwargs: Any = None,
        for_evaluation: bool = False,
        last: bool = False,
    ) -> Player:
        """The saved policy, with an environment to play in."""
        given = self._given(trust=trust) | (
            {}
            if env is None
            else {"env": env, "env_kwargs": None, "vary": None, "eval_env": None, "eval_env_kwargs": None}
        )
        preset, learner = load_learner(self._folder, override(best, last), device, given)
        _choose_acting(learner, sampled, greedy)
        player = Player(preset.in_simulator(), learner, restore_source(self.config, given))
        if for_evaluation:
            player = player.elsewhere(preset.run.eval_env, preset.run.eval_env_kwargs)
        player = player.elsewhere(None, env_kwargs)
        is_same = env is None and not env_kwargs and not (for_evaluation and preset.run.evaluates_elsewhere)
        return player if is_same else player.fitted()

    def plot(self, file: str | os.PathLike[str] | None = None) -> Any:
        """The learning curve, as a matplotlib figure. With `file` (.png, .svg or .pdf), it is saved there too."""
        config, episodes, evaluations = self.config, self.episodes, self.evaluations
        if not episodes and not evaluations:
            raise InputError(f"{self.path} has no finished episode to plot")
        figure = learning_curve(f"{config['name']} on {config['env'].rpartition(':')[2]}", episodes, evaluations)
        if file is not None:
            save_figure(figure, file)
        return figure

    def video(
        self,
        file: str | os.PathLike[str] | None = None,
        seed: int = 0,
        best: bool = False,
        max_steps: int = 2_000,
        *,
        last: bool = False,
    ) -> Path:
        """Record one episode as .mp4, .webm or .gif; by default as video.mp4 in the run's folder."""
        path = Path(file or self.path / "video.mp4").expanduser()
        watch(self.player(best, last=last), path, 1, seed, max_steps)
        return path

    def collect(
        self,
        steps: int,
        out: str | os.PathLike[str],
        noise: float = 0.0,
        seed: int = 0,
        best: bool = False,
        quiet: bool = False,
        *,
        last: bool = False,
    ) -> Dataset:
        """Record `steps` transitions as a new Minari dataset. `noise` is the probability of a random legal action."""
        return collect_from(self.player(best, last=last), steps, out, noise, seed, quiet)

    def estimate(
        self,
        dataset: str | os.PathLike[str] | Dataset,
        columns: str | os.PathLike[str] | None = None,
        updates: int | None = None,
        discount_factor: float | None = None,
        seed: int = 0,
        best: bool = False,
        quiet: bool = False,
        *,
        last: bool = False,
    ) -> Estimate:
        """The saved policy's value, by fitted Q evaluation on logged data. It builds no environment."""
        wanted, seed = Estimation(updates=updates, discount_factor=discount_factor), RunSettings(seed=seed).seed
        preset, learner = load_learner(
            self._folder, override(best, last), "cpu", {**WITHOUT_ENVIRONMENT, **self._objects}
        )
        data = read_for(preset, self.config["env"], dataset, columns)
        with torch_for_run(preset.run.threads, seed):
            return estimate(preset, learner, data, wanted, seed, quiet, seen_by(self._folder.seen, preset, self.config))

    def export(
        self,
        out: str | os.PathLike[str],
        best: bool = False,
        trust: bool = False,
        by_name: bool = False,
        *,
        last: bool = False,
        sampled: bool = False,
        greedy: bool = False,
        outputs: Sequence[str] = (),
        items: int | None = None,
    ) -> Path:
        """Write the policy as .onnx, .pt2, or .c with its header, to run without this library or an environment.

        With `by_name`, a policy that learned from a table has an input or an output for each column. `outputs` may add
        `values` and `probabilities`. `items` is how many the file takes, if not as many as in training.
        """
        path = Path(out).expanduser()
        preset, learner = load_learner(
            self._folder, override(best, last), "cpu", {**WITHOUT_ENVIRONMENT, **self._given(trust=trust)}
        )
        _choose_acting(learner, sampled, greedy)
        outputs = convert("outputs", tuple[str, ...], outputs)
        export(*with_items(preset, learner, items), self.config.get("masked", False), path, by_name, outputs)
        return path

    def resume(
        self,
        steps: int | None = None,
        device: str | None = None,
        trust: bool = False,
        allow_changes: bool = False,
        **options: Any,
    ) -> "Run":
        """Continue from the checkpoint, exactly. `steps` is a new total, to which automatic schedules stretch.

        `options` are `quiet`, `max_time` and the callbacks of `train`.
        """
        given, run_options = self._given(trust=trust, allow_changes=allow_changes), RunOptions(**options)
        resume_run(self._folder, given, run_options, steps, device)
        _tell_outcome(self._folder, run_options)
        return self

    def _rare_costs(self) -> list[str]:
        return self.summary.get("rare_costs", []) if self._folder.summary.exists() else []

    def _given(self, **permissions: bool) -> dict[str, Any]:
        return self._objects | {name: True for name, granted in permissions.items() if granted}

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def _choose_acting(learner: Learner, sampled: bool, greedy: bool) -> None:
    if sampled and greedy:
        raise InputError("--sampled and --greedy contradict each other")
    if sampled or greedy:
        for each in find(learner, Learner):  # type: ignore[type-abstract]
            each.acts_by_sampling = sampled


def train(
    agent: Any,
    env: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    trust: bool = False,
    allow_changes: bool = False,
    quiet: bool = False,
    max_time: float | None = None,
    on_episode: Callback | None = None,
    on_evaluation: Callback | None = None,
    on_checkpoint: Callback | None = None,
    **settings: Any,
) -> Run:
    """Do what `all train` does. Every flag is a keyword: `train("ppo", "CartPole-v1", steps=100_000, lr=3e-4)`.

    `agent` is a name, a preset, or a subclass of `ReplayAgent` or `RolloutAgent`. `env` is a name, a factory, one
    Gymnasium environment, or a Gymnasium vector environment. Each callback gets a dictionary, and may return `False` to
    save and stop.
    """
    options = RunOptions(quiet, max_time, on_episode, on_evaluation, on_checkpoint)
    builder = configured(agent, env, preset, config, settings, trust)
    folder, objects = start(builder, out, resume, options, allow_changes)
    _tell_outcome(folder, options)
    return Run(folder.path, **objects)


def _tell_outcome(folder: RunFolder, options: RunOptions) -> None:
    if not options.quiet and (text := outcome(folder)):
        print(text, file=sys.stderr)
