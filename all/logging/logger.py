from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np


class Logger(ABC):
    """Records scalars against one axis, the environment steps taken. The loop keeps `step` current."""

    step = 0

    @abstractmethod
    def add_scalar(self, tag: str, value: float, step: int) -> None: ...

    def add_loss(self, name: str, value: SupportsFloat, step: int | None = None) -> None:
        self._add(f"loss/{name}", value, step)

    def add_eval(self, name: str, value: SupportsFloat, step: int | None = None) -> None:
        self._add(f"eval/{name}", value, step)

    def add_info(self, name: str, value: SupportsFloat, step: int | None = None) -> None:
        self._add(f"info/{name}", value, step)

    def add_schedule(self, name: str, value: SupportsFloat, step: int | None = None) -> None:
        self._add(f"schedule/{name}", value, step)

    def add_summary(self, name: str, values: Sequence[float], step: int | None = None) -> None:
        for statistic in ("mean", "std", "min", "max"):
            self._add(f"{name}/{statistic}", getattr(np, statistic)(values), step)

    def add_hparams(self, hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, float]) -> None:  # noqa: B027
        """Record the settings, and the scalars by which runs are compared."""

    def flush(self) -> None:  # noqa: B027
        """Write out whatever is buffered."""

    def close(self) -> None:
        self.flush()

    def _add(self, tag: str, value: Any, step: int | None) -> None:
        number = value.item() if hasattr(value, "item") else float(value)
        self.add_scalar(tag, number, self.step if step is None else step)


class DummyLogger(Logger):
    """Records nothing."""

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        pass
