"""What every other package builds on: states, agents, settings, saving and errors."""

from all.core.agent import Agent
from all.core.errors import InputError, Interrupted, RunError
from all.core.saving import Stateful
from all.core.settings import Settings, setting
from all.core.state import State, StateArray

__all__ = [
    "Agent",
    "InputError",
    "Interrupted",
    "RunError",
    "Settings",
    "State",
    "StateArray",
    "Stateful",
    "setting",
]
