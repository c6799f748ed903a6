"""An agent for a loop that the user writes."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gymnasium import Space

from all.core import InputError, State
from all.core.aliases import keeping_aliases
from all.core.padding import with_padding
from all.core.random import forked_random, random_state, set_random_state
from all.core.tree import tree_map
from all.environments.conversion import ActionWriter, StateReader
from all.environments.settings import EnvironmentSettings
from all.environments.text import readable
from all.experiments.inheritance import inherit, require_same_networks
from all.experiments.launch import configured, objects_of
from all.experiments.offline.seen import read_seen, write_seen
from all.experiments.run import Run
from all.policies.trained_range import TrainedRange
from all.presets.run_builder import RunBuilder
from all.storage.checkpoint import Checkpoint
from all.storage.csv_files import EPISODE_COLUMNS, EVALUATION_COLUMNS, Table
from all.storage.files import read_json, write_json, write_tree
from all.storage.fingerprints import computations
from all.storage.folder import RunFolder
from all.storage.migration import upgraded_checkpoint
from all.storage.policy_file import loose_tensors, policy_of, restore_loose_tensors
from all.storage.record import describe, warn_of_traps, write_record


class LiveAgent:
    """Learns as it acts. `learner` is the agent inside the bodies."""

    def __init__(self, builder: RunBuilder, observation_space: Space, action_space: Space) -> None:
        room = EnvironmentSettings.pick(builder.settings)
        observation_space = with_padding(readable(observation_space), room.max_items, room.max_edges)
        self._builder, self._preset = builder, builder.build((observation_space, action_space))
        if self._preset.run.dataset is not None:
            raise InputError("learn from the dataset with train(...), then pass that run here as init=DIR")
        self._range = TrainedRange(observation_space)
        self._seen = read_seen(RunFolder(init).seen) if (init := self._preset.run.init) else []
        with forked_random(self._preset.run.seed):
            self.learner = self._preset.learner()
            self._agent = self._preset.wrap(self.learner, noops=False)
            if self._preset.run.init:
                inherit(self.learner, self._preset, self._preset.run.init, self._range)
        for extension in self.learner.extensions:
            if extension.needs_environment:
                raise InputError(f"{type(extension).__name__} needs the environment itself, so it needs train(...)")
        self._reader, self._writer = StateReader(observation_space, action_space), ActionWriter(action_space)
        self._reader.subtract(self._preset.offsets)
        self._checkpoints: dict[Any, Checkpoint] = {}  # of the folders that are this agent's own
        self._started = time.monotonic()

    def act(
        self,
        observation: Any,
        reward: Any = 0.0,
        terminated: Any = False,
        truncated: Any = False,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """The action, in the environment's own units, for what `step` gave: `agent.act(*env.step(action))`.

        Pass an episode's last step too, and ignore that action. A `State` gives an action for `GymEnvironment.step`.
        """
        if isinstance(observation, State):
            self._reader.is_masked = "action_mask" in observation
            self._range.observe(observation)
            return self._agent.act(observation)
        states, is_batch = self._reader.from_caller(observation, reward, terminated, truncated, info or {})
        if len(states) != self._preset.environment.n_envs:
            raise InputError(
                f"this agent has n_envs={self._preset.environment.n_envs}, but got {len(states)} observations"
            )
        self._range.observe(states)
        actions = self._writer.convert(self._agent.act(states), len(states))
        return actions if is_batch else tree_map(lambda leaf: leaf[0], actions)

    def save(self, path: str | os.PathLike[str]) -> Run:
        """Write a run folder, for `load`, `all export` and `restore`. It never replaces another agent's."""
        folder, record = RunFolder(path), describe(self._builder, self._preset)
        if (key := folder.path.resolve()) not in self._checkpoints:
            if folder.config.exists():
                raise InputError(f"{folder.path} holds another run; restore it first, or choose another folder")
            folder.require_vacant()
            warn_of_traps(record)
        with folder.locked():
            checkpoint = self._checkpoints.setdefault(key, Checkpoint(folder.checkpoint))
            record |= {"masked": bool(self._reader.is_masked), "computations": computations(self._preset)}
            write_record(folder.config, record, is_own=True)
            state = {"agent": self._agent.state_dict(), "loose": loose_tensors(self.learner), "random": random_state()}
            checkpoint.save({**state, "trained_range": self._range.for_checkpoint()})
            write_tree(folder.policy, policy_of(self.learner, self._range.ends()))
            write_seen(folder.seen, self._seen)
            Table(folder.episodes, EPISODE_COLUMNS).close()
            Table(folder.evaluations, EVALUATION_COLUMNS).close()
            counts = {"steps": self.learner.steps, "updates": self.learner.updates, "episodes": 0}
            seconds = round(time.monotonic() - self._started, 3)
            unevaluated: dict[str, Any] = {"delivered": "last", "evaluation": None, "random": None}
            unevaluated |= {"limits": limits} if (limits := self._preset.limits) else {}
            write_json(folder.summary, {**counts, "seconds": seconds, "finished": False, **unevaluated})
        return Run(folder.path, **objects_of(self._builder, self._preset))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Continue from what `save` wrote, with its buffers, its optimizers and the global random state."""
        folder = RunFolder(path)
        checkpoint = Checkpoint(folder.checkpoint)
        state = upgraded_checkpoint(checkpoint.load())
        if "journal" in state:
            raise InputError(f"{folder.path} was written by train, not by save; pass it to build as init=DIR")
        require_same_networks(folder, describe(self._builder, self._preset))
        try:
            with keeping_aliases(self._agent):
                self._agent.load_state_dict(state["agent"])
                restore_loose_tensors(self.learner, state["loose"])
        except (KeyError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{folder.path} does not fit this agent; build it with the same name, spaces and settings"
            ) from error
        if read_json(folder.config).get("masked"):
            self._reader.is_masked = True
        self._range = TrainedRange(self._preset.observation_space)
        self._range.resume(state.get("trained_range"))
        self._seen = read_seen(folder.seen)
        set_random_state(state["random"])
        self._checkpoints[folder.path.resolve()] = checkpoint


def build(
    agent: Any,
    observation_space: Space,
    action_space: Space,
    *,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> LiveAgent:
    """An agent for these spaces, with the settings of `train`. Schedules run over `steps`."""
    builder = replace(configured(agent, None, preset, config, settings), own_loop=True)
    return LiveAgent(builder, observation_space, action_space)
