"""How the papers play and score Atari games."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from all.core import InputError
from all.core.settings import flag


@dataclass(frozen=True)
class Protocol:
    """The first fields are ALE's own arguments. Some of a run's settings are `fixed`, and others `usual`."""

    use_fire_reset: bool = False
    noop_max: int = 30
    frameskip: int = 4
    full_action_space: bool = False
    max_num_frames_per_episode: int = 108_000
    fixed: Mapping[str, Any] = field(default_factory=dict)
    usual: Mapping[str, Any] = field(default_factory=dict)
    scores_training: bool = False  # a run's score is that of its last training episodes

    def arguments(self, raw_frames: bool = False) -> dict[str, Any]:
        """For ALE. With raw frames, bodies start games and skip frames."""
        names = ["full_action_space", "max_num_frames_per_episode"]
        names += [] if raw_frames else ["use_fire_reset", "noop_max", "frameskip"]
        return {name: getattr(self, name) for name in names}


def _fixing(sticky: float, lives: bool, epsilon: float, deliver: str) -> dict[str, Any]:
    playing = {"sticky_actions": sticky, "episodic_lives": lives, "max_episode_steps": None, "stall_steps": 0}
    return playing | {"eval_exploration": epsilon, "eval_env": None, "deliver": deliver}


PROTOCOLS = {
    "none": Protocol(use_fire_reset=True),
    # Atari 100k (arXiv 1903.00374), as BBF plays it (2305.19452). Only the last policy is scored.
    "100k": Protocol(
        fixed=_fixing(sticky=0.0, lives=True, epsilon=0.001, deliver="last"),
        usual={"steps": 100_000, "eval_episodes": 100, "eval_every": 100_000, "eval_max_steps": 27_000},
    ),
    # Machado et al. (arXiv 1709.06009), for 200 million frames.
    "machado": Protocol(
        noop_max=0,
        frameskip=5,
        full_action_space=True,
        max_num_frames_per_episode=18_000,
        fixed=_fixing(sticky=0.25, lives=False, epsilon=0.01, deliver="last"),
        usual={"steps": 40_000_000, "eval_max_steps": 3_600},
        scores_training=True,
    ),
    # Mnih et al. (Nature 2015), for 200 million frames. The best policy plays 30 games of up to five minutes.
    "nature": Protocol(
        fixed=_fixing(sticky=0.0, lives=True, epsilon=0.05, deliver="best"),
        usual={"steps": 50_000_000, "eval_episodes": 30, "eval_every": 250_000, "eval_max_steps": 4_500},
    ),
}


def require_kept(settings: Mapping[str, Any]) -> None:
    """A run that names a protocol must follow it, or its score would be set beside the wrong ones."""
    if (name := settings.get("protocol", "none")) == "none" or "raw_frames" not in settings:
        return
    protocol = PROTOCOLS[name]
    ruled = {*protocol.arguments(), "repeat_action_probability", "mode", "difficulty"}
    broken = [
        f"{flag(key)} {'as it is' if value is None else 'at ' + json.dumps(value)}"
        for key, value in protocol.fixed.items()
        if settings[key] != value
    ]
    broken += [
        f"{key} in {flag(each)}"
        for each in ("env_kwargs", "eval_env_kwargs")
        for key in ruled & {*(settings[each] or ())}
    ]
    if broken:
        raise InputError(f"--protocol {name} fixes {', '.join(broken)}; leave out the one or the other")
