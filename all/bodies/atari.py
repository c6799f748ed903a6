from collections.abc import Sequence
from typing import Any

from all.bodies.body import Body
from all.bodies.frames import Deflicker, FrameStack, Resize
from all.bodies.repeat import RepeatActions
from all.bodies.signals import ClipRewards, EpisodicLives
from all.bodies.starts import FireReset, NoopReset


class DeepmindAtariBody(Body):
    """The preprocessing of Mnih et al. (2015), with each stage switchable.

    By default it does episodic lives, reward clipping and frame stacking, since `AtariEnvironment` has done the rest.
    With `raw_frames` it starts from the emulator's own frames, and the arguments after that one apply.
    """

    def __init__(
        self,
        agent: Any,
        lazy_frames: bool = False,  # replay always keeps each frame once
        episodic_lives: bool = True,
        frame_stack: int = 4,
        clip_rewards: bool = True,
        *,
        raw_frames: bool = False,
        noop_max: int = 30,
        deflicker: bool = True,
        fire: bool = True,
        action_meanings: Sequence[str] | None = None,
        repeats: int = 4,
        size: tuple[int, int] | None = (84, 84),
        cheap_shrink: bool = False,
        clip_each_frame: bool = False,
    ) -> None:
        clip_each_frame = clip_each_frame and raw_frames
        # From the agent outwards.
        if frame_stack > 1:
            agent = FrameStack(agent, frame_stack)
        if clip_rewards and not clip_each_frame:
            agent = ClipRewards(agent)
        if episodic_lives:
            agent = EpisodicLives(agent)
        if raw_frames:
            if size:
                agent = Resize(agent, size, cheap_shrink)
            if repeats > 1:
                agent = RepeatActions(agent, repeats)
            if clip_rewards and clip_each_frame:
                agent = ClipRewards(agent)
            if fire:
                agent = FireReset(agent, action_meanings)
            if noop_max:
                agent = NoopReset(agent, noop_max)
            if deflicker:
                agent = Deflicker(agent)
        super().__init__(agent)
