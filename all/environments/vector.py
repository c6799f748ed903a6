"""What all vector environments share: autoreset, pausing, seeding and resuming."""

import copy
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from operator import or_
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from gymnasium import Space

from all.core import InputError, RunError, StateArray, Stateful
from all.core.errors import SimulatorFault
from all.core.padding import with_padding
from all.core.random import derive_seed
from all.core.saving import is_plain
from all.core.state import Device
from all.core.tree import Tree, tree_leaves
from all.environments.conversion import ActionWriter, Misfit, StateReader
from all.environments.habits import Habits
from all.environments.history import ActionHistory, checksums
from all.environments.stalls import Stalled, timed
from all.environments.text import readable

T = TypeVar("T")
Seeds = dict[int, int | None]
QUICK_REPLAY, LONGEST_REPLAY = 30.0, 600.0  # seconds
_log = logging.getLogger("all")


class VectorEnvironment(Stateful, ABC):
    """A vector environment: several environments that step together, each a row of the `StateArray`.

    As in Gymnasium's next-step autoreset, an episode's final observation is returned like any other. Its action is
    ignored, and the next step starts a new episode.
    Where `can_hold` is true, actions may be a list in which `None` pauses an environment: it is not stepped, and its
    state comes again with reward 0.

    With `replay_actions`, `load_state_dict` brings the simulators back exactly. To keep that short, each is reseeded
    at the first episode start that comes `reseed_every` calls after its last seed, unless `start` finds that it needs
    otherwise.
    """

    can_hold = False
    can_seed_each = False  # on its own, while the others play on
    follows_maniskill = False
    has_common_seeds = False
    background_threads = 0  # or processes, on which the simulators run
    reseed_every = 2_000
    lost_episodes = False  # whether `load_state_dict` had to end those under way
    player_names: Sequence[str] = ()  # in a game, row i is the player i mod their number
    waiting: list[bool] | None = None  # in a game, the `done` rows that show no new ending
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
        self.history = ActionHistory(num_envs, Habits()) if replay_actions else None
        self.steps = 0  # transitions, over all environments
        self._is_on_cpu = self.device.type == "cpu"
        self._calls, self._replay_seconds = 0, LONGEST_REPLAY
        self._seed: int | None = None
        self._state: Any = None
        self._nobody = [False] * num_envs
        self._ending = self._nobody  # episodes that `end_episodes` cut short, and that still await their reset
        self._resting = self._nobody
        self._numbers: dict[int, int] = {}  # of the copies whose first episodes these ones play

    @property
    def state(self) -> StateArray:
        if self._state is None:
            raise RuntimeError(f"call reset() on {self.name} first")
        return self._state if self._is_on_cpu else self._state.to(self.device)

    @property
    def is_fresh(self) -> bool:
        """Whether nothing has happened since a seeded reset."""
        return self._calls == 0

    def start(self, seed: int) -> StateArray:
        """A new run's first `reset`. It refuses wrappers that learn, and finds out how to seed the simulators."""
        habits = self._examine()
        if self.history:
            self.history.habits = habits
            self._adopt(habits)
        return self.reset(seed)

    def reset(self, seed: int | None = None, first: int = 0) -> StateArray:
        """The copies start as those from number `first` on would in a larger batch."""
        self._seed, self._ending = None if seed is None else int(seed), self._nobody
        self._resting, self._numbers = self._nobody, {}
        if seed is not None:
            self._calls = 0
        if self.history:
            self.history = ActionHistory(self.num_envs, self.history.habits)
        seeds = self._seeds(range(first, first + self.num_envs), self._calls)
        self._state = self._guarded(self._reset, dict(enumerate(seeds.values())))
        return self.state

    def step(self, actions: Tree, meanwhile: Callable[[], None] | None = None) -> StateArray:
        """`meanwhile` is called once: while the simulators run if there are `background_threads`, or else before."""
        held, was_done = self._resting, self.state.done.tolist()
        if isinstance(actions, list):
            asked, actions = [action is None for action in actions], self.writer.gather(actions)
            held = list(map(or_, held, asked))
            held = asked if all(held) else held  # a body may hold all others until a resting one has moved
            if any(held) and not self.can_hold:
                raise InputError(f"{self.name} cannot pause one environment while others step, as this body needs")
        actions = self.writer.convert(actions, self.num_envs)
        taken = (
            was_done.count(False)
            if held is self._nobody
            else sum(not (d or h) for d, h in zip(was_done, held, strict=True))
        )
        before, history, restart = self._state, self.history, []
        if True in was_done and (history or self.has_common_seeds or self._ending is not self._nobody):
            restart = self._due_restarts(held, was_done, self._calls + 1, history.seeded_at if history else None)
        self._calls, self.steps = self._calls + 1, self.steps + taken
        try:
            seeds = self._seeds(restart, self._calls) if restart else {}
            if meanwhile:
                finish = self._guarded(self._start, actions, held, seeds)
                meanwhile()
                self._state = self._guarded(finish)
            else:
                self._state = self._guarded(lambda: self._start(actions, held, seeds)())
        except SimulatorFault:  # what is saved now leads back to where this call began
            self._calls, self.steps = self._calls - 1, self.steps - taken
            if history:
                history.failed = actions, list(held)
            raise
        if history:
            history.append(actions, held, before)
        if restart:
            self._note_restarts(restart)
        return self.state

    def end_episodes(self, which: Sequence[bool]) -> StateArray:
        """Truncate these environments' episodes at their current state, as a time limit would."""
        self._ending = [bool(old or new) for old, new in zip(self._ending, which, strict=True)]
        self._state = self._state.update("done", self._state.done | torch.tensor(self._ending))
        return self.state

    def follow_with(self, env: int, number: int | None) -> None:
        """The episode of `env` has just ended. Its next is the one that copy `number` would begin with after the last
        `reset`. With `None` no other is wanted, so it pauses until the next `reset` if it can."""
        if number is not None:
            self._numbers[env] = number
            self._ending = _with(self._ending, env)
        elif self.can_hold:
            self._resting = _with(self._resting, env)

    def hold_sets(self, items: tuple[int, ...], edges: tuple[int, ...]) -> None:
        """Before the first reset: the room for each Sequence and Graph in the observation."""
        if (space := with_padding(self.state_space, items, edges)) is not self.state_space:
            self.state_space = self.observation_space = space
            self.reader = StateReader(space, self.action_space)

    def declared(self, name: str) -> Any:
        """An attribute that the simulator may have, where there are no workers."""

    def set_attr(self, name: str, value: Any) -> None:
        """In every simulator."""
        old = self._set_attr(name, value)
        if self.history and is_plain(value) and not np.array_equal(old, value):
            self.history.changed(name, *copy.deepcopy((old, value)))

    def replay_within(self, seconds: float) -> None:
        """`load_state_dict` ends the episodes if replaying them would take longer than this, and is not quick."""
        self._replay_seconds = min(self._replay_seconds, max(seconds, QUICK_REPLAY))

    def leave_observations_on(self, device: torch.device) -> None:
        """Those that a simulator gives as tensors on `device` are then never copied to main memory."""

    def close(self) -> None:
        """Release the simulators."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Where the simulators cannot be brought back, their episodes end here, as at a time limit."""
        super().load_state_dict(state)
        saved = self._state, self._ending
        self._ending = self._nobody
        obstacle = self._guarded(self._restore, self._state)
        self._state, self._ending = saved
        self.lost_episodes = bool(obstacle)
        if obstacle:
            _log.warning("Starting new episodes in %s, since %s. The agent loses nothing.", self.name, obstacle)
            self.end_episodes([True] * self.num_envs)

    @abstractmethod
    def _reset(self, seeds: Seeds) -> StateArray:
        """Reset the environments named in `seeds`. The other rows are ignored."""

    @abstractmethod
    def _step(self, actions: Tree, held: list[bool]) -> StateArray:
        """Step, or reset those whose last row was `done`. Held rows are ignored."""

    def _start(self, actions: Tree, held: list[bool], seeds: Seeds) -> Callable[[], StateArray]:
        """Begin a `_step` in which those in `seeds` are reset instead. Gives the function that finishes it."""
        return partial(self._step_and_reset, actions, held, seeds)

    def _step_and_reset(self, actions: Tree, held: list[bool], seeds: Seeds) -> StateArray:
        state = self._state if len(seeds) == self.num_envs else self._step(actions, held)
        return state.with_rows([i in seeds for i in range(self.num_envs)], self._reset(seeds)) if seeds else state

    def _set_attr(self, name: str, value: Any) -> Any:
        """Gives the value that it had."""
        raise InputError(f"the attributes of {self.name} cannot be set; pass a factory of single environments")

    def _examine(self) -> Habits:
        """Try the simulators and their wrappers, where they are not known."""
        return Habits()

    def _adopt(self, habits: Habits) -> None:
        """Prepare the simulators for what `_examine` found."""

    def _seeds(self, indices: Sequence[int], call: int) -> Seeds:
        keys = {
            i: (self._numbers[i], 0) if i in self._numbers else (0 if self.has_common_seeds else i, call)
            for i in indices
        }
        return {i: None if self._seed is None else derive_seed(self._seed, *keys[i]) for i in indices}

    def _due_restarts(
        self, held: list[bool], was_done: list[bool], call: int, seeded_at: list[int] | None
    ) -> list[int]:
        """Those that start an episode now, and need more for it than their own reset."""
        every: float = math.inf
        if self.history and not self.history.habits.seed_once:
            every = 1 if self.history.habits.seed_every_episode else self.reseed_every
        starting = [i for i in np.flatnonzero(was_done).tolist() if not held[i]]
        if self.has_common_seeds and not (self.history and self.history.habits.seed_once):
            return starting  # their generators drift apart in each episode
        return [i for i in starting if self._ending[i] or (seeded_at and call - seeded_at[i] >= every)]

    def _note_restarts(self, asked: list[int]) -> None:
        done = self._state.done.tolist()
        restarted = [i for i in asked if not done[i]]  # one may have had to wait for the others
        if self.history:
            self.history.seeded(restarted)
        if self._ending is not self._nobody:
            self._ending = [ending and is_done for ending, is_done in zip(self._ending, done, strict=True)]
            self._ending = self._ending if any(self._ending) else self._nobody

    def _restore(self, expected: StateArray) -> str | None:
        """Bring the simulators back to `expected`. Gives the reason if that cannot be done."""
        history = self.history
        if history is None or self._seed is None:
            return "--replay-actions is off for it" if history is None else "it had no seed"
        self._adopt(history.habits)
        if not history.is_complete:
            return f"its actions since the last seed have outgrown the {history.most_bytes >> 20} MB that are kept"
        # Only a replay of the whole run brings back what outlives an episode. That may also be what led to a fault.
        began_earlier = bool(history.habits.carries_over) and any(history.seeded_at)
        if began_earlier:
            is_tried = history.keeps_all and not history.failed
            if is_tried and not self._replay([0] * self.num_envs, expected, QUICK_REPLAY):
                return None
            history.keeps_all = False
        if obstacle := self._replay(history.seeded_at, expected, self._replay_seconds):
            return obstacle
        if began_earlier:
            kept = history.habits.carries_over
            _log.warning("%s keeps %s across episodes. That starts afresh, and the rest resumes.", self.name, kept)
        if history.failed:
            actions, held = history.failed
            restart = self._due_restarts(held, expected.done.tolist(), history.length + 1, history.seeded_at)
            try:
                timed(lambda: self._start(actions, held, self._seeds(restart, history.length + 1))())
            except (Exception, SystemExit):
                return "the same actions lead to the same fault"
            return self._replay(history.seeded_at, expected, self._replay_seconds)
        return None

    def _replay(self, starts: list[int], expected: StateArray, seconds: float) -> str | None:
        """Play each environment from its seed at the call in `starts`, up to the first row that is not as it was."""
        history, first = self.history, min(starts)
        assert history
        seeded_at, changes = list(starts), [change for change in history.changes if change.call >= first]
        differs = "replaying its actions led to another observation or reward"
        for change in reversed(changes):
            self._set_attr(change.name, change.old)
        try:
            beginning = [i for i in range(self.num_envs) if starts[i] == first or not self.can_hold]
            self._state = timed(self._reset, self._seeds(beginning, first))
            began = time.monotonic()
            for number, actions, held, sums in history.calls(first):
                while changes and changes[0].call <= number:
                    self._set_attr(changes[0].name, changes.pop(0).new)
                is_playing = np.less_equal(starts, number)
                if history.habits.may_differ and np.not_equal(sums, checksums(self._state))[is_playing].any():
                    return differs
                if self.can_hold:
                    held = (~is_playing | held).tolist()
                ended = (is_playing & self._state.done.numpy()).tolist()
                restart = self._due_restarts(held, ended, number + 1, seeded_at)
                restart += np.flatnonzero(np.equal(starts, number + 1)).tolist()
                for index in restart:
                    seeded_at[index], held[index] = number + 1, False
                self._state = timed(timed(self._start, actions, held, self._seeds(sorted(restart), number + 1)))
                took, share = time.monotonic() - began, (number + 1 - first) / (history.length - first)
                if took > seconds / 20 and took * (1 - share) / share > seconds:
                    return f"replaying its actions would take {took / share:,.0f} seconds"
        except (Exception, SystemExit) as error:
            return f"replaying its actions raised {type(error).__name__}: {error}"
        finally:
            for change in changes:
                self._set_attr(change.name, change.new)
        pairs = zip(*(tree_leaves((each.observation, each.reward)) for each in (self._state, expected)), strict=True)
        if not all(torch.equal(reached.cpu(), saved) for reached, saved in pairs):
            return differs
        if (self._state.done & ~expected.done).any():
            return "replaying its actions ended an episode sooner"
        return None

    def _guarded(self, function: Callable[..., T], *arguments: object) -> T:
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


def _with(chosen: list[bool], env: int) -> list[bool]:
    return [*chosen[:env], True, *chosen[env + 1 :]]
