import pytest
import torch

from all.approximation import Identity, VNetwork
from all.memory import GeneralizedAdvantageBuffer, NStepAdvantageBuffer, NStepBatchBuffer, NStepBuffer
from tests.helpers import close, linear, row

V = VNetwork(linear([[1]]))  # a state's value is its observation


def fill_grid(buffer, rewards, terminal=()):
    for time, reward in enumerate([0, *rewards]):
        numbers = range(3 * time, 3 * time + 3)
        buffer.store(
            row(*numbers, reward=reward, done=[number in terminal for number in numbers]), torch.tensor(numbers)
        )


def numbers(states):
    return states.observation[:, 0].tolist()


def test_rolling_n_step():
    buffer = NStepBuffer(2, 0.5)
    fill_grid(buffer, [1, 2, 4])
    assert len(buffer) == 6
    states, actions, returns, later, lengths = buffer.sample(6)
    assert numbers(states) == actions.tolist() == [0, 1, 2, 3, 4, 5]
    assert (returns.tolist(), numbers(later), lengths.tolist()) == ([2, 2, 2, 4, 4, 4], [6, 7, 8, 9, 10, 11], [2] * 6)
    assert len(buffer) == 0


def test_rolling_n_step_gives_each_transition_once_and_early_at_an_end():
    buffer, given = NStepBuffer(3, 0.5), []
    for time in range(5):
        buffer.store(row(time, 10 + time, reward=1, done=[time == 2, False]), torch.zeros(2))
        while len(buffer):
            item = buffer.sample(1)
            given.append((time, *numbers(item.states), item.returns.item(), item.lengths.item()))
    assert given == [(2, 0, 1.5, 2), (2, 1, 1, 1), (3, 10, 1.75, 3), (4, 11, 1.75, 3)]


def test_batch_n_step():
    buffer = NStepBatchBuffer(3, 0.5)
    fill_grid(buffer, [0, 1, 2], terminal=(5, 7, 9))
    _, _, returns, later, lengths, weights = buffer.sample()
    real = weights > 0
    assert weights.tolist() == [1, 1, 1, 1, 1, 0, 1, 0, 1]
    assert returns[real].tolist() == [1, 0.5, 0, 2, 1, 2, 2]
    assert (numbers(later[real]), later.mask[real].tolist()) == ([9, 7, 5, 9, 7, 9, 11], [0, 0, 0, 0, 0, 0, 1])
    assert lengths[real].tolist() == [3, 2, 1, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("flags", "expected"), [({"done": [True], "mask": [1]}, [3, 0, 2]), ({"done": [True]}, [0, 0, 2])]
)
def test_generalized_advantages_at_an_episodes_end(flags, expected):
    buffer = GeneralizedAdvantageBuffer(V, Identity(), 3, 1, discount_factor=0.5, lam=0.5)
    for states, reward in ((row(1), 1), (row(6, **flags), 0), (row(2), 2)):
        buffer.store(states, torch.zeros(1), torch.tensor([reward]))
    close(buffer.advantages(row(4))[2], expected)
    assert (buffer.weights.tolist(), len(buffer)) == ([1, 0, 1], 0)


def test_n_step_advantages_are_time_major_and_see_past_a_lost_life():
    buffer = NStepAdvantageBuffer(V, Identity(), 2, 2, discount_factor=0.5)
    buffer.store(row(1, 10), torch.tensor([0, 1]), torch.ones(2))
    with pytest.raises(RuntimeError, match="1 of its 2"):
        buffer.advantages(row(0, 0))
    buffer.store(row(2, 20, mask=[1, 0]), torch.tensor([2, 3]), 2 * torch.ones(2))
    states, actions, advantages = buffer.advantages(row(4, 40))
    assert (numbers(states), actions.tolist(), states.mask.tolist()) == ([1, 10, 2, 20], [0, 1, 2, 3], [1] * 4)
    close(advantages, [2, -9, 2, 2])
