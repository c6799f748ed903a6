"""The moments at which a driver calls an agent's extensions."""

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from gymnasium import Env
from torch import Tensor

from all.core import InputError, Settings, StateArray
from all.core.saving import SavesItsData
from all.core.tree import Tree
from all.logging import Logger
from all.memory import Batch
from all.parts import Kit

Metrics = dict[str, Tensor]
Update = Callable[[Batch], Metrics]


class Extension(SavesItsData):
    """An idea that any fitting agent takes. Override the moments that you need.

    Its parts and plain values are saved with the run, as an agent's are. Each field of its `Config` becomes a flag, and
    is read from `config`. `info_keys` names what it wants of the environment's `info`. It takes no part in evaluation.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

    info_keys: Collection[str] = ()
    optional_info: Mapping[str, Any] = {}  # the same, with values, for fields that need never come
    needs_environment: ClassVar[bool] = False  # then `environment` is one copy of it, before the first step
    environment: Env
    reads_observations: ClassVar[bool] = True  # so they must be in main memory when it observes them
    reward_worth = 1.0  # what 1 of the rewards that `transform_scaled` gives is, in those that it got
    config: Any
    _agent: Callable[[], Any]

    @property
    def agent(self) -> Any:
        """The agent that it extends, from `build` on."""
        return self._agent()

    def prepare(self, kit: Kit) -> None:
        """Before the agent is built. Raise `InputError` for settings that it cannot work with."""

    def build(self, kit: Kit) -> None:
        """Assign its parts, once the agent has its own."""

    def revise(self, states: StateArray) -> StateArray:
        """Each row of the environments, before the agent sees it. What it gives is seen and stored in its place."""
        return states

    def observe(self, states: StateArray) -> dict[str, Tensor] | None:
        """Each row of the environments, episodes' last ones too. What it gives is stored as fields of these states."""
        return None

    def cut(self) -> None:
        """The latest row's episodes have ended there, as after a simulator's fault. The next row starts new ones."""

    def lead(self, states: StateArray) -> Tree:
        """Actions to take in the agent's place, or `None`. An on-policy agent does not learn from those steps."""
        return None

    def stand_in(self, states: StateArray) -> Tree:
        """Actions, in place of all that the agent does with a row: it then stores and learns nothing. Or `None`."""
        return None

    def transform(self, batch: Batch) -> Batch:
        """Single steps on their way to an update, before rewards are scaled, and summed into returns or advantages.

        Replace `rewards`, which are in the environment's units, or `discount`. In replay, the observations of
        `states` and `next_states`, and the latter's `mask`, may change too. Memory and scores stay as they are.
        A rollout's steps come in order of time, and have the critic's `values` and `next_values`.
        """
        return batch

    def transform_scaled(self, batch: Batch) -> Batch:
        """The same, once rewards are scaled. There, an amount means the same in any environment."""
        return batch

    def around_update(self, batch: Batch, update: Update) -> Metrics:
        """Calls the agent's `update`, and may change its batch or read what it gives. It is compiled with it."""
        return update(batch)

    def after_update(self, batch: Batch) -> Metrics | None:
        """With the batch that the agent has learned from. What it gives is logged."""
        return None

    def fill(self, rows: dict[str, Tree], frames: int) -> None:
        """A dataset's episodes, as columns."""

    def learn_offline(self) -> None:
        """One update from that dataset, for an on-policy agent, which cannot make one itself."""

    def log(self, logger: Logger) -> None:
        """Whenever the agent logs."""


class Extensions(list[Extension]):
    """An agent's extensions, in order. `at` gives the methods of those that override a moment."""

    saved = ()

    def __init__(self, agent: object, extensions: Iterable[Extension]) -> None:
        super().__init__(extensions)
        self.named = {type(each).__name__.lower(): each for each in self}
        if len(self.named) < len(self):
            raise InputError(f"two extensions have one name: {', '.join(type(each).__name__ for each in self)}")
        for each in self:
            each._agent = weakref.ref(agent)  # weak, so that the agent is not one of the extension's parts

    def at(self, moment: str) -> Iterator[Callable[..., Any]]:
        usual = getattr(Extension, moment)
        return (getattr(each, moment) for each in self if getattr(type(each), moment) is not usual)

    def around(self, update: Callable[[Batch], Any]) -> Update:
        """`update`, inside each extension's `around_update`. The first is outermost."""
        update = partial(metrics_of, update)
        for around in reversed([*self.at("around_update")]):
            update = partial(around, update=update)
        return update

    def transformed(
        self, steps: Batch, scale: Callable[[Tensor, Tensor], Tensor], may_change: Collection[str]
    ) -> Batch:
        """`scale` gets the rewards as they are after `transform`, and as they were before."""
        batch = self._through("transform", steps, may_change)
        batch = batch.replace(rewards=scale(batch.rewards, steps.rewards))
        return self._through("transform_scaled", batch, may_change)

    def state_dict(self) -> dict[str, Any]:
        return {name: each.state_dict() for name, each in self.named.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, each in self.named.items():
            each.load_state_dict(state.get(name, {}))

    def _through(self, moment: str, batch: Batch, may_change: Collection[str]) -> Batch:
        for transform in self.at(moment):
            before, batch = batch, transform(batch)
            if not isinstance(batch, Batch) or batch.rewards.shape != before.rewards.shape:
                raise InputError(f"{transform.__qualname__} must give a batch with one reward for each row that it got")
            changed = {name for name, value in batch.fields.items() if value is not before.fields.get(name)}
            if others := changed.difference(may_change):
                can = ", ".join(may_change)
                raise InputError(f"{transform.__qualname__} changes {min(others)}; with this agent it can change {can}")
        return batch


def metrics_of(update: Callable[[Batch], Any], batch: Batch) -> Metrics:
    """An update may also give its loss alone, or nothing."""
    metrics = update(batch)
    return {"loss": metrics} if isinstance(metrics, Tensor) else metrics or {}
