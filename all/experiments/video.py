from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from all.core import InputError
from all.environments.source import AtariSettings, Source
from all.experiments.evaluation import evaluate
from all.presets import Preset

CODECS = {".mp4": "vp09", ".webm": "VP90"}  # browsers play VP9, and OpenCV's wheels lack H.264


def record_episode(preset: Preset, agent: Any, source: Source, path: Path, seed: int, max_steps: int) -> None:
    if isinstance(preset.environment, AtariSettings) and not preset.environment.raw_frames:
        # ALE's preprocessed games cannot be drawn, so bodies do the same preprocessing from its raw frames.
        preset = replace(
            preset, environment=replace(preset.environment, raw_frames=True), fires=source.waits_for_fire()
        )
    with (
        closing(source.build_for_rendering(preset.environment)) as environment,
        closing(Video(path, environment.first.metadata.get("render_fps", 30))) as video,
    ):

        def film() -> None:
            frame = environment.first.render()  # looked up each time, since seeding may rebuild it
            if not isinstance(frame, np.ndarray):
                raise InputError(f"{source.name} gives no picture: its render() must, in the mode rgb_array")
            video.add(frame)

        evaluate(agent, preset.wrap, environment, 1, seed, max_steps, film)


class Video:
    """Writes colour frames to an MP4 or WebM file, as they come."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
        if path.suffix.casefold() not in CODECS:
            raise InputError(f"cannot write a video to {path}: its name must end in {' or '.join(CODECS)}")
        self._path, self._rate = path, frames_per_second
        self._writer: Any = None

    def add(self, frame: np.ndarray) -> None:
        import cv2

        if self._writer is None:
            self._size = tuple(side + side % 2 for side in frame.shape[1::-1])  # odd sides would be cropped
            codec = cv2.VideoWriter.fourcc(*CODECS[self._path.suffix.casefold()])
            self._writer = cv2.VideoWriter(str(self._path), codec, self._rate, self._size)
            if not self._writer.isOpened():
                raise InputError(f"cannot write to {self._path}")
        # OpenCV silently drops a frame of any other size.
        self._writer.write(cv2.cvtColor(cv2.resize(frame, self._size), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
