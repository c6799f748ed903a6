"""A co-simulation FMU, of FMI 2 or 3, as a Gymnasium environment."""

import contextlib
import filecmp
import math
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from all.core import InputError
from all.environments.fmu_binary import Binary
from all.environments.fmu_instance import size_of
from all.environments.fmu_variables import Variables, read_description

Values = Mapping[str, Any]


class FMU(gymnasium.Env):
    """Each step sets the `actions`, advances by `step` of the model's time, and reads the `observations`.

    `actions` maps inputs to their `(low, high)`. An episode is truncated after `duration`. `reward`, `terminated` and
    `info` are functions of `values`, which gives any variable by name, and `time`. A value in `parameters` may be a
    function of a NumPy generator, which is called for each episode.

    The binary runs in a process of its own, so that it shares nothing and may crash. `own_process=False` is quicker.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        observations: Sequence[str],
        actions: Mapping[str, tuple[float, float]],
        step: float,
        reward: Callable[[Values], float],
        duration: float = math.inf,
        parameters: Mapping[str, Any] | None = None,
        terminated: Callable[[Values], bool] | None = None,
        info: Callable[[Values], Mapping[str, Any]] | None = None,
        own_process: bool = True,
    ) -> None:
        self.path = _find(Path(path), Path(sys._getframe(1).f_code.co_filename).parent)
        description = read_description(self.path)
        self._variables = Variables(self.path.name, description)
        if not (0 < step < math.inf and duration >= step):
            raise InputError(f"step must be above 0 and duration at least one step, but they are {step} and {duration}")
        if isinstance(observations, str) or not observations or not isinstance(actions, Mapping) or not actions:
            raise InputError('an FMU needs observations=["name", ...] and actions={"name": (low, high), ...}')
        self.parameters = dict(parameters or {})
        for name, value in self.parameters.items():
            self._variables.require_start(name, value)
        self._observed = list(observations)
        size = sum(1 if name == "time" else size_of(self._variables.number(name)) for name in observations)
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        self._has_arrays = size > len(observations)
        self._inputs = {name: self._variables.input_space(name, bounds) for name, bounds in actions.items()}
        self.action_space = _joined(self._inputs)
        self._action_size = sum(math.prod(space.shape or ()) for space in self._inputs.values())
        self._start = float(getattr(description.defaultExperiment, "startTime", None) or 0)
        self._step, self._length, self._steps = float(step), duration / step * (1 - 1e-12), 0
        self._reward, self._terminated, self._info = reward, terminated, info
        self._binary = Binary(self.path, list(actions), own_process)
        weakref.finalize(self, self._binary.close)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = {name: value(self.np_random) if callable(value) else value for name, value in self.parameters.items()}
        for name, value in drawn.items():
            self._variables.require_start(name, value)
        self._steps = 0
        self._binary.open()
        values = self._values(self._binary.call("reset", drawn, self._start, self._binary.watched))
        return self._observation(values), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        time = self._start + self._steps * self._step
        read, has_ended = self._binary.call("step", self._numbers(action), time, self._step)
        self._steps += 1
        values = self._values(read)
        terminated = bool(has_ended or (self._terminated and self._terminated(values)))
        info = dict(self._info(values)) if self._info else {}
        return self._observation(values), self._reward(values), terminated, self._steps >= self._length, info

    def close(self) -> None:
        self._binary.close()

    def _values(self, read: list[Any]) -> Values:
        values = _Values(zip(self._binary.watched, read, strict=True))
        values["time"], values.fetch = self._start + self._steps * self._step, self._watch
        return values

    def _watch(self, name: str) -> Any:
        """Only the variables that have been asked for are read at each step. A model may have thousands."""
        self._binary.watched.append(self._variables.number(name).name)
        return self._binary.call("watch", self._binary.watched)[-1]

    def _observation(self, values: Values) -> np.ndarray:
        parts = [values[name] for name in self._observed]
        return np.hstack(parts, dtype=np.float64) if self._has_arrays else np.array(parts, np.float64)

    def _numbers(self, action: Any) -> list[Any]:
        if isinstance(action, Mapping):
            numbers = [number for name in self._inputs for number in np.ravel(action[name]).tolist()]
        else:
            numbers = np.asarray(action).ravel().tolist()
        if len(numbers) != self._action_size:
            raise InputError(f"the action {action} does not fit {self.action_space}")
        return numbers


class _Values(dict[str, Any]):
    fetch: Callable[[str], Any]

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self.fetch(name))

    def get(self, name: str, default: Any = None) -> Any:
        with contextlib.suppress(InputError):
            return self[name]
        return default


def _find(path: Path, beside: Path) -> Path:
    """A run may be resumed from any directory, so the file is also sought beside the code that names it."""
    found = [each.resolve() for each in (path, beside / path) if each.is_file()]
    if not found:
        raise InputError(f"there is no file {path}, in {Path.cwd()} or in {beside.resolve()}")
    if not filecmp.cmp(found[0], found[-1]):
        raise InputError(f"{path} could be {found[0]} or {found[-1]}, and they differ; give its whole path")
    return found[0]


def _joined(inputs: Mapping[str, Box | Discrete]) -> gymnasium.Space:
    spaces = list(inputs.values())
    if all(isinstance(space, Box) for space in spaces):
        low, high = (np.concatenate([getattr(space, end) for space in spaces]) for end in ("low", "high"))
        return Box(low, high)
    return spaces[0] if len(spaces) == 1 else Dict(list(inputs.items()))
