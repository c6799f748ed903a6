"""What autonomous-learning-library 0.9 has a class for, and here is a setting of another agent, or its evaluation."""

from typing import Any

from torch import Tensor

from all.agents.a2c import A2C
from all.agents.ddqn import DDQN
from all.agents.dqn import DQN
from all.agents.pqn import PQN
from all.approximation import Identity, QDist
from all.core import Agent, State, Stateful
from all.drivers.call_shapes import replayed
from all.policies import GreedyPolicy


def C51(q_dist: QDist, replay_buffer: Any, *arguments: Any, **options: Any) -> DQN:
    return _categorical(DQN, q_dist, replay_buffer, *arguments, **options)


def Rainbow(q_dist: QDist, replay_buffer: Any, *arguments: Any, **options: Any) -> DDQN:
    return _categorical(DDQN, q_dist, replay_buffer, *arguments, **options)


def VAC(features: Any, v: Any, policy: Any, discount_factor: float = 1) -> A2C:
    config = A2C.Config(discount_factor=discount_factor, entropy_weight=0, value_weight=1, n_steps=1)
    return A2C(config, features=features, v=v, policy=policy)


def VQN(q: Any, policy: Any, discount_factor: float = 0.99) -> PQN:
    return PQN(PQN.Config(discount_factor=discount_factor, n_steps=1), q=q, policy=policy)


class _PolicyTester(Agent):
    def __init__(self, policy: Any) -> None:
        self.features, self.policy = Identity(), policy

    def act(self, state: State) -> Any:
        return self.policy.best(self.features.eval(state.update("mask", 1.0)))


class _ActorTester(_PolicyTester):
    def __init__(self, features: Any, policy: Any) -> None:
        self.features, self.policy = features, policy


class _CategoricalTester(_PolicyTester):
    def __init__(self, q_dist: QDist, n_actions: int, exploration: float = 0.0) -> None:
        super().__init__(_greedy(q_dist, exploration))


TEST_AGENTS = {
    **{f"{name}TestAgent": _PolicyTester for name in ("DDPG", "DDQN", "DQN", "SAC", "VQN", "VSarsa")},
    **{f"{name}TestAgent": _ActorTester for name in ("A2C", "PPO", "VAC", "VPG")},
    **{f"{name}TestAgent": _CategoricalTester for name in ("C51", "Rainbow")},
}


class _Means(Stateful):
    def __init__(self, q: QDist) -> None:
        self.q = q

    def explore(self, states: State) -> Tensor:
        return self.q.explore(states) @ self.q.atoms

    def eval(self, states: State) -> Tensor:
        return self.q.eval(states) @ self.q.atoms


def _greedy(q: QDist, exploration: Any) -> GreedyPolicy:
    means: Any = _Means(q)
    return GreedyPolicy(means, q.n_actions, exploration)


def _categorical(
    agent: Any,
    q_dist: QDist,
    replay_buffer: Any,
    discount_factor: float = 0.99,
    eps: float = 1e-5,  # 0.9 adds it inside a logarithm; ours come from log-softmax
    exploration: Any = 0.02,
    minibatch_size: int = 32,
    replay_start_size: int = 5_000,
    update_frequency: float = 1,
    logger: Any = None,
) -> Any:
    values = replayed(replay_buffer, discount_factor, minibatch_size, replay_start_size, update_frequency)
    return agent(agent.Config(**values), q=q_dist, policy=_greedy(q_dist, exploration), memory=replay_buffer)
