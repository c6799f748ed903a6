"""From a dataset, through a run's bodies, into an agent's replay buffer."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box

from all.core import Agent, InputError, State, StateArray
from all.core.random import forked_random
from all.core.spaces import as_chosen, space_tree, tensor_dtype
from all.core.tree import Tree, tree_leaves, tree_map
from all.datasets import Dataset
from all.datasets.steps import EXTRAS
from all.environments.settings import AtariSettings
from all.presets.run_preset import RunPreset


def fill(learner: Any, preset: RunPreset, dataset: Dataset) -> None:
    """Give an agent the transitions that it would have stored, had it taken the dataset's actions itself."""
    rows = logged_rows(preset, dataset)
    learner.fill(rows | {"info": dataset.extras}, preset.bodies.frame_stack)


def logged_space(preset: RunPreset) -> Space:
    """Of the observations in a dataset. Every Atari preset logs the same kind."""
    if isinstance(preset.environment, AtariSettings) and preset.environment.raw_frames:
        return Box(0, 255, (1, preset.environment.frame_size, preset.environment.frame_size), np.uint8)
    return preset.observation_space


def logged_rows(preset: RunPreset, dataset: Dataset) -> dict[str, Tree]:
    """The dataset's columns after every body but the frame stack, which the replay buffer rebuilds."""
    if getattr(preset.environment, "raw_frames", False):
        raise InputError("--raw-frames cannot learn from a dataset, since it alters actions; use the preset atari")
    rows = {
        "observation": tree_map(_as_observed, space_tree(preset.observation_space), dataset.observations),
        "actions": tree_map(as_chosen, space_tree(preset.action_space), dataset.actions),
        "reward": dataset.rewards.astype(np.float32, copy=False),
        "done": dataset.done.astype(bool, copy=False),
        "mask": dataset.mask.astype(np.float32, copy=False),
        **{key: dataset.extras[key] for key in EXTRAS if key in dataset.extras},
    }
    if "action_mask" in rows:
        rows["action_mask"] = rows["action_mask"].astype(bool, copy=False)
    if preset.past:
        rows["observation"] = preset.past.in_log(rows["observation"], rows["actions"], rows["done"])
    if preset.bodies.body:
        rows = _through_users_bodies(preset, rows)
    # The library's own bodies are done on whole columns, hundreds of times faster than row by row.
    lives = rows.pop("lives", None)
    if preset.bodies.episodic_lives and lives is not None:
        rows["mask"] = rows["mask"] * np.append(True, (lives[1:] >= lives[:-1]) | rows["done"][:-1])
    if preset.bodies.clip_rewards:
        rows["reward"] = np.sign(rows["reward"])
    return rows


def _as_observed(space: Space, values: np.ndarray) -> np.ndarray:
    return values.astype(tensor_dtype(space), copy=False)


class _LoggedActor(Agent):
    """Answers with the logged action, and keeps the state that reached it."""

    action: Tree = None
    seen: Any = None

    def act(self, state: State) -> Tree:
        self.seen = state
        return self.action


def _through_users_bodies(preset: RunPreset, rows: dict[str, Tree]) -> dict[str, Tree]:
    actor, count = _LoggedActor(), len(rows["done"])
    columns: Any = None
    with forked_random(preset.run.seed):
        own = replace(preset.bodies, frame_stack=1, clip_rewards=False, episodic_lives=False)
        agent = own.wrap(actor, preset.environment, fires=False)
        for index in range(count):
            row = tree_map(lambda leaf, index=index: torch.tensor(leaf[index : index + 1]), rows)
            actor.action, actor.seen = row.pop("actions"), None
            answer = agent.act(StateArray(row, (1,)))
            if actor.seen is None or not _is_same_action(answer, actor.action):
                raise InputError("a --body that changes or repeats actions cannot learn from a dataset; leave it out")
            seen = {name: actor.seen[name] for name in row}
            columns = columns or tree_map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.numpy().dtype), seen)
            tree_map(lambda column, leaf, index=index: column.__setitem__(index, leaf[0].numpy()), columns, seen)
    return {**columns, "actions": rows["actions"]}


def _is_same_action(answer: Tree, logged: Tree) -> bool:
    given, expected = tree_leaves(answer), tree_leaves(logged)
    return len(given) == len(expected) and all(map(np.array_equal, given, expected))
