"""Wrappers round an agent. States pass inwards through them, and actions outwards."""

from all.bodies.atari import DeepmindAtariBody
from all.bodies.body import Body
from all.bodies.frames import Deflicker, FrameStack, Resize
from all.bodies.repeat import RepeatActions
from all.bodies.signals import ClipRewards, EpisodicLives, TimeFeature
from all.bodies.starts import FireReset, NoopReset

ParallelRepeatActions = RepeatActions

__all__ = [
    "Body",
    "ClipRewards",
    "DeepmindAtariBody",
    "Deflicker",
    "EpisodicLives",
    "FireReset",
    "FrameStack",
    "NoopReset",
    "ParallelRepeatActions",
    "RepeatActions",
    "Resize",
    "TimeFeature",
]
