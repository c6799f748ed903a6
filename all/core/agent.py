from abc import ABC, abstractmethod
from typing import Any

from all.core.saving import SavesItsData
from all.core.state import State


class Agent(SavesItsData, ABC):
    """Anything that maps states to actions.

    An agent needs no `saved` list: besides its parts, every attribute that is plain data is saved, so that users' own
    agents and bodies resume as they are. Name in `unsaved` any that should not be.
    """

    @abstractmethod
    def act(self, state: State) -> Any:
        """One action for each environment in `state`. Final states come here too; their actions are ignored."""

    def for_evaluation(self) -> "Agent":
        """An agent that shares this one's weights, and never stores or learns."""
        raise NotImplementedError(f"{type(self).__name__} does not define for_evaluation()")
