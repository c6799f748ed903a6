from abc import ABC, abstractmethod
from typing import Any, ClassVar

from all.core.saving import declared, encode, restore, saved_names
from all.core.state import State


class Agent(ABC):
    """Anything that maps states to actions.

    An agent needs no `saved` list: besides its parts, every attribute that is plain data is saved, so that users' own
    agents and bodies resume as they are. Name in `unsaved` any that should not be.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    unsaved: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def act(self, state: State) -> Any:
        """One action for each environment in `state`. Final states come here too; their actions are ignored."""

    def for_evaluation(self) -> "Agent":
        """An agent that shares this one's weights, and never stores or learns."""
        raise NotImplementedError(f"{type(self).__name__} does not define for_evaluation()")

    def state_dict(self) -> dict[str, Any]:
        return {key: encode(getattr(self, name)) for key, name in saved_names(self, plain_too=True).items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Every key, since an attribute may first be set while acting.
        names = {key: f"_{key}" if f"_{key}" in declared(self) else key for key in state}
        for key, name in (names | saved_names(self)).items():
            if name not in declared(self, "unsaved"):
                setattr(self, name, restore(vars(self).get(name), state[key]))
