"""Weights & Biases and MLflow. Each gives an `identity`, with which a resumed run continues the same record."""

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from all.core.extras import optional
from all.logging.logger import Logger

PROJECT = "all"


class WandbLogger(Logger):
    """Set up by wandb's own variables, such as `WANDB_PROJECT` and `WANDB_MODE`."""

    def __init__(self, folder: Path, name: str, identity: Mapping[str, Any]) -> None:
        project = identity.get("project") or os.environ.get("WANDB_PROJECT", PROJECT)
        self._run = optional("wandb", "wandb").init(
            id=identity.get("id"),
            resume="allow" if identity else None,
            project=project,
            name=name,
            dir=folder,
            reinit="create_new",
            settings={"console": "off"},
        )
        # An axis of our own, since wandb's may not go back, as a run does when it resumes after a kill.
        self._run.define_metric("*", step_metric="step")
        self.identity = {"id": self._run.id, "project": project}
        self._points: dict[int, dict[str, float]] = {}

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._points.setdefault(step, {"step": step})[tag] = value

    def add_hparams(self, hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, float], step: Any = None) -> None:
        self._run.config.update(dict(hparam_dict), allow_val_change=True)

    def flush(self) -> None:
        points, self._points = self._points, {}
        for point in points.values():
            self._run.log(point)

    def close(self) -> None:
        self.flush()
        self._run.finish()


class MlflowLogger(Logger):
    """Set up by `MLFLOW_TRACKING_URI` and `MLFLOW_EXPERIMENT_NAME`. The default store is `mlflow.db`, here."""

    def __init__(self, folder: Path, name: str, identity: Mapping[str, Any]) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow = optional("mlflow", "mlflow")
        # A server's address is not kept, since it may hold a password.
        local = identity.get("store") or f"sqlite:///{Path('mlflow.db').resolve().as_posix()}"
        store = os.environ.get("MLFLOW_TRACKING_URI")
        self._client = self._mlflow.MlflowClient(store or local)
        self._id = identity.get("id") or self._client.create_run(self._experiment(), run_name=name).info.run_id
        self._client.update_run(self._id, "RUNNING")
        self.identity = {"id": self._id, "store": None if store else local}
        self._metrics: list[Any] = []

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        key = re.sub(r"[^\w./ -]", "_", tag)  # all that MLflow accepts
        self._metrics.append(self._mlflow.entities.Metric(key, value, int(time.time() * 1_000), step))

    def add_hparams(self, hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, float], step: Any = None) -> None:
        known = self._client.get_run(self._id).data.params
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in hparam_dict.items()}
        new = [self._mlflow.entities.Param(name, text) for name, text in texts.items() if name not in known]
        self._client.log_batch(self._id, params=new)

    def flush(self) -> None:
        metrics, self._metrics = self._metrics, []
        self._client.log_batch(self._id, metrics)

    def close(self) -> None:
        self.flush()
        self._client.set_terminated(self._id)

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        try:
            return self._client.create_experiment(name)
        except self._mlflow.MlflowException:  # asking first would race with a sweep's other jobs
            return self._client.get_experiment_by_name(name).experiment_id


TRACKERS = {"wandb": WandbLogger, "mlflow": MlflowLogger}
