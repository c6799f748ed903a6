from typing import Any

import torch
from torch import Tensor

from all.approximation.capture.replay import replayed
from all.core import Agent, State, StateArray
from all.core.imports import is_users
from all.core.random import forked_random, forked_torch_random, new_generator
from all.core.tree import Tree, tree_leaves, tree_like, tree_map
from all.drivers.info import InfoFields
from all.memory.batch import network_inputs

MOST_REPLAYS = 16  # sizes of batch; recording one costs as much as dozens of calls


class Evaluator(Agent):
    """Acts with a learner's weights, and changes nothing in it, not even torch's random stream.

    It takes the best action unless `deterministic` is off, when it acts as the learner would.
    """

    unsaved = ("_layout", "fills_info", "observer", "_replays", "_is_plain")

    def __init__(self, learner: Any, info: InfoFields) -> None:
        self._info, self.fills_info = info, True
        self._sample, self._exploit = learner.sample_actions, learner.exploit
        self._device, self._layout = learner.device, learner.action_layout
        self.core_states = learner.core_states and learner.core_states.fresh()
        self.exploration = learner.config.eval_exploration if self._layout else 0.0
        self.deterministic = not learner.acts_by_sampling
        self.observer: Any = None  # is shown the states that the networks get
        self._replays: dict[Any, Any] | None = None  # by the inputs' shapes and types
        layers = learner.networks().modules()
        self._is_plain = not (self.core_states or self.exploration) and self._device.type == "cpu"
        self._is_plain &= not any(is_users(type(each)) for each in (learner, *layers))
        with forked_random():
            self.random = new_generator()

    def rely_on_fixed_weights(self) -> None:
        """A built-in policy that remembers nothing then makes the same operations without the Python between them."""
        self._replays = {} if self._is_plain else None

    def best_by_replay(self, inputs: dict[str, Tree]) -> Tree:
        """From the fields that networks read. `None` where that cannot be done."""
        if self._replays is None:
            return None
        leaves = [leaf.contiguous() for leaf in tree_leaves(inputs)]
        if (key := tuple([(leaf.shape, leaf.dtype) for leaf in leaves])) not in self._replays:
            if len(self._replays) >= MOST_REPLAYS:
                return None
            example, shape = tree_map(Tensor.clone, tree_like(inputs, leaves)), leaves[0].shape[:1]
            with forked_random():
                self._replays[key] = replayed(lambda fields: self._exploit(StateArray(fields, shape)), example)
        with torch.inference_mode():
            return self._replays[key] and self._replays[key](leaves)

    def act(self, state: State) -> Tree:
        is_plain = self.deterministic and state.shape and not self.observer
        if is_plain and (actions := self.best_by_replay(network_inputs(state))) is not None:
            return tree_map(Tensor.clone, actions)
        rows = state if isinstance(state, StateArray) else State.array([state])
        inputs = network_inputs(rows) | self._info.read(rows, self.fills_info)
        inputs = tree_map(lambda leaf: leaf.to(self._device), inputs)
        # Even a best action may draw: some agents choose it among samples.
        with forked_torch_random(int(self.random.integers(2**31)), self._device), torch.no_grad():
            if self.core_states:
                inputs["hidden"] = self.core_states.hidden
                actions, self.core_states.after = self.core_states.read(self._choose, inputs)
            else:
                actions = self._choose(StateArray(inputs, rows.shape))
            actions = tree_map(torch.Tensor.cpu, actions)
            if self.exploration:
                actions = self._layout.sometimes_random(actions, self.exploration, rows)
        if self.core_states:
            self.core_states.advance(actions, rows.done)
        return actions if state.shape else tree_map(lambda leaf: leaf[0], actions)

    def for_evaluation(self) -> "Evaluator":
        return self

    def _choose(self, states: StateArray) -> Tree:
        if self.observer:
            self.observer(states)
        return self._exploit(states) if self.deterministic else self._sample(states)
