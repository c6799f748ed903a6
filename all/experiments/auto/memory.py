"""Whether an agent would gain by remembering, judged from episodes of random play."""

import math
from typing import NamedTuple

import numpy as np

SPANS = (1, 2, 4, 16)  # of the averages that stand for the past
MOST_COLUMNS, RANDOM_FEATURES, RIDGE = 48, 256, 0.1
CLEAR_GAIN = 0.08  # of a variance
LAGS = range(2, 10)


class Columns(NamedTuple):
    """An episode's rows. The observations include its last one."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


def past_helps(episodes: list[Columns]) -> bool:
    return _is_noisy_level([each.observations for each in episodes]) or _averages_predict(episodes)


def _is_noisy_level(episodes: list[np.ndarray]) -> bool:
    """Whether some column is mostly noise, which the next change undoes, and yet resembles its earlier values.

    Averaging such a reading matters much more than it shows in a regression, where the noise is all that is left.
    """
    readings = _standardized(np.concatenate(episodes))
    pieces = np.split(readings, np.cumsum([len(each) for each in episodes])[:-1])

    def products(series: list[np.ndarray], lag: int) -> np.ndarray:
        return np.concatenate([each[lag:] * each[: max(len(each) - lag, 0)] for each in series])

    changes, lasting = [np.diff(each, axis=0) for each in pieces], np.concatenate([products(pieces, x) for x in LAGS])
    is_noisy = products(changes, 1).sum(0) < -0.4 * products(changes, 0).sum(0)  # for pure noise it is −0.5
    return bool((is_noisy & (lasting.sum(0) > 4 * math.sqrt(len(lasting)))).any())


def _averages_predict(episodes: list[Columns]) -> bool:
    """Whether they predict some column's change, or the reward, clearly better than the present does alone.

    The present gets random features too, or the past would win wherever the dynamics are not linear.
    """
    present, past, targets = [], [], []
    for observations, actions, rewards in episodes:
        observations = observations[:, :MOST_COLUMNS]
        present.append(now := np.concatenate([observations[:-1], actions[:, :MOST_COLUMNS]], 1))
        averages = [np.repeat(now[:1], len(SPANS), 0)]
        for row in now[:-1]:
            averages.append(averages[-1] + (row - averages[-1]) / np.array(SPANS)[:, None])
        past.append((np.stack(averages) - now[:, None]).reshape(len(now), -1))
        targets.append(np.column_stack([np.diff(observations, axis=0), rewards]))
    now, before, wanted = (_standardized(np.concatenate(each)) for each in (present, past, targets))
    mixing = np.random.default_rng(0).normal(size=(now.shape[1] + 1, RANDOM_FEATURES))
    now = np.column_stack([now, np.tanh(2 * now @ mixing[1:] / math.sqrt(now.shape[1]) + 1.4 * mixing[0])])
    return bool((_unexplained(now, wanted) - _unexplained(np.column_stack([now, before]), wanted) > CLEAR_GAIN).any())


def _standardized(columns: np.ndarray) -> np.ndarray:
    deviations = columns.std(0)
    return (columns - columns.mean(0)) / np.where(deviations > 0, deviations, 1)


def _unexplained(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of each target's variance, by ridge regression, on rows that are left out one at a time."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    solved = np.linalg.solve(inputs.T @ inputs + RIDGE * np.eye(inputs.shape[1]), inputs.T)
    leverage = (inputs * solved.T).sum(1, keepdims=True)
    return np.minimum((((targets - inputs @ (solved @ targets)) / (1 - leverage)) ** 2).mean(0), 1)
