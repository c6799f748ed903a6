import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from all.logging.logger import Logger


class TensorBoardLogger(Logger):
    """Writes TensorBoard events into `directory`. Earlier events there, from `first_step` on, are hidden."""

    def __init__(self, directory: str | Path, first_step: int = 0) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # A fresh run writes a purge marker too, because TensorBoard's Python reader ignores the first one.
        self._writer = SummaryWriter(str(directory), purge_step=first_step, flush_secs=5)

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._writer.add_scalar(tag, value, step)

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """As one event, since TensorBoard opens its file again for each."""
        from tensorboard.compat.proto.summary_pb2 import Summary

        summary = Summary(value=[{"tag": tag, "simple_value": value} for tag, value in scalars.items()])
        assert self._writer.file_writer is not None
        self._writer.file_writer.add_summary(summary, step)

    def add_hparams(self, hparam_dict: Mapping[str, Any], metric_dict: Mapping[str, float], step: Any = None) -> None:
        """Only the keys of `metric_dict` are used: TensorBoard shows the latest scalar of each tag."""
        from torch.utils.tensorboard.summary import hparams

        flat = {
            name: value if isinstance(value, (bool, int, float, str)) else json.dumps(value)
            for name, value in hparam_dict.items()
        }
        experiment, start, _ = hparams(flat, dict(metric_dict))
        assert self._writer.file_writer is not None
        for summary in (experiment, start):
            self._writer.file_writer.add_summary(summary, self.step)

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
