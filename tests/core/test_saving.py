from collections import Counter, defaultdict, deque, namedtuple

import numpy as np
import pytest
import torch

from all.core import Stateful
from all.core.saving import SavesItsData
from all.storage.files import read_tree, write_tree
from tests.helpers import Recorder, row


class Part(Stateful):
    saved = ("count",)

    def __init__(self, seed):
        self.count, self.unsaved = seed, seed
        self.random, self.layer = np.random.default_rng(seed), torch.nn.Linear(1, 1)


class Whole(Part):
    saved = ("data",)

    def __init__(self, seed):
        super().__init__(seed)
        self.part, self.data = Part(seed), None


def test_state_survives_a_file(tmp_path):
    before, after = Whole(1), Whole(2)
    before.data = {3: (np.arange(2), np.float32(0.1)), "s": row(7, name=["a"]), "q": deque([1], 4), "x": float("inf")}
    weight = after.part.layer.weight
    write_tree(tmp_path / "state", before.state_dict())
    after.load_state_dict(read_tree(tmp_path / "state"))

    assert (after.count, after.part.count, after.unsaved) == (1, 1, 2)
    assert after.part.random.random() == before.part.random.random()
    assert after.part.layer.weight is weight
    assert weight == before.part.layer.weight
    array, number = after.data[3]
    assert (array.tolist(), number.dtype, number) == ([0, 1], np.float32, np.float32(0.1))
    assert (after.data["s"].observation.item(), after.data["s"]["name"]) == (7, ["a"])
    assert (after.data["q"].maxlen, after.data["x"]) == (4, float("inf"))


def test_an_agent_saves_its_plain_attributes_unasked():
    before, after = Recorder(), Recorder()
    before.act(row(5, odd=[object()]))
    before.late = 3
    after.load_state_dict(before.state_dict())
    assert (after.seen[0].observation.item(), after.late) == (5, 3)


def test_naming_what_cannot_be_saved_is_an_error():
    whole = Whole(0)
    whole.data = object()
    with pytest.raises(TypeError, match="cannot save"):
        whole.state_dict()


Point = namedtuple("Point", "x y")


class Tallies(SavesItsData):
    def __init__(self):
        self.visits = defaultdict(lambda: defaultdict(Counter))
        self.noise = {"generator": np.random.default_rng(), "scale": 1.0}
        self.best, self.pool = Point(0, 0), [torch.nn.Linear(1, 1)]


def test_containers_come_back_whole_and_of_their_kind(tmp_path, caplog):
    old, new, key = Tallies(), Tallies(), tuple(np.arange(2))
    old.visits[key]["left"][np.int64(1)] += 2
    old.noise["scale"], old.best = 0.5, Point(1, 2)
    write_tree(tmp_path / "saved", old.state_dict())
    new.load_state_dict(read_tree(tmp_path / "saved"))
    assert (new.visits[key]["left"][1], new.visits[key]["right"][0], new.best.y, new.noise["scale"]) == (2, 0, 2, 0.5)
    assert new.noise["generator"].random() == old.noise["generator"].random()
    old.pool.append(torch.nn.Linear(1, 1))
    old.best = Point(5, torch.nn.Linear(1, 1))
    new.load_state_dict(old.state_dict())
    assert (new.best, len(new.pool)) == ((1, 2), 1) and "Tallies.pool" in caplog.text and "Tallies.best" in caplog.text


def test_a_container_that_is_built_empty_is_not_filled_with_states(caplog):
    old, new = Tallies(), Tallies()
    new.pool = []
    old.points, new.points = (defaultdict(lambda: Point(0, 0)) for _ in range(2))
    old.points["a"] = Point(1, 2)
    new.load_state_dict(old.state_dict())
    assert (new.pool, new.points["a"].y) == ([], 2) and "Tallies.pool" in caplog.text
