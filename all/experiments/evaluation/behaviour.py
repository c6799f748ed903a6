"""What a policy does: how far it moves each actuator, and how its actions follow each input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from all.core.random import forked_random
from all.core.spaces import choices, leaf_spaces, lowest
from all.drivers.learner import Learner
from all.experiments.evaluation.traces import Trace
from all.presets.run_preset import RunPreset
from all.serving.entries import entry_paths, entry_spaces, flat, nested
from all.serving.prediction import TrainedAgent

NEAR_A_BOUND = 0.01  # of the range, since a squashed action only approaches its bound
LEVELS, MOST_STEPS, MOST_ROWS = 9, 2_000, 500_000


class Wear(NamedTuple):
    """Of one actuator. A discrete one travels 1 for each switch, and its bounds are its first and last choice."""

    travel: float  # in an episode
    largest_move: float
    at_lowest: float  # share of the steps
    at_highest: float


class Response(NamedTuple):
    """To one input, which was held at each of `levels` through whole episodes while the others came as they had."""

    levels: np.ndarray
    actions: np.ndarray  # the mean of each, at each level
    importance: np.ndarray  # for each action: its mean change as a share of its range, or how often a choice changed


def wear(episodes: Sequence[Trace], action_space: Space) -> list[Wear]:
    low, high, is_continuous = _ends(action_space)
    moves = np.concatenate([np.abs(np.diff(each.actions, axis=0)) for each in episodes])
    moves, actions = np.where(is_continuous, moves, moves > 0), np.concatenate([each.actions for each in episodes])
    near = np.where(is_continuous, NEAR_A_BOUND * np.nan_to_num(high - low, posinf=0), 0)
    at_bounds = (actions <= low + near).mean(0), (actions >= high - near).mean(0)
    columns = np.array([moves.sum(0) / len(episodes), moves.max(0, initial=0), *at_bounds])
    return [Wear(*row) for row in columns.T.tolist()]


def responses(preset: RunPreset, learner: Learner, episodes: Sequence[Trace]) -> list[Response]:
    """Partial dependence (Friedman, 2001), by showing the episodes to the policy again, so that its memory follows."""
    seen = np.concatenate([each.observations for each in episodes])
    policy, inputs = TrainedAgent(replace(preset, schema=None), learner), seen.shape[1]
    levels = np.quantile(seen, (np.arange(LEVELS) + 0.5) / LEVELS, axis=0, method="nearest").T
    rows, columns = 1 + np.arange(inputs * LEVELS), np.repeat(np.arange(inputs), LEVELS)  # row 0 stays as it was
    is_free = np.array([path[:1] != ("action_mask",) for path in entry_paths(preset.observation_space)])[columns]
    low, high, is_continuous = _ends(preset.action_space)
    actions: list[np.ndarray] = []
    budget = min(MOST_STEPS, max(MOST_ROWS // len(rows), 1))
    with forked_random(0):
        for episode in episodes:
            state = None
            for step in range(min(len(episode.actions), budget - len(actions))):
                batch = np.tile(episode.observations[step], (1 + len(rows), 1))
                batch[rows[is_free], columns[is_free]] = levels.ravel()[is_free]
                mask = episode.masks[step] if episode.masks.size else None
                observations = nested(preset.observation_space, batch)
                chosen, state = policy.predict(
                    observations, state, mask, True, reward=episode.rewards[step - 1] if step else 0.0
                )
                actions.append(flat(preset.action_space, chosen))
    own, changed = np.split(np.array(actions), [1], 1)
    spans = np.where(np.isfinite(high - low), high - low, np.ptp(own, (0, 1)))
    changes = np.where(is_continuous, np.abs(changed - own) / np.where(spans > 0, spans, 1), changed != own)
    means, importance = (each.mean(0).reshape(inputs, LEVELS, -1) for each in (changed, changes))
    return [Response(*each) for each in zip(levels, means, importance.mean(1), strict=True)]


def _ends(action_space: Space) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each action's bounds, and whether it is continuous."""
    pairs = [
        (leaf.low.ravel(), leaf.high.ravel())
        if isinstance(leaf, Box)
        else (lowest(leaf).ravel(), lowest(leaf).ravel() + choices(leaf) - 1)
        for leaf in leaf_spaces(action_space)
    ]
    low, high = np.concatenate(pairs, 1, dtype=float)
    return low, high, np.array([isinstance(leaf, Box) for leaf in entry_spaces(action_space)])
