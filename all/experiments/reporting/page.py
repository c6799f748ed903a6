"""`all report`: one HTML page about a run, which needs no other file."""

import logging
import re
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from all.core import InputError
from all.datasets import Dataset
from all.drivers.learner import Learner
from all.environments.games.source import PREFIX
from all.experiments.evaluation import Evaluation
from all.experiments.evaluation.comparison import Comparison
from all.experiments.evaluation.players import Player
from all.experiments.evaluation.scores import GameEvaluation, number
from all.experiments.evaluation.spread import Spread, VariedEvaluation
from all.experiments.offline.holdout import verdict
from all.experiments.reporting.behaviour import what_it_does, what_it_does_in_a_log
from all.experiments.reporting.curves import learning_curve, scored_by, smoothed_returns
from all.experiments.reporting.html import panels, paragraph, picture, table
from all.presets.run_preset import RunPreset
from all.storage.csv_files import EPISODE_COLUMNS
from all.storage.delivery import Which, limit_warnings
from all.storage.files import write_atomically, writing_to

if TYPE_CHECKING:
    from all.experiments.run import Run

_log = logging.getLogger("all")
_FOLDERS = re.compile(r"(?<=')/[^']*/|(?<= )/\S*/")  # in a command
_STYLE = """body{font:16px/1.5 sans-serif;max-width:56em;margin:2em auto;padding:0 1em}img{max-width:100%}
td,th{padding:.15em 1.5em .15em 0;text-align:left;border-bottom:1px solid #ddd}table{border-collapse:collapse}"""


def require_page(out: Any) -> Path:
    path = Path(out).expanduser()
    if path.suffix.casefold() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {path}: its name must end in .html")
    return path


def write_report(
    path: Path,
    run: "Run",
    which: Which | None,
    players: Sequence[Player],
    scores: Evaluation | None,
    seed: int,
    with_log: Callable[[], tuple[RunPreset, Learner, Dataset]],
) -> None:
    """`players` are the policy and any baseline. With none, the run has no environment to play in, and `with_log`
    loads the policy and its dataset."""
    player = players[0] if players else None
    config, episodes, evaluations = run.config, run.episodes, run.evaluations
    title = f"{config['name']} on {player.source.name if player else 'a dataset'}"
    summary = run.summary
    parts = [f"<h1>{escape(title)}</h1>", paragraph(f"{summary['steps']:,} steps and {summary['updates']:,} updates.")]
    which = which or summary.get("delivered", "last")
    is_delivered = which == summary.get("delivered", "last")
    parts.append(f"<p>This is the {which} policy{', which the run delivers' if is_delivered else ''}.</p>")
    remarks = [*limit_warnings(summary, which), *(summary.get("standing", ()) if is_delivered else ())]
    parts += map(paragraph, remarks)
    if "auto" in summary:
        parts += ["<h2>How auto chose it</h2>", *(paragraph(_FOLDERS.sub("", line)) for line in summary["auto"])]
    if scores:
        parts += ["<h2>Result</h2>", _scores(scores)]
    if isinstance(scores, VariedEvaluation):
        (header, *rows), findings = Spread(scores).table(), Spread(scores).findings()
        parts += ["<h2>Across the ranges</h2>", table(header, rows)]
        parts += [paragraph(f"{each[0].upper()}{each[1:]}.") for each in findings]
    if is_delivered and (estimate := summary.get("estimate")):
        parts += ["<h2>Off-policy estimate</h2>", *map(paragraph, verdict(estimate).splitlines())]
    if episodes or evaluations:
        parts += ["<h2>Learning</h2>", picture(learning_curve(title, episodes, evaluations), "The learning curve")]
    names = [name for name in (episodes[-1] if episodes else ()) if name not in (*EPISODE_COLUMNS, "player")]
    if names:
        curves = [(name, {"": smoothed_returns(scored_by(name, episodes, "return"))}) for name in names]
        parts.append(picture(panels(curves, "Training steps"), "Measures during training"))
    if player and scores and not player.source.game:
        parts += what_it_does(players, scores.episodes, seed)
    elif not player and config["settings"].get("dataset"):
        try:
            parts += what_it_does_in_a_log(*with_log())
        except InputError as error:
            _log.warning("The report leaves out what the policy does: %s", error)
    settings = {name: config[name] for name in ("agent", "env", "preset")} | config["settings"]
    shown = {name: _without_folders(value) for name, value in settings.items()}
    parts += ["<h2>Settings</h2>", table(["Setting", "Value"], shown.items())]
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, "\n".join([head, *parts, "</html>\n"]).encode())


def _scores(scores: Evaluation) -> str:
    columns = [scores, scores.other] if isinstance(scores, Comparison) else [scores]
    rows = [["Mean return", *(each.mean for each in columns)], ["Standard deviation", *(each.std for each in columns)]]
    for name in scores.means:
        label = f"{name} (limit {number(scores.limits[name])})" if name in scores.limits else name
        rows.append([label, *(each.means.get(name, "") for each in columns)])
    notes = [scores.verdict] if isinstance(scores, Comparison) else []
    if isinstance(scores, GameEvaluation):
        rows += [[f"Mean return of {name}", mean] for name, mean in scores.players.items()]
        notes.append("it played against " + ("random players" if scores.opponents == "random" else "itself"))
    if scores.cut_short:
        notes.append(f"{scores.cut_short} of its episodes were cut short, after {max(scores.lengths):,} steps")
    notes += [f"the policy is over its limit on {name}" for name in scores.excesses]
    notes += [f"the limit on {name} is unchecked, since it never came" for name in scores.limits.keys() - scores.costs]
    means = table([f"Over {scores.episodes} episodes", "Policy", "Baseline"][: 1 + len(columns)], rows)
    return means + "".join(f"<p><strong>{escape(note[0].upper() + note[1:])}.</strong></p>" for note in notes)


def _without_folders(value: Any) -> Any:
    """Keeps local paths out of a page that may be shared."""
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    if isinstance(value, str) and value.startswith(PREFIX):
        return PREFIX + _without_folders(value.removeprefix(PREFIX))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
