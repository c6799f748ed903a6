"""Rendering a policy's episodes: frames go to a file, or to anything else with `add` and `close`."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from all.core import InputError
from all.environments.source import AtariSettings, Source
from all.experiments.evaluation import Evaluation, evaluate
from all.presets.run_preset import RunPreset
from all.storage.files import writing_to

CODECS = {".mp4": "vp09", ".webm": "VP90"}  # browsers play VP9, and OpenCV's wheels lack H.264
GIF_RATE = 50  # frames a second; browsers slow a faster GIF right down


def recorder(path: Path) -> Callable[[float], Any]:
    """What opens `path`, given the frames per second."""
    suffix = path.suffix.casefold()
    if suffix not in (*CODECS, ".gif"):
        raise InputError(f"cannot write a video to {path}: its name must end in {', '.join(CODECS)} or .gif")
    is_new = not path.exists()
    with writing_to(path):
        path.open("ab").close()  # fail now, and not after the episode; OpenCV would not say why
    if is_new:
        path.unlink()
    return partial(Gif if suffix == ".gif" else Video, path)


def render(
    preset: RunPreset,
    agent: Any,
    source: Source,
    open_screen: Callable[[float], Any],
    episodes: int,
    seed: int,
    max_steps: int,
) -> Evaluation:
    if isinstance(preset.environment, AtariSettings) and not preset.environment.raw_frames:
        # ALE's preprocessed games cannot be drawn, so bodies do the same preprocessing from its raw frames.
        preset = replace(
            preset, environment=replace(preset.environment, raw_frames=True), fires=source.waits_for_fire()
        )
    with (
        closing(source.build_for_rendering(preset.environment)) as environment,
        closing(open_screen(_frame_rate(preset, environment.first))) as screen,
    ):

        def show() -> None:
            frame = environment.first.render()  # looked up each time, since seeding may rebuild it
            if not isinstance(frame, np.ndarray):
                raise InputError(
                    f"{source.name} gives no picture: its render() must return an image in the mode rgb_array"
                )
            screen.add(frame)

        return evaluate(agent, preset.wrap, environment, episodes, seed, max_steps, show)


def _frame_rate(preset: RunPreset, env: Any) -> float:
    # ALE declares 30, but every frame of the console's 60 is shown here.
    return 60 if isinstance(preset.environment, AtariSettings) else env.metadata.get("render_fps") or 30


class Video:
    """Writes colour frames to an MP4 or WebM file, as they come."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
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


class Gif:
    """Keeps frames, at a byte a pixel, and writes them when closed."""

    def __init__(self, path: Path, frames_per_second: float) -> None:
        self._path, self._stride = path, math.ceil(frames_per_second / GIF_RATE)
        self._milliseconds = round(100 * self._stride / frames_per_second) * 10  # the format counts hundredths
        self._frames: list[Any] = []
        self._seen = 0

    def add(self, frame: np.ndarray) -> None:
        from PIL import Image

        if self._seen % self._stride == 0:
            self._frames.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
        self._seen += 1

    def close(self) -> None:
        if self._frames:
            first, *others = self._frames
            with writing_to(self._path):
                first.save(self._path, save_all=True, append_images=others, duration=self._milliseconds, loop=0)
