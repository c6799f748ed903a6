"""Separate Gymnasium environments, stepped in a plain loop, in this process or in workers."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium

from all.core import InputError, StateArray
from all.core.tree import Tree
from all.environments.conversion import Misfit
from all.environments.vector import Seeds, VectorEnvironment
from all.environments.workers import Worker

Factory = Callable[[], gymnasium.Env]


class Group:
    """Environments in one process. Each method takes, and gives, one entry for each; `None` is "leave it alone"."""

    def __init__(self, factories: Sequence[Factory], rebuild: bool = False) -> None:
        self._factories, self._rebuild = factories, rebuild
        self.envs = [factory() for factory in factories]
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise InputError("the factory gives the same environment each time; pass that instance itself")
        self._ended = [False] * len(self.envs)
        self._attributes: dict[str, Any] = {}
        first = self.envs[0]
        self._has_masks = first.has_wrapper_attr("action_masks") and callable(first.get_wrapper_attr("action_masks"))

    def spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        return self.envs[0].observation_space, self.envs[0].action_space

    def reset(self, options: Sequence[dict[str, Any] | None]) -> list[Any]:
        for index, chosen in enumerate(options):
            if self._rebuild and chosen and chosen["seed"] is not None:
                self.envs[index].close()
                self.envs[index] = self._factories[index]()
                for pair in self._attributes.items():
                    self.envs[index].set_wrapper_attr(*pair)
        return [None if chosen is None else self._reset(index, **chosen) for index, chosen in enumerate(options)]

    def step(self, actions: Sequence[Any]) -> list[Any]:
        rows: list[Any] = []
        for index, action in enumerate(actions):
            if action is None:
                rows.append(None)
            elif self._ended[index]:
                rows.append(self._reset(index))
            else:
                row = self.envs[index].step(action)
                if not isinstance(row, tuple) or len(row) != 5:
                    raise Misfit(f"step must give (observation, reward, terminated, truncated, info), got {row!r:.80}")
                if not isinstance(row[4], (dict, Mapping)):
                    raise Misfit(f"info has the wrong type: expected a dictionary, got {row[4]!r:.60}")
                self._ended[index] = row[2] or row[3]
                rows.append((*row[:4], self._masked(index, row[4])) if self._has_masks and not row[2] else row)
        return rows

    def set_attr(self, pairs: Sequence[tuple[str, Any]]) -> list[bool]:
        self._attributes.update(pairs)
        return [env.set_wrapper_attr(*pair, force=False) for env, pair in zip(self.envs, pairs, strict=True)]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _reset(self, index: int, **options: Any) -> tuple[Any, ...]:
        pair = self.envs[index].reset(**options)
        if not isinstance(pair, tuple) or len(pair) != 2 or not isinstance(pair[1], Mapping):
            raise Misfit(f"reset must give (observation, info), got {pair!r:.80}")
        self._ended[index] = False
        return pair[0], 0.0, False, False, self._masked(index, pair[1]) if self._has_masks else pair[1]

    def _masked(self, index: int, info: Mapping[str, Any]) -> dict[str, Any]:
        """sb3-contrib's way to give a mask."""
        return {"action_mask": self.envs[index].get_wrapper_attr("action_masks")(), **info}


class Workers:
    """A `Group`, or another `kind` with its methods, spread over processes, which step at the same time."""

    def __init__(self, factories: Sequence[Factory], rebuild: bool, count: int, kind: type = Group) -> None:
        edges = [len(factories) * index // count for index in range(count + 1)]
        self._shares = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
        self._workers = [Worker(kind, factories[share], rebuild) for share in self._shares]
        try:
            for worker in self._workers:
                worker.receive()
        except BaseException:
            self.close()
            raise

    def spaces(self) -> Any:
        self._workers[0].send("spaces")
        return self._workers[0].receive()

    def reset(self, options: Sequence[Any]) -> list[Any]:
        self.send("reset", options)
        return self.receive()

    def step(self, actions: Sequence[Any]) -> list[Any]:
        self.send("step", actions)
        return self.receive()

    def set_attr(self, pairs: Sequence[Any]) -> list[bool]:
        self.send("set_attr", pairs)
        return self.receive()

    def send(self, method: str, entries: Sequence[Any]) -> None:
        for worker, share in zip(self._workers, self._shares, strict=True):
            worker.send(method, entries[share])

    def receive(self) -> list[Any]:
        return [row for worker in self._workers for row in worker.receive()]

    def close(self) -> None:
        Worker.close_all(self._workers)


class Copies(VectorEnvironment):
    """One environment from each factory.

    `rebuild` makes a new one for each seed, for simulators whose past outlives a reset. Those that are `borrowed` are
    never closed.
    """

    can_hold = True

    def __init__(
        self,
        name: str,
        factories: Sequence[Factory],
        *,
        workers: int = 0,
        rebuild: bool = False,
        borrowed: bool = False,
        **options: Any,
    ) -> None:
        count = min(workers, len(factories))
        self.group = Workers(factories, rebuild, count) if count else Group(factories, rebuild)
        self._borrowed, self.background_threads = borrowed, count
        super().__init__(name, len(factories), *self.group.spaces(), **options)

    @property
    def first(self) -> gymnasium.Env:
        """The first environment itself, where there are no workers."""
        assert isinstance(self.group, Group)
        return self.group.envs[0]

    def lend(self) -> gymnasium.Env:
        """The first environment, which is then the caller's to close."""
        self._borrowed = True
        return self.first

    def set_attr(self, name: str, value: Any) -> None:
        if not all(self.group.set_attr([(name, value)] * self.num_envs)):
            raise InputError(f"{self.name} has no attribute {name!r} to set")

    def close(self) -> None:
        if not self._borrowed:
            self.group.close()

    def _reset(self, seeds: Seeds) -> StateArray:
        options = [{"seed": seeds[index]} if index in seeds else None for index in range(self.num_envs)]
        return self.reader.from_rows(self.group.reset(options))

    def _start(self, actions: Tree, held: list[bool]) -> Callable[[], StateArray]:
        if not isinstance(workers := self.group, Workers):
            return super()._start(actions, held)
        workers.send("step", self._own_actions(actions, held))
        return lambda: self.reader.from_rows(workers.receive())

    def _step(self, actions: Tree, held: list[bool]) -> StateArray:
        return self.reader.from_rows(self.group.step(self._own_actions(actions, held)))

    def _own_actions(self, actions: Tree, held: list[bool]) -> list[Any]:
        rows = self.writer.rows(actions, self.num_envs)
        return [None if is_held else row for row, is_held in zip(rows, held, strict=True)] if True in held else rows
