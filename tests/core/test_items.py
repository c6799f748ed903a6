import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, MultiBinary, MultiDiscrete, Sequence, Tuple
from gymnasium.utils.env_checker import data_equivalence

from all.core.items import Outputs, Rows, find_items, has_items
from all.core.padding import EDGES, ITEMS, Padding, Unfit, with_padding
from all.core.spaces import space_from_json, space_to_json


def box(*shape):
    return Box(0, 1, shape)


def bounded(high):
    return Box(np.zeros(len(high), "f4"), np.array(high, "f4"))


@pytest.mark.parametrize(
    ("observations", "actions", "rows", "outputs"),
    [
        (box(16, 4), Discrete(16), {(): Rows(4)}, [Outputs(1)]),
        (box(16, 4), Discrete(18), {(): Rows(4)}, [Outputs(1, 2)]),
        (box(16, 4), Discrete(3), {(): Rows(4)}, [Outputs(0, 3)]),
        (box(16, 4), MultiDiscrete([16, 3]), {(): Rows(4)}, [Outputs(1), Outputs(0, 3)]),
        (box(16, 4), MultiDiscrete([3] * 16), {(): Rows(4)}, [Outputs(3)]),
        (box(16, 4), Tuple([box(16, 2), box(1), MultiBinary(16)]), {(): Rows(4)}, [(2, 0), (2, 0), (0, 1)]),
        (box(3, 9), box(9), {(): Rows(3, by_item=False)}, [Outputs(1)]),
        (Dict(a=box(20, 2), b=box(9, 2), c=box(9)), Discrete(9), {("b",): Rows(2), ("c",): Rows(1)}, [Outputs(1)]),
        (Dict(a=box(9), b=MultiBinary(9), day=box(1)), box(9), {("a",): Rows(1), ("b",): Rows(1)}, [Outputs(1)]),
        (box(19), box(9), {(): Rows(2, by_item=False, after=1)}, [Outputs(1)]),
        (bounded([7] + [1, 2] * 9), box(9), {(): Rows(2, by_item=True, before=1)}, [Outputs(1)]),
    ],
)
def test_spaces_say_which_numbers_belong_to_items(observations, actions, rows, outputs):
    items = find_items(observations, actions)
    assert (items.rows, [*items.choices, *items.amounts]) == (rows, outputs)
    assert has_items(observations, actions)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (box(4), Discrete(2)),
        (box(8), Discrete(4)),
        (Box(0, 255, (84, 84), np.uint8), Discrete(6)),
        (Discrete(9), box(9)),
    ],
)
def test_small_vectors_and_images_have_no_items(observations, actions):
    assert not has_items(observations, actions)


@pytest.mark.parametrize(
    "space",
    [
        Sequence(box(2, 2)),
        Sequence(Discrete(3, start=1), stack=True),
        Sequence(Dict(a=MultiDiscrete([2, 3]), b=Box(0, 9, (1,), np.int64), c=MultiBinary(2))),
        Dict(day=box(1), pair=Tuple([Graph(box(2), Discrete(3)), Sequence(Dict(a=box(1)), stack=True)])),
    ],
)
def test_a_padded_set_comes_back_as_it_was(space):
    padded = with_padding(space_from_json(space_to_json(with_padding(space))), (40,), (200,))
    padding = Padding(padded)
    space.seed(0)
    for observation in (space.sample() for _ in range(10)):
        tables = padding.pad(observation)
        assert tables in padded
        again = padding.unpad(tables)
        assert again in space
        assert data_equivalence(padding.pad(again), tables)
        if isinstance(space, Sequence):
            assert data_equivalence(again, observation)


def test_a_graph_becomes_two_tables_and_is_never_cut():
    padding = Padding(with_padding(Graph(Discrete(2), box(1)), (3,), (2,)))
    tables = padding.pad(GraphInstance(np.array([1, 0]), np.array([[0.5]]), np.array([[1, 0]])))
    assert tables[ITEMS].tolist() == [[1, 0, 1], [1, 1, 0], [0, 0, 1]]
    assert tables[EDGES].tolist() == [[1, 1, 0, 0.5], [0, 1, 0, 0.5]]
    for graph, message in [
        (GraphInstance(np.zeros(4, int), None, None), "has 4 items, and there is room for 3.*--max-items"),
        (GraphInstance(np.zeros(2, int), np.zeros((3, 1)), np.zeros((3, 2))), "has 3 edges.*--max-edges"),
        (GraphInstance(np.zeros(2, int), np.zeros((1, 1)), np.array([[0, 2]])), "not among its 2"),
        (GraphInstance(np.array([2]), None, None), "does not fit its space"),
    ]:
        with pytest.raises(Unfit, match=message):
            padding.pad(graph)
