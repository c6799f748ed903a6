"""The one loop between an agent and its environments, for training and evaluation alike."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import compress, count
from operator import add, or_
from typing import Any, NamedTuple

import torch

from all.agents import ReplayAgent, RolloutAgent
from all.core import Agent, State, Stateful
from all.core.ranks import torchrun_ranks
from all.core.sealing import has_users_parts
from all.core.threads import torch_threads, usable_cores
from all.drivers.learner import CUT
from all.environments import VectorEnvironment
from all.environments.copies import Copies
from all.environments.games.seats import PlayerStates, Seats
from all.environments.stalls import Stalled, timed
from all.experiments.measures import Measures, success_of
from all.experiments.opponents import Opponents
from all.experiments.overlap import Overlap
from all.presets.run_preset import RunPreset

_log = logging.getLogger("all")


class Episode(NamedTuple):
    env: int
    score: float
    length: int
    measures: dict[str, float] = {}  # noqa: RUF012


class _StepCounter(Agent):
    """Sits inside all bodies, since a step is one decision of the inner agent, however many frames that takes."""

    unsaved = ("agent", "steps", "calls", "starts")  # a checkpoint has these in one place, whatever the bodies

    def __init__(self, agent: Any, n_envs: int) -> None:
        self.agent = agent
        self.steps = self.calls = 0
        self.starts = [0] * n_envs  # the calls that were no steps of each one's episode

    def act(self, state: State) -> Any:
        done = state.done.tolist()
        self.steps, self.calls = self.steps + done.count(False), self.calls + 1
        if True in done:
            for env in compress(count(), done):
                self.starts[env] += 1
        return self.agent.act(state)


class Interaction(Stateful):
    """Scores are kept outside all bodies, so they are unclipped and cover whole games. `wrap` adds the bodies, and
    `preset` says what else to measure."""

    saved = ("_bodies", "_ended", "pending")
    unsaved = ("_counter",)

    def __init__(
        self, agent: Any, wrap: Callable[[Any], Any], environment: VectorEnvironment, preset: RunPreset | None = None
    ) -> None:
        self.environment = environment
        self.agent, self._counter = agent, _StepCounter(agent, environment.num_envs)
        self._bodies = wrap(self._counter)
        self._scores = [0.0] * environment.num_envs
        self._ended = [False] * environment.num_envs  # a held last row comes again, and must count once
        self._held: list[bool] = []  # in the latest step, so their info came again
        self._earned = 0.0
        costs, means = (list(preset.limits), preset.run.log_info) if preset else ((), ())
        self.measures = Measures(costs, means, environment.num_envs) if costs or means else None
        self.clock: Measures | None = None  # sees the same steps, for whoever closes its episodes
        self.observer: Callable[[State], None] | None = None  # is shown each row that the bodies get
        self.pending: Any = None  # actions that the agent has given, and a fault has kept from being taken
        self._deferring = agent.deferring if isinstance(agent, ReplayAgent) and environment.background_threads else None
        can_overlap = isinstance(agent, ReplayAgent) and agent.device.type == "cpu" and not torchrun_ranks()
        # Whether it overlaps depends on the clock, and a user's code could tell, as by sharing NumPy's generator.
        can_overlap = can_overlap and not self.has_users_parts
        self._overlap = Overlap(agent) if can_overlap and isinstance(environment, Copies) else None
        if isinstance(agent, RolloutAgent) and agent.keeps_observations and self._bodies is self._counter:
            environment.leave_observations_on(agent.device)
        if isinstance(environment, Seats) and environment.has_opponents and environment.opponents is None:
            environment.opponents = Opponents(agent, wrap, environment, in_training=True)

    @property
    def has_users_parts(self) -> bool:
        return has_users_parts(self._bodies) or has_users_parts(self.agent)

    @property
    def steps(self) -> int:
        return self._counter.steps

    @property
    def lengths(self) -> list[int]:
        return [self._counter.calls - start for start in self._counter.starts]

    @property
    def earned(self) -> float:
        """All reward so far. Only its changes mean anything."""
        return self._earned + sum(self._scores)

    def step(self) -> list[Episode]:
        """One call of the agent and of the environments. Gives the episodes that it finished."""
        # In a game, rewards and even the end may come before a player's first turn.
        episodes = self._score(self.environment.state) if self.environment.is_fresh and self.pending is None else []
        if self._deferring:
            with self._deferring() as learn:
                self._choose()
                state = self._advance(learn)
        elif self._overlap:
            state = self._overlap.advance(self._choose, self._advance)
        else:
            self._choose()
            state = self._advance()
        if self.measures or self.clock:
            is_first = list(map(or_, self._ended, self._held)) if self._held else self._ended
            for measures in filter(None, (self.measures, self.clock)):
                measures.observe(state, is_first)
        return episodes + self._score(state)

    def cut_short(self, which: list[bool]) -> list[Episode]:
        """End these environments' episodes now, as a time limit would."""
        return self._close_episodes(self.environment.end_episodes(which))

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "steps": self.steps, "lengths": self.lengths, "scores": list(self._scores)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({"measures": self.measures and self.measures.state_dict(), **state})
        counter, self._scores = self._counter, list(state["scores"])
        counter.steps, counter.starts = state["steps"], [counter.calls - length for length in state["lengths"]]
        self._close_episodes(self.environment.state)  # those that could not be resumed have no score
        if self.pending is not None and self.environment.lost_episodes:
            last: Any = self.environment.state  # the agent has seen this row, but not as its episode's last
            if isinstance(last, PlayerStates):
                self.pending = self._bodies.act(
                    PlayerStates({name: own.update(CUT, True) for name, own in last.items()})
                )
            else:
                self.pending = self._bodies.act(last.update(CUT, True))

    def _choose(self) -> None:
        if self.pending is None:
            if self.observer:
                self.observer(self.environment.state)
            self.pending = self._bodies.act(self.environment.state)

    def _advance(self, meanwhile: Callable[[], None] | None = None) -> State:
        self._held = [action is None for action in self.pending] if isinstance(self.pending, list) else []
        state, self.pending = self.environment.step(self.pending, meanwhile), None
        return state

    def _score(self, state: State) -> list[Episode]:
        self._scores = list(map(add, self._scores, state.reward.tolist()))
        return self._close_episodes(state)

    def _close_episodes(self, state: State) -> list[Episode]:
        done, episodes = state.done.tolist(), []
        if True in done:
            shown, counter = self.environment.waiting or self._ended, self._counter
            for env in compress(count(), done):
                if not shown[env]:
                    measures = success_of(state, env) | (self.measures.close(env) if self.measures else {})
                    episodes.append(Episode(env, self._scores[env], counter.calls - counter.starts[env], measures))
                    self._scores[env], counter.starts[env] = 0.0, counter.calls
            self._earned += sum(episode.score for episode in episodes)
        self._ended = done
        return episodes


def close_quietly(environment: VectorEnvironment) -> None:
    """A simulator that has failed often fails to close too, which must not hide the cause or the run's result."""
    try:
        timed(environment.close)
    except (Exception, SystemExit, Stalled) as error:
        _log.warning("%s did not close: %r", environment.name, error)


def sharing_cores(agent: Any, environment: VectorEnvironment) -> AbstractContextManager[None]:
    """Inside, an agent with rollouts acts on the cores that the simulators leave, or torch's idle threads would spin on
    theirs. It still learns on all of torch's."""
    if not (isinstance(agent, RolloutAgent) and environment.background_threads):
        return nullcontext()
    agent.learning_threads = torch.get_num_threads()
    spare = usable_cores() - environment.background_threads
    return torch_threads(max(1, min(agent.learning_threads, 1 + spare)))
