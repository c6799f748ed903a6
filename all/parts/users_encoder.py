"""`--model`: a user's own feature extractor."""

from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box, MultiBinary
from torch import nn

from all.core import InputError
from all.core.imports import import_object
from all.core.spaces import space_tree
from all.core.tree import Tree, tree_map


class UsersEncoder(nn.Module):
    """A user's module. It gets the observation unscaled: Box and MultiBinary leaves as floats, others as integers."""

    def __init__(self, factory: Any, space: Space) -> None:
        super().__init__()
        factory = import_object(factory)
        if isinstance(factory, nn.Module):
            raise InputError(
                "model must be a class or function that builds a module from the observation space, not a module"
            )
        try:
            self.model = factory(space)
        except TypeError as error:
            raise InputError(f"--model is called with the observation space alone, and raised: {error}") from error
        if not isinstance(self.model, nn.Module):
            raise InputError(f"--model must give a torch.nn.Module, but gave {self.model!r:.60}")
        self._is_float = tree_map(lambda leaf: isinstance(leaf, (Box, MultiBinary)), space_tree(space))

    def forward(self, observation: Tree) -> Any:
        return self.model(
            tree_map(lambda is_float, leaf: leaf.float() if is_float else leaf, self._is_float, observation)
        )
