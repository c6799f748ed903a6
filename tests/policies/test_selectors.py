import math

import pytest
import torch

from all.policies import ArgMax, Combination, EpsilonGreedy, Hybrid, Multinomial, Normal
from tests.helpers import close, frequencies


def rows(logits):
    return torch.tensor([logits], dtype=torch.float32).repeat(10_000, 1)


@pytest.mark.parametrize(
    ("selector", "logits", "mask", "expected"),
    [
        (ArgMax(), [1, 5, 3], None, [0, 1, 0]),
        (ArgMax(), [1, 5, 3], [1, 0, 1], [0, 0, 1]),
        (Multinomial(0.5), [0, math.log(2)], None, [0.2, 0.8]),
        (Multinomial(), [-1e9, 1e9, -1e9], [0, 0, 1], [0, 0, 1]),
        (EpsilonGreedy(0.5), [1, 5, 3], [1, 0, 1], [0.25, 0, 0.75]),
        (EpsilonGreedy(0.5, Multinomial(0.5)), [0, math.log(2)], None, [0.35, 0.65]),
    ],
)
def test_frequencies(selector, logits, mask, expected):
    given = rows(logits)
    actions = selector(given, mask)
    found = frequencies(actions, len(logits))
    close(found, expected, 0.015)
    assert actions.shape == (10_000,)
    assert [share == 0 for share in found] == [share == 0 for share in expected]
    assert torch.equal(given, rows(logits))


@pytest.mark.parametrize("selector", [ArgMax(), Multinomial(), EpsilonGreedy(1.0), Combination(1)])
def test_a_row_with_no_legal_action_raises(selector):
    with pytest.raises(ValueError, match="row 1 has 0 legal"):
        selector(torch.zeros(2, 2), [[1, 0], [0, 0]])


def test_each_environment_has_its_own_epsilon():
    actions = EpsilonGreedy({0: 0, 1: 1})(rows([1, 5]).view(-1, 2, 2))
    close([frequencies(column, 2) for column in actions.T], [[0, 1], [0.5, 0.5]], 0.02)


def test_continuous_selection():
    mean, deviation = torch.ones(10_000, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    assert Normal(deterministic=True)(mean, deviation) is mean
    draws = Normal()(mean, deviation)
    close([draws.mean().item(), draws.std().item()], [1, 2], 0.05)
    draws[0].backward()
    close([mean.grad[0], deviation.grad], [1, (draws[0].item() - 1) / 2])


@pytest.mark.parametrize(
    ("selector", "second_type", "spread"),
    [
        (Hybrid(ArgMax()), 1, 0),
        (Hybrid(EpsilonGreedy(0.5)), 0.75, 0),
        (Hybrid(EpsilonGreedy(0.5, Multinomial())), 0.625, 0),
        (Hybrid(Multinomial(), Normal()), 0.75, 2),
        (Hybrid(ArgMax(), Normal(deterministic=True)), 1, 0),
    ],
)
def test_hybrid_selectors(selector, second_type, spread):
    logits, mean = rows([0, math.log(3)]), rows([7, 7, 7])
    output = selector(logits, mean, torch.tensor(2.0))
    types, arguments = output["action"]["type"], output["action"]["arguments"]
    assert (types.shape, arguments.shape) == ((10_000,), (10_000, 3))
    close([types.float().mean(), arguments.mean(), arguments.std()], [second_type, 7, spread], 0.03)
    assert output["logits"] is logits
    assert output["mean"] is mean


def test_combinations():
    assert Combination(2)(rows([1, 5, 3])[:1]).tolist() == [[1, 2]]
    pairs = Combination(2, sample=True)(rows([0.5, 0.3, 0.2]).log())
    assert (pairs[:, 0] != pairs[:, 1]).all()
    close(frequencies(3 * pairs[:, 0] + pairs[:, 1], 9)[1], 0.3, 0.015)
    with pytest.raises(ValueError, match="2 or more"):
        Combination(2)(rows([1, 5, 3]), [0, 1, 0])
