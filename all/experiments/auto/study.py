"""A run of `auto`: it probes, races, and delivers the best policy so far as an ordinary run's folder."""

import itertools
import logging
import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from typing import Any, NoReturn

import torch

from all.core import InputError, Interrupted, RunError
from all.core.errors import SimulatorFault
from all.core.threads import usable_cores
from all.experiments.auto.delivery import deliver, verdict
from all.experiments.auto.explanation import explanation, progress_line
from all.experiments.auto.lanes import Lane, Scored, with_branches
from all.experiments.auto.ledger import Ledger, request_in
from all.experiments.auto.legs import Leg, Result, Trials
from all.experiments.auto.opening import Entrants, entrants, measured
from all.experiments.auto.pool import Pool
from all.experiments.auto.probe import NOTHING_FOUND, Findings, probe
from all.experiments.auto.race import GROWTH, Budget, Race
from all.experiments.launch import PathLike, objects_of, require_same_code, require_unchanged
from all.experiments.process import torch_for_run
from all.experiments.stopping import StopSignals
from all.experiments.training.callbacks import Callbacks, Curriculum
from all.experiments.training.checkpoints import resume_advice
from all.experiments.training.options import RunOptions
from all.experiments.training.stop import Stop
from all.parts.task import has_pictures
from all.presets.run_builder import RunBuilder
from all.presets.run_settings import TRAINING_SHARE, RunSettings
from all.storage.delivery import limit_warnings
from all.storage.files import writing_to
from all.storage.fingerprints import computations, identities
from all.storage.folder import RunFolder
from all.storage.record import (
    describe,
    given_settings,
    read_record,
    require_trust,
    restore_preset,
    restore_source,
    warn_of_traps,
    write_record,
)

_log = logging.getLogger("all")


def start(
    builder: RunBuilder, out: PathLike | None, resume: bool, options: RunOptions, allow_changes: bool
) -> tuple[RunFolder, dict[str, Any]]:
    if resume and out is None:
        raise InputError("--resume needs --out, the folder to continue")
    folder = None if out is None else RunFolder(out)
    is_continued = resume and folder is not None and (folder.config.exists() or request_in(folder).config.exists())
    if folder and not is_continued:
        folder.require_vacant()
    field = entrants(builder)
    assert builder.source
    given = objects_of(field.request, field.preset)
    record = describe(field.request, field.preset)
    folder = folder or RunFolder.new(builder.title, builder.source.name)
    with folder.locked(options.lock_patience):
        if is_continued:
            require_resumable(field, folder)
            record = read_record(request_in(folder).config)
            require_same_code(record, field.preset, given, allow_changes)
        else:
            folder.require_vacant()
            warn_of_traps(record)
            record |= {"identities": identities(given), "computations": computations(field.preset)}
        Study(field, folder, record, options, is_own=True).run()
    del given["agent"]  # the winner's record names its own
    return folder, given


def resume(folder: RunFolder, given: dict[str, Any], options: RunOptions, **changes: Any) -> None:
    with folder.locked(options.lock_patience):
        file = request_in(folder).config
        record, is_own = read_record(file), require_trust(file, given)
        preset, source = restore_preset(record, given), restore_source(record, given)
        require_same_code(record, preset, {**preset.hyperparameters, "env": source}, given.get("allow_changes", False))
        settings = {name: preset.hyperparameters[name] for name in given_settings(record)}
        settings |= {"device": changes["device"]} if "device" in changes else {}
        builder = RunBuilder("ppo", record["preset"], settings, record["name"], source, is_auto=True)
        field = entrants(replace(builder, defaults=_inherited(record), env_label=record.get("env_label")))
        Study(field, folder, record, options, is_own).run(changes.get("steps"))


def require_resumable(field: Entrants, folder: RunFolder) -> None:
    if (file := request_in(folder).config).exists():
        require_unchanged(read_record(file), describe(field.request, field.preset), field.request.settings, folder)
    elif folder.config.exists():
        raise InputError(resume_advice(f"{folder.path} holds one agent's run, and no race", folder.path))
    else:
        folder.require_vacant()


def _inherited(record: dict[str, Any]) -> dict[str, Any]:
    return {name: record["settings"][name] for name, source in record["sources"].items() if source == "earlier run"}


class Study:
    """The race depends only on its legs' results, which the ledger keeps. So resuming goes through it again, and runs
    only what is missing."""

    def __init__(
        self, field: Entrants, folder: RunFolder, record: dict[str, Any], options: RunOptions, is_own: bool
    ) -> None:
        self._field, self._folder, self._record, self._options, self._is_own = field, folder, record, options, is_own
        self._budget, self._ledger = Budget.of(field), Ledger(folder)
        quiet = RunOptions(quiet=True, on_episode=options.on_episode, on_checkpoint=options.on_checkpoint)
        self._trials = Trials(field.request, folder.path, quiet, measured(field.preset))
        self._delivered: Scored | None = None
        self._lanes: list[Lane] = []
        self._warned: set[str] = set()

    def run(self, steps: int | None = None) -> None:
        """`steps` is a new total."""
        ledger, folder = self._ledger, self._folder
        ledger.extend(steps, self._budget.steps)
        if ledger.is_finished and folder.summary.exists():
            return
        advice = resume_advice("What has been learned is saved", folder.path)
        with ExitStack() as resources:
            self._stop = Stop(resources.enter_context(StopSignals()), self._options.max_time)
            self._callbacks = Callbacks(self._options, None, Curriculum(None), self._stop)  # type: ignore[arg-type]
            self._pool = Pool(self._trials, self._field.preset.environment, self._cores())
            with writing_to(folder.trials):
                folder.trials.mkdir(exist_ok=True)
                write_record(request_in(folder).config, self._record, self._is_own)
                if not folder.config.exists():
                    write_record(folder.config, self._record, self._is_own)
            try:
                finished = self._race()
            except Interrupted as stop:
                self._stop.signals.received, finished = stop.signal_number, False
            finally:
                self._pool.close()
                ledger.save()
                self._deliver_any()
            if self._stop.signals.received and not finished:
                raise Interrupted(self._stop.signals.received, advice)
            if not finished:
                self._say(f"Stopped. {advice}")

    def _race(self) -> bool:
        """Gives whether it has finished."""
        ledger, source = self._ledger, self._field.request.source
        assert source
        self._say(f"Studying {source.name} for {self._budget} in {self._folder.path}")
        for note in self._field.preset.notes:
            self._say(note)
        if (findings := self._findings()) is None:
            return False
        self._trials.findings = findings
        race = Race(self._field, findings, self._budget)
        self._lanes = race.lanes
        if not ledger.winner:
            if not self._drive(race, race.lanes, self._seconds_left) and self._seconds_left() > 0:
                return False
            self._pool.close()
            playoff = race.playoff(ledger.results, ledger.spent, self._trials.as_far_as_it_came)
            if not self._drive(race, [playoff]):
                return False
            ledger.crown(playoff.champion or self._fail())
        for total in ledger.totals[ledger.totals_done :]:
            assert ledger.winner
            lane = race.carry_on(ledger.winner, total - ledger.spent, ledger.legs.values())
            if not self._drive(race, [lane]):
                return False
            ledger.crown(lane.champion, is_extension=True)
        self._conclude(race, findings)
        return True

    def _findings(self) -> Findings | None:
        if self._ledger.findings is None:
            preset, source, stop = self._field.preset, self._field.request.source, self._stop
            assert source
            # With steps to count, the clock changes nothing. Without, a very slow simulator must leave time to learn.
            end = time.monotonic() + (math.inf if self._budget.steps else self._budget.seconds / 10)
            stop.signals.watch_simulators(stop.deadline)
            found = NOTHING_FOUND
            with torch_for_run(1, preset.run.seed), suppress(SimulatorFault):  # if it is rare, training can get past it
                found = probe(preset, source, self._budget.probe, lambda: stop.is_due(0) or time.monotonic() > end)
            if stop.signals.received:
                return None
            self._ledger.findings = asdict(replace(found, steps=found.steps + source.sizing_steps))
            self._ledger.save()
        return Findings(**self._ledger.findings)

    def _drive(self, race: Race, lanes: Sequence[Lane], seconds_left: Callable[[], float] = lambda: math.inf) -> bool:
        """Run the lanes side by side. Gives whether all have ended."""
        ledger, pool = self._ledger, self._pool
        for ran in itertools.count():
            for lane in with_branches(lanes):
                while lane.heat and all(leg.key in ledger.results for leg in lane.heat):
                    lane.advance([ledger.results[leg.key] for leg in lane.heat])
            leader = race.leader(with_branches(lanes), ledger.results)
            if leader and not (self._delivered and self._delivered.leg == leader.leg):
                self._deliver(leader)
            running = pool.running
            waiting = [
                (self._turn(lane, leg, leader), leg)
                for lane in with_branches(lanes)
                for leg in lane.heat
                if leg.key not in ledger.results and leg not in running
            ]
            if not (waiting or running):
                return True
            seconds = min(seconds_left(), max(self._stop.deadline - time.monotonic(), 1e-3))
            if seconds <= 0 or self._stop.is_due(ran):
                return False
            limit = None if seconds == math.inf else seconds
            if not waiting or len(running) == pool.size:
                finished = pool.finished()
            else:
                leg = min(waiting, key=lambda each: each[0])[1]
                if len(running) + len(waiting) > 1 and pool.open():
                    pool.submit(leg, limit)
                    continue
                finished = [(leg, self._trials.run(leg, limit))]
            for leg, result in finished:
                if result is None:
                    return False
                self._note(leg, result)
        raise AssertionError

    def _turn(self, lane: Lane, leg: Leg, leader: Scored | None) -> tuple[int, float, int]:
        """No lane takes every core, quick legs go first, and a lane that is behind runs a heat behind too."""
        is_behind = bool(leader and lane.champion and lane.champion.leg.trial != leader.leg.trial)
        seconds = self._ledger.expected_seconds(leg) * (GROWTH if is_behind else 1)
        return sum(each in self._pool.running for each in lane.heat), seconds, leg.steps

    def _note(self, leg: Leg, result: Result) -> None:
        is_new = not any((each.trial, each.steps) == (leg.trial, leg.steps) for each in self._ledger.legs.values())
        self._ledger.add(leg, result)
        for warning in result.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                _log.warning("%s", warning)
        if is_new:
            self._say(progress_line(leg, result))
            if result.row:
                self._callbacks.on_evaluation({**result.row, "step": self._ledger.spent, "trial": leg.trial})

    def _deliver_any(self) -> None:
        """Before any policy is scored, the best so far is one that is still learning."""
        if not self._delivered and not self._ledger.winner:
            legs = (self._trials.as_far_as_it_came(leg) for lane in self._lanes for leg in lane.heat)
            if leg := next(filter(None, legs), None):
                self._deliver(Scored(leg, Result(None)))

    def _fail(self) -> NoReturn:
        failure = next((each.failure for each in self._ledger.results.values() if each.failure), "")
        if failure:
            raise (RunError if any(each.trained for each in self._ledger.results.values()) else InputError)(failure)
        raise RunError(f"{self._budget} is too short for any agent to start; give a longer --time")

    def _deliver(self, scored: Scored, **conclusion: Any) -> dict[str, Any]:
        self._delivered = scored
        return deliver(self._trials, scored, self._ledger, self._record, self._is_own, conclusion)

    def _conclude(self, race: Race, findings: Findings) -> None:
        ledger, winner = self._ledger, self._ledger.winner
        assert winner
        total = max([self._budget.steps or 0, *ledger.totals])
        allowance = round(race.verdict_share * ledger.spent)
        allowance = min(2 * allowance, (total - ledger.spent) * 9 // 10) if total else allowance
        asked = RunSettings.pick(self._field.request.settings)
        episodes = 0 if asked.eval_every == 0 and asked.eval_episodes is None else asked.eval_episodes
        conclusion, ledger.verdict_steps = verdict(self._trials, ledger, max(allowance, 1), episodes)
        lines = explanation(findings, ledger, self._trials, self._record)
        summary = self._deliver(winner, **conclusion, auto=lines, finished=True)
        ledger.finish(self._trials)
        for warning in limit_warnings(summary):
            _log.warning(warning)

    def _say(self, line: str) -> None:
        if not self._options.quiet:
            print(line, file=sys.stderr, flush=True)

    def _seconds_left(self) -> float:
        return TRAINING_SHARE * self._budget.seconds - self._ledger.seconds

    def _cores(self) -> int:
        """One, if the simulator or a callback cannot leave this process, or if a run uses the others itself."""
        preset, source, options = self._field.preset, self._field.request.source, self._trials.options
        assert source
        if source.is_ready_made or has_pictures(preset.observation_space) or preset.environment.env_workers:
            return 1
        if options.on_episode or options.on_checkpoint or "threads" in self._field.request.settings:
            return 1
        return min(usable_cores(), torch.get_num_threads())
