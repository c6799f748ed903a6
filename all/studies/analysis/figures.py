"""`all plot`: learning curves with intervals, for each environment and in aggregate."""

import logging
import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from all.core import InputError
from all.core.errors import choose
from all.experiments.reporting.curves import figure_path, save_figure
from all.studies.analysis.atari import human_normalized
from all.studies.analysis.bands import Band, Curve, band, curve
from all.studies.analysis.estimates import estimate_profile
from all.studies.analysis.results import (
    Folders,
    Groups,
    Result,
    environments,
    listed,
    read_groups,
    shared_environments,
)

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes do the same in grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
PANEL_INCHES = 3.0, 2.4
PROFILE_AXIS = "Human-normalized score"
Curves = dict[str, dict[str, list[Curve]]]  # by agent, then by environment
_log = logging.getLogger("all")


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    bands: dict[str, Band]


def plot(
    folders: Folders,
    out: str | os.PathLike[str] | None = None,
    x: str = "steps",
    y: str = "auto",
    measure: str | None = None,
    mix_protocols: bool = False,
) -> Any:
    """A matplotlib figure of the runs in or under `folders`. With `out` (.png, .svg or .pdf), it is saved there too.

    `x` is `steps` or `seconds`. `y` is `training` or `evaluation`; `auto` is training, if every run has episodes.
    """
    from all.experiments.reporting.figure import Figure

    path = None if out is None else figure_path(out)
    figure = draw(*panels_of(folders, x, y, measure, mix_protocols), Figure)
    if path:
        save_figure(figure, path)
    return figure


def panels_of(
    folders: Folders, x: str, y: str, measure: str | None = None, mix_protocols: bool = False
) -> tuple[list[Panel], list[str]]:
    """The panels, and the agents' names."""
    x, y = choose("--x", x, ("steps", "seconds")), choose("--y", y, ("auto", "training", "evaluation"))
    groups = read_groups(folders, measure, mix_protocols)
    if y == "auto":
        have_episodes = all(each.episodes for runs in environments(groups).values() for each in runs)
        y = "training" if have_episodes else "evaluation"
    groups = _with_rows(groups, y)
    curves = {
        agent: {
            env: [curve(each, "step" if x == "steps" else x, y == "training") for each in runs[env]] for env in runs
        }
        for agent, runs in groups.items()
    }
    by_environment = environments(groups)
    panels = [
        Panel(env, _x_label(x, runs), f"{y.capitalize()} {(measure or 'return').replace('$', '')}", _bands(curves, env))
        for env, runs in by_environment.items()
    ]
    shared = {env: by_environment[env] for env in shared_environments(groups)}
    if len(shared) > 1:
        panels.append(_aggregate(curves, shared, x))
        if all(runs[0].has_human_score for runs in shared.values()):
            panels.append(_profile(groups, list(shared)))
    return panels, list(groups)


def _with_rows(groups: Groups, y: str) -> Groups:
    kept: Groups = {}
    left_out = []
    for result in (each for runs in groups.values() for results in runs.values() for each in results):
        if result.episodes if y == "training" else result.evaluations:
            kept.setdefault(result.agent, {}).setdefault(result.env, []).append(result)
        else:
            left_out.append(result.path)
    if not kept:
        raise InputError(f"no run has a finished {y} episode; try another --y")
    if left_out:
        _log.warning("Left out, for having no finished %s episode: %s.", y, listed(left_out))
    return kept


def _x_label(x: str, results: list[Result]) -> str:
    is_offline = all(result.settings.get("dataset") and not result.episodes for result in results)
    return "Updates" if x == "steps" and is_offline else x.capitalize()


def _bands(curves: Curves, env: str) -> dict[str, Band]:
    return {agent: band([own[env]]) for agent, own in curves.items() if env in own}


def _aggregate(curves: Curves, shared: dict[str, list[Result]], x: str) -> Panel:
    """Environments differ in their scores and their budgets, so both are brought to one scale."""
    is_human = all(runs[0].has_human_score for runs in shared.values())
    everyone = {env: [each for own in curves.values() for each in own[env]] for env in shared}
    ends = {env: max(each.x[-1] for each in everyone[env]) for env in shared}
    ends_alike = min(ends.values()) >= 0.9 * max(ends.values())
    scores = {env: np.concatenate([each.y for each in everyone[env]]) for env in shared}

    def scaled(env: str, each: Curve) -> Curve:
        y = human_normalized(env, each.y) if is_human else (each.y - scores[env].min()) / (np.ptp(scores[env]) or 1)
        return Curve(each.x if ends_alike else 100 * each.x / ends[env], y)

    bands = {agent: band([[scaled(env, each) for each in own[env]] for env in shared]) for agent, own in curves.items()}
    label = _x_label(x, [result for runs in shared.values() for result in runs])
    return Panel(
        f"All {len(shared)} environments",
        label if ends_alike else f"{label}, % of the longest run",
        "Human-normalized IQM" if is_human else "Min–max normalized IQM",
        bands,
    )


def _profile(groups: Groups, shared: list[str]) -> Panel:
    scores = {
        agent: [human_normalized(env, np.array([each.score for each in runs[env]])) for env in shared]
        for agent, runs in groups.items()
    }
    highest = max(stratum.max() for strata in scores.values() for stratum in strata)
    grid = np.linspace(0, np.clip(highest, 1, 8), 161)  # a few games are scored in the hundreds
    bands = {agent: Band(grid, *np.array(estimate_profile(strata, grid)).T) for agent, strata in scores.items()}
    return Panel("Performance profile", PROFILE_AXIS, "Fraction of runs above", bands)


def draw(panels: list[Panel], agents: list[str], new_figure: Any) -> Any:
    from matplotlib.lines import Line2D
    from matplotlib.ticker import EngFormatter

    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows, width = math.ceil(len(panels) / columns), max(PANEL_INCHES[0] * columns, 4.5)
    longest = 0.6 + 0.075 * max(map(len, agents))  # inches, roughly
    legend_columns = max(1, min(len(agents), int(width / longest)))
    height = PANEL_INCHES[1] * rows + 0.25 * math.ceil(len(agents) / legend_columns)
    figure = new_figure(figsize=(max(width, longest), height), layout="constrained")
    styles: dict[str, dict[str, Any]] = {
        agent: {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)], "linewidth": 1.4}
        for index, agent in enumerate(agents)
    }
    for index, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, index)
        for agent, (x, middle, low, high) in panel.bands.items():
            axes.plot(x, middle, marker="o" if len(x) == 1 else "", **styles[agent])
            shade = axes.vlines if len(x) == 1 else axes.fill_between
            shade(x, low, high, color=styles[agent]["color"], alpha=0.18, linewidth=5 if len(x) == 1 else 0)
        axes.set_title(panel.title, fontsize=10, parse_math=False)
        axes.set_xlabel(panel.x_label, fontsize=9)
        axes.set_ylabel(panel.y_label, fontsize=9)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter("{x:,g}" if panel.x_label in ("Seconds", PROFILE_AXIS) else EngFormatter(sep=""))
        axes.locator_params(nbins=5)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25, linewidth=0.5)
    # The names go in afterwards: matplotlib would hide one that starts with "_", and typeset one with "$".
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(
        handles, ["-"] * len(agents), loc="outside lower center", ncols=legend_columns, frameon=False, fontsize=9
    )
    for text, agent in zip(legend.get_texts(), agents, strict=True):
        text.set(text=agent, parse_math=False)
    return figure
