"""One file for each paper, over two drivers that decide when to learn."""

from typing import Any

from all.agents.a2c import A2C
from all.agents.ddpg import DDPG
from all.agents.ddqn import DDQN
from all.agents.discrete_sac import DiscreteSAC
from all.agents.dqn import DQN
from all.agents.former import C51, TEST_AGENTS, VAC, VQN, Rainbow
from all.agents.hybrid_sac import HybridSAC
from all.agents.independent import IndependentMultiagent
from all.agents.ppo import PPO
from all.agents.pqn import PQN
from all.agents.sac import SAC
from all.agents.td3 import TD3
from all.agents.tqc import TQC
from all.agents.vpg import VPG
from all.agents.vsarsa import VSarsa
from all.core import Agent
from all.core.dropped import dropped_names
from all.drivers.replay import ReplayAgent
from all.drivers.rollout import RolloutAgent

ParallelAgent = Agent

__all__ = [
    "A2C",
    "C51",
    "DDPG",
    "DDQN",
    "DQN",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "TQC",
    "VAC",
    "VPG",
    "VQN",
    "Agent",
    "DiscreteSAC",
    "HybridSAC",
    "IndependentMultiagent",
    "ParallelAgent",
    "Rainbow",
    "ReplayAgent",
    "RolloutAgent",
    "VSarsa",
]


def __getattr__(name: str) -> Any:
    return TEST_AGENTS.get(name) or dropped_names(__name__)(name)
