"""Nested observations and actions. Dictionaries and tuples are branches; anything else is a leaf."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

Tree = Any
_BRANCHES = (dict, tuple)


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to each leaf of `tree` and to whatever `others` hold at the same place."""
    if isinstance(tree, dict):
        if not others:
            return {key: tree_map(function, x) if isinstance(x, _BRANCHES) else function(x) for key, x in tree.items()}
        return {key: tree_map(function, value, *[other[key] for other in others]) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(tree_map(function, *children) for children in zip(tree, *others, strict=True))
    return function(tree, *others)


def tree_leaves(tree: Tree) -> list[Any]:
    if not isinstance(tree, _BRANCHES):
        return [tree]
    leaves: list[Any] = []
    for child in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(child, _BRANCHES):
            leaves += tree_leaves(child)
        else:
            leaves.append(child)
    return leaves


def tree_like(tree: Tree, leaves: Iterable[Any]) -> Tree:
    """`leaves`, arranged as `tree` is."""
    return tree_map(partial(next, iter(leaves)), tree)


def arranger(tree: Tree) -> Callable[[Sequence[Any]], Tree]:
    """`tree_like` for one tree, which is quicker where that is a leaf or a flat dictionary."""
    if not isinstance(tree, _BRANCHES):
        return operator.itemgetter(0)
    if isinstance(tree, dict) and not any(isinstance(child, _BRANCHES) for child in tree.values()):
        keys = list(tree)
        return lambda leaves: dict(zip(keys, leaves, strict=True))
    return partial(tree_like, tree_map(lambda _: None, tree))


def tree_paths(tree: Tree, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf, after the keys that lead to it."""
    if isinstance(tree, _BRANCHES):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from tree_paths(child, (*path, key))
    else:
        yield path, tree


def tree_at(tree: Tree, path: tuple[Any, ...]) -> Any:
    for key in path:
        tree = tree[key]
    return tree


def path_name(root: str, path: tuple[Any, ...]) -> str:
    """A path as a message shows it: `observation['arm'][0]`."""
    return root + "".join(f"[{key!r}]" for key in path)
