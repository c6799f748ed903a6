"""The interface of every "core", a recurrent network or a transformer over time, and the LSTM and GRU cores."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from all.core.tree import Tree, tree_map
from all.nn.through_time import GRUThroughTime, LSTMThroughTime


class Core(nn.Module):
    """`core(inputs, state, starts)` gives `(outputs, state)`, and changes nothing in itself.

    Inputs and outputs are (time, batch, features). `starts` (time, batch) marks episodes' first steps, before which
    the hidden state is zeroed. Every tensor of a state has the batch as its last axis but one.
    """

    width: int  # of the outputs

    def initial(self, inputs: Tree) -> Tree:
        """A zero hidden state for the batch of `inputs`."""
        raise NotImplementedError

    def forward(self, inputs: Tree, state: Tree, starts: Tensor | None = None) -> tuple[Tensor, Tree]:
        raise NotImplementedError


class CellCore(Core):
    """The weights of one of torch's `LSTM`s or `GRU`s, run a step at a time so that episodes may end anywhere.

    `norm` normalizes what enters the gates (arXiv 1607.06450). `first_order` is faster on a CPU, and gives no
    gradients of gradients.
    """

    def __init__(self, cells: nn.LSTM | nn.GRU, norm: bool = False, first_order: bool = False) -> None:
        super().__init__()
        if not isinstance(cells, (nn.LSTM, nn.GRU)):
            raise TypeError(f"expected an LSTM or a GRU, not {type(cells).__name__}")
        if cells.bidirectional or cells.batch_first or cells.proj_size or cells.dropout:
            raise ValueError("an LSTM or GRU must not use bidirectional, batch_first, proj_size or dropout")
        self.cells, self.width = cells, cells.hidden_size
        self.is_lstm = isinstance(cells, nn.LSTM)
        self._is_written_out = first_order and cells.bias and not norm
        gates = (4 if self.is_lstm else 3) * self.width
        self.norms = nn.ModuleList(nn.LayerNorm(gates) if norm else nn.Identity() for _ in range(2 * cells.num_layers))

    def initial(self, inputs: Tensor) -> Tree:
        shape = self.cells.num_layers, inputs.shape[1], self.width
        return {name: inputs.new_zeros(shape) for name in (("h", "c") if self.is_lstm else ("h",))}

    def forward(self, inputs: Tensor, state: Tree, starts: Tensor | None = None) -> tuple[Tensor, Tree]:
        keeps, ends = None if starts is None else (~starts).to(inputs.dtype), []
        for layer in range(self.cells.num_layers):
            input_weight, hidden_weight, input_bias, hidden_bias = (
                getattr(self.cells, f"{name}_l{layer}", None)
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            assert input_weight is not None and hidden_weight is not None
            cell = {name: value[layer] for name, value in state.items()}
            if self._is_written_out and keeps is not None and len(inputs) > 1 and inputs.is_cpu:
                weights = input_weight, hidden_weight, input_bias, hidden_bias
                inputs, cell = (_lstm_layer if self.is_lstm else _gru_layer)(
                    inputs, cell, keeps.unsqueeze(-1), *weights
                )
                ends.append(cell)
                continue
            from_inputs = self.norms[2 * layer](functional.linear(inputs, input_weight, input_bias))
            steps = []
            for time, from_input in enumerate(from_inputs.unbind()):
                if keeps is not None:
                    cell = {name: value * keeps[time].unsqueeze(-1) for name, value in cell.items()}
                from_hidden = self.norms[2 * layer + 1](functional.linear(cell["h"], hidden_weight, hidden_bias))
                cell = (_lstm_step if self.is_lstm else _gru_step)(from_input, from_hidden, cell)
                steps.append(cell["h"])
            inputs = torch.stack(steps)
            ends.append(cell)
        return inputs, tree_map(lambda *layers: torch.stack(layers), *ends)


def episode_ages(count: Tensor, starts: Tensor | None, steps: int) -> Tensor:
    """For each of `steps` steps, how many earlier steps its episode has. `count` (batch, 1) is that of the first."""
    times = torch.arange(steps, device=count.device).unsqueeze(1)
    ages = count.T + times
    if starts is None:
        return ages
    since = times.unsqueeze(1) - times  # (row, earlier row, 1)
    return torch.where(starts & (since >= 0), since, ages.unsqueeze(1)).amin(1)


def keep_newest(rows: Tensor, length: int, count: Tensor) -> Tensor:
    """The last `length` of `rows` (..., time, batch, features), with zeros before each column's last `count`."""
    from_end = torch.arange(length, 0, -1, device=rows.device).view(-1, 1, 1)
    return rows[..., rows.shape[-3] - length :, :, :] * (from_end <= count)


def _lstm_layer(inputs: Tensor, cell: Tree, keeps: Tensor, *weights: Any) -> tuple[Tensor, Tree]:
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    from_inputs = functional.linear(inputs, input_weight, input_bias + hidden_bias)
    outputs, c = LSTMThroughTime.apply(from_inputs, hidden_weight, cell["h"], cell["c"], keeps)
    return outputs, {"h": outputs[-1], "c": c}


def _gru_layer(inputs: Tensor, cell: Tree, keeps: Tensor, *weights: Any) -> tuple[Tensor, Tree]:
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    from_inputs = functional.linear(inputs, input_weight, input_bias)
    outputs = GRUThroughTime.apply(from_inputs, hidden_weight, hidden_bias, cell["h"], keeps)
    return outputs, {"h": outputs[-1]}


def _lstm_step(from_input: Tensor, from_hidden: Tensor, cell: Tree) -> Tree:
    admit, forget, new, emit = (from_input + from_hidden).chunk(4, -1)
    c = forget.sigmoid() * cell["c"] + admit.sigmoid() * new.tanh()
    return {"h": emit.sigmoid() * c.tanh(), "c": c}


def _gru_step(from_input: Tensor, from_hidden: Tensor, cell: Tree) -> Tree:
    (reset, keep, new), (hidden_reset, hidden_keep, hidden_new) = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    new = (new + (reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return {"h": new + (keep + hidden_keep).sigmoid() * (cell["h"] - new)}
