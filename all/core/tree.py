"""Nested observations and actions. Dictionaries and tuples are branches; anything else is a leaf."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

Tree = Any
Path = tuple[Any, ...]  # the keys that lead to a leaf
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
    """`tree_like` for one tree, and quicker."""
    numbers = count()

    def of(branch: Tree) -> Callable[[Sequence[Any]], Tree]:
        if isinstance(branch, dict):
            pairs = [(key, of(child)) for key, child in branch.items()]
            return lambda leaves: {key: arrange(leaves) for key, arrange in pairs}
        if isinstance(branch, tuple):
            children = [*map(of, branch)]
            return lambda leaves: tuple(arrange(leaves) for arrange in children)
        return operator.itemgetter(next(numbers))

    return of(tree)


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
