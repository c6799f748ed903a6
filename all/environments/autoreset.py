"""When a batched simulator starts a copy's next episode. One that does not say is tried."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from all.core import InputError
from all.core.random import forked_random
from all.core.state import as_array
from all.core.tree import Tree, tree_leaves
from all.environments.maniskill import auto_reset_of
from all.environments.wrapper_stack import Columns, WrapperStack

Draw = Callable[[int, Tree, Columns], Tree]  # legal actions for a seed, and for what the copies show
MOST_STEPS, MOST_DRAWS, STAYS_ENDED = 5_000, 32, 8
_FOUND: WeakKeyDictionary[Any, AutoresetMode] = WeakKeyDictionary()  # training and evaluation each adapt the same one


class _Step(NamedTuple):
    observations: Tree
    rewards: np.ndarray
    ended: np.ndarray
    truncated: np.ndarray
    has_finals: bool

    def equals(self, other: "_Step", row: int) -> bool:
        return _equal_in(row, (self.observations, self.rewards), (other.observations, other.rewards))


def named_mode(env: Any) -> AutoresetMode | None:
    base = env.unwrapped
    if (auto_reset := auto_reset_of(env)) is not None:
        return AutoresetMode.SAME_STEP if auto_reset else AutoresetMode.DISABLED
    if hasattr(base, "autoreset_mode"):
        return AutoresetMode(base.autoreset_mode)
    if getattr(base, "is_vector_env", False):  # Isaac Lab's
        return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.SAME_STEP))
    # Other environments may have written into the `metadata` of a base class, as ManiSkill's vector wrapper does.
    is_own = isinstance(env, VectorEnv) and env.metadata is not VectorEnv.metadata
    return AutoresetMode(env.metadata["autoreset_mode"]) if is_own and "autoreset_mode" in env.metadata else None


def find_mode(env: Any, name: str, stack: WrapperStack, draw: Draw) -> AutoresetMode:
    if env not in _FOUND:
        mode = _tried(stack, draw) or env.metadata.get("autoreset_mode")
        if mode is None:
            raise InputError(
                f"{name} does not say when it starts a copy's next episode, and random play did not show it. Give it "
                'the attribute autoreset_mode: "SameStep" if the step that ends an episode does so, "NextStep" if the '
                'step after, or "Disabled" if only reset(options={"reset_mask": ...}) does'
            )
        _FOUND[env] = AutoresetMode(mode)
    return _FOUND[env]


def _tried(stack: WrapperStack, draw: Draw) -> AutoresetMode | None:
    """By what follows the first ending."""
    with forked_random(0):
        steps = _play(stack, draw)
        opening = next(steps)
        numbered = zip(range(MOST_STEPS), itertools.chain([opening], steps), strict=False)
        at, ending = next((pair for pair in numbered if pair[1].ended.any()), (0, None))
        if ending is None:
            return None
        if ending.has_finals:
            return AutoresetMode.SAME_STEP
        row, after = int(ending.ended.argmax()), list(itertools.islice(steps, STAYS_ENDED))
        if at and all(step.ended[row] for step in after):
            return AutoresetMode.DISABLED

    def replayed(last: int) -> list[_Step]:
        """The two steps up to `last`, at which the copy takes another action."""
        with forked_random(0):
            return list(itertools.islice(_play(stack, draw, last, row), max(0, last - 1), last + 1))

    if not (after[0].rewards[row] or after[0].ended[row]):  # that step may only have reset it
        again, other = replayed(at + 1)
        if not again.equals(ending, row):
            return None
        if other.equals(after[0], row):  # it ignores its action, which tells something if a first step does not
            return None if replayed(0)[0].equals(opening, row) else AutoresetMode.NEXT_STEP
    with forked_random(0):
        return _by_time_limits(_play(stack, draw), row)


def _by_time_limits(steps: Iterator[_Step], row: int) -> AutoresetMode | None:
    """A copy that is never reset stays past its limit, and one that resets itself comes to it again."""
    limits = (number for number, step in zip(range(2 * MOST_STEPS), steps, strict=False) if step.truncated[row])
    first, second = next(limits, None), next(limits, None)
    if not first or second is None:
        return None
    return AutoresetMode.DISABLED if second == first + 1 else AutoresetMode.SAME_STEP


def _play(stack: WrapperStack, draw: Draw, other_at: int | None = None, row: int = 0) -> Iterator[_Step]:
    """The same steps each time, but that copy `row` takes another action at step `other_at`."""
    observations, columns = stack.reset(0)
    for number in itertools.count():
        actions = draw(number, observations, columns)
        if number == other_at:
            others = (draw(seed, observations, columns) for seed in range(MOST_DRAWS))
            actions = next((other for other in others if not _equal_in(row, other, actions)), actions)
        observations, rewards, terminated, truncated, columns = stack.step(actions)
        yield _Step(observations, np.array(rewards), terminated | truncated, truncated.copy(), stack.ending is not None)


def _equal_in(row: int, first: Tree, second: Tree) -> bool:
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return all(np.array_equal(as_array(ours[row]), as_array(theirs[row])) for ours, theirs in pairs)
