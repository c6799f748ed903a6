"""A folder that always holds one whole checkpoint.

`state.safetensors` is replaced in one step, and names the block files that belong to it. Blocks hold what never
changes, such as old replay rows, so each is written once: a checkpoint costs time in proportion to what is new.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from all.core.saving import CONSTANT, constant
from all.storage.files import read_tree, sync_directory, write_tree

STATE = "state.safetensors"


class Checkpoint:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # Only the blocks of the last whole checkpoint are trusted. Others are left over from a save that was cut off.
        self._blocks: set[str] = set()

    def exists(self) -> bool:
        return (self.directory / STATE).exists()

    def save(self, state: dict[str, Any]) -> None:
        blocks = set()

        def write_block(place: str, block: dict[str, Any]) -> dict[str, Any]:
            name = _file_name(place, block)
            if name not in self._blocks:
                write_tree(self.directory / name, block["value"])
            blocks.add(name)
            return constant(block[CONSTANT], None)

        self.directory.mkdir(exist_ok=True)
        sync_directory(self.directory.parent)
        write_tree(self.directory / STATE, _map_blocks(write_block, state))
        self._blocks = blocks
        for file in self.directory.glob("block-*"):
            if file.name not in blocks:
                file.unlink()

    def load(self) -> dict[str, Any]:
        def read_block(place: str, block: dict[str, Any]) -> dict[str, Any]:
            name = _file_name(place, block)
            self._blocks.add(name)
            return constant(block[CONSTANT], read_tree(self.directory / name))

        return _map_blocks(read_block, read_tree(self.directory / STATE))


def without_known_blocks(state: dict[str, Any], known: set[str]) -> tuple[dict[str, Any], set[str]]:
    """`state` with no values in the blocks that the last checkpoint has, and the names of all its blocks."""
    names = set()

    def emptied(place: str, block: dict[str, Any]) -> dict[str, Any]:
        names.add(name := _file_name(place, block))
        return constant(block[CONSTANT], None) if name in known else block

    return _map_blocks(emptied, state), names


def _file_name(place: str, block: dict[str, Any]) -> str:
    return f"block-{hashlib.sha1(place.encode()).hexdigest()[:10]}-{block[CONSTANT]}.safetensors"


def _map_blocks(function: Callable[[str, dict[str, Any]], Any], tree: Any, place: str = "") -> Any:
    if isinstance(tree, dict):
        if CONSTANT in tree:
            return function(place, tree)
        return {key: _map_blocks(function, value, f"{place}/{key}") for key, value in tree.items()}
    if isinstance(tree, list):
        # A block's index in its list changes as old ones are dropped, so that index is no part of its place.
        places = [
            place if isinstance(item, dict) and CONSTANT in item else f"{place}/{i}" for i, item in enumerate(tree)
        ]
        return [_map_blocks(function, *pair) for pair in zip(tree, places, strict=True)]
    return tree
