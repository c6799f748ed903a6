"""From the leaves of an observation that hold items, to the layers that read and scale their rows."""

from typing import Any

from gymnasium.spaces import Box, MultiBinary
from torch import nn

from all.core.items import Rows, is_padded
from all.core.padding import EDGES, MARKS
from all.core.spaces import choices, lowest
from all.core.tree import Path
from all.nn.sets import RestReader, RowEncoder, RowReader, RowScaler, SetInputs


class RowEncoders:
    """An agent's networks share a scaler for each leaf's rows. `kind` is `--observation-scaler`."""

    def __init__(self, kind: str, frames: int) -> None:
        self._kind, self._frames = kind, frames
        self._scalers: dict[tuple[Path, type, Rows], RowScaler] = {}

    def inputs(self, rows: dict[Path, Rows], leaves: dict[Path, Any]) -> SetInputs:
        of_items, rests, frames, edges = [], [], self._frames, (*next(iter(rows))[:-1], EDGES)
        for path, own in rows.items():
            leaf = leaves[path]
            first, count = (0, 0) if isinstance(leaf, (Box, MultiBinary)) else (lowest(leaf).min(), choices(leaf)[0])
            reader = RowReader(own, frames, range(first, first + count))
            of_items.append(self._encoder(path, leaf, reader, int(is_padded(path))))
            if own.before or own.after:
                rests.append(self._encoder(path, leaf, RestReader(own, frames)))
        if edges not in leaves:
            return SetInputs(of_items, rests, None)
        reader = RowReader(Rows(leaves[edges].shape[1]), frames)
        return SetInputs(of_items, rests, self._encoder(edges, leaves[edges], reader, MARKS[EDGES]))

    def _encoder(self, path: Path, leaf: Any, reader: RowReader, marks: int = 0) -> RowEncoder:
        if not isinstance(leaf, Box) or self._kind in ("none", "pixel"):
            return RowEncoder(path, reader, nn.Identity(), marks)
        kind, epsilon = "min-max" if self._kind == "min-max" else "standard", 0 if self._kind == "adaptive" else 1e-3
        new = RowScaler(reader, marks, kind, epsilon=epsilon, path=path)
        return RowEncoder(path, reader, self._scalers.setdefault((path, type(reader), reader.rows), new), marks)
