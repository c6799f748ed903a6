from collections.abc import Mapping
from typing import Any, SupportsFloat

Step = int | None  # `None` is the current step


class Logger:
    """Records scalars against one axis, the environment steps taken. The loop keeps `step` current."""

    step = 0

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        """Override this: the other methods for scalars call it."""

    def add_loss(self, name: str, value: SupportsFloat, step: Step = None) -> None:
        self._add(f"loss/{name}", value, step)

    def add_eval(self, name: str, value: SupportsFloat, step: Step = None) -> None:
        self._add(f"eval/{name}", value, step)

    def add_info(self, name: str, value: SupportsFloat, step: Step = None) -> None:
        self._add(f"info/{name}", value, step)

    def add_schedule(self, name: str, value: SupportsFloat, step: Step = None) -> None:
        self._add(f"schedule/{name}", value, step)

    def add_summary(self, name: str, mean: SupportsFloat, std: SupportsFloat, step: Step = None) -> None:
        self._add(f"{name}/mean", mean, step)
        self._add(f"{name}/std", std, step)

    def add_hparams(self, hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, float], step: Step = None) -> None:
        """Record the hyperparameters, and the metrics by which runs are compared."""

    def flush(self) -> None:
        """Write out whatever is buffered."""

    def close(self) -> None:
        self.flush()

    def _add(self, tag: str, value: Any, step: Step) -> None:
        number = value.item() if hasattr(value, "item") else float(value)
        self.add_scalar(tag, number, self.step if step is None else step)


class DummyLogger(Logger):
    """Records nothing."""
