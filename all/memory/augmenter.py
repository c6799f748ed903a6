from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor

from all.core import InputError
from all.core.errors import choose
from all.core.spaces import space_tree
from all.core.tree import tree_leaves, tree_map
from all.memory.batch import Batch
from all.nn.augment import AUGMENTATIONS
from all.nn.encoders import ImageLayout


class Augmenter:
    """Gives `draws` copies of a batch, with the named augmentations on each part of the observation that they suit."""

    def __init__(self, names: Sequence[str], space: Space, frames: int = 1, draws: int = 1) -> None:
        self.draws = draws
        self._spaces = space_tree(space)
        self._frames = frames
        self._kinds = [AUGMENTATIONS[choose("augmentation", name, AUGMENTATIONS)] for name in names]
        for name, kind in zip(names, self._kinds, strict=True):
            if not any(kind in self._suited(leaf) for leaf in tree_leaves(self._spaces)):
                others = [other for other, each in AUGMENTATIONS.items() if each.for_images != kind.for_images]
                needs = "images" if kind.for_images else "vectors of floats"
                raise InputError(
                    f"--augment {name} needs {needs}, and the observation has none; try {', '.join(others)}"
                )

    def __call__(self, batch: Batch) -> Batch:
        fields = (
            tree_map(lambda leaf: torch.cat([leaf] * self.draws), batch.fields)
            if self.draws > 1
            else dict(batch.fields)
        )
        for name in [name for name in fields if name.endswith("states")]:
            fields[name] = {
                **fields[name],
                "observation": tree_map(self._augment, self._spaces, fields[name]["observation"]),
            }
        return Batch(fields, self.draws)

    def _suited(self, leaf: Any) -> list[Any]:
        is_image = ImageLayout.of(leaf, self._frames) is not None
        is_vector = not is_image and isinstance(leaf, Box) and leaf.dtype.kind == "f"
        return [kind for kind in self._kinds if (is_image if kind.for_images else is_vector)]

    def _augment(self, leaf: Any, values: Tensor) -> Tensor:
        layout = ImageLayout.of(leaf, self._frames)
        augmented = layout.to_images(values).float() if layout else values
        for kind in self._suited(leaf):
            augmented = kind(white=float(leaf.high.max()))(augmented)
        return layout.from_images(augmented, values.shape) if layout else augmented
