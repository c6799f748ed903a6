"""A user's own numbers for each episode, from the environment's `info`."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from all.core import State, Stateful

SUCCESS, LARGEST = "success", 1e300
_TAKEN = {"step", "env", "return", "length", "seconds", "player", "mean", "std", "min", "max", "episodes"}
_TAKEN |= {"returns", "lengths", "cut_short", "reward_per_step", "costs", "limits", "measures", "sampled", "players"}


class Measures(Stateful):
    """Each cost is summed over the episode's steps. Each of `means` is averaged, and its last value is `KEY/final`."""

    saved = ("_totals",)

    def __init__(self, costs: Sequence[str], means: Sequence[str], n_envs: int) -> None:
        self._costs, self._keys = costs, list(dict.fromkeys([*costs, *means]))
        self._totals: list[dict[str, tuple[float, int, float]]] = [{} for _ in range(n_envs)]  # sum, count and last
        self.unseen_costs = set(costs)

    def observe(self, states: State, is_first: Sequence[bool]) -> None:
        for key in self._keys:
            for totals, number, skip in zip(self._totals, numbers_in(states, key), is_first, strict=False):
                if number is not None and not skip:
                    total, count, _ = totals.get(key, (0.0, 0, 0.0))
                    totals[key] = total + number, count + 1, number
                    self.unseen_costs.discard(key)

    def close(self, env: int) -> dict[str, float]:
        totals, self._totals[env] = self._totals[env], {}
        measures = {}
        for key in self._keys:
            total, count, last = totals.get(key, (0.0, 0, 0.0))
            if key in self._costs:
                measures[name_of(key)] = total
            elif count:
                measures |= {name_of(key): total / count, f"{key}/final": last}
        return measures


def success_of(states: State, env: int) -> dict[str, float]:
    """As an episode's last row tells it."""
    key = "is_success" if "is_success" in states else SUCCESS  # Gymnasium-Robotics has both
    number = numbers_in(states, key)[env] if key in states else None
    return {} if number is None else {SUCCESS: number}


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


def numbers_in(states: State, key: str) -> list[float | None]:
    """One for each row, or none if no row has the key. A dot goes one level in."""
    first, *path = [key] if key in states else key.split(".")
    return [_number_at(value, path) for value in states.get(first, ())]


def _number_at(value: Any, path: Sequence[str]) -> float | None:
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    value = value.item() if hasattr(value, "item") and np.prod(np.shape(value)) == 1 else value
    return float(value) if isinstance(value, numbers.Real) else None
