"""What a callback gets."""

from typing import Any

from all.core import InputError, Stateful
from all.core.saving import is_plain


class Curriculum(Stateful):
    """The attributes that callbacks have set in the training's environments. Resuming sets them again."""

    saved = ("attributes",)

    def __init__(self, environment: Any) -> None:
        self._set_attr = environment and environment.set_attr
        self.attributes: dict[str, Any] = {}

    def set_attr(self, name: str, value: Any) -> None:
        if not self._set_attr:
            raise InputError("this run has no environment to change")
        if not is_plain(value):
            raise InputError(f"{name} must be numbers, text or arrays, so that a checkpoint can hold it")
        self._set_attr(name, value)
        self.attributes[name] = value

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, value in self.attributes.items():
            self._set_attr(name, value)


class Event(dict[str, Any]):
    """A dictionary. `set_attr(name, value)` changes every training environment, but not evaluation's."""

    def __init__(self, fields: dict[str, Any], curriculum: Curriculum) -> None:
        super().__init__(fields)
        self.set_attr = curriculum.set_attr

    def __reduce__(self) -> Any:
        return dict, (dict(self),)
