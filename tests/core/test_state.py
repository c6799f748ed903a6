import copy

import numpy as np
import pytest
import torch

from all.core import State, StateArray
from tests.helpers import row


def test_defaults_and_extra_keys():
    state = State(torch.ones(3), colour="red")
    assert (state.reward, state.done, state.mask, state.shape, state["colour"]) == (0, False, 1, (), "red")
    assert State(torch.ones(3), done=True).mask == 0
    assert State({"observation": torch.ones(3), "done": True, "mask": 1}).mask == 1


def test_a_mapping_means_fields():
    with pytest.raises(ValueError, match="needs an observation"):
        State({"position": torch.ones(2)})
    assert State({"observation": {"position": np.ones(2)}}).observation["position"].dtype == torch.float32


def test_states_are_immutable():
    state = State(torch.ones(1))
    with pytest.raises(AttributeError):
        state.reward = 1
    with pytest.raises(TypeError):
        state["reward"] = 1
    assert (state.update("reward", 2).reward, state.reward) == (2, 0)
    assert copy.deepcopy(state.update("k", 3))["k"] == 3


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (({},), (0, False, 1)),
        ((2, True, False, {}), (2, True, 0)),
        ((2, False, True, {}), (2, True, 1)),
        ((2, True, True, {}), (2, True, 0)),
        ((2, False, False, {"reward": 9, "done": True, "mask": 0}), (2, False, 1)),
    ],
)
def test_from_gym(rest, expected):
    observation = np.array([1.0, 2, 3])
    state = State.from_gym((observation, *rest[:-1], {**rest[-1], "k": 3}))
    observation[:] = 0
    assert state.observation.tolist() == [1, 2, 3]
    assert (state.reward, state.done, state.mask) == expected
    assert state["k"] == 3


def test_from_a_bare_observation():
    assert State.from_gym(np.array([1, 2]), dtype=np.float32).observation.dtype == torch.float32


def test_indexing():
    states = row(0, 1, 2, done=[True, False, True], name=["a", "b", "c"])
    assert states.mask.tolist() == [0, 1, 0]
    assert type(states[1]) is State
    assert (states[1].done, states[1].mask, states[-1]["name"]) == (False, 1.0, "c")
    assert states[1:].observation.tolist() == [[1], [2]]
    assert states[torch.tensor([2, 0])]["name"] == ["c", "a"]
    assert states[states.done].shape == (2,)
    assert [state["name"] for state in states] == ["a", "b", "c"]


def test_stacking_keeps_order():
    x = torch.zeros(2)
    states = State.array([State(x, mask=0, info="a"), State(x, mask=1, info="b"), State(x)])
    assert states.mask.tolist() == [0, 1, 1]
    assert states["info"] == ["a", "b", None]


def test_reshaping_moves_lists_with_tensors():
    grid = State.array([row(0, 1, 2, name=list("abc")), row(3, 4, 5, name=list("def"))])
    assert grid.flatten()["name"] == list("abcdef")
    turned = grid.view((3, -1))
    assert (turned.shape, turned[1, 0]["name"], turned[1, 0].observation.item()) == ((3, 2), "c", 2)
    joined = StateArray.cat([grid, grid[:, :1]], axis=1)
    assert joined["name"] == [list("abca"), list("defd")]
    assert joined.observation[1].flatten().tolist() == [3, 4, 5, 3]


def test_apply_flattens_restores_and_masks():
    grid = State.array([row(1, 2, done=[False, True]), row(3, 4)])
    assert grid.apply(lambda x: x.repeat(1, 2), "observation").tolist() == [[[1, 1], [0, 0]], [[3, 3], [4, 4]]]
    assert grid[1, 0].apply(lambda x: x + len(x), "observation").tolist() == [4]


def test_fields_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"reward has shape \(2, 1\)"):
        row(0, 1, reward=torch.zeros(2, 1))
    with pytest.raises(ValueError, match="does not start with"):
        StateArray(torch.zeros(3, 1), (2,))
