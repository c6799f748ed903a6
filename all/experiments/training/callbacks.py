"""A user's callbacks, and what they get."""

from functools import partial
from typing import Any

import numpy as np

from all.core import Agent, InputError, Stateful
from all.core.random import forked_random
from all.core.saving import is_plain
from all.environments import VectorEnvironment
from all.experiments.training.options import Callback, RunOptions
from all.experiments.training.stop import Stop


class Curriculum(Stateful):
    """The attributes that callbacks have set in the training's environments. Resuming sets them again."""

    saved = ("attributes",)
    unsaved = ("_environment",)

    def __init__(self, environment: VectorEnvironment | None) -> None:
        self._environment = environment
        self.attributes: dict[str, Any] = {}

    def set_attr(self, name: str, value: object) -> None:
        if self._environment is None:
            raise InputError("this run has no environment to change")
        if not is_plain(value):
            raise InputError(f"{name} must be numbers, text or arrays, so that a checkpoint can hold it")
        self._environment.set_attr(name, value)
        self.attributes[name] = value

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, value in self.attributes.items():
            self.set_attr(name, value)


class Event(dict[str, Any]):
    """A dictionary, with the `agent` that is learning. `set_attr(name, value)` changes every training environment, but
    not evaluation's."""

    def __init__(self, fields: dict[str, Any], agent: Agent, curriculum: Curriculum) -> None:
        super().__init__(fields)
        self.agent, self.set_attr = agent, curriculum.set_attr

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)


class Callbacks:
    def __init__(self, options: RunOptions, agent: Agent, curriculum: Curriculum, stop: Stop) -> None:
        self._agent, self._curriculum, self._stop = agent, curriculum, stop
        self.on_episode = partial(self._call, options.on_episode)
        self.on_evaluation = partial(self._call, options.on_evaluation)
        self.on_checkpoint = partial(self._call, options.on_checkpoint)

    def _call(self, callback: Callback | None, fields: dict[str, Any]) -> None:
        if callback is None:
            return
        with forked_random():  # what a callback draws must not change the run
            answer = callback(Event(fields, self._agent, self._curriculum))
        if isinstance(answer, (bool, np.bool_)) and not answer:
            self._stop.is_requested = True
