"""The report's section on what a policy does."""

from collections.abc import Iterable, Sequence

import numpy as np

from all.datasets import Dataset
from all.datasets.schema import entry_offsets
from all.drivers.learner import Learner
from all.experiments.evaluation.behaviour import responses, wear
from all.experiments.evaluation.players import Player
from all.experiments.evaluation.traces import Trace, logged_traces, traced_names, traces
from all.experiments.reporting.html import MOST_PANELS, panels, paragraph, picture, table
from all.parts.task import has_images
from all.presets.run_preset import RunPreset
from all.serving.entries import action_names

MOST_EPISODES, MOST_INPUTS = 10, 12
WHO = "Policy", "Baseline"


def what_it_does(players: Sequence[Player], episodes: int, seed: int) -> list[str]:
    """`players` are the policy, and then any baseline."""
    preset = players[0].preset
    sees_images = has_images(preset.observation_space)
    played = dict(zip(WHO, traces(players, 1 if sees_images else min(episodes, MOST_EPISODES), seed), strict=False))
    parts = ["<h2>What it does</h2>", *_actuators(preset, played)]
    if not sees_images:
        parts += _inputs(preset, players[0].agent, played["Policy"])
    return [*parts, "<h2>One episode</h2>", _episode(preset, {who: each[0] for who, each in played.items()})]


def what_it_does_in_a_log(preset: RunPreset, learner: Learner, dataset: Dataset) -> list[str]:
    if has_images(preset.observation_space):
        return []
    offsets = entry_offsets(preset.schema.observations) if preset.schema else ()
    episodes = logged_traces(preset, dataset, MOST_EPISODES)
    return ["<h2>What it does</h2>", *_inputs(preset, learner, episodes, offsets)]


def _actuators(preset: RunPreset, played: dict[str, list[Trace]]) -> list[str]:
    measured = {who: wear(episodes, preset.action_space) for who, episodes in played.items()}
    rows = [
        [name, who, f"{x.travel:.4g}", f"{x.largest_move:.4g}", f"{x.at_lowest:.1%}", f"{x.at_highest:.1%}"]
        for index, name in enumerate(action_names(preset))
        for who, x in ((who, each[index]) for who, each in measured.items())
    ]
    header = ["Actuator", "", "Travel in an episode", "Largest move", "Time at lower bound", "Time at upper bound"]
    note = (
        f"Over {len(played['Policy'])} episodes, in each action's own units. A discrete action travels 1 for each "
        "switch. An action within 1% of its range from a bound counts as at it."
    )
    return ["<h3>Actuators</h3>", table(header, rows), paragraph(note)]


def _inputs(preset: RunPreset, learner: Learner, episodes: list[Trace], offsets: Iterable[float] = ()) -> list[str]:
    heading = "<h3>Which inputs matter</h3>"
    try:
        found = list(zip(traced_names(preset), responses(preset, learner, episodes), strict=True))
    except Exception as error:  # a user's body may need more than observations and rewards
        return [heading, paragraph(f"This cannot be measured, since predict raised {type(error).__name__}: {error}")]
    for (_, each), offset in zip(found, offsets, strict=False):
        each.levels[:] += offset
    found = sorted(found, key=lambda pair: -pair[1].importance.mean())
    actions = action_names(preset)
    rows = [[name, *(f"{share:.1%}" for share in each.importance)] for name, each in found[:MOST_PANELS]]
    note = (
        "The policy was shown these episodes, with one input held at each of several values that it had taken. The "
        "table has how far each action then moved, as a share of its range, or how often a discrete one changed."
    )
    curves = [
        (f"{action} against {name}", {"": (each.levels, each.actions[:, index])})
        for name, each in found[:MOST_INPUTS]
        for index, action in enumerate(actions)
    ]
    figure = picture(panels(curves, "The value at which the input is held"), "The mean action against each input")
    return [heading, table(["Input", *actions], rows), paragraph(note), "<h3>How the action responds</h3>", figure]


def _episode(preset: RunPreset, first: dict[str, Trace]) -> str:
    columns = {who: np.column_stack([x.actions, x.rewards, x.observations]).T for who, x in first.items()}
    titled = [
        (name, {who: (np.arange(each.shape[1]), each[index]) for who, each in columns.items()})
        for index, name in enumerate([*action_names(preset), "reward", *traced_names(preset)][:MOST_PANELS])
    ]
    return picture(panels(titled, "Step"), "Observations and actions")
