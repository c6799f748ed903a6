"""The bodies round a preset's agent, and the observations that get through them."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from all.bodies import DeepmindAtariBody
from all.bodies.averages import Averages
from all.bodies.holding import HoldingBody
from all.bodies.item_tables import ItemTables
from all.bodies.max_change import ChangeLimit
from all.bodies.past import Past
from all.bodies.stalls import BreakStalls
from all.core import Agent, InputError, Settings, State, setting
from all.core.imports import import_object
from all.core.items import Items
from all.core.random import forked_random
from all.core.spaces import space_tree, tensor_dtype, tree_space
from all.core.tree import tree_like, tree_paths
from all.environments.protocols import PROTOCOLS
from all.environments.settings import AtariSettings, EnvironmentSettings
from all.parts.task import example_observation


@dataclass(frozen=True)
class BodySettings(Settings):
    """Bodies"""

    frame_stack: int = setting(1, "number of consecutive observations to stack", at_least=1, at_most=256)
    averages: bool = setting(False, "also show running averages of past observations and actions: a cheap memory")
    clip_rewards: bool = setting(False, "learn from the sign of each reward")
    episodic_lives: bool = setting(False, "treat a fall in info['lives'] as a termination, for learning only")
    stall_steps: int = setting(
        0, "discrete actions: try another after this many steps with no reward and nothing new; 0 is never", at_least=0
    )
    body: tuple[Any, ...] = setting((), "your own wrappers round the agent, as module:Name, innermost first")
    max_change: tuple[float, ...] = setting(
        (), "the most that each continuous action moves in a step, in its own units; one number serves all", above=0
    )

    def past(
        self, observation_space: Space, action_space: Space, critic_only: tuple[str, ...], items: Items | None = None
    ) -> Past | None:
        if not (self.averages or self.max_change):
            return None
        tables = ItemTables(observation_space, items)
        limit = ChangeLimit(self.max_change, action_space) if self.max_change else None
        averages = Averages(tables.space, action_space, critic_only, not limit, items) if self.averages else None
        return Past(tables, averages, limit)

    def wrap(
        self,
        agent: Any,
        environment: EnvironmentSettings,
        fires: bool,
        noops: bool = True,
        actions: Space | None = None,
        summed: tuple[str, ...] = (),
    ) -> Any:
        """From the outside: Atari's raw-frame stages, the breaking of stalls where `actions` are given to take, the
        user's bodies, then lives, clipping and stacking."""
        if self.frame_stack > 1 or self.clip_rewards or self.episodic_lives:
            agent = DeepmindAtariBody(
                agent, episodic_lives=self.episodic_lives, frame_stack=self.frame_stack, clip_rewards=self.clip_rewards
            )
        for body in self.body:
            kind = import_object(body)
            if isinstance(kind, type) and issubclass(kind, gymnasium.Env):
                raise InputError(f"{kind.__name__} wraps environments, not agents; pass it as --wrapper")
            agent = kind(agent)
            if isinstance(agent, HoldingBody):
                agent.summed = summed
        if self.stall_steps and isinstance(actions, Discrete):
            agent = BreakStalls(agent, int(actions.n), self.stall_steps)
        if isinstance(environment, AtariSettings) and environment.raw_frames:
            protocol = PROTOCOLS[environment.protocol]
            raw: Any = {"noop_max": protocol.noop_max * noops, "fire": fires and protocol.use_fire_reset}
            raw |= {"repeats": protocol.frameskip, "size": (environment.frame_size,) * 2}
            agent = DeepmindAtariBody(
                agent, episodic_lives=False, frame_stack=1, clip_rewards=False, raw_frames=True, **raw
            )
        return agent

    def frame_space(
        self, space: Space, first: State | None, environment: EnvironmentSettings, past: Past | None
    ) -> Space:
        """The space of what reaches the frame stack, found by sending a `first` row through the other bodies. With
        none, one is made up."""
        if first is None and not self.body:
            return past.observation_space if past else space
        if first is None:
            first = State.array([State({"observation": example_observation(space)})])
        if past:
            space, first = past.observation_space, first.update("observation", past.shown(first.observation, {})[0])
        leaves = dict(tree_paths(space_tree(space)))
        probe = _Probe()
        with forked_random(), contextlib.suppress(_Arrived):
            agent = replace(self, frame_stack=1).wrap(probe, environment, fires=False, noops=False)
            for _ in range(1_000):  # a body may let some rows go by
                agent.act(first)
            raise InputError("the bodies never ask their agent for an action")

        def described(path: tuple[Any, ...], value: torch.Tensor) -> Space:
            before, array = leaves.get(path), value[0].numpy()
            is_same = before is not None and before.shape == array.shape and tensor_dtype(before) == array.dtype
            if is_same:
                return before  # type: ignore[return-value]
            return Box(0, 255, array.shape, np.uint8) if array.dtype == np.uint8 else Box(-np.inf, np.inf, array.shape)

        return tree_space(tree_like(probe.seen, [described(*pair) for pair in tree_paths(probe.seen)]))


class _Arrived(Exception):
    pass


class _Probe(Agent):
    seen: Any

    def act(self, state: State) -> Any:
        self.seen = state.observation
        raise _Arrived
