"""Windows, and returns whose n and γ change, against a plain reading of the logged rows."""

import numpy as np
import pytest
import torch

from all.core import StateArray
from all.memory import ExperienceReplayBuffer, PrioritizedReplayBuffer

ENVS = 3


def play(buffer, log, rows, random):
    """Observations are (env, time). Episodes end, lose lives and are cut at random."""
    for time in range(len(log), len(log) + rows):
        if log and random.random() < 0.05:
            buffer.cut()
            log[-1]["last"] = np.ones(ENVS, bool)
        is_first = log[-1]["last"] if log else np.ones(ENVS, bool)
        done, alive = (random.random(ENVS) < 0.1) & ~is_first, (random.random(ENVS) > 0.1) | is_first
        row = {"reward": random.integers(9, size=ENVS).astype(np.float32), "done": done, "mask": np.float32(alive)}
        observations = torch.tensor([[env, time] for env in range(ENVS)])
        buffer.append(StateArray({"observation": observations, **row}, (ENVS,)), torch.full((ENVS,), time))
        log.append({**row, "last": done})


@pytest.mark.parametrize("kind", [ExperienceReplayBuffer, PrioritizedReplayBuffer])
def test_n_and_the_discount_may_change_at_any_time(kind):
    buffer, log, random = kind(60), [], np.random.default_rng(0)
    for n, gamma in [(1, 0.5), (6, 0.25), (2, 1.0), (9, 0.5), (1, 0.5)]:
        play(buffer, log, 25, random)
        buffer.set_returns(n, gamma)
        batch = buffer.sample(200)
        for row, (env, time) in enumerate(batch.states.observation.tolist()):
            total, discount, now = 0.0, 1.0, time
            while now < min(time + n, len(log) - 1) and discount and not log[now]["last"][env]:
                now += 1
                total, discount = total + discount * log[now]["reward"][env], discount * gamma * log[now]["mask"][env]
            assert now > time
            assert (batch.rewards[row].item(), batch.discount[row].item()) == pytest.approx((total, discount))
            assert (batch.actions[row].item(), batch.next_states.observation[row].tolist()) == (time, [env, now])


def test_every_transition_becomes_ready_once_however_n_changes():
    buffer, log, random = ExperienceReplayBuffer(10_000), [], np.random.default_rng(1)
    for n in (7, 2, 9, 1):
        buffer.set_returns(n, 0.9)
        play(buffer, log, 20, random)
    listed = buffer.gather(np.arange(len(buffer)), np.ones(len(buffer), np.float32)).states.observation.tolist()
    assert sorted(listed) == [[env, t] for env in range(ENVS) for t in range(79) if not log[t]["last"][env]]


def test_a_window_says_which_rows_lie_in_the_episode():
    buffer, log, random = ExperienceReplayBuffer(60), [], np.random.default_rng(2)
    play(buffer, log, 100, random)
    window = buffer.sample(200).window.resized(6)
    places, steps = window["observation"], window.steps()
    for row, (env, time) in enumerate(places[:, 0].tolist()):
        within = [time + k < 100 and not any(each["last"][env] for each in log[time : time + k]) for k in range(6)]
        assert window.within[row].tolist() == within
        assert places[row, within, 1].tolist() == list(range(time, time + sum(within)))
        assert steps.actions.view(-1, 5)[row, within[1:]].tolist() == list(range(time, time + sum(within) - 1))
