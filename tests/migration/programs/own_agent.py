"""Two agents from building blocks: Q-learning from replay, and an actor-critic over several environments."""

import torch
from torch.optim import Adam

from all import nn
from all.agents import Agent
from all.approximation import FeatureNetwork, PolyakTarget, QNetwork, VNetwork
from all.bodies import ClipRewards, FrameStack
from all.environments import GymEnvironment
from all.experiments import run_experiment
from all.memory import GeneralizedAdvantageBuffer, PrioritizedReplayBuffer
from all.optim import LinearScheduler
from all.policies import GreedyPolicy, SoftmaxPolicy
from all.presets import ParallelPreset, ParallelPresetBuilder, Preset, PresetBuilder


class QLearner(Agent):
    def __init__(self, q, policy, memory):
        self.q, self.policy, self.memory = q, policy, memory
        self.state = self.action = None
        self.calls = 0

    def act(self, state):
        self.memory.store(self.state, self.action, state)
        self.calls += 1
        if self.calls > 100 and self.calls % 4 == 0:
            states, actions, rewards, next_states, weights = self.memory.sample(32)
            errors = rewards + 0.9 * self.q.target(next_states).max(dim=1)[0] - self.q(states, actions)
            self.q.reinforce((weights * errors**2).mean())
            self.memory.update_priorities(errors.abs().detach())
        self.state, self.action = state, self.policy.no_grad(state)
        return self.action


class ActorCritic(Agent):
    def __init__(self, features, v, policy, n_envs):
        self.features, self.v, self.policy = features, v, policy
        self.memory = GeneralizedAdvantageBuffer(v, features, 16, n_envs, discount_factor=0.95, lam=0.9)
        self.states = self.actions = None

    def act(self, states):
        if self.states is not None:
            self.memory.store(self.states, self.actions, states.reward)
        if len(self.memory) >= 16 * len(states):
            visited, actions, advantages = self.memory.advantages(states)
            features = self.features(visited)
            values = self.v(features)
            value_loss = ((values.detach() + advantages - values) ** 2).mean()
            policy_loss = -(self.policy(features).log_prob(actions) * advantages).mean()
            (0.1 * value_loss + policy_loss).backward()
            self.v.step(loss=value_loss)
            self.policy.step(loss=policy_loss)
            self.features.step()
        self.states, self.actions = states, self.policy.no_grad(self.features.no_grad(states)).sample()
        return self.actions


class Acting(Agent):
    def __init__(self, choose):
        self.choose = choose

    def act(self, state):
        return self.choose(state)


class QPreset(Preset):
    def __init__(self, env, name, device, **hyperparameters):
        super().__init__(name, device, hyperparameters)
        self.model = nn.Sequential(nn.Linear(2 * env.state_space.shape[0], 32), nn.ReLU(), nn.Linear(32, 2))

    def agent(self, logger=None, train_steps=float("inf")):
        q = QNetwork(self.model, Adam(self.model.parameters(), lr=3e-3), target=PolyakTarget(0.05), logger=logger)
        policy = GreedyPolicy(q, 2, epsilon=LinearScheduler(1.0, 0.05, 0, 500, name="epsilon", logger=logger))
        return ClipRewards(FrameStack(QLearner(q, policy, PrioritizedReplayBuffer(2_000)), size=2))

    def test_agent(self):
        return FrameStack(Acting(GreedyPolicy(QNetwork(self.model), 2).eval), size=2)


class ActorCriticPreset(ParallelPreset):
    def __init__(self, env, name, device, **hyperparameters):
        super().__init__(name, device, hyperparameters)
        self.torso = nn.Sequential(nn.Linear(env.state_space.shape[0], 64), nn.ReLU())
        self.critic, self.actor = nn.Linear(64, 1), nn.Linear0(64, 2)

    def agent(self, logger=None, train_steps=float("inf")):
        parts = (FeatureNetwork, self.torso), (VNetwork, self.critic), (SoftmaxPolicy, self.actor)
        built = [kind(model, Adam(model.parameters(), lr=1e-2), logger=logger) for kind, model in parts]
        return ActorCritic(*built, self.n_envs)

    def test_agent(self):
        features, policy = FeatureNetwork(self.torso), SoftmaxPolicy(self.actor)
        return Acting(lambda state: policy.eval(features.eval(state)).probs.argmax(-1))

    parallel_test_agent = test_agent


replaying = PresetBuilder("replaying", {}, QPreset, device="cpu")
parallel = ParallelPresetBuilder("parallel", {"n_envs": 8}, ActorCriticPreset, device="cpu")

if __name__ == "__main__":
    torch.manual_seed(0)
    run_experiment(replaying, GymEnvironment("CartPole-v1", "cpu"), 600, quiet=True, test_episodes=2)
    run_experiment(parallel, GymEnvironment("CartPole-v1", "cpu"), 15_000, quiet=True, test_episodes=5)
