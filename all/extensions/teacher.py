"""Starting from a user's rule, or from logged demonstrations."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from all.approximation import optimize
from all.core import InputError, Settings, StateArray, setting
from all.core.saving import find
from all.core.spaces import centre_and_half_width
from all.core.tree import Tree
from all.drivers.extension import Extension, Metrics
from all.drivers.rollout import RolloutAgent
from all.extensions.lessons import SequenceLessons
from all.memory import Batch, ExperienceReplayBuffer
from all.nn.deviation import GaussianOutputs
from all.optim import LinearScheduler
from all.parts import Kit
from all.parts.cores import CoreSettings
from all.policies import DeterministicPolicy, GaussianNoise, GreedyPolicy, SoftDeterministicPolicy, SoftHybridPolicy
from all.policies.distributions import Categorical, Factored, Gaussian
from all.policies.layout import ActionLayout
from all.policies.rule import RulePolicy
from all.policies.selectors import masked

LEAD_SHARE, LONGEST_LEAD, LAST_FIT, FADING_SHARE = 0.1, 2_000, 10_000, 0.5
FIRST_UPDATES, FIT_RATE, BATCH_SIZE, MOST_KEPT = 1_500, 5.0, 128, 20_000
FIRST_WEIGHT, NOISE, SMOOTHING, MARGIN = 10.0, 0.2, 0.05, 0.1
NARROWEST, TOLERANCE = 0.05, 0.05  # of an action's half range, and of half the range that the rule uses
AMOUNT_WEIGHT = 0.1  # beside a choice's cross entropy


class Teacher(Extension):
    """A rule leads the first steps, and the policy then clones it. From there the agent acts, and the rule labels what
    it meets (DAgger, arXiv 1011.0686). Early on, the clone is fitted again each time that the steps have doubled.

    An imitation step also follows each update, so that the critic learns before the policy moves. Its weight fades to 0
    by half of the run, so the policy is then free to be better. With a dataset and no rule, its actions are the labels.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        teacher: Any = setting(None, "a rule to start from, as file.py:name: a function, a class or an object")

    unsaved = ("_lead", "_last_fit", "_centre", "_half_width", "_unit", "_bounds", "_past", "size")

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        """An off-policy agent learns from a dataset by itself."""
        is_demonstrated = kit.task.has_dataset and isinstance(kit.config, RolloutAgent.Config)
        return is_demonstrated or kit.settings[Teacher.Config].teacher is not None

    def prepare(self, kit: Kit) -> None:
        core, task = kit.settings[CoreSettings].core, kit.task
        if self.config.teacher is None:
            if core != "none":
                raise InputError(
                    "an agent with rollouts cannot take both a --core and a --dataset; bc can, and then --init"
                )
        elif core == "tokens" or task.frames > 1:
            raise InputError("--teacher cannot go with --frame-stack or --core tokens; --averages and other cores can")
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
        self._last_fit, box, core = min(LEAD_SHARE * steps, LAST_FIT), self._layout.box, kit.settings[CoreSettings]
        self._centre, half_width = centre_and_half_width(box)
        self._half_width = half_width.clamp(min=1e-8)
        self._bounds = torch.tensor(np.stack([box.low, box.high]), device=kit.device)
        self._unit = self._half_width.to(kit.device, copy=True)  # half the range that the rule uses
        self.moments = torch.zeros(3, self._layout.size, dtype=torch.float64)  # the labels' number, sum and squares
        self.lessons: Any = ExperienceReplayBuffer(MOST_KEPT)
        if core.core != "none":
            self.lessons = SequenceLessons(MOST_KEPT, core.sequence_length)
        self.has_cloned, self.next_fit = rule is None, self._lead
        self.influence = LinearScheduler(1, 0, offline, offline + max(1, FADING_SHARE * (steps - offline)), "teacher")

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "size": self.lessons.size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not self.rule:
            self.lessons = ExperienceReplayBuffer(state["size"])
        super().load_state_dict({"rule": self.rule and self.rule.state_dict(), **state})
        if self.has_cloned:
            self._resize()

    def fill(self, rows: dict[str, Tree], frames: int) -> None:
        self.lessons = ExperienceReplayBuffer(len(rows["done"]))
        self.lessons.fill({name: column for name, column in rows.items() if name != "info"}, frames)

    def lead(self, states: StateArray) -> Tree:
        """Label these states. While the rule leads, gives its actions, with some random ones to recover from."""
        if self.rule is None or (self.has_cloned and not self.influence.value):
            return None
        actions = self.rule.act(self._past.own_part(states) if self._past else states)
        self.lessons.append(states, actions)
        if not self.has_cloned:
            self._measure(actions, states)
        if self.agent.steps < self._lead or not len(self.lessons):
            return self._disturbed(actions, states)
        if not self.has_cloned:
            self.has_cloned = True
            self._narrow_exploration()
            self._fit(FIRST_UPDATES)
        elif self.next_fit <= self._last_fit and self.agent.steps // self.next_fit == 1:
            self._fit(FIRST_UPDATES // 2)
        return None

    def cut(self) -> None:
        self.lessons.cut()
        if self.rule:
            self.rule.cut()

    def after_update(self, batch: Batch) -> None:
        self.learn_offline()

    def learn_offline(self) -> None:
        if self.influence.value and len(self.lessons):
            agent = self.agent
            wanted = partial(agent.core_states.after_reading, agent.device) if agent.core_states else BATCH_SIZE
            agent.learn_with(self._imitate, self.lessons.sample(wanted))

    def _measure(self, actions: Tree, states: StateArray) -> None:
        if (values := self._layout.split(actions)[1]) is not None:
            values = ((values - self._centre) / self._half_width)[~states.done].double()
            sums = torch.stack([values**power for power in range(3)]).sum(1)
            self.moments = self.moments + self.agent.of_every_rank(sums.flatten())[0].view(-1, *sums.shape).sum(0)

    def _used_share(self) -> Tensor:
        """The share of each action's range that the rule uses: that of a uniform draw with the labels' variance.

        Bounds are often far wider than any sensible action. An action that the rule never moves has only them to go by.
        """
        mean, square = self.moments[1:] / self.moments[0].clamp(min=1)
        share = (3 * (square - mean**2)).clamp(min=0).sqrt().float()
        return share.clamp(NARROWEST, 1).where(share > 1e-6, 1)

    def _disturbed(self, actions: Tree, states: StateArray) -> Tree:
        """Now and then, a random choice, or an amount that is off by as much as the rule's own vary."""
        indices, mixed = self._layout.split(self._layout.sometimes_random(actions, NOISE, states))
        if (values := self._layout.split(actions)[1]) is not None:
            noise = (2 * torch.rand(values.shape) - 1) * self._used_share() * self._half_width
            values = (values + noise * (mixed != values)).clamp(*self._bounds.cpu())
        return self._layout.join(indices, values)

    @torch.no_grad()
    def _narrow_exploration(self) -> None:
        """Wider noise would break limits that the rule keeps, and the policy would shrink from acting at all."""
        share = self._resize()
        if len(share) and hasattr(config := self.agent.config, "target_entropy"):
            self.agent._change("target_entropy", config.target_entropy + float(share.log().mean()))
        for outputs in find(self.agent.policy, GaussianOutputs):
            kinds = torch.arange(len(share), device=share.device) if outputs.shared is None else outputs.shared
            shift = torch.zeros_like(outputs.log_deviation)
            outputs.log_deviation.add_(shift.scatter_reduce(0, kinds, share.log(), "mean", include_self=False))

    def _resize(self) -> Tensor:
        """Sizes errors and added noise by the share that the rule uses, and gives that. Checkpoints hold neither."""
        share = self._used_share()
        for width in (self._unit, *(noise.half_width for noise in find(self.agent, GaussianNoise))):
            width.copy_(self._half_width * share)
        return share.to(self._unit.device)

    def _fit(self, updates: int) -> None:
        """At a rate that starts high and falls to 0, since a threshold needs both large weights and exact ones."""
        groups = [group for part in self._taught() for group in part.optimizer.param_groups]
        scales = [group.get("lr_scale", 1) for group in groups]

        def scale_rates(factor: float) -> None:
            for group, scale in zip(groups, scales, strict=True):
                group["lr_scale"] = scale * factor

        for done in range(updates):
            scale_rates(FIT_RATE * (1 - done / updates))
            self.learn_offline()
        scale_rates(1)
        self.next_fit *= 2

    def _taught(self) -> list[Any]:
        features, policy = self.agent.features, self.agent.policy
        policy = policy.q if isinstance(policy, GreedyPolicy) else policy
        return [features, policy] if features.trained else [policy]

    def _imitate(self, batch: Batch) -> Metrics:
        """One step of the agent's policy towards the labels."""
        agent = self.agent
        policy, states = agent.policy, agent.features(batch.states)
        indices, values = self._layout.split(batch.actions)
        if isinstance(policy, GreedyPolicy):  # DQfD's margin (arXiv 1704.03732), in scaled returns
            q = masked(policy.q(states), states.get("action_mask"))
            is_label = torch.arange(q.shape[1], device=q.device) == indices
            errors = (q + MARGIN * ~is_label).amax(1) - q.gather(1, indices)[:, 0]
        elif isinstance(policy, DeterministicPolicy):
            errors = self._distance(policy(states), values)
        elif isinstance(policy, SoftDeterministicPolicy):  # of a draw, whose deviation the entropy bonus holds up
            errors = self._distance(policy(states)[0], values)
        elif isinstance(policy, SoftHybridPolicy):
            choice, drawn, _ = policy(states)
            errors = _cross_entropy(choice, policy.split(batch.actions)[0]) + self._distance(drawn, values)
        else:
            errors = self._misfit(policy(states), indices, values)
        loss = batch.mean(errors)
        optimize(FIRST_WEIGHT * self.influence.tensor**3 * loss, *self._taught())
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
        """Near the absolute error, whose best fit keeps a step sharp. Beyond a bound is as good as at it."""
        if labels is None:
            return 0
        (low, high), errors = self._bounds, actions.flatten(1) - labels
        is_beyond = ((labels <= low) & (errors < 0)) | ((labels >= high) & (errors > 0))
        return AMOUNT_WEIGHT * ((errors.masked_fill(is_beyond, 0) / self._unit).square() + TOLERANCE**2).sqrt().sum(1)


def _cross_entropy(choice: Categorical, labels: Tensor) -> Tensor:
    """Smoothed over the legal actions, so that the others are still tried. An illegal label teaches nothing."""
    is_legal = choice.is_legal
    logits = choice.logits.where(is_legal, 0)
    return -(1 - SMOOTHING) * logits.gather(1, labels[:, None])[:, 0] - SMOOTHING * logits.sum(1) / is_legal.sum(1)
