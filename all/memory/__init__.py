"""Replay buffers and rollout buffers."""

from all.memory.advantages import GeneralizedAdvantageBuffer, NStepAdvantageBuffer
from all.memory.batch import Batch
from all.memory.n_step import NStepBatchBuffer, NStepBuffer, NStepReplayBuffer
from all.memory.prioritized import PrioritizedReplayBuffer
from all.memory.replay import ExperienceReplayBuffer
from all.memory.rollout import Rollout
from all.memory.window import Window

__all__ = [
    "Batch",
    "ExperienceReplayBuffer",
    "GeneralizedAdvantageBuffer",
    "NStepAdvantageBuffer",
    "NStepBatchBuffer",
    "NStepBuffer",
    "NStepReplayBuffer",
    "PrioritizedReplayBuffer",
    "Rollout",
    "Window",
]
