"""Tables that keep a vector in a cell."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from all.core import InputError
from all.datasets import read_dataset

VECTORS = np.arange(120, dtype=np.float32).reshape(4, 30) / 4 - 3


def table(cells, name="observation"):
    return pd.DataFrame({name: pd.Series(cells, dtype=object), "action": [0, 1, 1, 0], "reward": [0.5, 1, 2, 3]})


def arrow(frame):
    return pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize(
    "written",
    [
        str,
        repr,
        lambda row: str(row.tolist()),
        lambda row: str(list(row)),
        lambda row: str(tuple(row.tolist())),
        lambda row: str(row.reshape(5, 6)),
        lambda row: str(torch.tensor(row)),
        lambda row: "{" + ",".join(map(str, row)) + "}",
        lambda row: "[" + "; ".join(map(str, row)).replace(".", ",") + "]",
    ],
)
def test_vectors_as_text(read, written):
    frame = table(list(map(written, VECTORS)))
    for data in (read(frame.to_csv()), read(frame.to_csv(sep=";", decimal=",")), read_dataset(frame)):
        assert data.observations.tolist() == VECTORS.tolist()
        assert data.rewards.tolist() == [0, 0.5, 1, 2]


def test_vectors_in_typed_cells(tmp_path):
    frame = table(list(VECTORS)).assign(blob=[b"\xff\x00", b"", None, b"a"], tags=[["a"], [], None, ["b", "c"]])
    frame.to_parquet(tmp_path / "plain.parquet")
    arrow(frame).to_parquet(tmp_path / "arrow.parquet")
    table(list(VECTORS)).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    table(VECTORS.tolist()).to_excel(tmp_path / "a.xlsx", index=False)
    fixed = arrow(frame).astype({"observation": pd.ArrowDtype(pa.list_(pa.float32(), 30))})
    nested = table(VECTORS.reshape(4, 5, 6).tolist())
    others = [table(list(map(tuple, VECTORS))), table([torch.tensor(row) for row in VECTORS]), nested, arrow(nested)]
    for source in (*tmp_path.iterdir(), frame, arrow(frame), fixed, *others):
        assert read_dataset(source).observations.tolist() == VECTORS.tolist()


def test_arrow_columns_of_every_kind():
    frame = table([{"a": at, "b": [at, 2]} for at in range(4)]).assign(
        episode=[b"\xff\x01"] * 2 + [b"\xff\x02"] * 2,
        observation_mode=pd.Categorical(["x", "y", "x", "y"]),
        notes=None,
    )
    frame.index = pd.date_range("2025-06-24", periods=4, tz="UTC")
    data = read_dataset(arrow(frame[::-1]))
    assert data.observations.tolist() == [[0, 0, 2, 1, 0], [1, 1, 2, 0, 1], [2, 2, 2, 1, 0], [3, 3, 2, 0, 1]]
    assert data.episodes == 2


def test_a_vector_goes_by_its_columns_name(read):
    frame = table(VECTORS[:, :2].tolist(), "state").assign(reward=[[1], [2], [3], [4]], extra=list(VECTORS))
    data = read(frame.to_csv(), 'observation = "state"\nignore = "extra"')
    assert (data.observations.tolist(), data.rewards.tolist()) == (VECTORS[:, :2].tolist(), [0, 1, 2, 3])
    assert data.schema.observation({"state": [7, 8]}).tolist() == [7, 8]
    assert read(frame.to_csv(), schema=data.schema).fingerprint() == data.fingerprint()


def test_labels_that_look_like_vectors_stay_labels(read):
    text = table(range(4)).assign(action=["(0, 1)", "(1, 0)"] * 2).to_csv()
    assert read(text, 'action_choices = ["(1, 0)", "(0, 1)"]').actions[:3].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1, 2], [1], [1, 2], [1, 2]], "row 1, column observation_1: the cell is empty"),
        (["[1 2]", "[1 2]", "[1 x]", "[1 2]"], "row 2, column observation_1: 'x' is not a number"),
        (["[1 2 ... 8 9]"] * 4, "row 0, column observation_2: '...' is not a number"),
        ([row.tobytes() for row in VECTORS], "row 0, column observation: '0x.* is not a number"),
    ],
)
def test_bad_vectors_are_named(cells, message):
    for frame in (table(cells), arrow(table(cells))):
        with pytest.raises(InputError, match=message):
            read_dataset(frame)
