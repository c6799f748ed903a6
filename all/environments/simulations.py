"""A model that owns its loop, as a Gymnasium environment.

The model runs on a greenlet, which is a stack of its own in the same thread. So `decide` can hand control back to
`step` from any depth, and be continued with the action.
"""

import copy
import functools
import inspect
import math
import random
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NoReturn

import gymnasium
import numpy as np
from greenlet import getcurrent, greenlet, settrace
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple

from all.core import InputError, RunError
from all.environments.own_randomness import swap_numpy, swap_python

Model = Callable[..., object]
Row = tuple[Any, float, bool, bool, dict[str, Any]]
DURATION = "duration"
MOST_EMPTY_EPISODES, MOST_THROWS = 1_000, 10_000
# Swapping Python's generator costs more than all the rest of a step, so it stops if so many steps leave it unused.
TRIAL_STEPS = 200


def simulation(
    *, observation_space: Space | Callable[..., Space], action_space: Space | Callable[..., Space]
) -> Callable[[Model], Callable[..., gymnasium.Env]]:
    """Turns `model(sim, ...)`, which plays one episode and calls `sim.decide`, into a factory of environments.

    The model's further arguments are the factory's. A space may be a function of some of them, by name.
    """

    def decorate(model: Model) -> Callable[..., gymnasium.Env]:
        whole = inspect.signature(model)
        if not whole.parameters or inspect.isgeneratorfunction(model) or inspect.iscoroutinefunction(model):
            raise InputError(f"{model.__name__} must be a plain function that takes sim, and runs its model to the end")
        signature = whole.replace(parameters=list(whole.parameters.values())[1:])

        @functools.wraps(model)
        def factory(*args: Any, **kwargs: Any) -> gymnasium.Env:
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            return SimulationEnv(model, call, _space(observation_space, call), _space(action_space, call))

        factory.__signature__ = signature  # type: ignore[attr-defined]
        return factory

    return decorate


class Simulation:
    """The `sim` that a model is given. `random` is a NumPy generator, which `reset` seeds."""

    __slots__ = ("_runner", "_space", "random")

    def __init__(self, runner: "_Runner", space: Space, random: np.random.Generator) -> None:
        self._runner, self._space, self.random = runner, space, random

    def decide(
        self,
        observation: Any,
        reward: float = 0.0,
        duration: float = 1.0,
        action_mask: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """The action for `observation`. `reward` and `duration` are those since the last decision."""
        info = _info(duration, action_mask, info)
        return self._runner.pause((_as_arrays(observation, self._space), reward, False, False, info))

    def finish(
        self,
        observation: Any,
        reward: float = 0.0,
        duration: float = 1.0,
        terminated: bool = False,
        action_mask: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> NoReturn:
        """Ends the episode, as a time limit does unless it is `terminated`. Only `finally` blocks run after this."""
        info = _info(duration, action_mask, info)
        row = _as_arrays(observation, self._space), reward, bool(terminated), not terminated, info
        self._runner.pause(copy.deepcopy(row))  # those blocks might change it
        raise AssertionError("a finished model is never continued")


class SimulationEnv(gymnasium.Env):
    duration_key = DURATION

    def __init__(self, model: Model, call: inspect.BoundArguments, observations: Space, actions: Space) -> None:
        self.observation_space, self.action_space = observations, actions
        self._model, self._call, self._runner = model, call, _Runner()
        weakref.finalize(self, self._runner.abandon)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        sim = Simulation(self._runner, self.observation_space, self.np_random)
        play = functools.partial(self._model, sim, *self._call.args, **self._call.kwargs)
        for _ in range(MOST_EMPTY_EPISODES):  # by chance, one may end before there is anything to decide
            observation, _, terminated, truncated, info = self._checked(self._runner.begin(play, seed))
            if not (terminated or truncated):
                return observation, info
            seed = None
        raise RunError(f"{self._model.__name__} finished {MOST_EMPTY_EPISODES:,} times without calling sim.decide")

    def step(self, action: Any) -> Row:
        return self._checked(self._runner.resume(action))

    def close(self) -> None:
        self._runner.abandon()

    def _checked(self, row: Row | None) -> Row:
        if row is None or row[2] or row[3]:
            self._runner.abandon()
        if row is None:
            raise RunError(
                f"{self._model.__name__} returned without calling sim.finish(observation, reward, duration), "
                "which says what its last decision led to"
            )
        return row


class _Runner:
    """Runs one episode at a time, up to each `pause`. Meanwhile, the globals that models lean on are its own."""

    # With no `__dict__`, this is not searched for what a simulator keeps across episodes.
    __slots__ = (
        "_caller",
        "_greenlets",
        "_numpy",
        "_python",
        "_root",
        "_salabim",
        "_swaps_left",
        "_thread",
        "_waiting",
    )

    def __init__(self) -> None:
        self._root: greenlet | None = None
        self._waiting: greenlet | None = None
        self._greenlets: weakref.WeakSet[greenlet] = weakref.WeakSet()  # salabim has one for each component
        self._numpy: np.random.BitGenerator = np.random.MT19937()
        self._python, self._swaps_left = random.Random().getstate(), float(TRIAL_STEPS)
        self._salabim: object = None

    def begin(self, play: Callable[[], object], seed: int | None) -> Row | None:
        self.abandon()

        def run(_: None) -> None:
            if seed is not None:
                np.random.seed(seed % 2**32)
            play()

        if seed is not None and self._swaps_left:
            self._python = random.Random(seed).getstate()
        self._root = self._waiting = greenlet(run)
        self._thread = threading.get_ident()
        return self.resume(None)

    def resume(self, action: Any) -> Row | None:
        """Gives `None` if the model returned."""
        waiting, self._waiting = self._waiting, None
        if waiting is None or self._root is None:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset() first")
        return self._enter(self._root, waiting.switch, action)

    def pause(self, row: Row) -> Any:
        self._waiting = getcurrent()
        return self._caller.switch(row)

    def abandon(self) -> None:
        """Unwinds every stack of the episode, the model's own last."""
        root, self._root = self._root, None
        if root is not None and self._thread == threading.get_ident():  # no other can enter a greenlet
            with ExitStack() as unwinding:
                for each in [root, *(each for each in self._greenlets if _descends(each, root))]:
                    unwinding.callback(self._unwind, each)
        self._waiting = self._salabim = None

    def _unwind(self, stack: greenlet) -> None:
        # SimPy ends the process that was deciding, and runs the others that are due before it gives up.
        for _ in range(MOST_THROWS):
            if not stack:
                return
            self._enter(stack, stack.throw)

    def _enter(self, stack: greenlet, switch: Callable[..., Any], *arguments: Any) -> Any:
        self._caller = stack.parent = getcurrent()
        before = self._python
        self._swap_globals()
        tracer = settrace(self._note)
        try:
            return switch(*arguments)
        finally:
            settrace(tracer)
            self._swap_globals()
            if 0 < self._swaps_left < math.inf:
                self._swaps_left = self._swaps_left - 1 if self._python == before else math.inf

    def _note(self, event: str, stacks: tuple[greenlet, greenlet]) -> None:
        if stacks[1] is not self._caller and stacks[1] is not self._root:
            self._greenlets.add(stacks[1])

    def _swap_globals(self) -> None:
        self._numpy = swap_numpy(self._numpy)
        if self._swaps_left:
            self._python = swap_python(self._python)
        if salabim := sys.modules.get("salabim.salabim"):  # a new component joins the environment that was made last
            salabim.g.default_env, self._salabim = self._salabim, salabim.g.default_env


def _descends(stack: greenlet | None, root: greenlet) -> bool:
    while stack is not None:
        if (stack := stack.parent) is root:
            return True
    return False


def _space(given: Space | Callable[..., Space], call: inspect.BoundArguments) -> Space:
    if callable(given):
        return given(**{name: call.arguments[name] for name in inspect.signature(given).parameters})
    return copy.deepcopy(given)  # a space has a generator of its own


def _info(duration: float, action_mask: Any, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if not 0 <= duration < math.inf:
        raise ValueError(f"duration is the time since the last decision, so it cannot be {duration}")
    info = {} if given is None else dict(given)
    if info.setdefault(DURATION, duration) != duration:
        raise ValueError(f"info has a {DURATION!r} of its own; pass the time as duration=, or rename that key")
    if isinstance(action_mask, list) and all(map(np.isscalar, action_mask)):
        action_mask = np.array(action_mask, np.int8)  # as a space's `sample` takes it
    if action_mask is not None:
        info["action_mask"] = action_mask
    return info


def _as_arrays(value: Any, space: Space) -> Any:
    """Plain lists of numbers become what a Box holds. Whatever does not fit is left for the run to describe."""
    if type(value) is np.ndarray:
        return value
    if isinstance(space, Box) and np.dtype(space.dtype).kind == "f":
        return np.array(value, space.dtype)
    if isinstance(space, Dict) and isinstance(value, Mapping):
        return {key: _as_arrays(item, space[key]) if key in space.spaces else item for key, item in value.items()}
    if isinstance(space, Tuple) and isinstance(value, (tuple, list)) and len(value) == len(space):
        return tuple(map(_as_arrays, value, space))
    return value
