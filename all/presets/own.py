"""A user's own `Preset`, or bare agent, as the learner of a run."""

from dataclasses import dataclass
from typing import Any, ClassVar

from gymnasium import Space
from torch import nn

from all.agents.lone import OneAtATime
from all.approximation import Approximation
from all.bodies import Body
from all.core import Agent, InputError, Settings, State, setting
from all.core.saving import find
from all.drivers.learner import Learner
from all.logging import Logger
from all.logging.logger import LatestLogger
from all.optim import LinearScheduler
from all.presets.networks import Task
from all.presets.preset import ParallelPreset, Preset


@dataclass(frozen=True)
class OwnParts(Settings):
    """Your preset"""

    hyperparameters: dict[str, Any] | None = setting(None, "what its constructor gets; each is a flag too")

    def check(self, task: Task, config: Any) -> None:
        pass

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        return {"task": task, "hyperparameters": self.hyperparameters or {}}


class OwnLearner(Agent):
    """`running(source)` gives the subclass for one preset class, or for one agent that is built already."""

    @dataclass(frozen=True)
    class Config(Settings):
        """Agent"""

    source: ClassVar[Any]
    capturable, offline_updates, recall = False, 0, None

    @staticmethod
    def running(source: Any) -> Any:
        return type(source.__name__ if callable(source) else type(source).__name__, (OwnLearner,), {"source": [source]})

    def __init__(self, config: Any, compile: bool, action_space: Space, task: Task, hyperparameters: Any) -> None:
        (source,), self._logger, self._device = self.source, LatestLogger(), task.device
        self._preset = (
            _Ready(source)
            if hasattr(source, "act")
            else source(task.env, task.name, str(task.device), **hyperparameters)
        )
        is_parallel = isinstance(self._preset, ParallelPreset)
        if task.n_envs > 1 and not (is_parallel or isinstance(self._preset, _Ready)):
            raise InputError(
                f"{task.name}'s agents take one environment, not {task.n_envs}; a ParallelPreset takes any"
            )
        agent = self._preset.agent(logger=self._logger, train_steps=task.schedule_steps)
        self.agent = agent if is_parallel or task.n_envs > 1 else OneAtATime(lambda: agent)
        self._parts = _Found(agent, self._preset)
        self.models = self._parts.models  # an agent that is no `Agent` does not save its own
        self.calls = 0

    @property
    def updates(self) -> int:
        return max((approximation.updates for approximation in self._parts.approximations), default=0)

    def act(self, state: State) -> Any:
        for schedule in self._parts.schedules:
            schedule.seek(self.calls)
        self.calls += 1
        return self.agent.act(state if self._device.type == "cpu" else state.to(self._device))

    def for_evaluation(self) -> Agent:
        return OneAtATime(self._preset.test_agent, self._device)

    def networks(self) -> nn.ModuleDict:
        return self.models

    def log(self, logger: Logger) -> None:
        self._logger.pass_on(logger)
        for learner in self._parts.learners:
            learner.log(logger)
        for schedule in self._parts.schedules:
            logger.add_schedule(schedule.name, schedule.value)


class _Found:
    def __init__(self, agent: Any, preset: Any) -> None:
        roots = [agent, *vars(agent).values(), *vars(preset).values()]

        def every(kind: Any) -> list[Any]:
            return list({id(part): part for root in roots for part in find(root, kind)}.values())

        self.approximations, self.learners = every(Approximation), every(Learner)
        self.schedules = [] if self.learners else every(LinearScheduler)  # a driver moves its own
        models = [root for root in roots if isinstance(root, nn.Module)] + [each.model for each in self.approximations]
        self.models = nn.ModuleDict({str(index): model for index, model in enumerate(models)})


class _Ready(Preset):
    def __init__(self, agent: Any) -> None:
        self._agent = agent

    def agent(self, logger: Any = None, train_steps: float = 0) -> Any:
        return self._agent

    def test_agent(self) -> Any:
        if not can_be_evaluated(self._agent):
            raise InputError("to be evaluated, this agent needs a for_evaluation() that gives one that never learns")
        return self._agent.for_evaluation()


def can_be_evaluated(agent: Any) -> bool:
    while isinstance(agent, Body):
        agent = agent.agent
    return getattr(type(agent), "for_evaluation", Agent.for_evaluation) is not Agent.for_evaluation


def is_own(agent: Any) -> bool:
    return issubclass(agent, Preset) if isinstance(agent, type) else hasattr(agent, "act")
