import copy
from collections import deque

import numpy as np
import pytest
import torch

from all.bodies import FrameStack
from all.core import State, StateArray
from all.core.tree import tree_leaves
from all.memory import ExperienceReplayBuffer, NStepReplayBuffer, PrioritizedReplayBuffer, compressed, ring
from all.memory.prefetch import Prefetcher
from all.memory.prioritized import SumTree
from tests.helpers import close, frequencies, needs_gpu, row


def state(number, **fields):
    return State(torch.tensor([float(number)]), **fields)


def store_unrelated(buffer, numbers):
    for number in numbers:
        buffer.store(state(number), number, state(100 + number, reward=number))


def store_chain(buffer, rewards, **last):
    for time, reward in enumerate(rewards):
        buffer.store(state(time), 0, state(time + 1, reward=reward, **(last if time == len(rewards) - 1 else {})))


def outcomes(buffer):
    """For each start that can be drawn: its return, its discount and where it ends."""
    batch = buffer.sample(500)
    columns = batch.states.observation[:, 0], batch.rewards, batch.discount, batch.next_states.observation[:, 0]
    return {start: tuple(rest) for start, *rest in torch.stack(columns, 1).tolist()}


def test_capacity_counts_transitions():
    buffer = ExperienceReplayBuffer(5)
    store_unrelated(buffer, [0])
    assert buffer.sample(3).actions.tolist() == [0, 0, 0]
    store_unrelated(buffer, range(1, 8))
    states, actions, rewards, next_states, weights = buffer.sample(10_000)
    close(frequencies(actions, 8), [0] * 3 + [0.2] * 5, 0.015)
    assert (
        states.observation[:, 0].tolist()
        == rewards.tolist()
        == (next_states.observation[:, 0] - 100).tolist()
        == actions.tolist()
    )
    assert (weights == 1).all()
    assert len(buffer) == 5


def test_no_transition_spans_two_episodes():
    buffer = ExperienceReplayBuffer(10)
    buffer.set_returns(1, 0.5)
    for states in (row(1), row(2), row(3, done=[True], mask=[1]), row(9), row(10, done=[True])):
        buffer.append(states, torch.zeros(1))
    assert outcomes(buffer) == {1: (0, 0.5, 2), 2: (0, 0.5, 3), 9: (0, 0, 10)}


@pytest.mark.parametrize(("mask", "discount"), [(1, 0.25), (0, 0)])
def test_n_step_returns_stop_at_an_episodes_end(mask, discount):
    buffer = NStepReplayBuffer(3, 0.5, ExperienceReplayBuffer(10))
    store_chain(buffer, [1, 2], done=True, mask=mask)
    buffer.store(state(7), 0, state(8, reward=100))
    assert outcomes(buffer) == {0: (2, discount, 2), 1: (2, 2 * discount, 2)}


def test_n_step_returns_never_wrap_round_the_ring():
    buffer = NStepReplayBuffer(3, 1, ExperienceReplayBuffer(4))
    store_chain(buffer, [1, 2, 3, 4, 5, 6])
    assert {start: outcome[0] for start, outcome in outcomes(buffer).items()} == {0: 6, 1: 9, 2: 12, 3: 15}


def test_the_row_after_a_lost_life_starts_a_transition_with_mask_one():
    buffer = ExperienceReplayBuffer(10)
    for states in (row(0), row(1, mask=[0]), row(2)):
        buffer.append(states, torch.zeros(1))
    batch = buffer.sample(50)
    assert (batch.states.mask == 1).all()
    assert (batch.discount > 0).tolist() == (batch.states.observation[:, 0] == 1).tolist()


def test_stacks_restart_with_each_episode():
    stack, buffer = FrameStack(None, 3), ExperienceReplayBuffer(10)
    for states in (row(1), row(2, done=[True]), row(7), row(8)):
        buffer.append(stack.process_state(states), torch.zeros(1))
    batch = buffer.sample(50)
    pairs = torch.cat([batch.states.observation, batch.next_states.observation], 1).unique(dim=0)
    assert pairs.tolist() == [[1, 1, 1, 1, 1, 2], [7, 7, 7, 7, 7, 8]]


def test_store_takes_stacks_from_the_middle_of_an_episode():
    stack, buffer = FrameStack(None, 3), ExperienceReplayBuffer(10)
    states = [stack.process_state(state(number)) for number in range(9)]
    for start in (5, 6, 2):
        buffer.store(states[start], 0, states[start + 1])
    assert buffer.sample(50).states.observation.unique(dim=0).tolist() == [[0, 1, 2], [3, 4, 5], [4, 5, 6]]
    with pytest.raises(ValueError, match="do not follow"):
        buffer.store(states[3], 0, states[8])


@pytest.mark.parametrize("seed", range(12))
def test_replay_matches_a_list_of_whole_transitions(seed, monkeypatch):
    """Random episodes with lives and stacks, through wrapping, growing, compressing, saving and loading."""
    for module, name, value in (
        (ring, "BLOCK_ITEMS", 7),
        (compressed, "BLOCK_FRAMES", 16),
        (compressed, "KEY_EVERY", 3),
    ):
        monkeypatch.setattr(module, name, value)
    random = np.random.default_rng(seed)
    width, n, frames, size = (int(random.integers(1, high)) for high in (4, 5, 5, 40))

    def new_buffer():
        buffer = (PrioritizedReplayBuffer if seed % 3 == 0 else ExperienceReplayBuffer)(size, compress=seed % 2 == 0)
        buffer.set_returns(n, 0.9)
        return buffer

    buffer, stack = new_buffer(), FrameStack(None, frames)
    done, waiting, expected = np.ones(width, bool), [[] for _ in range(width)], deque(maxlen=size)
    for time in range(120):
        first, done = done, ~done & (random.random(width) < 0.25)
        observation = {"image": random.integers(0, 256, (width, 1, 32, 32), np.uint8), "x": random.random((width, 2))}
        mask, reward = first | (random.random(width) < 0.8), random.random(width)
        states = stack.process_state(
            StateArray({"observation": observation}, (width,), done=done, mask=mask, reward=reward)
        )
        buffer.append(states, time * width + torch.arange(width))
        for env, now in enumerate(states):
            for item in waiting[env]:
                item["rewards"].append(now.reward)
                item["end"] = now
            while waiting[env] and (now.done or not now.mask or len(waiting[env][0]["rewards"]) == n):
                expected.append(waiting[env].pop(0))
            if not now.done:
                waiting[env].append({"id": time * width + env, "start": now, "rewards": []})
        if time % 17 == 0:
            saved, buffer = copy.deepcopy(buffer.state_dict()), new_buffer()
            buffer.load_state_dict(saved)
        assert len(buffer) == len(expected)
        if expected and time % 3 == 0:
            batch, items = buffer.sample(20 * size), {item["id"]: item for item in expected}
            drawn = {number: index for index, number in enumerate(batch.actions.tolist())}
            assert drawn.keys() == items.keys()
            for number, index in drawn.items():
                item = items[number]
                for name, whole in (("states", item["start"]), ("next_states", item["end"])):
                    assert all(
                        torch.equal(leaf[index], whole.observation[key])
                        for key, leaf in batch.fields[name]["observation"].items()
                    )
                assert abs(batch.rewards[index] - sum(0.9**k * r for k, r in enumerate(item["rewards"]))) < 1e-5
                assert abs(batch.discount[index] - 0.9 ** len(item["rewards"]) * item["end"].mask) < 1e-5


@pytest.mark.parametrize("storage", ["compressed", "cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("seed", range(4))
def test_every_storage_gives_exactly_the_batches_of_the_plain_one(storage, seed, monkeypatch):
    monkeypatch.setattr(compressed, "BLOCK_FRAMES", 16)
    monkeypatch.setattr(compressed, "KEY_EVERY", 3)
    random = np.random.default_rng(seed)
    width, n, frames, size = (int(random.integers(1, high)) for high in (4, 4, 5, 30))

    def new_buffer(storage):
        torch.manual_seed(seed)
        buffer = ExperienceReplayBuffer(size, compress=storage == "compressed")
        buffer.store_device = torch.device(storage) if storage in ("cpu", "cuda") else None
        buffer.set_returns(n, 0.9)
        return buffer

    plain, other, stack, done = new_buffer("plain"), new_buffer(storage), FrameStack(None, frames), np.ones(width, bool)
    for time in range(80):
        done = ~done & (random.random(width) < 0.3)
        images = random.integers(0, 256, (width, 1, 32, 32), np.uint8) * (random.random((width, 1, 32, 32)) < 0.1)
        states = stack.process_state(StateArray(images, (width,), done=done, reward=random.random(width)))
        for buffer in (plain, other):
            buffer.append(states, torch.full((width,), time))
        if time % 23 == 0:
            saved, other = copy.deepcopy(other.state_dict()), new_buffer(storage)
            other.load_state_dict(saved)
        if len(plain):
            pairs = zip(*(tree_leaves(buffer.sample(8).fields) for buffer in (plain, other)), strict=True)
            assert all(torch.equal(one, two.cpu()) for one, two in pairs)
    assert type(other._rows.columns["observation"]) is not ring.Ring


@pytest.mark.parametrize("kind", [ExperienceReplayBuffer, PrioritizedReplayBuffer])
@pytest.mark.parametrize(("size", "width", "n_steps"), [(7, 1, 1), (60, 3, 4), (900, 2, 3)])
def test_rows_that_wait_are_stored_as_they_would_have_been_one_by_one(kind, size, width, n_steps):
    def filled(is_soon):
        torch.manual_seed(1)
        buffer, seen, most_waiting = kind(size), [], 0
        buffer.set_returns(n_steps, 0.9)
        for time in range(700):
            flags = {"done": torch.rand(width) < 0.2, "mask": torch.rand(width) < 0.9, "reward": torch.rand(width)}
            states = StateArray({"observation": {"x": torch.rand(width, 2)}, **flags}, (width,))
            choice = {"actions": (torch.rand(width), torch.rand(width, 2)), "info": {"cost": torch.rand(width)}}
            buffer.append_soon(states, choice) if is_soon else buffer.append(states, **choice)
            most_waiting = max(most_waiting, len(buffer._waiting))
            if time == 333:
                buffer.cut()
            if time % 41 == 40:
                seen += tree_leaves(buffer.sample(50).fields)
            if time % 41 == 3 and seen:
                buffer.update_priorities(torch.rand(50))
        return seen, buffer.stored, buffer.state_dict()["rows"]["layout"][0], most_waiting

    (soon, *counts, most_waiting), (plain, *expected, _) = filled(True), filled(False)
    assert all(map(torch.equal, soon, plain)) and counts == expected and most_waiting > 1


def test_batches_drawn_ahead_are_uniform_hardly_stale_and_survive_saving():
    buffer, prefetcher, drawn = ExperienceReplayBuffer(500), Prefetcher(steps_per_batch=1), []
    buffer.append(row(0), torch.tensor([0]))
    for time in range(1, 700):
        buffer.append(row(time), torch.tensor([time]))
        if time == 603:
            saved, prefetcher = copy.deepcopy(prefetcher.state_dict()), Prefetcher(steps_per_batch=1)
            prefetcher.load_state_dict(saved)
            assert saved["waiting"]
            assert torch.equal(prefetcher.sample(buffer.sample, 64, buffer).actions, saved["waiting"][-1]["actions"])
        batch = prefetcher.sample(buffer.sample, 64, buffer, may_reuse=True)
        assert batch.states.observation[:, 0].tolist() == batch.actions.tolist()
        drawn.append(time - batch.actions)
    ages = torch.cat(drawn[500:])
    assert (ages.min(), ages.max()) == (1, 504)  # five batches at a time, for a hundredth of 500
    close(frequencies(ages // 102, 5), [0.2] * 5, 0.02)


@pytest.mark.parametrize("is_cleared", [False, True])
def test_priorities_that_waited_reach_their_own_transitions(is_cleared):
    buffer, prefetcher = PrioritizedReplayBuffer(600, alpha=1, epsilon=0), Prefetcher(steps_per_batch=1)
    for time in range(601):
        buffer.append(row(time), torch.tensor([time]))
    drawn = []
    for update in range(400):
        batch = prefetcher.sample(buffer.sample, 32, buffer)
        errors = 0.1 * (1 + batch.actions // 200)
        prefetcher.update_priorities(errors, buffer) if update % 7 else buffer.update_priorities(errors)
        drawn.append(batch.actions)
        if update == 2:
            saved, prefetcher = copy.deepcopy(prefetcher.state_dict()), Prefetcher(steps_per_batch=1)
            prefetcher.load_state_dict(saved)
            assert saved["errors"] and saved["waiting"]
        if is_cleared and update > 2:
            prefetcher.clear()
    close(buffer.state_dict()["masses"].float(), (0.1 * (1 + torch.arange(600) // 200)).tolist(), 1e-6)
    close(frequencies(torch.cat(drawn[100:]) // 200, 3), [1 / 6, 2 / 6, 3 / 6], 0.02)
    assert all(each.max() - each.min() > 200 for each in drawn)  # no batch is one span of a larger draw


def test_a_frame_is_stored_once():
    buffer, stack = ExperienceReplayBuffer(1000), FrameStack(None, 4)
    for _ in range(100):
        buffer.append(
            stack.process_state(StateArray(torch.zeros(1, 1, 84, 84, dtype=torch.uint8), (1,))), torch.zeros(1)
        )
    stored = sum(
        block["value"].nbytes
        for column in buffer.state_dict()["rows"]["columns"].values()
        for block in column["blocks"]
    )
    assert stored < 100 * (84 * 84 + 32)


def set_errors(buffer, errors):
    buffer.update_priorities(torch.tensor(errors, dtype=torch.float32)[buffer.sample(200).actions])


def test_priorities_use_absolute_errors_and_survive_saving():
    buffer, loaded = PrioritizedReplayBuffer(8, alpha=1, beta=0.5), PrioritizedReplayBuffer(8, alpha=1, beta=0.5)
    store_unrelated(buffer, [0, 1])
    set_errors(buffer, [-3, 1])
    loaded.load_state_dict(buffer.state_dict())
    for each in (buffer, loaded):
        batch = each.sample(1000)
        close(frequencies(batch.actions, 2), [0.75, 0.25], 0.005)
        close(batch.weights, torch.where(batch.actions == 0, 3**-0.5, 1))


def test_a_new_item_gets_the_highest_priority_raised_once():
    buffer = PrioritizedReplayBuffer(8, alpha=0.5)
    store_unrelated(buffer, [0])
    set_errors(buffer, [4])
    store_unrelated(buffer, [1])
    close(frequencies(buffer.sample(1000).actions, 2), [0.5, 0.5], 0.005)


def test_an_overwritten_slot_keeps_the_new_items_priority():
    buffer = PrioritizedReplayBuffer(2, alpha=1)
    store_unrelated(buffer, [0, 1])
    actions = buffer.sample(10).actions
    store_unrelated(buffer, [2])
    buffer.update_priorities(torch.tensor([0.0, 1])[actions])
    close(frequencies(buffer.sample(1000).actions, 3), [0, 0.5, 0.5], 0.005)


@pytest.mark.parametrize(("size", "filled"), [(8, 3), (1, 1), (5000, 1100), (1024, 1024)])
def test_the_sum_tree_matches_a_cumulative_sum_even_at_the_total_mass(size, filled):
    random, tree = np.random.default_rng(0), SumTree(size)
    masses = random.random(filled)
    tree.set(np.arange(filled), masses)
    targets = random.random(500) * masses.sum()
    assert tree.find(targets).tolist() == np.searchsorted(masses.cumsum(), targets).tolist()
    assert tree.find(np.array([0, tree.total, tree.total * 1.001])).tolist() == [0, filled - 1, filled - 1]


def test_prioritized_batches_keep_each_starts_own_rows():
    buffer, prefetcher = PrioritizedReplayBuffer(600), Prefetcher(steps_per_batch=1)
    for time in range(601):
        buffer.append(row(time), torch.tensor([time]))

    def draw(n):
        batch = buffer.sample(n)
        return batch.replace(twice=batch.actions.repeat_interleave(2))

    for _ in range(8):
        batch = prefetcher.sample(draw, 4, buffer)
        assert batch.twice.equal(batch.actions.repeat_interleave(2))
