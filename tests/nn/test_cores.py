from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from all import nn
from all.core import InputError
from all.core.tree import tree_leaves, tree_map
from all.nn.cores import CellCore
from all.nn.histories import ControlHead, ControlValue, HistoryCore, TokenCore, newest_places
from all.nn.serializer import Serializer
from all.nn.transformers import CausalTransformer
from tests.helpers import close

FEATURES = Box(-3, 3, (4,))
CORES = {
    "lstm": lambda: CellCore(nn.LSTM(4, 6, 2)),
    "normalized lstm": lambda: CellCore(nn.LSTM(4, 6), norm=True),
    "gru": lambda: CellCore(nn.GRU(4, 6, 2)),
    "gtrxl": lambda: nn.GTrXL(4, layers=2, memory=3),
    "history": lambda: HistoryCore(nn.Linear(4, 6), FEATURES, 2, width=6, length=4, layers=2, heads=2),
    "tokens": lambda: TokenCore(Serializer(FEATURES, 5), 2, 5, width=6, length=3, layers=2, heads=2),
}


def random_inputs(name, steps, batch):
    observations = torch.randn(steps, batch, 4)
    return (observations, torch.randint(5, (steps, batch, 2))) if name == "tokens" else observations


def part(tree, *index):
    return tree_map(lambda leaf: leaf[index], tree)


@pytest.mark.parametrize("name", CORES)
def test_stepping_gives_what_a_whole_sequence_gives(name):
    core, inputs, starts = CORES[name](), random_inputs(name, 17, 5), torch.rand(17, 5) < 0.2
    whole, end = core(inputs, core.initial(inputs), starts)
    for cuts in (range(18), (0, 2, 9, 10, 17)):
        state, pieces = core.initial(inputs), []
        for first, stop in pairwise(cuts):
            piece, state = core(part(inputs, slice(first, stop)), state, starts[first:stop])
            pieces.append(piece)
        close(torch.cat(pieces), whole.detach(), 1e-5)
        for reached, expected in zip(tree_leaves(state), tree_leaves(end), strict=True):
            close(reached, expected.detach(), 1e-5)


@pytest.mark.parametrize("name", CORES)
def test_each_episode_is_read_as_if_it_stood_alone(name):
    """So neither earlier episodes, nor other environments, nor whatever pads a sequence, changes anything."""
    core, inputs, starts = CORES[name](), random_inputs(name, 17, 3), torch.rand(17, 3) < 0.2
    whole, _ = core(inputs, core.initial(inputs), starts)
    for env in range(3):
        cuts = sorted({0, 17, *starts[:, env].nonzero()[:, 0].tolist()})
        for first, stop in pairwise(cuts):
            episode = part(inputs, slice(first, stop), slice(env, env + 1))
            close(core(episode, core.initial(episode))[0][:, 0], whole[first:stop, env].detach(), 1e-5)


@pytest.mark.parametrize("name", CORES)
def test_the_past_matters(name):
    core, inputs = CORES[name](), random_inputs(name, 3, 1)
    last = part(inputs, slice(2, 3))
    assert (core(inputs, core.initial(inputs))[0][-1] - core(last, core.initial(last))[0][0]).abs().max() > 1e-4


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_cells_agree_with_torchs(kind):
    cells, inputs = kind(4, 6, 2), torch.randn(7, 3, 4)
    close(nn.Recurrent(cells)(inputs), cells(inputs)[0].detach(), 1e-5)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_backpropagation_that_is_written_out_agrees_with_autograds(kind):
    cells = kind(3, 5, 2).double()
    inputs, starts = torch.randn(9, 4, 3, dtype=torch.float64, requires_grad=True), torch.rand(9, 4) < 0.15
    starts[0, 1], starts[3] = True, False
    state = {name: torch.randn_like(leaf).requires_grad_() for name, leaf in CellCore(cells).initial(inputs).items()}

    def results(first_order):
        torch.manual_seed(1)
        outputs, after = CellCore(cells, first_order=first_order)(inputs, state, starts)
        loss = sum((each * torch.randn(each.shape)).sum() for each in (outputs, *after.values()))
        is_written_out = "ThroughTime" in outputs.grad_fn.name()
        assert is_written_out == first_order
        return outputs, after, torch.autograd.grad(loss, [inputs, *state.values(), *cells.parameters()])

    first = results(True)
    expected = results(False)
    starts.copy_(starts.roll(1, 0))  # another call must neither see the first's, nor change what that gave
    torch.testing.assert_close((first, results(True)), (expected, results(False)), atol=1e-12, rtol=0)


def test_hidden_state_has_a_slot_for_each_environment():
    model = nn.Recurrent(nn.LSTM(36, 32, 2))
    outputs, before = model(torch.randn(2, 4, 36), previous=True)
    assert outputs.shape == (2, 4, 32)
    assert not any(state.any() for state in before.values())
    assert [model.state[name][:, 2:3].shape for name in "hc"] == [(2, 1, 32)] * 2
    first = model.state["h"]
    _, before = model(torch.randn(2, 3, 36), ids=[0, 1, 3], previous=True)
    assert torch.equal(before["h"], first[:, [0, 1, 3]])
    assert (model.state["h"] == first).all(2).all(0).tolist() == [False, False, True, False]
    model.reset([1])
    assert model.state["c"].any(2).any(0).tolist() == [True, False, True, True]
    model.reset()
    assert model.state is None


def test_window():
    window = nn.Window(nn.Scale(10), 3)
    seen = [window(torch.tensor([[x], [-x]])) for x in (1.0, 2.0, 3.0, 4.0)]
    assert [kept[:, 0, 0].tolist() for kept, _ in seen] == [[1, 0, 0], [1, 2, 0], [1, 2, 3], [2, 3, 4]]
    assert [output[:, 0].tolist() for _, output in seen] == [[10, -10], [20, -20], [30, -30], [40, -40]]
    window.reset([1])
    kept, outputs = window(torch.tensor([[5.0], [7.0]]), whole=True)
    assert (kept[..., 0].T.tolist(), outputs.shape) == ([[3, 4, 5], [7, 0, 0]], (3, 2, 1))
    window.reset()
    assert window(torch.tensor([[6.0]]))[0].flatten().tolist() == [6, 0, 0]


def test_segments():
    pieces = []
    model = nn.Identity()
    model.register_forward_hook(lambda _, inputs, outputs: pieces.append(outputs.flatten().tolist()))
    assert nn.Segments(model, 3)(torch.arange(1.0, 6).view(5, 1, 1)).flatten().tolist() == [1, 2, 3, 4, 5]
    assert pieces == [[1, 2, 3], [4, 5, 0]]


def test_transformer_memory():
    shared = nn.GTrXL(6, layers=2, memory=20)
    model, other = nn.Recurrent(shared), nn.Recurrent(shared)
    model(torch.randn(8, 2, 6))
    first = model.state["memory"]
    assert (first.shape, first.requires_grad, other.state) == ((3, 20, 2, 6), False, None)
    assert first.any(3).all(2).all(0).tolist() == [False] * 12 + [True] * 8
    model(torch.randn(8, 2, 6))
    assert torch.equal(model.state["memory"][:, 4:12], first[:, 12:])
    assert not model.state["memory"][:, :4].any()
    model.reset([0])
    assert (model.state["count"].flatten().tolist(), model.state["memory"][:, :, 0].any()) == ([0, 16], False)


def test_controls_share_a_head():
    head, value = ControlHead(nn.Linear(5, 4), [4, 2, 3]), ControlValue(nn.Linear(5, 1), [4, 2, 3])
    predictions = torch.randn(7, 15)
    assert (head.by_control(predictions).shape, value.by_control(predictions).shape) == ((7, 3, 4), (7, 3, 1))
    close(head(predictions)[:, 4:6], head.layers(predictions[:, 5:10])[:, :2].detach())
    close(value(predictions), value.layers(predictions.view(7, 3, 5).mean(1)).detach())


def test_histories_are_read_at_their_newest_step_and_padding_changes_nothing():
    lengths = torch.tensor([2, 3])
    assert newest_places(lengths, 3, 3).T.tolist() == [[3, 4, 5], [6, 7, 8]]
    core, windows = CORES["history"](), torch.randn(4, 2, 6)
    padded = windows.clone()
    padded[2:, 0], padded[3:, 1] = 99, -99
    close(core.read(padded, lengths), core.read(windows, lengths).detach(), 1e-5)
    transformer = CausalTransformer(6, 4)
    close(transformer(windows, lengths[None] - 1)[0], transformer(windows)[lengths - 1, [0, 1]].detach(), 1e-5)


def test_box_serializer():
    serializer = nn.BoxSerializer(Box(0, 1, (4,)), vocabulary=6)
    symbols = serializer(torch.tensor([[0, 0.3, 0.7, 1]]))
    assert symbols.tolist() == [[0, 0, 1, 4, 4, 1, 5, 5]]
    close(serializer.inverse(symbols), [[0, 0.2778, 0.6944, 0.9722]])
    unbounded = nn.BoxSerializer(Box(-np.inf, np.inf, (3,)), 10)
    assert unbounded(torch.tensor([[-500, 1.0, 500]])).tolist() == [[0, 0, 5, 0, 9, 9]]


def test_discrete_controls_take_one_symbol_each():
    assert Serializer(MultiDiscrete([3, 6], start=[0, -2]), 6)(torch.tensor([[2, 3]])).tolist() == [[2, 5]]
    with pytest.raises(InputError, match="raise --vocabulary"):
        Serializer(Discrete(7), 6)


def test_serialized_histories():
    core = TokenCore(Serializer(Box(0, 1, (4,)), 6), 3, 6, width=4, length=5, layers=1, heads=2)
    symbols, slots = core.serialized(torch.ones(5, 2, 11, dtype=torch.int64), torch.tensor([2, 3]))
    assert (symbols.shape, slots.T.tolist()) == ((55, 2), [[19, 20, 21], [30, 31, 32]])
    assert [column.eq(0).nonzero().flatten().tolist() for column in symbols.T] == slots.T.tolist()
