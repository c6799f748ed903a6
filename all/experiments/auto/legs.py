"""One leg of the race: a candidate trains up to a step, as an ordinary run, and is then scored."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from all.core import InputError, Interrupted
from all.core.devices import running_on
from all.core.errors import Diverged
from all.core.random import derive_seed
from all.environments.habits import TRIED_STEPS
from all.experiments.auto.probe import NOTHING_FOUND, Findings
from all.experiments.evaluation.players import Player
from all.experiments.evaluation.playing import MOST_ENVIRONMENTS
from all.experiments.evaluation.scores import Evaluation
from all.experiments.evaluation.testbed import Plan, Testbed
from all.experiments.evaluation.validation import greedy_or_sampled
from all.experiments.inheritance import inherited_settings
from all.experiments.launch import resume_run, start
from all.experiments.process import torch_for_run
from all.experiments.reporting.journal import LATEST_RETURNS, evaluation_row
from all.experiments.stopping import StopSignals
from all.experiments.training.options import RunOptions
from all.experiments.training.selection import CHOOSING_SEED
from all.experiments.training.stop import Abandoned, Stop, Timer
from all.presets.run_builder import RunBuilder
from all.presets.run_settings import RunSettings
from all.serving.prediction import learner_to_score
from all.storage.csv_files import last_rows
from all.storage.files import read_json, write_atomically, write_tree
from all.storage.folder import RunFolder
from all.storage.policy_file import policy_of, read_trained_range
from all.storage.record import OBJECT_SETTINGS, read_record, require_trust, restore_preset

MOST_EPISODES, PIECE = 400, 250  # where no episode ends, policies are scored on pieces of so many steps


class Candidate(NamedTuple):
    """`start` names the trial whose last policy it starts from."""

    agent: str
    settings: dict[str, Any]
    start: str = ""

    @property
    def kind(self) -> str:
        return "evolution" if "evolve" in self.settings else self.agent

    def varied(self, **settings: Any) -> "Candidate":
        return self._replace(settings=self.settings | settings)


class Leg(NamedTuple):
    """`trial` names the run's folder. Scoring may take about `allowance` steps."""

    trial: str
    candidate: Candidate
    steps: int
    allowance: int

    @property
    def key(self) -> str:
        return f"{self.trial} {self.steps} {self.allowance}"


class Result(NamedTuple):
    """`row` is the evaluation, and without one `failure` says why the candidate is out. It had `trained` for so many
    steps in all, and scoring took `scored`."""

    row: dict[str, Any] | None
    trained: int = 0
    scored: int = 0
    failure: str = ""
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0

    @property
    def evaluation(self) -> Evaluation:
        assert self.row
        return Evaluation.from_dict(self.row)


@dataclass
class Trials:
    """The candidates' runs, in a folder of the run at `root`. `request` is what the user asked for."""

    request: RunBuilder
    root: Path
    options: RunOptions
    measured: dict[str, Any]
    findings: Findings = NOTHING_FOUND

    def folder(self, leg: Leg) -> RunFolder:
        return RunFolder(RunFolder(self.root).trials / leg.trial)

    def policy(self, leg: Leg) -> Path:
        return self.folder(leg).path / f"policy-{leg.steps}.safetensors"

    def run(self, leg: Leg, seconds: float | None) -> Result | None:
        """`None` if it was stopped, by a signal, a callback or after `seconds`. Running it again goes on from there."""
        began = time.monotonic()
        with _collected_warnings() as warnings:
            try:
                if not (self.policy(leg).exists() or self._train(leg, seconds)):
                    return None
                result = self.score(leg, seconds and max(seconds - (time.monotonic() - began), 1e-3))
            except Abandoned:
                return None
            except (Diverged, InputError) as error:
                if isinstance(error, InputError) and self.folder(leg).config.exists():
                    raise  # not the candidate's settings, but the simulator or the teacher
                result = Result(None, leg.steps if isinstance(error, Diverged) else 0, failure=str(error))
        return result._replace(warnings=tuple(warnings), seconds=round(time.monotonic() - began, 3))

    def score(self, leg: Leg, seconds: float | None = None) -> Result:
        """Every leg plays the same episodes. Its policy file records whether it does better by sampling."""
        player, file = self.player(leg), self.policy(leg)
        was_sampled = player.agent.acts_by_sampling
        recent = [float(row[2]) for row in last_rows(self.folder(leg).episodes, LATEST_RETURNS)]
        plan, seed = self.plan(leg, player, leg.allowance), derive_seed(self.seed, CHOOSING_SEED)
        with self.testbed(player, seconds) as (testbed, is_out_of_time):

            def scored() -> Evaluation:
                return testbed.play(player.preset, player.agent, plan, seed, is_out_of_time, self.rare_costs(leg))

            evaluation = greedy_or_sampled(player, scored, recent, plan)
            steps = testbed.steps
        if evaluation.sampled or was_sampled:
            player.agent.steps = leg.steps  # so that it goes on exploring as it did here
            write_tree(file, policy_of(player.agent, read_trained_range(file)))
        n_envs = player.preset.environment.n_envs
        if leg.steps < leg.candidate.settings["schedule_steps"]:  # to go on, it replays its open episodes
            steps += n_envs * max(evaluation.lengths)
        return Result(evaluation_row(leg.steps, evaluation), leg.steps + n_envs + TRIED_STEPS, steps)

    def player(self, leg: Leg) -> Player:
        assert self.request.source
        require_trust(self.folder(leg).config, self._objects)
        preset = restore_preset(read_record(self.folder(leg).config), self._objects)
        player = Player(preset, learner_to_score(preset, self.policy(leg)), self.request.source)
        player = player.elsewhere(preset.run.eval_env, preset.run.eval_env_kwargs)
        return player.fitted() if preset.run.evaluates_elsewhere else player

    def plan(self, leg: Leg, player: Player, allowance: int) -> Plan:
        """As many episodes as fit, if all are as long as the longest of random play, or of the latest in training."""
        run, trial_steps = player.preset.run, min(allowance // 10, 1_000)
        lengths = [int(row[3]) for row in last_rows(self.folder(leg).episodes, LATEST_RETURNS)]
        limit = player.preset.environment.max_episode_steps or player.source.time_limit or 0
        if not lengths and not 0 < limit <= allowance:
            piece = run.eval_max_steps or PIECE
            return Plan(_in_whole_batches(allowance // piece), piece, True, trial_steps)
        episodes = _in_whole_batches(allowance // max(*lengths or [limit], self.findings.length or 1))
        longest = run.eval_max_steps or max(limit, 5 * max(lengths, default=0), min(allowance, run.longest_episode))
        return Plan(episodes, longest, trial_steps=trial_steps, warns=False)

    @contextmanager
    def testbed(self, player: Player, seconds: float | None = None) -> Iterator[tuple[Testbed, Timer]]:
        """With a function for evaluations to call, which raises `Abandoned` after `seconds`."""
        run = player.preset.run
        with (
            StopSignals() as signals,
            running_on(run.device),
            torch_for_run(run.threads, self.seed),
            closing(Testbed(player.source, player.preset, self.seed)) as testbed,
        ):
            if run.eval_env is None:
                testbed.seeding = testbed.seeding or self.findings.seeding
            try:
                yield testbed, Stop(signals, seconds).timer(step=-1)
            except Abandoned:
                if signals.received:
                    raise Interrupted(signals.received, "") from None
                raise

    def rare_costs(self, leg: Leg) -> list[str]:
        return read_json(self.folder(leg).summary).get("rare_costs", [])

    def settings(self, leg: Leg) -> dict[str, Any]:
        """Those that `auto` adds to the user's."""
        settings = {**leg.candidate.settings, "steps": leg.steps}
        return {name: value for name, value in settings.items() if name not in self.given}

    def as_far_as_it_came(self, leg: Leg) -> Leg | None:
        """Of a leg that was stopped."""
        if not self.folder(leg).summary.exists():
            return None
        leg = leg._replace(steps=read_json(self.folder(leg).summary)["steps"])
        self._keep_policy(leg)
        return leg

    @property
    def seed(self) -> int:
        return RunSettings.pick(self.request.settings).seed

    @property
    def given(self) -> dict[str, Any]:
        """The user's settings, but for those that apply to the whole."""
        own = ("steps", "time", "eval_every", "eval_episodes", "deliver")
        return {name: value for name, value in self.request.settings.items() if name not in own}

    @property
    def _objects(self) -> dict[str, Any]:
        objects = {name: value for name, value in self.given.items() if name in OBJECT_SETTINGS}
        return {**objects, "env": self.request.source}

    def _train(self, leg: Leg, seconds: float | None) -> bool:
        folder, options = self.folder(leg), replace(self.options, max_time=seconds, trial_of=self.root)
        if folder.config.exists():
            resume_run(folder, {**self._objects, "allow_changes": True}, options, steps=leg.steps)
        else:
            chosen = self.settings(leg)
            at_every_leg: list[str] = ["schedule_steps", "compile"]
            fixed = {name: chosen.pop(name) for name in at_every_leg if name in chosen}
            builder = replace(
                self.request, agent=leg.candidate.agent, is_auto=False, chosen={**chosen, "eval_every": 0}
            )
            if leg.candidate.start:
                fixed["init"] = init = str(folder.path.with_name(leg.candidate.start))
                builder = replace(builder, defaults=inherited_settings(init, leg.candidate.agent, self._objects))
            start(replace(builder, settings=self.given | self.measured | fixed), folder.path, False, options)
        if is_finished := read_json(folder.summary)["finished"]:
            self._keep_policy(leg)
        return is_finished

    def _keep_policy(self, leg: Leg) -> None:
        write_atomically(self.policy(leg), self.folder(leg).policy.read_bytes())


def _in_whole_batches(episodes: int) -> int:
    """All copies play, however few of their episodes count."""
    return min(episodes - episodes % MOST_ENVIRONMENTS or max(episodes, 1), MOST_EPISODES)


class _Collector(logging.Filter):
    def __init__(self) -> None:
        self.messages: list[str] = []

    def filter(self, record: logging.LogRecord) -> bool:
        self.messages.append(record.getMessage())
        return False


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Every candidate would give the same ones."""
    logger = logging.getLogger("all")
    logger.addFilter(collector := _Collector())
    try:
        yield collector.messages
    finally:
        logger.removeFilter(collector)
