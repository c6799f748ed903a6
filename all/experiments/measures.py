"""A user's own numbers for each episode, from the environment's `info`."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from all.core import State, Stateful
from all.core.errors import SimulatorFault
from all.core.state import STANDARD_FIELDS, info_values
from all.environments.games.seats import PlayerStates

SUCCESS, LARGEST = "success", 1e300
_PLAIN = {type(None), bool, int, float, np.bool_, np.int64, np.float32, np.float64}
_TAKEN = {"step", "env", "return", "length", "seconds", "player", "mean", "std", "min", "max", "episodes"}
_TAKEN |= {"returns", "lengths", "cut_short", "reward_per_step", "costs", "limits", "measures", "sampled", "players"}
_TAKEN |= {"repeated", "pieces_of", "missing", "other_keys", "draws", "vary", "durations"}


class Measures(Stateful):
    """Each cost is summed over the episode's steps. Each of `means` is averaged, and its last value is `KEY/final`.

    Since it was built, the `given` keys have come, and the `lacking` ones have been absent from some step. `others`
    came while one had yet to.
    """

    saved = ("_sums", "_counts", "_lasts")

    def __init__(self, costs: Sequence[str], means: Sequence[str], n_envs: int) -> None:
        self._costs, self._keys = costs, list(dict.fromkeys([*costs, *means]))
        self._sums, self._counts, self._lasts = (np.zeros((len(self._keys), n_envs)) for _ in range(3))
        self.given: set[str] = set()
        self.lacking: set[str] = set()
        self.others: set[str] = set()

    def observe(self, states: State, is_first: Sequence[bool]) -> None:
        for key, sums, counts, lasts in zip(self._keys, self._sums, self._counts, self._lasts, strict=True):
            numbers = numbers_in(states, key)
            given = np.greater(~np.isnan(numbers), is_first)
            np.add(sums, numbers, out=sums, where=given)
            np.copyto(lasts, numbers, where=given)
            counts += given
            if count := np.count_nonzero(given):
                self.given.add(key)
            if count < is_first.count(False):
                self.lacking.add(key)
                if key in self._costs and any(each != each for each in _column(states, key)):
                    raise SimulatorFault(f"the cost info[{key!r}] is NaN")
        if len(self.given) < len(self._keys):
            self.others |= numeric_keys(states, self.others)

    def close(self, env: int) -> dict[str, float]:
        measures = {}
        columns = (each[:, env].tolist() for each in (self._sums, self._counts, self._lasts))
        for key, total, count, last in zip(self._keys, *columns, strict=True):
            if key in self._costs:
                measures[name_of(key)] = total
            elif count:
                measures |= {name_of(key): total / count, f"{key}/final": last}
        self._sums[:, env] = self._counts[:, env] = 0
        return measures


def success_of(states: State, env: int) -> dict[str, float]:
    """As an episode's last row tells it."""
    states = _infos(states)
    key = "is_success" if "is_success" in states else SUCCESS  # Gymnasium-Robotics has both
    number = _number_in(states[key][env]) if key in states else None
    return {} if number is None else {SUCCESS: number}


def time_per_step(evaluation: Mapping[str, Any] | None) -> float:
    """Under `--duration`, if a count of steps ended its episodes, so that a slow policy had longer to earn. Else 0."""
    if not (evaluation and evaluation.get("durations") and len(set(evaluation["lengths"])) == 1):
        return 0
    return sum(evaluation["durations"]) / sum(evaluation["lengths"])


def signed_measure(row: Mapping[str, Any], best_by: str, costs: Collection[str] = ()) -> float:
    """The greater the better: so costs, and a key with a minus before it, are turned round."""
    name = measure_named(best_by)
    if name not in row:
        return 0.0 if name == SUCCESS else -LARGEST
    return -row[name] if best_by.startswith("-") or name in costs else row[name]


def measure_named(best_by: str) -> str:
    name = best_by.removeprefix("-")
    return {"is_success": SUCCESS, "return": "mean"}.get(name, name_of(name))


def name_of(key: str) -> str:
    """The measure's column, which must be none of ours."""
    return f"info/{key}" if key in _TAKEN else key


def numbers_in(states: State, key: str) -> np.ndarray:
    """One for each row, and NaN where it has none. A dot goes one level in."""
    return np.array(_column(states, key), float)


def _column(states: State, key: str) -> Any:
    states = _infos(states)
    if (column := info_values(states, key)) is None:
        return [None] * len(states)
    return column if _PLAIN.issuperset(map(type, column)) else list(map(_number_in, column))


def numeric_keys(states: State, known: Collection[str]) -> set[str]:
    """Those of `info`, beyond the `known`, that hold a number in some row."""

    def found(name: str, value: object) -> set[str]:
        if isinstance(value, Mapping):
            return {each for key, item in value.items() for each in found(f"{name}.{key}", item)}
        return set() if _number_in(value) is None else {name}

    states = _infos(states)
    keys = (key for key in states.keys() - {*STANDARD_FIELDS, "action_mask"} if key not in known)
    return {name for key in keys for value in states[key] for name in found(key, value)}


def _infos(states: Any) -> State:
    return states.infos if isinstance(states, PlayerStates) else states


def _number_in(value: Any) -> float | None:
    value = value.item() if hasattr(value, "item") and np.prod(np.shape(value)) == 1 else value
    return float(value) if isinstance(value, numbers.Real) else None
