"""One file for each paper, over two drivers that decide when to learn."""

from all.agents.a2c import A2C
from all.agents.bbf import BBF
from all.agents.ddpg import DDPG
from all.agents.ddqn import DDQN
from all.agents.discrete_sac import DiscreteSAC
from all.agents.dqn import DQN
from all.agents.hybrid_sac import HybridSAC
from all.agents.independent import IndependentMultiagent
from all.agents.ppo import PPO
from all.agents.pqn import PQN
from all.agents.sac import SAC
from all.agents.td3 import TD3
from all.agents.tqc import TQC
from all.agents.vpg import VPG
from all.agents.vsarsa import VSarsa
from all.agents.xqc import XQC, HybridXQC
from all.core import Agent
from all.drivers.replay import ReplayAgent
from all.drivers.rollout import RolloutAgent

__all__ = [
    "A2C",
    "BBF",
    "DDPG",
    "DDQN",
    "DQN",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "TQC",
    "VPG",
    "XQC",
    "Agent",
    "DiscreteSAC",
    "HybridSAC",
    "HybridXQC",
    "IndependentMultiagent",
    "ReplayAgent",
    "RolloutAgent",
    "VSarsa",
]
