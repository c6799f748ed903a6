"""Separate Gymnasium environments, stepped in a plain loop, in this process or in workers."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium

from all.core import InputError, RunError, StateArray
from all.core.padding import with_padding
from all.core.random import forked_random
from all.core.saving import is_plain
from all.core.tree import Tree
from all.environments.conversion import Misfit, StateReader, legal_action
from all.environments.habits import Habits, find_habits
from all.environments.learning_wrappers import require_fixed_wrappers
from all.environments.maniskill import SuccessAsTruncation, follows_maniskill
from all.environments.own_randomness import with_own_randomness
from all.environments.vector import Seeds, VectorEnvironment
from all.environments.workers import Worker

Factory = Callable[[], gymnasium.Env]
Spaces = tuple[gymnasium.Space, gymnasium.Space]  # of observations and of actions


class Restart(NamedTuple):
    """In place of an action."""

    seed: int | None


class Group:
    """Environments in one process. Each method takes, and gives, one entry for each; `None` is "leave it alone"."""

    def __init__(self, factories: Sequence[Factory], rebuild: bool = False) -> None:
        self._factories, self._rebuild = factories, rebuild
        self.envs = [factory() for factory in factories]
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise InputError("the factory gives the same environment each time; pass that instance itself")
        self._habits = Habits()
        self._played = list(map(self._wrapped, self.envs))
        self._ended = [False] * len(self.envs)
        self._attributes: dict[str, Any] = {}
        first = self.envs[0]
        self._has_masks = first.has_wrapper_attr("action_masks") and callable(first.get_wrapper_attr("action_masks"))

    def spaces(self) -> Spaces:
        return self.envs[0].observation_space, self.envs[0].action_space

    def step(self, actions: Sequence[Any]) -> list[Any]:
        rows: list[Any] = []
        for index, action in enumerate(actions):
            if action is None:
                rows.append(None)
            elif type(action) is Restart:
                rows.append(self._restart(index, action.seed))
            elif self._ended[index]:
                rows.append(self._reset(index))
            else:
                row = self._played[index].step(action)
                if not isinstance(row, tuple) or len(row) != 5:
                    raise Misfit(f"step must give (observation, reward, terminated, truncated, info), got {row!r:.80}")
                if not isinstance(row[4], (dict, Mapping)):
                    raise Misfit(f"info has the wrong type: expected a dictionary, got {row[4]!r:.60}")
                self._ended[index] = row[2] or row[3]
                rows.append((*row[:4], self._masked(index, row[4])) if self._has_masks and not row[2] else row)
        return rows

    def set_attr(self, pairs: Sequence[tuple[str, Any]]) -> list[list[Any]]:
        """Gives each old value in a list, which is empty where there is no such attribute."""
        self._attributes.update(pairs)
        olds = []
        for env, (name, value) in zip(self.envs, pairs, strict=True):
            old = env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
            is_set = env.set_wrapper_attr(name, value, force=False)
            olds.append([old if is_plain(old) else value] if is_set else [])
        return olds

    def adopt(self, habits: Sequence[Habits]) -> list[None]:
        self._habits = habits[0]
        self._played = list(map(self._wrapped, self.envs))
        return [None] * len(self.envs)

    def try_habits(self, spaces: Sequence[Spaces]) -> list[tuple[Habits, int]]:
        """With the steps that it took. The episodes under way are lost."""
        return list(map(_tried, self.envs, spaces))

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _wrapped(self, env: gymnasium.Env) -> gymnasium.Env:
        return with_own_randomness(SuccessAsTruncation(env) if follows_maniskill(env) else env, self._habits)

    def _restart(self, index: int, seed: int | None) -> tuple[Any, ...]:
        if self._rebuild and seed is not None:
            self.envs[index].close()
            self.envs[index] = env = self._factories[index]()
            self._played[index] = self._wrapped(env)
            for pair in self._attributes.items():
                env.set_wrapper_attr(*pair)
        return self._reset(index, seed=seed)

    def _reset(self, index: int, **options: Any) -> tuple[Any, ...]:
        pair = self._played[index].reset(**options)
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
        return self._call("reset", options)

    def step(self, actions: Sequence[Any]) -> list[Any]:
        return self._call("step", actions)

    def set_attr(self, pairs: Sequence[tuple[str, Any]]) -> list[list[Any]]:
        return self._call("set_attr", pairs)

    def adopt(self, habits: Sequence[Habits]) -> list[None]:
        return self._call("adopt", habits)

    def try_habits(self, spaces: Sequence[Spaces]) -> list[tuple[Habits, int]]:
        return self._call("try_habits", spaces)

    def send(self, method: str, entries: Sequence[Any]) -> None:
        for worker, share in zip(self._workers, self._shares, strict=True):
            worker.send(method, entries[share])

    def receive(self) -> list[Any]:
        """Every reply is read even after an error, or it would be taken for the next call's."""
        rows, errors = [], []
        for worker in self._workers:
            try:
                rows += worker.receive()
            except (InputError, RunError) as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return rows

    def close(self) -> None:
        Worker.close_all(self._workers)

    def _call(self, method: str, entries: Sequence[Any]) -> list[Any]:
        self.send(method, entries)
        return self.receive()


class Copies(VectorEnvironment):
    """One environment from each factory.

    `rebuild` makes a new one for each seed, for simulators whose past outlives a reset. Those that are `borrowed` are
    never closed.
    """

    can_hold = can_seed_each = True
    is_known = False  # to repeat from its seed, and to have no wrapper that learns
    is_quick = False  # to step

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
        self._factory, self._borrowed, self.background_threads = factories[0], borrowed, count
        observations, actions = self.group.spaces()
        super().__init__(name, len(factories), with_padding(observations), actions, **options)
        self.follows_maniskill = isinstance(self.group, Group) and follows_maniskill(self.first)

    @property
    def first(self) -> gymnasium.Env:
        """The first environment itself, where there are no workers."""
        assert isinstance(self.group, Group)
        return self.group.envs[0]

    def declared(self, name: str) -> Any:
        return self.first.get_wrapper_attr(name) if self.first.has_wrapper_attr(name) else None

    def is_rewound_by_a_seed(self) -> bool:
        """It needs a `reset` afterwards."""
        if self.is_known:
            return False
        spaces = [(self.state_space, self.action_space)] * self.num_envs
        habits, steps = zip(*self._guarded(self.group.try_habits, spaces), strict=True)
        self.steps += sum(steps)
        return habits[0].seed_once

    def lend(self) -> gymnasium.Env:
        """The first environment, which is then the caller's to close."""
        self._borrowed = True
        return self.first

    def close(self) -> None:
        if not self._borrowed:
            self.group.close()

    def _set_attr(self, name: str, value: Any) -> Any:
        olds = self.group.set_attr([(name, value)] * self.num_envs)
        if not all(olds):
            raise InputError(f"{self.name} has no attribute {name!r} to set")
        return olds[0][0]

    def _examine(self) -> Habits:
        """On a spare copy, unless no more can be built."""
        if self.is_known:
            return Habits()
        spaces = (self.state_space, self.action_space) if self.history else None
        trial = partial(_habits_of_a_spare, self._factory)
        if self._borrowed:
            trial = partial(_habits_of, self.first)
        elif self.background_threads:  # a simulator that may crash its process must not do so to the run's
            trial = partial(_in_a_worker, trial)
        with suppress(RunError):
            return self._guarded(trial, self.name, spaces, self.is_quick)
        return Habits(may_differ=True)

    def _restore(self, expected: StateArray) -> str | None:
        if self._borrowed and self.history and self.history.habits.carries_over:
            self._examine()  # those episodes are part of its past
        return super()._restore(expected)

    def _adopt(self, habits: Habits) -> None:
        self.group.adopt([habits] * self.num_envs)

    def _reset(self, seeds: Seeds) -> StateArray:
        restarts = [Restart(seeds[index]) if index in seeds else None for index in range(self.num_envs)]
        return self.reader.from_rows(self.group.step(restarts))

    def _start(self, actions: Tree, held: list[bool], seeds: Seeds) -> Callable[[], StateArray]:
        entries = self.writer.rows(actions, self.num_envs)
        if True in held:
            entries = [None if is_held else entry for entry, is_held in zip(entries, held, strict=True)]
        for index, seed in seeds.items():
            entries[index] = Restart(seed)
        if isinstance(self.group, Workers):
            self.group.send("step", entries)
            return partial(self._finish, self.group.receive, held)
        return partial(self._finish, partial(self.group.step, entries), held)

    def _finish(self, rows: Callable[[], list[Any]], held: list[bool]) -> StateArray:
        state = self.reader.from_rows(rows())
        return state.with_rows(held, self._state.update("reward", 0.0)) if True in held else state

    def _step(self, actions: Tree, held: list[bool]) -> StateArray:
        return self._start(actions, held, {})()


def _in_a_worker(function: Callable[..., Habits], *arguments: Any) -> Habits:
    worker = Worker(partial, function, *arguments)
    try:
        worker.receive()
        worker.send("__call__")
        return worker.receive()
    finally:
        Worker.close_all([worker])


def _habits_of_a_spare(factory: Factory, *terms: Any) -> Habits:
    habits = Habits(may_differ=True)
    with forked_random(0), _leaving_faults_to_training(), closing(factory()) as env:
        habits = _habits_of(env, *terms)
    return habits


def _habits_of(env: gymnasium.Env, name: str, spaces: Spaces | None, is_quick: bool) -> Habits:
    """Without `spaces`, only its wrappers are tried."""
    with forked_random(0):
        habits = _tried(env, spaces, is_quick)[0] if spaces else Habits(may_differ=True)
        require_fixed_wrappers(env, name)
    return habits


def _tried(env: gymnasium.Env, spaces: Spaces, is_quick: bool = True) -> tuple[Habits, int]:
    habits, steps = Habits(may_differ=True), itertools.count()

    def begin(seed: int | None) -> Any:
        next(steps)
        return _begin(group, spaces, seed)

    with _leaving_faults_to_training():
        group = Group([lambda: env])
        habits = find_habits(env, begin, is_quick)
    return habits, next(steps)


def _begin(group: Group, spaces: Spaces, seed: int | None) -> Any:
    """An episode's first observation, and what its first step shows. Only a mask changes the action."""
    row = group.step([Restart(seed)])[0]
    first, space = copy.deepcopy(row[0]), copy.deepcopy(spaces[1])
    space.seed(0)
    mask = StateReader(spaces[0], space).from_rows([row])[0].get("action_mask")
    return first, group.step([space.sample() if mask is None else legal_action(space, mask)])[0][:2]


@contextmanager
def _leaving_faults_to_training() -> Iterator[None]:
    """It will meet them too, and report them with their step."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit):
        pass
