import pytest
import torch

from all.functional import gae, n_step_returns, normalize, squared_error
from all.functional.returns import transition_flags
from tests.helpers import close


def advantages(rewards, values, ends=(), gamma=0.5, lam=0.5):
    """`ends` maps a row to its `done` and `mask`."""
    flags = torch.tensor([dict(ends).get(t, (0, 1)) for t in range(len(values))], dtype=torch.float32)
    done, mask = flags[:, 0].bool(), flags[:, 1]
    result = gae(torch.tensor(rewards).float(), torch.tensor(values).float(), done, mask, gamma, lam)
    return result, transition_flags(done, mask)[0].tolist()


TRUNCATED, TERMINATED, LIFE_LOST = (1, 1), (1, 0), (0, 0)


@pytest.mark.parametrize(
    ("rewards", "values", "ends", "expected", "weights"),
    [
        ([1, 2], [0.1826, -0.3476, -0.8777], {}, [1.1208, 1.9088], [1, 1]),
        ([1, 2], [1, 2, 4], {}, [1.5, 2], [1, 1]),
        ([1, 99, 2], [1, 6, 2, 4], {1: TRUNCATED}, [3, 0, 2], [1, 0, 1]),
        ([1, 99, 2], [1, 6, 2, 4], {1: TERMINATED}, [0, 0, 2], [1, 0, 1]),
        ([1, 1, 0, 1], [0, 0, 4, 0, 0], {2: TRUNCATED}, [1.75, 3, 0, 1], [1, 1, 0, 1]),
        ([1, 2], [3, 6, 4], {1: LIFE_LOST}, [-2, -2], [1, 1]),
    ],
)
def test_gae(rewards, values, ends, expected, weights):
    result, found_weights = advantages(rewards, values, ends)
    close(result, expected)
    assert found_weights == weights


@pytest.mark.parametrize(("end", "target"), [(TRUNCATED, 10), (TERMINATED, 1)])
def test_the_next_episodes_value_never_leaks_in(end, target):
    close(advantages([1, 0], [0, 10, 100], {1: end}, gamma=0.9)[0][0], target)


@pytest.mark.parametrize("n", [1, 3, None])
def test_returns_match_a_plain_loop(n):
    rewards, values = torch.randn(12, 5), torch.randn(13, 5)
    done, mask = torch.rand(13, 5) < 0.2, (torch.rand(13, 5) > 0.2).float()
    returns, discounts, lengths = n_step_returns(rewards, done, mask, 0.9, n)
    whole = gae(rewards, values, done, mask, 0.9, 1.0) + values[:-1]
    for start, env in (~done[:-1]).nonzero().tolist():
        total, end = 0.0, start
        while end < 12 and end - start != n and (end == start or (mask[end, env] and not done[end, env])):
            total += 0.9 ** (end - start) * rewards[end, env]
            end += 1
        discount = 0.9 ** (end - start) * mask[end, env]
        close([returns[start, env], discounts[start, env], lengths[start, env]], [total, discount, end - start])
        if n is None:
            close(whole[start, env], total + discount * values[end, env])


def test_normalizing_ignores_rows_of_weight_zero():
    close(normalize(torch.tensor([1.0, 3, 1000]), torch.tensor([1.0, 1, 0]))[:2], [-1, 1])
    close(normalize(torch.tensor([5.0, 7]), torch.tensor([1.0, 0]))[0], 0)


def test_broadcasting_is_refused():
    with pytest.raises(ValueError, match="shapes must be equal"):
        squared_error(torch.zeros(3), torch.zeros(3, 1))
