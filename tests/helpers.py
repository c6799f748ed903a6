import numpy as np
import pytest
import torch

from all.core import Agent, StateArray

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def close(actual, expected, tolerance=1e-3):
    actual = actual.detach() if isinstance(actual, torch.Tensor) else actual
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual, float), np.asarray(expected, float), atol=tolerance, rtol=0)


def frequencies(draws, n):
    return np.bincount(np.asarray(draws).flatten().astype(int), minlength=n) / np.asarray(draws).size


def row(*observations, **fields):
    """One number as the observation of each environment."""
    return StateArray(torch.tensor(observations, dtype=torch.float32).unsqueeze(1), (len(observations),), **fields)


def linear(weight, bias=None):
    weight = torch.tensor(weight, dtype=torch.float32)
    layer = torch.nn.Linear(weight.shape[1], weight.shape[0])
    layer.weight.data, layer.bias.data = weight, torch.tensor(bias or [0] * len(weight), dtype=torch.float32)
    return layer


class Recorder(Agent):
    """Keeps what it sees, and answers 1, 2, 3 and so on, or always `answer`."""

    def __init__(self, answer=None):
        self.seen, self.answer = [], answer

    def act(self, state):
        self.seen.append(state)
        answer = len(self.seen) if self.answer is None else self.answer
        return torch.full(state.shape, answer) if state.shape else answer

    def for_evaluation(self):
        return Recorder(self.answer)
