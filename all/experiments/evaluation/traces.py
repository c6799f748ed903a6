"""What a policy saw and did in each step of its episodes."""

import operator
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from all.core import Agent, State
from all.core.random import derive_seed
from all.core.spaces import space_tree
from all.core.state import as_array
from all.core.tree import tree_at, tree_map, tree_paths
from all.datasets import Dataset
from all.environments.conversion import ActionWriter
from all.experiments.evaluation.players import Player
from all.experiments.evaluation.testbed import Plan, Testbed
from all.experiments.process import torch_for_run
from all.nn.encoders import ImageLayout
from all.presets.run_preset import RunPreset
from all.serving.entries import entry_spaces, flat, observation_names

LONGEST_TRACE = 2_000  # steps


class Trace(NamedTuple):
    """One episode, with a flat row for each step, in the environment's own units. Images are left out."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray  # for the actions
    masks: np.ndarray  # of actions, with no columns if there are none


def traces(players: Sequence[Player], episodes: int, seed: int) -> list[list[Trace]]:
    """Of each player, on the episodes that an evaluation with this seed begins with."""
    preset, _, source = players[0]
    plan = Plan(episodes, min(preset.run.longest_episode, LONGEST_TRACE), warns=False)
    plan = plan if episodes > 1 else plan._replace(trial_steps=0)
    found = []
    with torch_for_run(preset.run.threads, seed), closing(Testbed(source, preset, seed, one_copy=True)) as testbed:
        for player in players:
            tracer = _Tracer(player.preset)
            scores = testbed.play(player.preset, player.agent, plan, derive_seed(seed), around=tracer.around)
            own = [Trace(*map(np.array, zip(*steps, strict=True))) for steps in tracer.episodes if steps]
            for trace, total in zip(own, scores.returns, strict=True) if len(own) == scores.episodes else ():
                trace.rewards[-1] = total - trace.rewards[:-1].sum()  # play may stop before the policy is shown it
            found.append(own)
    return found


def logged_traces(preset: RunPreset, dataset: Dataset, episodes: int) -> list[Trace]:
    """Of a few episodes from all over a log, as its policy gets them: less any offsets."""
    found, ends = [], np.flatnonzero(dataset.done).tolist()
    for episode in np.unique(np.linspace(0, len(ends) - 1, episodes).round().astype(int)):
        rows = np.arange(ends[episode] - dataset.lengths[episode], ends[episode])[:LONGEST_TRACE]
        observations, actions = tree_map(operator.itemgetter(rows), (dataset.observations, dataset.actions))
        masks = dataset.extras["action_mask"][rows] if "action_mask" in dataset.extras else np.zeros((len(rows), 0))
        columns = flat(preset.observation_space, observations), flat(preset.action_space, actions)
        found.append(Trace(*columns, dataset.rewards[rows + 1], masks))
    return found


def traced_names(preset: RunPreset) -> list[str]:
    """Of the columns of a trace's observations."""
    pairs = zip(observation_names(preset), entry_spaces(preset.observation_space), strict=True)
    return [name for name, leaf in pairs if not ImageLayout.of(leaf, 1)]


class _Tracer(Agent):
    """Follows the first environment."""

    def __init__(self, preset: RunPreset) -> None:
        self._actions, self._writer, self._offsets = (
            preset.action_space,
            ActionWriter(preset.action_space),
            preset.offsets,
        )
        leaves = tree_paths(space_tree(preset.observation_space))
        self._paths = [path for path, leaf in leaves if not ImageLayout.of(leaf, 1)]
        self.episodes: list[list[list[Any]]] = []

    def around(self, agent: Any) -> "_Tracer":
        self._agent = agent
        self.episodes.append([])
        return self

    def act(self, state: State) -> Any:
        actions = self._agent.act(state)
        if self.episodes[-1]:
            self.episodes[-1][-1][2] += float(state.reward[0])
        if state.done[0]:
            self.episodes.append([])
        elif not (isinstance(actions, list) and actions[0] is None):
            observations = self._offsets.restored(tree_map(as_array, state.observation))
            readings = np.concatenate([np.zeros(0), *(tree_at(observations, path)[0].ravel() for path in self._paths)])
            taken = self._writer.convert(
                self._writer.gather(actions) if isinstance(actions, list) else actions, len(state)
            )
            mask = as_array(state["action_mask"])[0] if "action_mask" in state else ()
            self.episodes[-1].append([readings, flat(self._actions, taken)[0], 0.0, mask])
        return actions
