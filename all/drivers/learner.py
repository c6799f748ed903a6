"""What both drivers share: parts, acting, counting, and running an update."""

import inspect
import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar, Literal

import torch
from gymnasium import Space
from torch import Tensor, nn

from all.approximation import Approximation, FeatureNetwork, Identity
from all.approximation.capture import Captured, Compiler
from all.core import Agent, InputError, RunError, Settings, State, StateArray, setting
from all.core.ranks import Ranks
from all.core.saving import find
from all.core.tree import Tree, tree_map
from all.drivers.curiosity import Curiosity
from all.drivers.diagnosis import diagnose
from all.drivers.evaluator import Evaluator
from all.drivers.horizon import Horizon
from all.drivers.info import InfoFields
from all.drivers.limits import Limit
from all.drivers.recall import Recall
from all.drivers.rewards import RewardScaler
from all.drivers.teaching import BATCH_SIZE, FIRST_UPDATES, Teaching
from all.drivers.transfer import Transfer
from all.drivers.upkeep import Upkeep
from all.logging import Logger
from all.memory.batch import Batch, network_inputs
from all.nn.cores import CellCore
from all.nn.past import RememberingEncoder, states_of
from all.optim.optimizers import TraceableOptimizer
from all.parts import Kit
from all.parts.guidance import GuidanceSettings
from all.policies.held import NOISE, HeldNoise
from all.policies.layout import ActionLayout

Metrics = dict[str, Tensor]
CUT = "__cut__"  # marks a row that only ends its episodes: the agent has seen it, and its actions were never taken


class _ConnectsParts(ABCMeta):
    """Connects an agent after its whole constructor has run, so that a subclass may add parts at any point of it."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        agent = super().__call__(*arguments, **options)
        agent._connect()
        return agent


class Learner(Agent, metaclass=_ConnectsParts):
    """An agent made of parts, which are its attributes. It builds them from a `kit`, or is given them by keyword.

    `uses` lists the groups of settings, beyond its driver's, that its `build` reads. `info_keys` names what it wants
    of the environment's `info`.

    Set `capturable` if `update` and `decide` have fixed shapes, no `.item()` and no Python branch on a tensor, and read
    no Python state that changes. With `compile`, each then runs as one graph.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Agent"""

        discount_factor: float = setting(0.99, "discount factor γ", at_least=0, at_most=1)
        adapt_discount: bool = setting(False, "let γ follow the episodes' length, unless --discount-factor is given")
        reward_scaler: Literal["none", "clip", "min-max", "standard", "rms", "return", "adaptive"] = setting(
            "none",
            "how rewards are scaled for learning; return divides by the std of discounted returns, and clips; "
            "adaptive does not clip, and keeps returns within ±5",
        )
        reward_scale: float = setting(1.0, "factor on rewards, after --reward-scaler", above=0)
        held_noise: float = setting(
            0.0, "share of the time in which exploration noise is held for several steps", at_least=0, at_most=1
        )
        eval_exploration: float = setting(0.0, "probability of a random action in evaluation", at_least=0, at_most=1)

        def updates_in(self, steps: int, n_envs: int) -> float:
            raise NotImplementedError

    capturable: ClassVar[bool] = False
    presets: ClassVar[str | None] = None  # the registered agent whose settings and numbers a user's agent borrows
    uses: ClassVar[tuple[type[Settings], ...]] = ()
    info_keys: ClassVar[Collection[str]] = ()
    saved: ClassVar[tuple[str, ...]] = ("steps", "updates", "offline_updates", "metrics")
    unsaved: ClassVar[tuple[str, ...]] = ("action_layout", "acts_by_sampling")

    policy: Any
    memory: Any
    features: FeatureNetwork
    # On the class, so that a run without them saves nothing under their names.
    horizon: Horizon | None = None
    held_noise: HeldNoise | None = None
    novelty: Curiosity | None = None
    teaching: Teaching | None = None
    limits: Mapping[str, Limit] = MappingProxyType({})
    _saved_worth: float | None = None
    acts_by_sampling = False  # in evaluation and once loaded

    def __init__(
        self,
        config: Any = None,
        *,
        kit: Kit | None = None,
        compile: bool = False,
        action_space: Space | None = None,
        **parts: Any,
    ) -> None:
        self.config: Any = config or self.Config()
        self.features = Identity()
        if kit:
            self.build(kit)
            self._complete(kit)
            action_space = kit.action_space
        vars(self).update(parts)
        if kit:
            self._guide(kit)
        self._info = InfoFields(self.info_keys, self.limits)
        self.steps = self.updates = self.offline_updates = 0
        self.metrics: dict[str, float] = {}  # from the latest update
        self.action_layout = ActionLayout(action_space) if action_space is not None else None
        if self.config.held_noise and self.action_layout:
            self.held_noise = HeldNoise(self.action_layout, self.config.held_noise)
        if self.config.adapt_discount:
            self.horizon = Horizon(self.config.discount_factor, bool(kit and kit.settings[GuidanceSettings].hindsight))
        self.reward_scaler = RewardScaler(
            self.config.reward_scaler, self.config.reward_scale, self.config.discount_factor
        )
        trained = (each.device for each in find(self, Approximation) if each.trained)
        self.device = next(trained, torch.device("cpu"))
        self._transfer, self._compiler = Transfer(self.device), Compiler(compile)

    def __init_subclass__(cls) -> None:
        # Capture freezes Python state without a word, so new code must ask for it itself.
        if "capturable" not in vars(cls) and vars(cls).keys() & {"update", "decide", "phases"}:
            cls.capturable = False

    @staticmethod
    def check(kit: Kit) -> None:
        """Raise `InputError` for settings that this agent cannot work with. It runs before anything is built."""

    def build(self, kit: Kit) -> None:
        """Assign the agent's parts. This one builds those of the agent that `presets` names."""
        if kit.lender:
            kit.lender.build(self, kit)

    @abstractmethod
    def update(self, batch: Batch) -> Metrics:
        """One gradient step, through `optimize`. Gives scalars to log and, for prioritized replay, `priorities`."""

    def decide(self, states: StateArray) -> dict[str, Tree]:
        """The `actions` to take while learning, and anything else that should come back in a batch."""
        return {"actions": self.policy.sample(self.features.explore(states))}

    def exploit(self, states: StateArray) -> Tree:
        """The actions to take in evaluation."""
        return self.policy.best(self.features.eval(states))

    def act(self, state: State) -> Tree:
        if not isinstance(state, StateArray):
            return tree_map(lambda leaf: leaf[0], self.act(State.array([state])))
        states = state if state.done.is_cpu else state.to("cpu")
        return self._cut(states) if CUT in states else self._act(states)

    def for_evaluation(self) -> Evaluator:
        return Evaluator(self, self._info)

    @property
    def reward_worth(self) -> float | None:
        """What 1 of the critics' values is in the environment's units, if that can be said."""
        scaler = self.reward_scaler
        worth = None if scaler.needs_statistics and not scaler.count else scaler.worth
        return self._saved_worth or (worth and worth * (1 + sum(each.multiplier for each in self.limits.values())))

    def take_facts(self, worth: float | None, sampled: bool) -> None:
        """A loaded policy has no history of rewards."""
        self._saved_worth, self.acts_by_sampling = worth, sampled

    def networks(self) -> nn.ModuleDict:
        """The online networks, with their scalers, under their parts' names: all that acting needs."""
        parts = {name: part.model if isinstance(part, Approximation) else part for name, part in vars(self).items()}
        return nn.ModuleDict({name: part for name, part in parts.items() if isinstance(part, nn.Module)})

    def adopt(self, weights: dict[str, Tensor]) -> None:
        """Load those of `networks` that are given, and start their targets from them."""
        self.networks().load_state_dict(weights, strict=False)
        self._upkeep.restart_targets()

    def share_with(self, ranks: Ranks) -> None:
        """From here on, gradients, scalers' statistics and the count of steps are those of all `ranks`."""
        self._upkeep.share_with(ranks)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._follow_horizon()

    def log(self, logger: Logger) -> None:
        if self.horizon:
            logger.add_schedule("discount_factor", self.horizon.discount_factor)
        for key, limit in self.limits.items():
            logger.add_info(f"multiplier/{key}", limit.multiplier)
        for name, value in self.metrics.items():
            if name.endswith("loss"):
                logger.add_loss(name.removesuffix("_loss"), value)
            else:
                logger.add_info(name, value)
        for schedule in self._upkeep.schedules:
            logger.add_schedule(schedule.name, schedule.value)

    @abstractmethod
    def _act(self, states: StateArray) -> Tree:
        """States and actions are on the CPU here; only networks' inputs go to the device."""

    @abstractmethod
    def _complete(self, kit: Kit) -> None:
        """Add the parts that the driver needs, and `build` left out."""

    def _guide(self, kit: Kit) -> None:
        own = kit.settings[GuidanceSettings]
        if own.curiosity:
            self.novelty = Curiosity(kit, own.curiosity)
        if own.teacher:
            self.teaching = Teaching(kit, own.teacher)
        if own.cost:
            terms = kit.task.schedule_steps, self.config.discount_factor
            self.limits = {key: Limit(limit, *terms) for key, limit in zip(own.cost, own.cost_limit, strict=True)}

    def _teachers_actions(self, states: StateArray) -> Tree:
        """While a teacher leads. When it stops, the policy clones it."""
        teaching = self.teaching
        actions = teaching.watch(states, self.steps) if teaching else None
        if teaching and actions is None and not teaching.has_cloned:
            teaching.has_cloned = True
            for _ in range(FIRST_UPDATES):
                self._imitate(teaching)
        return actions

    def _imitate(self, teaching: Teaching) -> None:
        if teaching.influence.value and len(teaching.lessons):
            self._run(self._imitation, teaching.lessons.sample(BATCH_SIZE))

    def _cut(self, states: StateArray) -> Tree:
        actions = self._decide(states, self._info.read(states))["actions"]
        self.memory.cut()
        self.reward_scaler.returns = []
        for limit in self.limits.values():
            limit.cut()
        if self.teaching:
            self.teaching.lessons.cut()
        if self.recall:
            self.recall.advance(actions, states.done)
        return actions

    def _connect(self) -> None:
        for name, part in vars(self).items():
            if isinstance(part, Approximation) and getattr(part.scheduler, "name", None) == "lr":
                part.name, part.scheduler.name = name, f"{name}_lr"
        self._require_annotated_parts()
        self._upkeep = Upkeep(self, self.device)
        if not self.capturable:
            self._compiler.give_up(f"{type(self).__name__} does not declare itself capturable")
        for each in self._upkeep.approximations:
            if each.optimizer and not isinstance(each.optimizer, TraceableOptimizer):
                self._compiler.give_up(f"{type(each.optimizer).__name__} is not one of the optimizers in all.optim")
        remembering = find(
            nn.ModuleList([self.networks(), *(each.model for each in self._upkeep.approximations)]), RememberingEncoder
        )
        self.recall = Recall(remembering) if remembering else None
        if any(isinstance(layer, CellCore) for each in remembering for layer in each.modules()):
            self._compiler.later_kernels = ["cells"]
        if self.teaching:
            self._imitation = self._capture(partial(self.teaching.imitate, self))
        self._captured_decide = Captured(self._decide_from_inputs, self._compiler)

    def _decide(self, states: StateArray, info: dict[str, Tensor]) -> dict[str, Tree]:
        """With a core, `recall.advance` must follow, once the actions are final."""
        noise = {NOISE: self.held_noise.draw(states.done)} if self.held_noise else {}
        inputs = self._transfer.up(network_inputs(states) | info | noise)
        if self.recall:
            inputs["hidden"] = self._transfer.up(self.recall.before(inputs["observation"]))
            choice, self.recall.after = self._captured_decide(inputs)
        else:
            choice = self._captured_decide(inputs)
        return self._transfer.down(choice)

    @torch.no_grad()
    def _decide_from_inputs(self, inputs: dict[str, Tree]) -> Tree:
        # Critics' cores advance too, so that their states can be stored for learning.
        return self.recall.read(self.decide, inputs, every_core=True) if self.recall else self.decide(states_of(inputs))

    def _count(self, states: StateArray, info: dict[str, Tensor]) -> None:
        """An action on an episode's last row is ignored, so it is no step."""
        rewards, done, masks = map(Tensor.tolist, self._upkeep.of_every_rank(states.reward, states.done, states.mask))
        if self.reward_scaler.needs_statistics:
            self.reward_scaler.observe(rewards, done, masks)
        for key, limit in self.limits.items():
            limit.observe(self._upkeep.of_every_rank(info[key])[0].tolist(), done, masks, self.steps)
        if self.horizon:
            self.horizon.observe(rewards, done, masks)
            self._follow_horizon()
        self.steps += done.count(False)
        self._move_schedules()

    def _follow_horizon(self) -> None:
        if self.horizon and self.horizon.discount_factor != self.config.discount_factor:
            self._set_discount(self.horizon.discount_factor)

    def _set_discount(self, discount_factor: float) -> None:
        self.config = replace(self.config, discount_factor=discount_factor)
        for scaler in (self.reward_scaler, *(limit.scaler for limit in self.limits.values())):
            scaler.discount_factor = discount_factor

    def _move_schedules(self) -> None:
        self._upkeep.move_schedules(self.offline_updates + self.steps)

    def _capture(self, update: Callable[[Batch], Any]) -> Captured:
        def on_fields(fields: dict[str, Tree]) -> Metrics:
            metrics = update(Batch(fields))
            metrics = {"loss": metrics} if isinstance(metrics, Tensor) else metrics or {}
            return {name: torch.as_tensor(value).detach() for name, value in metrics.items()}

        return Captured(on_fields, self._compiler, self._upkeep.approximations)

    def _run(self, update: Captured, batch: Batch) -> Metrics:
        if self.updates == 1:
            self._info.require_seen()
        metrics = update(self._transfer.up(batch.fields))
        for name, value in metrics.items():
            if name != "priorities":
                number = (value.float().mean() if value.ndim else value).item()
                if not math.isfinite(number):
                    cause = diagnose(batch, self._upkeep.approximations, self.metrics.get(name, 0.0))
                    raise RunError(f"{name} is not finite ({number}) at step {self.steps}: {cause}")
                self.metrics[name] = number
        return metrics

    def _require_annotated_parts(self) -> None:
        names = {name for owner in type(self).__mro__ for name in inspect.get_annotations(owner)}
        missing = sorted(name for name in names if not hasattr(self, name))
        if missing:
            raise InputError(f"{type(self).__name__} needs the parts {', '.join(missing)}")
