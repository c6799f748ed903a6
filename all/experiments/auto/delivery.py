"""The best policy so far, as the files of an ordinary run."""

from contextlib import closing
from typing import Any

from all.core.random import derive_seed
from all.experiments.auto.lanes import Scored
from all.experiments.auto.ledger import Ledger
from all.experiments.auto.legs import Leg, Trials
from all.experiments.evaluation.players import Player, baseline_players
from all.experiments.evaluation.scores import Evaluation
from all.experiments.evaluation.standing import beside_baselines
from all.experiments.reporting.journal import evaluation_row
from all.experiments.training.selection import FRESH_SEED
from all.storage.csv_files import EVALUATION_COLUMNS, Table
from all.storage.delivery import OUTDATED
from all.storage.files import read_json, write_atomically, write_json
from all.storage.folder import RunFolder
from all.storage.record import OBJECT_SETTINGS, read_record, write_record


def verdict(trials: Trials, ledger: Ledger, allowance: int, episodes: int | None) -> tuple[dict[str, Any], int]:
    """The winner may have won by luck, so it plays fresh episodes, and so do its baselines. Also gives their steps."""
    if episodes == 0:
        return {}, 0
    assert ledger.winner
    leg, player = ledger.winner.leg, trials.player(ledger.winner.leg)
    baselines = baseline_players(player)
    plan, seed = trials.plan(leg, player, allowance // (1 + len(baselines))), derive_seed(trials.seed, FRESH_SEED)
    with trials.testbed(player) as (testbed, is_stopped):
        if plan.trial_steps:
            testbed.try_seeding(player.preset, player.agent, min(plan.trial_steps, plan.max_steps), is_stopped)
        skip = _episodes_that_chose(leg, ledger) if testbed.seeding in ("ignored", "own") else 0
        plan = plan._replace(episodes=episodes or max(plan.episodes - skip, (plan.episodes + 1) // 2), skip=skip)

        def play(each: Player) -> Evaluation:
            return testbed.play(each.preset, each.agent, plan, seed, is_stopped, trials.rare_costs(leg))

        own = play(player)
        standing = beside_baselines(own, baselines, play, testbed, is_stopped)
        return {"evaluation": evaluation_row(leg.steps, own), **standing}, testbed.steps


def _episodes_that_chose(winner: Leg, ledger: Ledger) -> int:
    """None did if it had no rival, and none is fresher than they if all are copies of one."""
    scored = [(ledger.legs[key], result.evaluation) for key, result in ledger.results.items() if result.row]
    own = [each for leg, each in scored if (leg.trial, leg.steps) == (winner.trial, winner.steps)]
    return max((each.episodes for each in own if not each.repeated), default=0) if len(own) < len(scored) else 0


def deliver(
    trials: Trials, best: Scored, ledger: Ledger, request: dict[str, Any], is_own: bool, conclusion: dict[str, Any]
) -> dict[str, Any]:
    """Gives the summary. The settings, the episodes and the curve are those of the candidate's own run."""
    (leg, result), folder, trial = best, RunFolder(trials.root), trials.folder(best.leg)
    record, steps = read_record(trial.config), ledger.spent + ledger.verdict_steps
    # In another process, the user's objects may have had no name.
    objects = record["settings"].keys() & request["settings"].keys() & set(OBJECT_SETTINGS)
    record["settings"] |= {name: request["settings"][name] for name in objects} | {"steps": leg.steps}
    record |= {"env": request["env"], "identities": request["identities"], "auto": leg.trial}
    record.pop("id", None)
    policy = trials.policy(leg).read_bytes()
    write_record(folder.config, record, is_own)
    write_atomically(folder.policy, policy)
    write_atomically(folder.best, policy)
    write_atomically(folder.episodes, trial.episodes.read_bytes())

    legs = [ledger.results[key].row for key, each in ledger.legs.items() if each.trial == leg.trial]
    rows = {row["step"]: row for row in legs if row and row["step"] <= leg.steps}
    if "evaluation" in conclusion:
        rows[leg.steps] = conclusion["evaluation"]
    with closing(Table(folder.evaluations, EVALUATION_COLUMNS)) as table:
        for step, row in sorted(rows.items()):
            counted = steps if step == leg.steps else step
            table.append({**row, "step": counted, "seconds": ledger.seconds}, row.get("measures", ()))

    summary = read_json(trial.summary) | {"steps": steps, "seconds": ledger.seconds, "finished": False}
    summary |= {"delivered": "last", "evaluation": result.row, **conclusion}
    summary.pop(OUTDATED, None)
    summary["alternative"] = summary["evaluation"]
    write_json(folder.summary, summary)
    return summary
