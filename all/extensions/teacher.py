"""Starting from a user's rule, or from logged demonstrations."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from all.approximation import optimize
from all.core import InputError, Settings, StateArray, setting
from all.core.spaces import centre_and_half_width
from all.core.tree import Tree
from all.drivers.extension import Extension, Metrics
from all.drivers.rollout import RolloutAgent
from all.memory import Batch, ExperienceReplayBuffer
from all.optim import LinearScheduler
from all.parts import Kit
from all.parts.cores import CoreSettings
from all.policies import DeterministicPolicy, GreedyPolicy, SoftDeterministicPolicy, SoftHybridPolicy
from all.policies.distributions import Categorical, Factored, Gaussian
from all.policies.layout import ActionLayout
from all.policies.rule import RulePolicy
from all.policies.selectors import masked

LEAD_SHARE, LONGEST_LEAD, FADING_SHARE = 0.1, 2_000, 0.5
FIRST_UPDATES, BATCH_SIZE, MOST_KEPT = 1_500, 128, 20_000
FIRST_WEIGHT, NOISE, SMOOTHING, MARGIN = 10.0, 0.2, 0.05, 0.1


class Teacher(Extension):
    """A rule leads the first steps, and the policy then clones it. From there the agent acts, the rule labels what it
    meets (DAgger, arXiv 1011.0686), and an imitation step follows each update. Its weight fades to 0 by half of the
    run, so the policy is then free to be better. With a dataset and no rule, its actions are the labels.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        teacher: Any = setting(None, "a rule to start from, as file.py:name: a function, a class or an object")

    unsaved = ("_lead", "_half_width", "_past", "size")

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        """An off-policy agent learns from a dataset by itself."""
        is_demonstrated = kit.task.has_dataset and isinstance(kit.config, RolloutAgent.Config)
        return is_demonstrated or kit.settings[Teacher.Config].teacher is not None

    def prepare(self, kit: Kit) -> None:
        has_core, task = kit.settings[CoreSettings].core != "none", kit.task
        if self.config.teacher is None:
            if has_core:
                raise InputError(
                    "an agent with rollouts cannot take both a --core and a --dataset; bc can, and then --init"
                )
        elif has_core or task.frames > 1:
            raise InputError("--teacher cannot go with a --core or --frame-stack")
        elif task.has_dataset:
            raise InputError("--teacher cannot go with a --dataset")
        elif task.has_bodies:
            raise InputError("--teacher needs the environment's own observations, so no --body")

    def build(self, kit: Kit) -> None:
        rule, steps, offline = self.config.teacher, kit.task.schedule_steps, kit.task.updates
        self._past = kit.task.past
        spaces = self._past.own_space if self._past else kit.observation_space, kit.action_space
        self.rule = None if rule is None else RulePolicy(rule, *spaces, kit.task.offsets)
        self._layout, self._lead = ActionLayout(kit.action_space), min(LEAD_SHARE * steps, LONGEST_LEAD)
        self._half_width = centre_and_half_width(self._layout.box)[1].clamp(min=1e-8).to(kit.device)
        self.lessons, self.has_cloned = ExperienceReplayBuffer(MOST_KEPT), rule is None
        self.influence = LinearScheduler(1, 0, offline, offline + max(1, FADING_SHARE * (steps - offline)), "teacher")

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "size": self.lessons.size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.lessons = ExperienceReplayBuffer(state["size"])
        super().load_state_dict({"rule": self.rule and self.rule.state_dict(), **state})

    def fill(self, rows: dict[str, Tree], frames: int) -> None:
        self.lessons = ExperienceReplayBuffer(len(rows["done"]))
        self.lessons.fill({name: column for name, column in rows.items() if name != "info"}, frames)

    def lead(self, states: StateArray) -> Tree:
        """Label these states. While the rule leads, gives its actions, with some random ones to recover from."""
        if self.rule is None or (self.has_cloned and not self.influence.value):
            return None
        actions = self.rule.act(self._past.own_part(states) if self._past else states)
        self.lessons.append(states, actions)
        if self.agent.steps < self._lead or not len(self.lessons):
            return self._layout.sometimes_random(actions, NOISE, states)
        if not self.has_cloned:
            self.has_cloned = True
            for _ in range(FIRST_UPDATES):
                self.learn_offline()
        return None

    def cut(self) -> None:
        self.lessons.cut()
        if self.rule:
            self.rule.cut()

    def after_update(self, batch: Batch) -> None:
        self.learn_offline()

    def learn_offline(self) -> None:
        if self.influence.value and len(self.lessons):
            self.agent.learn_with(self._imitate, self.lessons.sample(BATCH_SIZE))

    def _imitate(self, batch: Batch) -> Metrics:
        """One step of the agent's policy towards the labels."""
        agent = self.agent
        policy, states = agent.policy, agent.features(batch.states)
        indices, values = self._layout.split(batch.actions)
        if isinstance(policy, GreedyPolicy):  # DQfD's margin (arXiv 1704.03732), in scaled returns
            policy = policy.q
            q = masked(policy(states), states.get("action_mask"))
            is_label = torch.arange(q.shape[1], device=q.device) == indices
            errors = (q + MARGIN * ~is_label).amax(1) - q.gather(1, indices)[:, 0]
        elif isinstance(policy, DeterministicPolicy):
            errors = self._distance(policy(states), values)
        elif isinstance(policy, SoftDeterministicPolicy):
            errors = self._distance(policy(states, True)[0], values)
        elif isinstance(policy, SoftHybridPolicy):
            choice, means, _ = policy(states, True)
            errors = _cross_entropy(choice, policy.split(batch.actions)[0]) + self._distance(means, values)
        else:
            errors = self._misfit(policy(states), indices, values)
        loss = batch.mean(errors)
        parts = (agent.features, policy) if agent.features.trained else (policy,)
        optimize(FIRST_WEIGHT * self.influence.tensor**3 * loss, *parts)
        return {"imitation_loss": loss}

    def _misfit(self, distribution: Any, indices: Tensor, values: Tensor) -> Any:
        """Deviations are left alone, since they are for exploring."""
        if isinstance(distribution, Categorical):
            return _cross_entropy(distribution, indices[:, 0])
        if isinstance(distribution, Gaussian):
            return self._distance(distribution.mean, values)
        if not isinstance(distribution, Factored):
            raise InputError("this agent's policy is of its own kind, so it cannot be taught; --init can start it")
        discrete = sum(_cross_entropy(each, indices[:, i]) for i, each in enumerate(distribution.controls))
        return discrete + (self._distance(distribution.gaussian.mean, values) if distribution.gaussian else 0)

    def _distance(self, actions: Tensor, labels: Tensor | None) -> Any:
        return 0 if labels is None else ((actions.flatten(1) - labels) / self._half_width).square().sum(1)


def _cross_entropy(choice: Categorical, labels: Tensor) -> Tensor:
    """Smoothed over the legal actions, so that the others are still tried. An illegal label teaches nothing."""
    is_legal = choice.is_legal
    logits = choice.logits.where(is_legal, 0)
    return -(1 - SMOOTHING) * logits.gather(1, labels[:, None])[:, 0] - SMOOTHING * logits.sum(1) / is_legal.sum(1)
