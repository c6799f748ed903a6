"""What all vector environments share: autoreset, pausing, seeding and resuming."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from gymnasium import Space

from all.core import InputError, RunError, StateArray, Stateful
from all.core.errors import SimulatorFault
from all.core.random import derive_seed
from all.core.saving import decode
from all.core.state import Device
from all.core.tree import Tree, tree_leaves
from all.environments.conversion import ActionWriter, Misfit, StateReader
from all.environments.history import ActionHistory
from all.environments.stalls import Stalled, timed
from all.environments.text import readable

Seeds = dict[int, int | None]
_log = logging.getLogger("all")


class VectorEnvironment(Stateful, ABC):
    """A vector environment: several environments that step together, each a row of the `StateArray`.

    As in Gymnasium's next-step autoreset, an episode's final observation is returned like any other. Its action is
    ignored, and the next step starts a new episode.
    Where `can_hold` is true, actions may be a list in which `None` pauses an environment: it is not stepped, and its
    state comes again with reward 0.

    With `replay_actions`, `load_state_dict` brings the simulators back exactly. To keep that short, each is reseeded
    at the first episode start that comes `reseed_every` calls after its last seed.
    """

    can_hold = False
    background_threads = 0  # or processes, on which the simulators run
    reseed_every = 2_000
    lost_episodes = False  # whether `load_state_dict` had to end those under way
    player_names: Sequence[str] = ()  # in a game, row i is the player i mod their number
    waiting: Any = None  # in a game, the `done` rows that show no new ending
    saved: ClassVar[tuple[str, ...]] = ("steps", "_calls", "_seed", "_state", "_ending")

    def __init__(
        self,
        name: str,
        num_envs: int,
        state_space: Space,
        action_space: Space,
        device: Device = "cpu",
        replay_actions: bool = False,
    ) -> None:
        self.name, self.num_envs, self.device = name, num_envs, torch.device(device)
        self.state_space = self.observation_space = state_space = readable(state_space)
        self.action_space = action_space
        self.reader, self.writer = StateReader(state_space, action_space), ActionWriter(action_space)
        self.history = ActionHistory(num_envs) if replay_actions else None
        self.steps = 0  # transitions, over all environments
        self._is_on_cpu = self.device.type == "cpu"
        self._calls = 0
        self._seed: int | None = None
        self._state: Any = None
        self._nobody = [False] * num_envs
        self._ending = self._nobody  # episodes that `end_episodes` cut short, and that still await their reset

    @property
    def state(self) -> StateArray:
        if self._state is None:
            raise RuntimeError(f"call reset() on {self.name} first")
        return self._state if self._is_on_cpu else self._state.to(self.device)

    @property
    def is_fresh(self) -> bool:
        """Whether nothing has happened since a seeded reset."""
        return self._calls == 0

    def reset(self, seed: int | None = None) -> StateArray:
        self._seed, self._ending = None if seed is None else int(seed), self._nobody
        if seed is not None:
            self._calls = 0
        self._state = self._guarded(self._restart, range(self.num_envs))
        return self.state

    def step(self, actions: Any, meanwhile: Callable[[], None] | None = None) -> StateArray:
        """`meanwhile` is called once: while the simulators run if there are `background_threads`, or else before."""
        held, was_done = self._nobody, self.state.done.tolist()
        if isinstance(actions, list):
            held, actions = [action is None for action in actions], self.writer.gather(actions)
            if any(held) and not self.can_hold:
                raise InputError(f"{self.name} cannot pause one environment while others step, as this body needs")
        actions = self.writer.convert(actions, self.num_envs)
        self._calls += 1
        if self.history:
            self.history.append(actions, held)
        taken = (
            was_done.count(False)
            if held is self._nobody
            else sum(not (d or h) for d, h in zip(was_done, held, strict=True))
        )
        self.steps += taken
        restart = self._due_restarts(held, was_done) if True in was_done else self._nobody
        idle = held if restart is self._nobody else [a or b for a, b in zip(held, restart, strict=True)]
        try:
            finish = None if all(idle) else self._guarded(self._start, actions, idle)
            if meanwhile:
                meanwhile()
            state = self._guarded(finish) if finish else self._state
            self._state = state if idle is self._nobody else self._guarded(self._with_idle_rows, state, held, restart)
        except SimulatorFault:  # what is saved now leads back to where this call began
            self._calls, self.steps = self._calls - 1, self.steps - taken
            if self.history:
                self.history.take_back()
            raise
        return self.state

    def end_episodes(self, which: Sequence[bool]) -> StateArray:
        """Truncate these environments' episodes at their current state, as a time limit would."""
        self._ending = [bool(old or new) for old, new in zip(self._ending, which, strict=True)]
        self._state = self._state.update("done", self._state.done | torch.tensor(self._ending))
        return self.state

    def set_attr(self, name: str, value: Any) -> None:
        """In every simulator."""
        raise InputError(f"the attributes of {self.name} cannot be set; pass a factory of single environments")

    def leave_observations_on(self, device: torch.device) -> None:
        """Those that a simulator gives as tensors on `device` are then never copied to main memory."""

    def close(self) -> None:
        """Release the simulators."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Where the simulators cannot be brought back, their episodes end here, as at a time limit."""
        super().load_state_dict(state)
        obstacle = self._guarded(self._replay, decode(state["state"]))
        self.lost_episodes = bool(obstacle)
        if obstacle:
            _log.warning("Starting new episodes in %s, since %s. Nothing else is lost.", self.name, obstacle)
            self.end_episodes([True] * self.num_envs)

    @abstractmethod
    def _reset(self, seeds: Seeds) -> StateArray:
        """Reset the environments named in `seeds`. The other rows are ignored."""

    @abstractmethod
    def _step(self, actions: Tree, held: list[bool]) -> StateArray:
        """Step, or reset those whose last row was `done`. Held rows are ignored."""

    def _start(self, actions: Tree, held: list[bool]) -> Callable[[], StateArray]:
        """Begin a `_step`, where that can go on in the background. Gives the function that finishes it."""
        return partial(self._step, actions, held)

    def _due_restarts(self, held: list[bool], was_done: list[bool]) -> list[bool]:
        """Those that start an episode now, and need more for it than their own reset."""
        if self.history is None and self._ending is self._nobody:
            return self._nobody
        starting = [done and not is_held for done, is_held in zip(was_done, held, strict=True)]
        due = [starts and (self._ending[i] or self._is_reseed_due(i)) for i, starts in enumerate(starting)]
        return due if any(due) else self._nobody

    def _with_idle_rows(self, state: StateArray, held: list[bool], restart: list[bool]) -> StateArray:
        if any(held):
            state = state.with_rows(held, self._state.update("reward", 0.0))
        if any(restart):
            state = state.with_rows(restart, self._restart([i for i in range(self.num_envs) if restart[i]]))
            self._ending = [ending and not restarts for ending, restarts in zip(self._ending, restart, strict=True)]
            self._ending = self._ending if any(self._ending) else self._nobody
        return state

    def _is_reseed_due(self, index: int) -> bool:
        return self.history is not None and self.history.length - self.history.seeded_at[index] >= self.reseed_every

    def _restart(self, indices: Sequence[int]) -> StateArray:
        seeds = {i: None if self._seed is None else derive_seed(self._seed, i, self._calls) for i in indices}
        state = self._reset(seeds)
        if self.history:
            self.history.seeded(seeds)
        return state

    def _replay(self, expected: StateArray) -> str | None:
        """Play the history back. Gives the reason if that does not lead to `expected`."""
        history, everyone = self.history, range(self.num_envs)
        if history is None:
            return "--replay-actions is off for it"
        if not history.is_complete:
            return f"an episode has outlasted the {history.limit:,} actions that are kept"

        def reseed(call: int, state: StateArray) -> StateArray:
            due = [history.seeded_at[i] == call for i in everyone]
            return (
                state.with_rows(due, self._reset({i: history.seeds[i] for i in everyone if due[i]}))
                if any(due)
                else state
            )

        state = self._reset(dict(enumerate(history.seeds)))
        first = min(history.seeded_at)
        for call, actions, held in history.calls():
            if call > first:
                state = reseed(call, state)
            idle = [held[i] or call < history.seeded_at[i] for i in everyone]
            state = timed(self._step, actions, idle).with_rows(held, state.update("reward", 0.0))
        state = reseed(history.length, state) if history.length > first else state
        pairs = zip(*(tree_leaves((each.observation, each.reward)) for each in (state, expected)), strict=True)
        if not all(torch.equal(reached, saved) for reached, saved in pairs):
            return "replaying its actions led to another observation or reward"
        return None

    def _guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return timed(function, *arguments)
        except InputError:
            raise
        except Stalled as error:
            raise SimulatorFault(f"environment {self.name}, at step {self.steps}, did not answer") from error
        except (Misfit, RunError) as error:
            cause = error if hasattr(error, "__notes__") else None
            raise SimulatorFault(f"environment {self.name}, at step {self.steps}: {error}") from cause
        except (Exception, SystemExit) as error:
            what = f"{type(error).__name__}: {error}"
            raise SimulatorFault(f"environment {self.name}, at step {self.steps}, raised {what}") from error
