from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from all.core import InputError
from all.core.settings import convert
from all.experiments.reporting.loggers import OtherLoggers
from all.experiments.training.stop import Stop

Callback = Callable[[dict[str, Any]], object]


@dataclass
class Stages:
    """What outlasts each of the doublings of one `--time`."""

    loggers: OtherLoggers = field(default_factory=OtherLoggers)
    stop: Stop | None = None  # the latest


@dataclass(frozen=True)
class RunOptions:
    """What may differ each time a run is continued. A callback that gives `False` saves the run and stops it."""

    quiet: bool = False
    max_time: float | None = None
    on_episode: Callback | None = None
    on_evaluation: Callback | None = None
    on_checkpoint: Callback | None = None
    lock_patience: float = 0  # seconds to wait for another process to leave the folder
    trial_of: Path | None = None  # the run of `auto` that this one is a candidate in, and that scores it
    stages: Stages | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "quiet", convert("quiet", bool, self.quiet))
        object.__setattr__(self, "max_time", convert("max_time", float | None, self.max_time))
        if self.max_time is not None and self.max_time <= 0:
            raise InputError(f"--max-time must be above 0, not {self.max_time}")
