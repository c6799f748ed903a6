"""Relabelled batches against a plain replay of the logged steps."""

import gymnasium
import numpy as np
import pytest
import torch

from all.core import StateArray
from all.extensions import Hindsight
from all.memory import ExperienceReplayBuffer, PrioritizedReplayBuffer

GAMMA, ENVS = 0.5, 3


class Rules(gymnasium.Env):
    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired).sum(-1)

    def compute_terminated(self, achieved, desired, info):
        return bool(np.abs(achieved - desired).sum() == 0)  # one goal at a time, as in PointMaze


def played(buffer, rows):
    """Random walks, with a fee that no goal changes, crashes and time limits. Gives each environment's rows."""
    random, log = np.random.default_rng(0), [[] for _ in range(ENVS)]
    for time in range(rows):
        for own in log:
            if not own or own[-1]["done"]:
                own.append({"at": 0, "goal": 2, "fee": 0, "reward": 0, "done": False, "mask": 1, "crash": False})
                continue
            at, fee, crash = own[-1]["at"] + random.choice([-1, 1]), random.integers(3), random.random() < 0.05
            ends = crash or at == 2
            row = {"at": at, "goal": 2, "fee": fee, "reward": -abs(at - 2) - fee, "crash": crash and at != 2}
            own.append({**row, "done": ends or random.random() < 0.1, "mask": not ends})
        now = {key: torch.tensor([float(own[-1][key]) for own in log]) for key in log[0][0]}
        where = torch.tensor([[env, time] for env in range(ENVS)])
        observation = {"where": where, "achieved_goal": now["at"][:, None], "desired_goal": now["goal"][:, None]}
        fields = {"observation": observation, "reward": now["reward"], "done": now["done"].bool(), "mask": now["mask"]}
        buffer.append(StateArray(fields, (ENVS,)), torch.zeros(ENVS))
    return log


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("kind", [ExperienceReplayBuffer, PrioritizedReplayBuffer])
def test_goals_come_later_in_the_episode_and_rewards_and_ends_follow_them(kind, n_steps):
    buffer = kind(90)
    buffer.set_returns(n_steps, GAMMA)
    hindsight = Hindsight()
    hindsight.config, hindsight.environment = Hindsight.Config(0.8), Rules()
    buffer.transform = lambda window: window.with_steps(hindsight.transform(steps := window.steps()), steps)
    log = played(buffer, 200)  # the ring wraps several times
    batch, changed = buffer.sample(600), 0
    for row in range(600):
        env, time = batch.states.observation["where"][row].tolist()
        goal = batch.states.observation["desired_goal"][row].item()
        later = log[env][time + 1 :]
        later = later[: next((i + 1 for i, step in enumerate(later) if step["done"]), len(later))]
        assert goal in [2] + [step["at"] for step in later]
        total, discount, taken = 0, 1, 0
        for step in later[:n_steps]:
            total, taken = total + discount * (-abs(step["at"] - goal) - step["fee"]), taken + 1
            discount *= GAMMA * (step["at"] != goal and not step["crash"])
            if not discount:
                break
        assert (batch.rewards[row].item(), batch.discount[row].item()) == (total, discount)
        assert batch.next_states.observation["where"][row].tolist() == [env, time + taken]
        assert batch.next_states.observation["desired_goal"][row].item() == goal
        changed += goal != 2
    assert 0.4 < changed / 600 < 0.8
