"""Defaults that several agents share. A `Config` may declare one for any setting, such as a network's or the run's.

Learning rates fall to 2% and not to 0, so that a run that is given more steps still learns.
"""

from dataclasses import dataclass

from all.drivers.replay import ReplayAgent
from all.drivers.rollout import RolloutAgent


@dataclass(frozen=True)
class ActorCriticConfig(RolloutAgent.Config):
    activation: str = "tanh"
    final_lr_fraction: float = 0.02
    optimizer_epsilon: float = 1e-5
    clip_grad: float = 0.5


@dataclass(frozen=True)
class OnlineQConfig(RolloutAgent.Config):
    n_envs: int = 16
    norm: str = "layer"
    final_lr_fraction: float = 0.02
    clip_grad: float = 10
    exploration_fraction: float = 0.2


@dataclass(frozen=True)
class ContinuousControlConfig(ReplayAgent.Config):
    steps: int = 15_000
    hidden: tuple[int, ...] = (128, 128)
    minibatch_size: int = 128
    random_start: bool = True
