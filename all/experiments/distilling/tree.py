"""A decision tree from flat observations to flat actions, with numbers that are short enough to read."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from all.core.extras import optional
from all.policies.layout import ActionLayout

PRECISION = 1e-3  # of the span that a number's column was seen to have


class Leaf(NamedTuple):
    """An action, as `ActionLayout` splits it."""

    indices: tuple[int, ...]
    values: tuple[float, ...]


class Branch(NamedTuple):
    entry: int
    threshold: float
    at_most: "Node"
    above: "Node"


Node = Leaf | Branch


class Lessons(NamedTuple):
    """Flat observations, the policy's actions there, and how much each matters."""

    observations: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    weights: np.ndarray


def fitted(lessons: Lessons, action_space: Space, leaves: int, seed: int) -> Node:
    """By squared error, of one-hot choices and of continuous actions over their spans. On choices, that is Gini's."""
    layout, (observations, indices, values, weights) = ActionLayout(action_space), lessons
    low, high = (end.astype(str).astype(float) for end in (layout.box.low, layout.box.high))  # 0.1 stays 0.1
    values, centre = values.clip(low, high), np.median(observations, 0)  # scikit-learn rounds to float32
    spans, input_spans = (np.where(np.ptp(each, 0) > 0, np.ptp(each, 0), 1) for each in (values, observations))
    targets = np.hstack([*(np.eye(count)[indices[:, at]] for at, count in enumerate(layout.choices)), values / spans])
    model = optional("sklearn.tree", "distill").DecisionTreeRegressor(max_leaf_nodes=leaves, random_state=seed)
    tree: Any = model.fit((observations - centre) / input_spans, targets, weights).tree_

    def node(at: int) -> Node:
        if tree.children_left[at] < 0:
            *shares, means = np.split(tree.value[at, :, 0], np.cumsum(layout.choices, dtype=int))
            short = np.clip([*map(_rounded, means * spans, spans)], low, high)
            return Leaf(tuple(int(each.argmax()) for each in shares), tuple(short.tolist()))
        entry, sides = int(tree.feature[at]), (node(tree.children_left[at]), node(tree.children_right[at]))
        threshold = tree.threshold[at] * input_spans[entry] + centre[entry]
        return sides[0] if sides[0] == sides[1] else Branch(entry, _between(threshold, observations[:, entry]), *sides)

    return node(0)


def leaf_for(node: Node, observation: list[float]) -> Leaf:
    while isinstance(node, Branch):
        node = node.at_most if observation[node.entry] <= node.threshold else node.above
    return node


def count_leaves(node: Node) -> int:
    return count_leaves(node.at_most) + count_leaves(node.above) if isinstance(node, Branch) else 1


def _rounded(value: float, span: float) -> float:
    return round(float(value), -math.floor(math.log10(PRECISION * span))) + 0.0  # and no -0.0


def _between(threshold: float, column: np.ndarray) -> float:
    """The shortest number near `threshold` that leaves nearly all of the column on the same sides of it."""
    below = (column <= threshold).mean()
    for digits in range(-math.floor(math.log10(np.ptp(column))) + 1, 30):
        short = round(float(threshold), digits) + 0.0
        if abs((column <= short).mean() - below) <= PRECISION and abs(short - threshold) <= 10 * PRECISION * np.ptp(
            column
        ):
            return short
    return float(threshold)
