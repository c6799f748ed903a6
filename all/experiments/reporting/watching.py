"""`all watch`: a run's policy, in a window or in a video file."""

import os
from pathlib import Path

import numpy as np

from all.core import InputError
from all.core.random import derive_seed
from all.core.settings import convert
from all.experiments.evaluation import Evaluation
from all.experiments.evaluation.players import Player
from all.experiments.process import torch_for_run
from all.experiments.reporting.video import recorder, render
from all.presets.run_settings import RunSettings

VIDEO_STEPS = 2_000
WINDOW_HEIGHT = 600  # pixels; a smaller picture is enlarged by a whole factor, up to this


def watch(
    player: Player,
    video: str | os.PathLike[str] | None = None,
    episodes: int = 1,
    seed: int = 0,
    eval_max_steps: int | None = None,
) -> Evaluation | None:
    """Play in a window or, with no display needed, into `video` (.mp4, .webm or .gif).

    Returns the scores, or `None` if the window was closed first.
    """
    episodes, seed = convert("episodes", int, episodes), RunSettings(seed=seed).seed
    if episodes < 1:
        raise InputError(f"--episodes must be at least 1, not {episodes}")
    preset, learner, source = player
    if eval_max_steps is None:
        eval_max_steps = min(preset.run.longest_episode, VIDEO_STEPS) if video else preset.run.longest_episode
    limit = RunSettings(eval_max_steps=eval_max_steps).longest_episode
    title = f"{preset.name} on {source.name}"
    screen = recorder(Path(video).expanduser()) if video else lambda rate: Window(title, rate)
    try:
        with torch_for_run(preset.run.threads, seed):
            return render(preset, learner, source, screen, episodes, derive_seed(seed), limit)
    except _Closed:
        return None


class _Closed(Exception):
    """The user closed the window."""


class Window:
    """Shows frames in real time. It needs only `rgb_array` rendering from the environment, not a `human` mode."""

    def __init__(self, title: str, frames_per_second: float) -> None:
        import pygame

        try:
            pygame.display.init()
            # With no screen, SDL quietly takes a driver that draws nowhere.
            is_seen = pygame.display.get_driver() not in ("dummy", "offscreen") or "SDL_VIDEODRIVER" in os.environ
        except pygame.error:
            is_seen = False
        if not is_seen:
            raise InputError("there is no display to open a window on; --video FILE needs none")
        pygame.display.set_caption(title)
        self._clock, self._rate = pygame.time.Clock(), frames_per_second

    def add(self, frame: np.ndarray) -> None:
        import pygame

        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        zoom = max(1, WINDOW_HEIGHT // picture.height)
        screen = pygame.display.get_surface() or pygame.display.set_mode((picture.width * zoom, picture.height * zoom))
        screen.blit(pygame.transform.scale(picture, screen.size), (0, 0))
        pygame.display.flip()
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                raise _Closed
        self._clock.tick(self._rate)

    def close(self) -> None:
        import pygame

        pygame.display.quit()
