"""Whether the log covers what a policy does, and where that leads. Beyond it, values cannot be trusted.

States are standardized rows of a matrix. Actions are vectors: one-hot if discrete, in ±1 if continuous.
"""

import numpy as np
import torch
from torch import Tensor

from all.datasets import Dataset

NEIGHBOURS, MOST_ASKED, MOST_ROWS = 50, 1_000, 20_000
ACTION_MARGIN, STATE_MARGIN = 0.1, 0.1  # of their ranges
ROLLOUTS, LONGEST_ROLLOUT = 32, 300


class Support:
    """`chosen` has the policy's action in each of the dataset's rows, and `logged` the log's."""

    def __init__(self, dataset: Dataset, states: np.ndarray, chosen: Tensor, logged: Tensor) -> None:
        self._dataset, self._chosen, self._logged = dataset, chosen, logged
        self._states, self._steps = torch.from_numpy(states).float(), np.flatnonzero(~dataset.done)
        self._known = _sample(np.arange(dataset.transitions), MOST_ROWS)
        self._rows = torch.from_numpy(self._steps[self._known])
        self._neighbours = min(NEIGHBOURS, len(self._rows))

    def untried_actions(self) -> tuple[np.ndarray, np.ndarray]:
        """A sample of the transitions, and for each whether its action lies outside all those in similar states."""
        asked = _sample(self._known, MOST_ASKED)
        distances = torch.cdist(self._states[self._steps[asked]], self._states[self._rows])
        # Where states are few and recur, all that are as near as the last neighbour count.
        is_near = distances <= distances.kthvalue(self._neighbours, keepdim=True).values + 1e-3
        tried, margin = self._logged[self._rows], 2 * ACTION_MARGIN
        untried = [
            bool(((action < tried[near].amin(0) - margin) | (action > tried[near].amax(0) + margin)).any())
            for action, near in zip(self._chosen[self._steps[asked]], is_near, strict=True)
        ]
        return asked, np.array(untried)

    def unvisited_states(self) -> float:
        """The share of its steps that the policy would spend beyond the range of the logged states.

        Each action may have been tried, and yet a run of them never: a machine that is never serviced wears out.
        What the same rough model says of the behaviour policy is the model's own error.
        """
        return max(0.0, self._share_beyond(follows_policy=True) - self._share_beyond(follows_policy=False))

    def _share_beyond(self, follows_policy: bool) -> float:
        """Replays episodes on a nearest-neighbour model: each step moves as a similar logged one did."""
        dataset, states, rows, random = self._dataset, self._states, self._rows, np.random.default_rng(0)
        episodes = random.integers(dataset.episodes, size=ROLLOUTS)
        lengths = dataset.lengths[episodes]
        now = states[np.flatnonzero(dataset.done)[episodes] - lengths]
        known, tried, (low, high) = states[rows], self._logged[rows], self._covered()
        persistence = self._persistence(states.clamp(low, high))
        going, beyond, total = np.ones(ROLLOUTS, bool), 0, 0
        for time in range(min(lengths.max(), LONGEST_ROLLOUT)):
            distances = torch.cdist(now, known).square()
            if follows_policy:
                distances += (2 * torch.cdist(self._chosen[rows[distances.argmin(1)]], tried)).square()
            near = distances.topk(self._neighbours, largest=False).indices
            like = rows[near[np.arange(ROLLOUTS), random.integers(self._neighbours, size=ROLLOUTS)]]
            now = states[like + 1] + persistence * (now - states[like])
            going &= time < lengths
            beyond += ((now < low) | (now > high)).any(1).numpy()[going].sum()
            total += going.sum()
            going &= dataset.mask[like.numpy() + 1] > 0
        return float(beyond / total)

    def _covered(self) -> tuple[Tensor, Tensor]:
        """Each column's bounds. A few extreme rows, which may be a sensor's spikes, do not count."""
        ordered, few = self._states.sort(0).values, min(NEIGHBOURS, len(self._states) // 20)
        is_sparse = ordered[few] == ordered[-1 - few]  # such as a rare flag, which has no other rows
        low, high = ordered[0].where(is_sparse, ordered[few]), ordered[-1].where(is_sparse, ordered[-1 - few])
        return low - STATE_MARGIN * (high - low), high + STATE_MARGIN * (high - low)

    def _persistence(self, states: Tensor) -> Tensor:
        """Each column's correlation with its next value, over the steps at which the log acted most like the policy."""
        gaps = (self._chosen[self._rows] - self._logged[self._rows]).abs().sum(1)
        rows = self._rows[gaps <= gaps.quantile(0.25)]
        before, after = (each - each.mean(0) for each in (states[rows], states[rows + 1]))
        return (before * after).sum(0) / (before.norm(dim=0) * after.norm(dim=0)).clamp(min=1e-6)


def _sample(items: np.ndarray, most: int) -> np.ndarray:
    return items if len(items) <= most else np.sort(np.random.default_rng(0).choice(items, most, replace=False))
