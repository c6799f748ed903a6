from abc import ABC, abstractmethod
from typing import Any

from all.core.saving import Stateful, is_plain, restore
from all.core.state import State


class Agent(Stateful, ABC):
    """Anything that answers states with actions.

    An agent needs no `saved` list: besides its parts, every attribute that is plain data is saved, so that users' own
    agents and bodies resume as they are.
    """

    @abstractmethod
    def act(self, state: State) -> Any:
        """One action for each row of `state`. An episode's last row comes here too; its action is ignored."""

    def for_evaluation(self) -> "Agent":
        """An agent that shares this one's weights, and never stores or learns."""
        raise NotImplementedError(f"{type(self).__name__} does not define for_evaluation()")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The saved names too, since an attribute may first be set while acting.
        for name in {**super()._saved_attributes(), **state}:
            setattr(self, name, restore(vars(self).get(name), state[name]))

    def _saved_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if is_plain(value)} | super()._saved_attributes()
