from dataclasses import dataclass

from all.approximation import QNetwork
from all.core import Settings, setting
from all.core.spaces import choices
from all.optim import LinearScheduler
from all.policies import GreedyPolicy
from all.presets.networks import Task


@dataclass(frozen=True)
class ExplorationSettings(Settings):
    exploration: float | None = setting(None, "hold ε at this value; auto follows the schedule", at_least=0, at_most=1)
    initial_exploration: float = setting(1.0, "ε at the start", at_least=0, at_most=1)
    final_exploration: float = setting(0.02, "ε once it has fallen", at_least=0, at_most=1)
    exploration_fraction: float = setting(0.1, "share of the schedule over which ε falls", at_least=0, at_most=1)
    exploration_steps: int | None = setting(None, "steps over which ε falls; auto follows that share", at_least=0)

    def greedy_policy(self, q: QNetwork, task: Task) -> GreedyPolicy:
        ends = (
            (self.initial_exploration, self.final_exploration) if self.exploration is None else (self.exploration,) * 2
        )
        share = self.exploration_fraction * task.schedule_steps
        steps = share if self.exploration_steps is None else self.exploration_steps
        epsilon = LinearScheduler(*ends, 0, steps, "exploration")
        return GreedyPolicy(q, choices(task.action_space)[0], epsilon)
