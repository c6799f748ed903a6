"""`all report`: one HTML page about a run, which needs no other file."""

import base64
import io
import itertools
from collections.abc import Iterable, Sequence
from contextlib import closing
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from all.core import Agent, InputError, State
from all.core.random import derive_seed, forked_random
from all.core.tree import path_name, tree_map, tree_paths
from all.experiments.evaluation import Evaluation
from all.experiments.evaluation.comparison import Comparison
from all.experiments.evaluation.players import Player
from all.experiments.evaluation.playing import evaluation_environment, play
from all.experiments.evaluation.scores import number
from all.experiments.offline.holdout import verdict
from all.experiments.reporting.curves import learning_curve, scored_by, smoothed_returns
from all.storage.delivery import Which, limit_warnings
from all.storage.files import write_atomically, writing_to
from all.storage.folder import EPISODE_COLUMNS

if TYPE_CHECKING:
    from all.experiments.run import Run

MOST_PANELS, LONGEST_TRACE = 24, 2_000
_STYLE = """body{font:16px/1.5 sans-serif;max-width:56em;margin:2em auto;padding:0 1em}img{max-width:100%}
td,th{padding:.15em 1.5em .15em 0;text-align:left;border-bottom:1px solid #ddd}table{border-collapse:collapse}"""


def require_page(out: Any) -> Path:
    path = Path(out).expanduser()
    if path.suffix.casefold() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {path}: its name must end in .html")
    return path


def write_report(
    path: Path, run: "Run", which: Which | None, player: Player | None, scores: Evaluation | None, seed: int
) -> None:
    """With no `player`, the run has no environment to play in."""
    config, episodes, evaluations = run.config, run.episodes, run.evaluations
    title = f"{config['name']} on {player.source.name if player else 'a dataset'}"
    parts = [
        f"<h1>{escape(title)}</h1>",
        f"<p>{run.summary['steps']:,} steps and {run.summary['updates']:,} updates.</p>",
    ]
    summary = run.summary
    which = which or summary.get("delivered", "last")
    is_delivered = which == summary.get("delivered", "last")
    parts.append(f"<p>This is the {which} policy{', which the run delivers' if is_delivered else ''}.</p>")
    remarks = [*limit_warnings(summary, which), *(summary.get("standing", ()) if is_delivered else ())]
    parts += [f"<p>{escape(remark)}</p>" for remark in remarks]
    if scores:
        parts += ["<h2>Result</h2>", _scores(scores)]
    if is_delivered and (estimate := summary.get("estimate")):
        parts += [
            "<h2>Off-policy estimate</h2>",
            *(f"<p>{escape(line)}</p>" for line in verdict(estimate).splitlines()),
        ]
    if episodes or evaluations:
        parts += ["<h2>Learning</h2>", _picture(learning_curve(title, episodes, evaluations), "The learning curve")]
    names = [name for name in (episodes[-1] if episodes else ()) if name not in (*EPISODE_COLUMNS, "player")]
    if names:
        curves = {name: smoothed_returns(scored_by(name, episodes, "return")) for name in names}
        parts.append(_picture(_panels(curves, "Training steps"), "Measures during training"))
    if player and not player.source.game:
        parts += ["<h2>One episode</h2>", _picture(_panels(_trace(player, seed), "Step"), "Observations and actions")]
    settings = {name: config[name] for name in ("agent", "env", "preset")} | config["settings"]
    shown = {name: _without_folders(value) for name, value in settings.items()}
    parts += ["<h2>Settings</h2>", _table(["Setting", "Value"], shown.items())]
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
    notes += [f"the policy is over its limit on {name}" for name in scores.excesses]
    notes += [f"the limit on {name} is unchecked, since it never came" for name in scores.limits.keys() - scores.costs]
    table = _table([f"Over {scores.episodes} episodes", "Policy", "Baseline"][: 1 + len(columns)], rows)
    return table + "".join(f"<p><strong>{escape(note[0].upper() + note[1:])}.</strong></p>" for note in notes)


def _without_folders(value: Any) -> Any:
    """Keeps local paths out of a page that may be shared."""
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        texts = (f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    return "\n".join(["<table>", line("th", header), *(line("td", row) for row in rows), "</table>"])


def _picture(figure: Any, description: str) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'


def _panels(curves: dict[str, Any], x_label: str) -> Any:
    from all.experiments.reporting.figure import Figure

    lines = -(-len(curves) // 2)
    figure = Figure(figsize=(8, 0.3 + 1.5 * lines), layout="constrained")
    for index, (name, curve) in enumerate(curves.items()):
        axes = figure.add_subplot(lines, 2, index + 1)
        axes.plot(*curve, linewidth=1)
        axes.set_title(name, fontsize=9, parse_math=False)
        axes.tick_params(labelsize=8)
    figure.supxlabel(x_label, fontsize=9)
    return figure


class _Tracer(Agent):
    def __init__(self, agent: Any, environment: Any) -> None:
        self._agent, self._writer = agent, environment.writer
        self.rows: list[dict[str, Any]] = []

    def act(self, state: State) -> Any:
        actions = self._agent.act(state)
        if not isinstance(actions, list):
            small = tree_map(
                lambda leaf: leaf.numpy().reshape(len(state), -1)[:, :MOST_PANELS].copy(), state.observation
            )
            self.rows.append(
                {
                    "action": self._writer.convert(actions, len(state)),
                    "reward": state.reward.numpy(),
                    "observation": small,
                }
            )
        return actions


def _trace(player: Player, seed: int) -> dict[str, Any]:
    """The first columns of one episode. Image observations are left out."""
    preset, tracers = player.preset, []

    def wrap(agent: Any) -> Any:
        tracers.append(_Tracer(preset.wrap(agent), environment))
        return tracers[0]

    with closing(evaluation_environment(player.source, preset, 1)) as environment:
        limit = min(preset.run.longest_episode, LONGEST_TRACE)
        with forked_random(seed):
            play(player.agent, wrap, environment, lambda: environment.reset(derive_seed(seed)), 1, limit)
        shapes = {path: leaf.shape for path, leaf in tree_paths(environment.state.observation)}
    curves = {}
    for (root, *path), values in tree_paths(
        tree_map(lambda *rows: np.stack([row[0] for row in rows]), *tracers[0].rows)
    ):
        if root != "observation" or len(shapes[tuple(path)]) < 4:
            columns = values.reshape(len(values), -1).T
            for index, column in enumerate(columns):
                name = path_name(root, tuple(path))
                if len(columns) > 1:
                    name += f"[{index}]"
                curves[name] = np.arange(len(column)), column
    return dict(itertools.islice(curves.items(), MOST_PANELS))
