"""A folder that always holds a complete checkpoint, and the one before it.

`state.safetensors` names the block files that belong to it. Blocks hold what never changes, such as old transitions of
the replay buffer, so each is written once: a checkpoint costs time in proportion to what is new.
"""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from all.core.saving import CONSTANT, constant
from all.storage.files import Damaged, read_tree, sync_directory, write_tree

STATE, PREVIOUS = "state.safetensors", "previous.safetensors"
_log = logging.getLogger("all")


class Checkpoint:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # Only the blocks of the last whole checkpoint are trusted. Others are left over from a save that was cut off.
        self._blocks: set[str] = set()
        self._is_sound = False  # whether STATE is known to be that checkpoint

    def exists(self) -> bool:
        return (self.directory / STATE).exists() or (self.directory / PREVIOUS).exists()

    def save(self, state: dict[str, Any], is_repeat: bool = False) -> None:
        """A repeat, which is of the same step as the last, replaces it and leaves the one before."""
        blocks = set()

        def write_block(place: str, block: dict[str, Any]) -> dict[str, Any]:
            name = _file_name(place, block)
            if name not in self._blocks:
                write_tree(self.directory / name, block["value"])
            blocks.add(name)
            return constant(block[CONSTANT], None)

        self.directory.mkdir(exist_ok=True)
        sync_directory(self.directory.parent)
        backup = self.directory / PREVIOUS if self._is_sound and not is_repeat else None
        write_tree(self.directory / STATE, _map_blocks(write_block, state), backup)
        if not is_repeat:
            for file in self.directory.glob("block-*"):
                if file.name not in blocks and file.name not in self._blocks:
                    file.unlink()
        self._blocks, self._is_sound = blocks, True

    def load(self) -> dict[str, Any]:
        try:
            state, self._is_sound = self._read(STATE), True
        except Damaged as error:
            try:
                state = self._read(PREVIOUS)
            except Damaged:
                raise Damaged(f"{error}, and no earlier checkpoint is intact; --init starts from the policy") from None
            _log.warning("%s, so the run goes on from the checkpoint before it.", error)
        return state

    def _read(self, file: str) -> dict[str, Any]:
        def read_block(place: str, block: dict[str, Any]) -> dict[str, Any]:
            name = _file_name(place, block)
            self._blocks.add(name)
            return constant(block[CONSTANT], read_tree(self.directory / name))

        self._blocks = set()
        return _map_blocks(read_block, read_tree(self.directory / file))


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
