"""N-step transitions for users' own loops: as a stream, as a block, or from replay."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from all.core import State, StateArray, Stateful
from all.core.tree import Tree, tree_map
from all.functional import n_step_returns
from all.memory.replay import ExperienceReplayBuffer


class NStepItems(NamedTuple):
    """Bootstrap with γ^length · `later_states.mask`."""

    states: StateArray
    actions: Tree
    returns: Tensor
    later_states: StateArray
    lengths: Tensor


class _Trajectory(Stateful):
    saved: ClassVar[tuple[str, ...]] = ("_states", "_actions")

    def __init__(self, n_steps: int, discount_factor: float = 1.0) -> None:
        if n_steps < 1:
            raise ValueError(f"n_steps must be at least 1, not {n_steps}")
        self.n_steps, self.discount_factor = n_steps, discount_factor
        self._states: list[State] = []
        self._actions: list[Tree] = []

    def store(self, states: State, actions: Tree) -> None:
        """Add each environment's next state, and the action taken there. A state's reward is for the action before."""
        actions = tree_map(torch.as_tensor, actions)
        self._states.append(states.flatten())
        self._actions.append(actions if states.shape else tree_map(lambda leaf: leaf.unsqueeze(0), actions))

    def _items(self, n_steps: int | None) -> tuple[NStepItems, Tensor]:
        """An item for every row but the last, time-major, and whether each is a transition."""
        rows = State.array(self._states)
        returns, _, lengths = n_step_returns(rows.reward[1:], rows.done, rows.mask, self.discount_factor, n_steps)
        ends = lengths + torch.arange(len(lengths), device=lengths.device).unsqueeze(1)
        actions = tree_map(lambda *leaves: torch.cat(leaves), *self._actions[:-1])
        later = rows[ends, torch.arange(rows.shape[1])].flatten()
        states = rows[:-1].flatten()
        items = NStepItems(states.update("mask", 1.0), actions, returns.flatten(), later, lengths.flatten())
        return items, ~states.done


class NStepBuffer(_Trajectory):
    """Gives each transition once, oldest first, when `n_steps` steps or its episode's end have passed."""

    saved = ("_given",)

    def __init__(self, n_steps: int, discount_factor: float = 1.0) -> None:
        super().__init__(n_steps, discount_factor)
        self._given: list[int] = []  # indices into the time-major items

    def __len__(self) -> int:
        return len(self._ready()[1]) if len(self._states) > 1 else 0

    def sample(self, n: int | None = None) -> NStepItems:
        """Take the `n` oldest items, or all."""
        n = len(self) if n is None else n
        if not 0 < n <= len(self):
            raise ValueError(f"asked for {n} items, but {len(self)} are ready")
        items, ready, pending = self._ready()
        taken = torch.tensor(ready[:n])
        width = len(self._states[0])
        spent = min(set(pending) - set(ready[:n]), default=len(items.states)) // width
        self._given = [index - spent * width for index in self._given + ready[:n] if index >= spent * width]
        del self._states[:spent], self._actions[:spent]
        return NStepItems(*(tree_map(lambda leaf: leaf[taken], field) for field in items))

    def _ready(self) -> tuple[NStepItems, list[int], list[int]]:
        items, is_transition = self._items(self.n_steps)
        is_complete: Any = (items.lengths == self.n_steps) | items.later_states.done | (items.later_states.mask == 0)
        pending = [index for index in is_transition.nonzero().flatten().tolist() if index not in self._given]
        return items, [index for index in pending if is_complete[index]], pending


class NStepBatchBuffer(_Trajectory):
    """Holds `n_steps` + 1 states. Each return runs to the last one, or to the first end of an episode on the way."""

    def __len__(self) -> int:
        return (len(self._states) - 1) * len(self._states[0]) if len(self._states) > self.n_steps else 0

    def sample(self) -> tuple[StateArray, Tree, Tensor, StateArray, Tensor, Tensor]:
        """The fields of `NStepItems`, then weights: 0 for items that start at an episode's final state.

        The last state stays, to begin the next batch.
        """
        if not len(self):
            raise ValueError(f"need {self.n_steps + 1} states, but have {len(self._states)}")
        items, is_transition = self._items(None)
        del self._states[:-1], self._actions[:-1]
        return *items, is_transition.float()


class NStepReplayBuffer(Stateful):
    """Makes `buffer` give returns over `steps` steps. Bootstrap by a batch's `discount`: a return may be shorter."""

    def __init__(self, steps: int, discount_factor: float, buffer: ExperienceReplayBuffer) -> None:
        self.buffer = buffer
        buffer.set_returns(steps, discount_factor)

    def set_returns(self, n_steps: int, discount_factor: float) -> None:
        own = self.buffer.n_steps, self.buffer.discount_factor
        if (n_steps, discount_factor) != own:
            raise ValueError(f"the agent has n_steps and discount_factor {n_steps, discount_factor}, its buffer {own}")

    def __len__(self) -> int:
        return len(self.buffer)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "buffer":
            raise AttributeError(name)
        return getattr(self.buffer, name)
