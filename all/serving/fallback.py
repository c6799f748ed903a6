"""Handing over to a user's rule, where an observation is outside the trained range or not finite."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from all.bodies.past import LAST
from all.core import InputError
from all.core.padding import Padding
from all.core.random import forked_random
from all.core.spaces import space_tree
from all.core.tree import tree_map
from all.environments.conversion import ActionWriter, legal_action
from all.policies.rule import RulePolicy, checked_action
from all.policies.snapshot import Snapshot
from all.presets.run_preset import RunPreset
from all.serving.readings import RangeCheck

Memory = dict[str, Any]
Network = Callable[[Any, Memory | None, Any, Any, Any, Any], tuple[Any, Memory | None]]
EACH = "each"  # the key under which a batch's state has that of each row


class Fallback:
    """`network(observation, state, action_mask, done, reward, info)` is the trained policy.

    The rule is asked only where it takes over. It gets the observation as the caller gave it, and lives in `state`
    until the episode ends. Meanwhile the network's memory takes in each reading that it can, and skips the others. So
    the rows of a batch fall out of step, and are answered one by one.
    """

    def __init__(self, rule: object, preset: RunPreset, network: Network) -> None:
        self._is_inside, self._network, self._schema = RangeCheck(preset), network, preset.schema
        self._observations, self._action_space = space_tree(preset.policy_space), preset.action_space
        self._rule = RulePolicy(rule, preset.policy_space, preset.action_space, preset.offsets, plain_loop=True)
        self._padding = Padding(preset.policy_space)
        self._past, self._writer = preset.past, ActionWriter(preset.action_space)

    def predict(
        self, observation: Any, state: Memory | None, mask: Any, done: Any, reward: Any, info: Any
    ) -> tuple[Any, Memory | None]:
        inside = self._is_inside(observation)
        if state is not None and state["rows"] != inside.size:
            raise InputError(
                f"this state belongs to {state['rows']} observations, not {inside.size}; pass state=None to start anew"
            )
        states = state[EACH] if state and EACH in state else [state] * inside.size
        if not inside.ndim:
            return self._answer(observation, states[0], mask, done, reward, info, bool(inside), 1)
        n = len(inside)
        masks = [mask] * n if mask is None or np.ndim(mask) == 1 else mask
        rows = zip(states, masks, np.broadcast_to(done, n), np.broadcast_to(reward, n), strict=True)
        answers = [
            self._answer(self._row(observation, index), *row, _info_of(info, index), inside[index], n)
            for index, row in enumerate(rows)
        ]
        actions, states = zip(*answers, strict=True)
        state = {"rows": n, EACH: list(states)} if any(states) else None
        return tree_map(lambda *each: np.stack(each), *actions), state

    def _answer(
        self, observation: Any, state: Memory | None, mask: Any, done: Any, reward: Any, info: Any, inside: bool, n: int
    ) -> tuple[Any, Memory | None]:
        before = state or {"rows": 1}
        if inside:
            action, after = self._network(observation, state, mask, done, reward, info)
            if "rule" in before and not done:
                after = {"rows": 1, **(after or {}), "rule": before["rule"]}
            return action, after
        schema = self._schema if self._schema and self._schema.uses_log_names(observation) else None
        if done:  # this action is ignored, and a rule may not expect a last observation
            action = legal_action(self._action_space, None)
            return schema.action(action) if schema else action, None
        after, is_read = dict(before), False
        with suppress(InputError), np.errstate(over="ignore"):
            after |= self._network(observation, state, mask, done, reward, info)[1] or {}
            is_read = True
        if "rule" not in after:
            after["rule"] = self._rule.new_controller(n)
        if not is_read:  # a rule that makes a NaN of it has most likely also remembered one, so a copy goes first
            with forked_random():
                self._ask(Snapshot(after["rule"]).copy(), observation, bool(schema))
        actions = self._ask(after["rule"], observation, bool(schema))
        if self._past:  # it remembers the rule's action, and not the one that the network would have taken
            earlier = before.get("past") or self._past.start(1)
            memory = (after.get("past") or earlier) | {key: earlier[key] for key in earlier.keys() & {LAST}}
            actions, after["past"] = self._past.taken(actions, memory)
        action = tree_map(lambda leaf: leaf[0], self._writer.convert(actions, 1))
        return schema.action(action) if schema else action, after

    def _ask(self, controller: Callable[[Any], Any], observation: Any, has_labels: bool) -> Any:
        """As an agent's batch of one."""
        try:
            answer = controller(observation)
        except Exception as error:
            raise InputError(f"the fallback {self._rule.name} raised {type(error).__name__}: {error}") from error
        numbers = self._schema.indexed_action(answer) if self._schema and has_labels else answer
        if (action := checked_action(space_tree(self._action_space), numbers)) is None:
            raise InputError(
                f"the fallback {self._rule.name} gave {answer!r:.60} for {observation!r:.80}, "
                f"which is not a finite action in {self._action_space}"
            )
        return tree_map(lambda leaf: torch.tensor(leaf)[None], action)

    def _row(self, batch: Any, index: int) -> Any:
        if hasattr(batch, "keys") and self._schema and self._schema.uses_log_names(batch):
            columns = {key: np.asarray(batch[key]) for key in batch.keys()}  # noqa: SIM118
            return {key: column[index] for key, column in columns.items() if column.ndim}
        if isinstance(batch, np.ndarray) and not self._padding.sets:  # also a part, where the policy sees only that
            return batch[index]
        batch = self._padding.pad(batch, may_be_batch=True)
        return self._padding.unpad(tree_map(lambda _, values: np.asarray(values)[index], self._observations, batch))


def _info_of(info: Mapping[str, Any] | None, index: int) -> dict[str, Any] | None:
    """A vector environment says under _key which rows have a key."""
    if info is None:
        return None
    keys = [key for key, column in info.items() if not (str(key).startswith("_") or isinstance(column, Mapping))]
    return {key: info[key][index] for key in keys if f"_{key}" not in info or info[f"_{key}"][index]}
