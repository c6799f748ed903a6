"""`--log`: TensorBoard, and whatever else a run's numbers go to."""

import inspect
import itertools
import logging
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from all.core import InputError
from all.core.errors import choose
from all.core.extras import optional
from all.core.imports import import_object
from all.core.random import forked_random
from all.logging import Logger
from all.logging.tensorboard import TensorBoardLogger
from all.logging.trackers import TRACKERS
from all.storage.files import read_json, write_json
from all.storage.record import UNRECORDED

_log = logging.getLogger("all")


def logger_kind(named: Any) -> Any:
    """A tracker's class, or the user's logger or its factory."""
    if isinstance(named, str) and ":" not in named:
        name = choose("--log", named, TRACKERS)
        optional(name, name)
        return TRACKERS[name]
    kind = import_object(named)
    if not (getattr(kind, "add_scalar", Logger.add_scalar) is not Logger.add_scalar or inspect.isfunction(kind)):
        raise InputError(
            f"--log needs a subclass of all.logging.Logger, with add_scalar(tag, value, step), not {named}"
        )
    return kind


class OtherLoggers:
    """Those of `--log`. One that fails is dropped with a warning: the run matters more, and TensorBoard has it all."""

    def __init__(self) -> None:
        self._open: list[Any] | None = None

    def open(self, folder: Path, name: str, others: Sequence[Any]) -> None:
        if self._open is not None:
            return
        self._open = []
        for other in others:
            if isinstance(other, str) and other == UNRECORDED:
                _log.warning("This run's own logger could not be recorded; pass it as Run(DIR, log=...).")
                continue
            try:
                with forked_random():
                    self._open.append(_open(logger_kind(other), folder, name))
            except Exception as error:
                _warn(other, error)

    def tell(self, method: str, *calls: tuple[Any, ...]) -> None:
        loggers = self._open or []
        for other in [other for other in loggers if hasattr(other, method)]:
            try:
                with forked_random():  # what a logger draws must not change the run
                    for arguments in calls:
                        getattr(other, method)(*arguments)
            except Exception as error:
                loggers.remove(other)
                _warn(type(other).__name__, error)

    def close(self) -> None:
        self.tell("close", ())


class Loggers(Logger):
    """TensorBoard and the `others`. Those that are `kept` outlast it, and are the caller's to close."""

    def __init__(
        self, folder: Path, name: str, others: Sequence[Any], first_step: int, kept: OtherLoggers | None = None
    ) -> None:
        self._tensorboard, self._others, self._kept = (
            TensorBoardLogger(folder, first_step),
            kept or OtherLoggers(),
            kept,
        )
        self._scalars: list[tuple[str, float, int]] = []
        self._others.open(folder, name, others)

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._scalars.append((tag, value, step))

    def add_hparams(self, hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, float], step: Any = None) -> None:
        self._tensorboard.add_hparams(hparam_dict, metric_dict)
        self._others.tell("add_hparams", (hparam_dict, metric_dict))

    def send(self) -> None:
        """Pass the buffered scalars to the loggers."""
        scalars, self._scalars = self._scalars, []
        for step, group in itertools.groupby(scalars, operator.itemgetter(2)):
            self._tensorboard.add_scalars({tag: value for tag, value, _ in group}, step)
        if scalars:
            self._others.tell("add_scalar", *scalars)
            self._others.tell("flush", ())

    def flush(self) -> None:
        self.send()
        self._tensorboard.flush()

    def close(self) -> None:
        self.send()
        if not self._kept:
            self._others.close()
        self._tensorboard.close()


def _open(kind: Any, folder: Path, name: str) -> Any:
    if kind in TRACKERS.values():
        file, key = folder / "trackers.json", next(key for key in TRACKERS if TRACKERS[key] is kind)
        identities = read_json(file) if file.exists() else {}
        tracker = kind(folder, name, identities.get(key, {}))
        write_json(file, {**identities, key: tracker.identity})
        return tracker
    if not callable(kind):
        return kind
    return kind(folder) if inspect.signature(kind).parameters else kind()


def _warn(logger: Any, error: Exception) -> None:
    _log.warning("Going on without the logger %s, which raised %s: %s", logger, type(error).__name__, error)
