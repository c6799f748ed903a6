"""A co-simulation FMU, of FMI 2 or 3, as a Gymnasium environment."""

import contextlib
import difflib
import filecmp
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from all.core import InputError, RunError
from all.core.extras import optional
from all.environments import fmu_instance
from all.environments.fmu_instance import Instance, size_of
from all.environments.workers import CLOSING_SECONDS

Values = Mapping[str, Any]
REALS = ("Real", "Float32", "Float64")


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
        description = _describe(self.path)
        self._variables = _Variables(self.path.name, description)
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
        self._inputs = {name: self._variables.input_space(name, bounds) for name, bounds in actions.items()}
        self.action_space = _joined(self._inputs)
        self._start = float(getattr(description.defaultExperiment, "startTime", None) or 0)
        self._step, self._length, self._steps = float(step), duration / step * (1 - 1e-12), 0
        self._reward, self._terminated, self._info = reward, terminated, info
        self._binary = _Binary(self.path, list(actions), own_process)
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
        read, has_ended = self._binary.call("step", self._split(action), time, self._step)
        self._steps += 1
        values = self._values(read)
        terminated = bool(has_ended or (self._terminated and self._terminated(values)))
        info = dict(self._info(values)) if self._info else {}
        return self._observation(values), self._reward(values), terminated, self._steps >= self._length, info

    def close(self) -> None:
        self._binary.close()

    def _values(self, read: list[list[Any]]) -> Values:
        values = _Values(zip(self._binary.watched, map(_plain, read), strict=True))
        values["time"], values.fetch = self._start + self._steps * self._step, self._watch
        return values

    def _watch(self, name: str) -> Any:
        """Only the variables that have been asked for are read at each step. A model may have thousands."""
        self._binary.watched.append(self._variables.number(name).name)
        return _plain(self._binary.call("watch", self._binary.watched)[-1])

    def _observation(self, values: Values) -> np.ndarray:
        parts = [values[name] for name in self._observed]
        return np.array(parts, np.float64) if self.observation_space.shape == (len(parts),) else np.hstack(parts)

    def _split(self, action: Any) -> list[list[Any]]:
        if isinstance(action, Mapping):
            return [np.ravel(action[name]).tolist() for name in self._inputs]
        numbers, parts = np.asarray(action).ravel().tolist(), []
        for space in self._inputs.values():
            size = space.shape[0] if space.shape else 1
            parts.append(numbers[:size])
            del numbers[:size]
        if numbers or len(parts[-1]) != size:
            raise InputError(f"the action {action} does not fit {self.action_space}")
        return parts


class _Values(dict[str, Any]):
    fetch: Callable[[str], Any]

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self.fetch(name))

    def get(self, name: str, default: Any = None) -> Any:
        with contextlib.suppress(InputError):
            return self[name]
        return default


class _Variables:
    """The model's variables by name, and what may be done with each."""

    def __init__(self, file: str, description: Any) -> None:
        self._file, self._all = file, {each.name: each for each in description.modelVariables}

    def named(self, name: str) -> Any:
        if name in self._all:
            return self._all[name]
        wanted = str(name).casefold()
        near = [each for each in self._all if wanted in each.casefold()]  # such as tank.level for level
        near = list(dict.fromkeys(near + difflib.get_close_matches(str(name), self._all, 5)))
        listed = ", ".join((near or list(self._all))[:10])
        raise InputError(f"{self._file} has no variable {name!r}; {'the nearest are' if near else 'it has'} {listed}")

    def number(self, name: str) -> Any:
        variable = self.named(name)
        if variable.type in ("String", "Binary", "Clock"):
            raise InputError(f"{name} in {self._file} is a {variable.type}, and not a number")
        return variable

    def require_start(self, name: str, value: Any) -> None:
        variable = self.named(name)
        if variable.start is None or variable.variability == "constant" or variable.causality == "structuralParameter":
            raise InputError(f"{name} in {self._file} is constant, structural or calculated, so it cannot be set")
        if variable.type not in REALS and isinstance(value, (float, np.floating)) and value % 1:
            raise InputError(f"{name} in {self._file} is of type {variable.type}, so it cannot be {value}")

    def input_space(self, name: str, bounds: tuple[float, float]) -> Box | Discrete:
        variable = self.number(name)
        if not _is_input(variable):
            inputs = ", ".join([each.name for each in self._all.values() if _is_input(each)][:20]) or "none"
            raise InputError(f"{name} is not an input of {self._file}, which has {inputs}")
        if np.shape(bounds) != (2,) or not bounds[0] < bounds[1]:
            raise InputError(f"the action {name} needs (low, high), not {bounds!r}")
        if variable.type in REALS:
            return Box(float(bounds[0]), float(bounds[1]), (size_of(variable),))
        if size_of(variable) > 1:
            raise InputError(f"{name} in {self._file} is an array of {variable.type}, which cannot be an action")
        return Discrete(math.floor(bounds[1]) - math.ceil(bounds[0]) + 1, start=math.ceil(bounds[0]))


class _Binary:
    """An `Instance` with its own copy of the files, and so of the binary's globals. It starts anew after a crash."""

    # With no `__dict__`, this is not searched for what a simulator keeps across episodes.
    __slots__ = ("_inputs", "_instance", "_own_process", "_path", "_process", "_undo", "watched")

    def __init__(self, path: Path, inputs: list[str], own_process: bool) -> None:
        self._path, self._inputs, self._own_process = path, inputs, own_process
        self._undo = contextlib.ExitStack()
        self._instance: Instance | None = None
        self._process: Any = None
        self.watched: list[str] = []  # the variables that each step reads

    def open(self) -> None:
        if self._instance or self._process:
            return
        folder = self._undo.enter_context(tempfile.TemporaryDirectory(prefix="fmu", ignore_cleanup_errors=True))
        optional("fmpy", "fmu").extract(self._path, folder)
        if self._own_process:
            command, pipe = [sys.executable, "-P", fmu_instance.__file__, folder, *self._inputs], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
            self._undo.callback(_end, self._process)
        else:
            self._instance = Instance(folder, self._inputs)
            self._undo.callback(self._instance.close)

    def call(self, method: str, *arguments: Any) -> Any:
        if self._instance:
            return getattr(self._instance, method)(*arguments)
        if not (process := self._process):
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset() first")
        request = pickle.dumps((method, arguments))
        try:
            process.stdin.write(request)
            process.stdin.flush()
            error, result = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.close()
            status = process.returncode
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise RunError(f"{self._path.name} crashed, with {how}") from None
        except BaseException:  # its answer would be taken for the next call's
            process.kill()
            self.close()
            raise
        if error is not None:
            self.close()  # after a fatal status, the standard allows no further call
            raise RunError(f"{self._path.name} failed: {error.rstrip('.')}")
        return result

    def close(self) -> None:
        self._instance = self._process = None
        self._undo.close()


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=CLOSING_SECONDS)
    process.kill()
    process.wait()


def _find(path: Path, beside: Path) -> Path:
    """A run may be resumed from any directory, so the file is also sought beside the code that names it."""
    found = [each.resolve() for each in (path, beside / path) if each.is_file()]
    if not found:
        raise InputError(f"there is no file {path}, in {Path.cwd()} or in {beside.resolve()}")
    if not filecmp.cmp(found[0], found[-1]):
        raise InputError(f"{path} could be {found[0]} or {found[-1]}, and they differ; give its whole path")
    return found[0]


def _describe(path: Path) -> Any:
    fmpy = optional("fmpy", "fmu")
    try:
        description, platforms = fmpy.read_model_description(path, validate=False), fmpy.supported_platforms(path)
    except Exception as error:
        raise InputError(f"{path} is not an FMU: {error}") from None
    if description.fmiVersion == "1.0" or description.coSimulation is None:
        raise InputError(f"{path.name} must be exported again, for co-simulation with FMI 2 or 3")
    if fmpy.platform not in platforms:
        raise InputError(f"{path.name} has no binary for {fmpy.platform}; it has {', '.join(platforms) or 'none'}")
    return description


def _joined(inputs: Mapping[str, Box | Discrete]) -> gymnasium.Space:
    spaces = list(inputs.values())
    if all(isinstance(space, Box) for space in spaces):
        low, high = (np.concatenate([getattr(space, end) for space in spaces]) for end in ("low", "high"))
        return Box(low, high)
    return spaces[0] if len(spaces) == 1 else Dict(list(inputs.items()))


def _is_input(variable: Any) -> bool:
    return variable.causality == "input" or (variable.causality, variable.variability) == ("parameter", "tunable")


def _plain(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else np.array(values)
