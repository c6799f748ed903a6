"""What an FMU says of itself: its variables, and what may be done with each."""

import difflib
import math
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from all.core import InputError
from all.core.extras import optional
from all.environments.fmu_instance import size_of

REALS = ("Real", "Float32", "Float64")


class Variables:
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


def read_description(path: Path) -> Any:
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


def _is_input(variable: Any) -> bool:
    return variable.causality == "input" or (variable.causality, variable.variability) == ("parameter", "tunable")
