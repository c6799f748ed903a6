"""A simulator whose keyword arguments are drawn anew for each episode."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from all.core import InputError

DRAWN = "vary"  # the key of `info` that holds an episode's draws
STREAM = 7  # keeps the draws apart from what a simulator draws from the same seed

Ranges = Mapping[str, list[Any]]


class Varied(gymnasium.Wrapper):
    """Each reset builds the simulator again, as `build(**draws)`, since it may use its arguments only when it is built.

    The draws are uniform within `ranges`, and follow the seeds of `reset`. Those named in `whole` are whole numbers.
    """

    def __init__(self, build: Callable[..., gymnasium.Env], ranges: Ranges, whole: Collection[str] = ()) -> None:
        self._build, self._ranges, self._whole = build, dict(sorted(ranges.items())), whole
        self._random = np.random.default_rng()
        self._attributes: dict[str, Any] = {}
        self._draws = {
            name: (low + high) // 2 if name in whole else (low + high) / 2 for name, (low, high) in self._ranges.items()
        }
        super().__init__(build(**self._draws))
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._random = np.random.default_rng([STREAM, seed])
        self._draws = {name: self._draw(name, *ends) for name, ends in self._ranges.items()}
        self.env.close()  # first, since there may be only one licence
        self.env = self._build(**self._draws)
        if self.env.action_space != self.action_space:
            raise InputError(
                f"--vary must leave the actions as they are, but with {self._draws} they are "
                f"{self.env.action_space}, not {self.action_space}"
            )
        for name, value in self._attributes.items():
            self.env.set_wrapper_attr(name, value)
        own_seed = int(self._random.integers(2**31)) if seed is None else seed
        return self._with_draws(self.env.reset(seed=own_seed, **({} if options is None else {"options": options})))

    def step(self, action: Any) -> Any:
        return self._with_draws(self.env.step(action))

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """In this simulator, and in each later one."""
        is_set = self.env.set_wrapper_attr(name, value, force=force)
        if is_set:
            self._attributes[name] = value
        return is_set

    def _draw(self, name: str, low: Any, high: Any) -> float:
        if name in self._whole:
            return int(self._random.integers(low, high, endpoint=True))
        return float(self._random.uniform(low, high))

    def _with_draws(self, answer: Any) -> Any:
        """A malformed one goes on as it is, to where it is explained."""
        if isinstance(answer, tuple) and answer and isinstance(answer[-1], Mapping):
            return *answer[:-1], {**answer[-1], DRAWN: self._draws}
        return answer


def checked_ranges(ranges: Mapping[str, Any]) -> dict[str, list[Any]]:
    """As JSON would give them back."""
    for name, ends in ranges.items():
        is_pair = isinstance(ends, (list, tuple)) and len(ends) == 2
        is_pair = is_pair and all(
            isinstance(end, Real) and type(end) is not bool and math.isfinite(end) for end in ends
        )
        if not (is_pair and isinstance(name, str) and ends[0] <= ends[1]):
            raise InputError(
                f'--vary needs [low, high] for each name, as {{"gain": [0.7, 1.3]}}; {name!r} has {ends!r}'
            )
    return {name: np.array(ends).tolist() for name, ends in ranges.items()}


def whole_arguments(factory: EnvSpec | Callable[..., Any], kwargs: Mapping[str, Any], ranges: Ranges) -> set[str]:
    """Those whose ends are written as whole numbers, as is their value in `kwargs` or else their default."""
    if isinstance(factory, EnvSpec):
        kwargs, creator = {**factory.kwargs, **kwargs}, factory.entry_point
        factory = load_env_creator(creator) if isinstance(creator, str) else creator  # type: ignore[assignment]
    parameters = inspect.signature(factory).parameters  # type: ignore[arg-type]

    def is_whole(name: str) -> bool:
        if name in kwargs or name not in parameters:
            return type(kwargs.get(name)) is int
        declared = parameters[name]
        if declared.annotation in (int, "int", float, "float"):
            return declared.annotation in (int, "int")
        return type(declared.default) is int

    return {name for name, ends in ranges.items() if all(type(end) is int for end in ends) and is_whole(name)}
