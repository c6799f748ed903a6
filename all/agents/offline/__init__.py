"""Agents that learn from a fixed dataset, and so must not trust their values of actions that it lacks."""

from all.agents.offline.awac import AWAC
from all.agents.offline.bc import BC
from all.agents.offline.bcq import BCQ
from all.agents.offline.bear import BEAR
from all.agents.offline.cql import CQL
from all.agents.offline.crr import CRR
from all.agents.offline.discrete_bcq import DiscreteBCQ
from all.agents.offline.discrete_cql import DiscreteCQL
from all.agents.offline.iql import IQL
from all.agents.offline.plas import PLAS
from all.agents.offline.rebrac import ReBRAC
from all.agents.offline.td3bc import TD3BC

__all__ = ["AWAC", "BC", "BCQ", "BEAR", "CQL", "CRR", "IQL", "PLAS", "TD3BC", "DiscreteBCQ", "DiscreteCQL", "ReBRAC"]
