"""`--search FILE`: the settings to tune, and the values that each may take."""

import json
from dataclasses import dataclass
from typing import Any

from all.core import InputError
from all.core.errors import choose
from all.core.extras import optional
from all.core.settings import convert
from all.storage.config_file import read_settings

DEFAULT_TRIALS = 20


@dataclass(frozen=True)
class SearchSpace:
    """Each of `ranges` is a list of choices, or a table of `low`, `high` and perhaps `log` or `step`."""

    trials: int
    ranges: dict[str, Any]

    @staticmethod
    def read(file: str) -> "SearchSpace":
        ranges = read_settings(file)
        space = SearchSpace(convert("trials", int, ranges.pop("trials", DEFAULT_TRIALS)), ranges)
        if space.trials < 1 or not ranges or "seed" in ranges:
            raise InputError(f"{file} needs at least one trial, and settings to tune other than the seed")
        try:
            space.distributions()
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        return space

    def distributions(self) -> dict[str, Any]:
        return {name: _distribution(name, values) for name, values in self.ranges.items()}

    def settings(self, drawn: dict[str, Any]) -> dict[str, Any]:
        """Categorical values are JSON text, since Optuna does not accept a list as one."""
        return {name: json.loads(value) if isinstance(value, str) else value for name, value in drawn.items()}

    def extremes(self) -> list[dict[str, Any]]:
        """Each choice, and each end of a range, once."""
        return [
            {name: value}
            for name, values in self.ranges.items()
            for value in (values if isinstance(values, list) else (values["low"], values["high"]))
        ]


def _distribution(name: str, values: Any) -> Any:
    distributions = optional("optuna.distributions", "search")
    if isinstance(values, list) and values:
        return distributions.CategoricalDistribution([json.dumps(value, default=str) for value in values])
    if not isinstance(values, dict) or not {"low", "high"} <= values.keys():
        raise InputError(f"{name} must be a list of choices, or a range such as {{ low = 1e-4, high = 1e-2 }}")
    for key, value in values.items():
        if choose(f"key of {name}", key, ("low", "high", "log", "step")) != key or isinstance(value, str):
            raise InputError(f"{name} cannot have {key} = {value!r}")
    is_whole = all(isinstance(value, int) for value in values.values())
    try:
        return (distributions.IntDistribution if is_whole else distributions.FloatDistribution)(**values)
    except (TypeError, ValueError) as error:
        raise InputError(f"the range of {name} is wrong: {error}") from None
