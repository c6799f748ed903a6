"""What parts are built from: the run's spaces and lengths, and its settings."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from all.bodies.past import Past
from all.core import Settings
from all.core.offsets import Offsets
from all.core.spaces import leaf_spaces, lowest, space_tree, tensor_dtype
from all.core.tree import Tree, tree_map
from all.nn.encoders import ImageLayout

Group = TypeVar("Group", bound=Settings)
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
SMALLEST_PICTURE = 18  # pixels a side


@dataclass(frozen=True)
class Task:
    observation_space: Space  # as the agent sees it, with `frames` stacked
    action_space: Space
    frames: int
    n_envs: int
    schedule_steps: int
    device: torch.device
    bfloat16: bool
    updates: int  # on a dataset, before any step
    offline_fraction: float | None  # `None` with no dataset
    offsets: Offsets  # that observations have had subtracted
    has_bodies: bool = False  # that may change observations
    past: Past | None = None  # which has added running averages to them
    trained_spaces: tuple[Space, Space] | None = None  # where the first two have another number of items

    @property
    def has_dataset(self) -> bool:
        return self.offline_fraction is not None


class PartSettings:
    """Groups of settings, by their class. A group that the agent does not list in `uses` has its defaults."""

    def __init__(self, groups: Iterable[Settings]) -> None:
        self._groups: dict[type, Any] = {type(group): group for group in groups}

    def __getitem__(self, kind: type[Group]) -> Group:
        return self._groups.get(kind) or kind()

    def __contains__(self, kind: type) -> bool:
        return kind in self._groups

    def __iter__(self) -> Iterator[Any]:
        return iter(self._groups.values())

    def replace(self, **values: Any) -> "PartSettings":
        return PartSettings(
            replace(group, **{name: values[name] for name in values.keys() & group.types()}) for group in self
        )


def has_goals(space: Space) -> bool:
    """Gymnasium-Robotics' convention."""
    return isinstance(space, Dict) and {ACHIEVED, DESIRED} <= space.keys() and space[ACHIEVED].shape is not None


def has_images(space: Space, frames: int = 1) -> bool:
    return any(ImageLayout.of(leaf, frames) for leaf in leaf_spaces(space))


def is_grid(leaf: Any, frames: int = 1) -> bool:
    """An image this small is a board of codes, whatever its bounds say."""
    layout = ImageLayout.of(leaf, frames)
    return layout is not None and min(layout.height, layout.width) < SMALLEST_PICTURE


def example_observation(space: Space) -> Tree:
    def example(leaf: Any) -> torch.Tensor:
        value = np.clip(0, leaf.low, leaf.high) if isinstance(leaf, Box) else lowest(leaf)
        return torch.from_numpy(np.array(value, tensor_dtype(leaf)))

    return tree_map(example, space_tree(space))


def has_pictures(space: Space) -> bool:
    """Images that are not just grids of codes."""
    return any(has_images(leaf) and not is_grid(leaf) for leaf in leaf_spaces(space))
