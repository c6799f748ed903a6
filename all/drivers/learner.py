"""What both drivers share: parts, acting, counting, and running an update."""

import copy
import inspect
import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from gymnasium import Space
from torch import Tensor, nn

from all.approximation import Approximation, FeatureNetwork, Identity
from all.approximation.capture import Captured, Compiler, has_undeclared_code
from all.core import Agent, InputError, Settings, State, StateArray, setting
from all.core.errors import Diverged
from all.core.ranks import Ranks
from all.core.saving import find
from all.core.sealing import is_sealed
from all.core.tree import Tree, tree_map
from all.drivers.components import Components
from all.drivers.core_states import CoreStates
from all.drivers.diagnosis import WATCHED_UPDATES, FirstUpdates, diagnose
from all.drivers.evaluator import Evaluator
from all.drivers.extension import Extension, Extensions, Metrics, metrics_of
from all.drivers.info import InfoFields
from all.drivers.rewards import RewardScaler
from all.drivers.transfer import Transfer
from all.logging import Logger
from all.memory.batch import Batch, network_inputs
from all.nn.past import RememberingEncoder, states_of
from all.optim.schedules import overwrite
from all.parts import Kit
from all.policies.held import NOISE, HeldNoise
from all.policies.layout import ActionLayout

CUT = "__cut__"  # marks a row that only ends its episodes: the agent has seen it, and its actions were never taken
MOST_CAPTURED = 16  # functions


class _ConnectsParts(ABCMeta):
    """Connects an agent after its whole constructor has run, so that a subclass may add parts at any point of it."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        agent = super().__call__(*arguments, **options)
        agent._connect()
        return agent


class Learner(Agent, metaclass=_ConnectsParts):
    """An agent made of parts, which are its attributes. It builds them from a `kit`, or is given them by keyword.

    `uses` lists the groups of settings, beyond its driver's, that its `build` reads. `info_keys` names what it wants
    of the environment's `info`. Given its parts, it needs the `action_space` to take any random action.

    Set `capturable` if `update` and `decide` have fixed shapes, no `.item()` and no Python branch on a tensor, and read
    no Python state that changes. With `compile`, each then runs as one graph.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Agent"""

        discount_factor: float | None = setting(
            0.99, "discount factor γ; auto comes from the episodes' length", at_least=0, at_most=1
        )
        adapt_discount: bool | None = setting(None, "let γ follow the episodes; auto does so where γ is auto")
        reward_scaler: Literal["none", "clip", "min-max", "standard", "rms", "return", "adaptive"] = setting(
            "none",
            "how rewards are scaled for learning; return divides by the std of discounted returns, and clips; "
            "adaptive does not clip, and keeps returns within ±5",
        )
        reward_scale: float = setting(1.0, "factor on rewards, after --reward-scaler", above=0)
        held_noise: float = setting(
            0.0,
            "share of the time in which exploration noise is held for several steps; "
            "policy gradients hold half the variance of continuous actions, and no discrete choice",
            at_least=0,
            at_most=1,
        )
        eval_exploration: float = setting(0.0, "probability of a random action in evaluation", at_least=0, at_most=1)

        def updates_in(self, steps: int, n_envs: int) -> float:
            raise NotImplementedError

    capturable: ClassVar[bool] = False
    presets: ClassVar[str | None] = None  # the registered agent whose settings and numbers a user's agent borrows
    uses: ClassVar[tuple[type[Settings], ...]] = ()
    info_keys: ClassVar[Collection[str]] = ()
    optional_info: Mapping[str, Any] = {}  # the same, with values, for fields that need never come
    saved: ClassVar[tuple[str, ...]] = ("steps", "updates", "offline_updates", "metrics", "_changed_settings")
    unsaved: ClassVar[tuple[str, ...]] = (
        "action_layout",
        "acts_by_sampling",
        "_captured",
        "_tensors",
        "_is_transformed",
    )
    unsaved += ("_revisers", "_stand_ins", "_observers", "_leaders", "_after_updates", "_first_updates")

    policy: Any
    memory: Any
    features: FeatureNetwork
    held_noise: HeldNoise | None = None  # on the class, so that a run without it saves nothing under its name
    _saved_worth: float | None = None
    acts_by_sampling = False  # in evaluation and once loaded

    def __init__(
        self,
        config: Any = None,
        *,
        kit: Kit | None = None,
        compile: bool = False,
        action_space: Space | None = None,
        extensions: Iterable[Extension] = (),
        **parts: Any,
    ) -> None:
        self.config: Any = config or self.Config()
        self._changed_settings: dict[str, float] = {}  # the settings that change during the run
        self.features = Identity()
        if kit:
            self.build(kit)
            self._complete(kit)
            action_space = kit.action_space
        vars(self).update(parts)
        self.steps = self.updates = self.offline_updates = 0
        self.metrics: dict[str, float] = {}  # from the latest update
        self.action_layout = ActionLayout(action_space) if action_space is not None else None
        if self.config.held_noise and self.action_layout:
            self.held_noise = HeldNoise(self.action_layout, self.config.held_noise)
        self.reward_scaler = RewardScaler(self.config.reward_scaler, self.config.reward_scale, self.discount_factor)
        trained = (each.device for each in find(self, Approximation) if each.trained)
        self.device = next(trained, torch.device("cpu"))
        self._transfer, self._compiler = Transfer(self.device), Compiler(compile)
        self._captured: dict[Callable[..., Any], Captured] = {}
        self._tensors: dict[str, Tensor] = {}  # the settings that change, as updates read them
        self.extensions = Extensions(self, extensions)
        for build in self.extensions.at("build"):
            build(kit)
        owners: list[Any] = [*self.extensions, self]
        self._info = InfoFields((each.info_keys for each in owners), (each.optional_info for each in owners))

    def __init_subclass__(cls) -> None:
        for name in ("n_steps", "discount_factor"):
            if isinstance(vars(cls).get(name), (int, float)):
                raise InputError(f"{cls.__name__}.{name} is a setting, so declare it in the agent's Config")
        if has_undeclared_code(cls):
            cls.capturable = False

    @staticmethod
    def check(kit: Kit) -> None:
        """Raise `InputError` for settings that this agent cannot work with. It runs before anything is built."""

    def build(self, kit: Kit) -> None:
        """Assign the agent's parts. This one builds those of the agent that `presets` names."""
        if kit.parent:
            kit.parent.build(self, kit)

    @abstractmethod
    def update(self, batch: Batch) -> Metrics:
        """One gradient step, through `optimize`. Gives scalars to log and, for prioritized replay, `priorities`."""

    def decide(self, states: StateArray) -> dict[str, Tree]:
        """The `actions` to take while learning, and anything else that should come back in a batch."""
        return {"actions": self.policy.sample(self.features.explore(states))}

    def exploit(self, states: StateArray) -> Tree:
        """The actions to take in evaluation."""
        return self.policy.best(self.features.eval(states))

    def sample_actions(self, states: StateArray) -> Tree:
        """Those of `decide` alone, for a policy that is delivered sampling."""
        return self.decide(states)["actions"]

    def act(self, state: State) -> Tree:
        if not isinstance(state, StateArray):
            return tree_map(lambda leaf: leaf[0], self.act(State.array([state])))
        states = state if state.done.is_cpu else state.to("cpu")
        if CUT in states:
            return self._cut(states)
        for revise in self._revisers:
            states = revise(states)
        for stand_in in self._stand_ins:
            if (actions := stand_in(states)) is not None:
                self._count(states, has_rewards=False)
                return actions
        return self._act(states)

    def for_evaluation(self) -> Evaluator:
        return Evaluator(self, self._info)

    @property
    def discount_factor(self) -> float:
        """γ. Set it at any time: returns are worked out when they are learned from."""
        return self.config.discount_factor

    @discount_factor.setter
    def discount_factor(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise InputError(f"discount_factor must be from 0 to 1, not {value}")
        self._change("discount_factor", float(value))

    @property
    def logged_info_keys(self) -> Collection[str]:
        """What it and its extensions want of a dataset. Those with a value may be absent."""
        return self._info.defaults | dict.fromkeys(self._info.required)

    @property
    def unseen_info_keys(self) -> set[str]:
        """Those of its own and its extensions' `info_keys` that have yet to come."""
        return self._info.unseen

    @property
    def reward_worth(self) -> float | None:
        """What 1 of the critics' values is in the environment's units, if that can be said."""
        scaler = self.reward_scaler
        worth = None if scaler.needs_statistics and not scaler.count else scaler.worth
        return self._saved_worth or (worth and worth * math.prod(each.reward_worth for each in self.extensions))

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
        self._components.restart_targets()

    def share_with(self, ranks: Ranks) -> None:
        """From here on, gradients, scalers' statistics and the count of steps are those of all `ranks`."""
        self._components.share_with(ranks)

    def of_every_rank(self, *columns: Tensor) -> tuple[Tensor, ...]:
        """Flat columns of one length. Under `torchrun`, they are joined with the other ranks' own."""
        return self._components.of_every_rank(*columns)

    def learn_with(self, update: Callable[[Batch], Any], batch: Batch) -> Metrics:
        """Run a function such as `update` on the device, compiled if it can be. What it gives is checked and logged."""
        if not is_sealed() and self._components.is_outdated:
            self._find_components()
        captured = self._captured.get(update) or self._capture(
            update, _detached_metrics, self._components.approximations
        )
        metrics = captured(self._transfer.up(batch.fields))
        self._record(metrics, batch)
        return metrics

    def act_with(self, choose: Callable[[StateArray], Tree], states: StateArray) -> Tree:
        """Run a function such as `exploit` on the device, compiled if it can be. It advances no core."""
        captured = self._captured.get(choose) or self._capture(choose, _chosen, ())
        inputs = self._transfer.up(network_inputs(states) | self._info.read(states))
        return self._transfer.down(captured(inputs))

    def fit_scalers(self, observations: Tree) -> None:
        """Show a batch of observations to the networks' scalers."""
        self._components.fit_scalers(observations)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state["changed_settings"].items():  # first, since a change clears what was drawn ahead
            self._change(name, value)
        super().load_state_dict(state)

    def log(self, logger: Logger) -> None:
        for log in self.extensions.at("log"):
            log(logger)
        for name, value in self.metrics.items():
            if name.endswith("loss"):
                logger.add_loss(name.removesuffix("_loss"), value)
            else:
                logger.add_info(name, value)
        for schedule in self._components.schedules:
            logger.add_schedule(schedule.name, schedule.value)

    @abstractmethod
    def _act(self, states: StateArray) -> Tree:
        """States and actions are on the CPU here; only networks' inputs go to the device."""

    @abstractmethod
    def _complete(self, kit: Kit) -> None:
        """Add the parts that the driver needs, and `build` left out."""

    def _observe(self, states: StateArray) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The fields of `info` that networks get, and all those that are stored with the row."""
        stored = info = self._info.read(states)
        for key, column in info.items():
            states = states.update(key, column)
        for observe in self._observers:
            if columns := observe(states):
                stored = stored | columns
        return info, stored

    def _lead(self, states: StateArray) -> Tree:
        for lead in self._leaders:
            if (actions := lead(states)) is not None:
                return actions
        return None

    def _after_update(self, batch: Batch) -> None:
        for after_update in self._after_updates:
            self._record(after_update(batch) or {}, batch)

    def _cut(self, states: StateArray) -> Tree:
        """Every part that follows episodes has a `cut`."""
        actions = self._decide(states, self._info.read(states) | self._draw_noise(states))["actions"]
        for part in (*vars(self).values(), *self.extensions):
            if callable(getattr(type(part), "cut", None)):
                part.cut()
        return actions

    def _connect(self) -> None:
        for name, part in vars(self).items():
            if isinstance(part, Approximation) and getattr(part.scheduler, "name", None) == "lr":
                part.name, part.scheduler.name = name, f"{name}_lr"
        self._require_annotated_parts()
        self._components = Components(self, self.device)
        if not self.capturable:
            self._compiler.give_up(f"{type(self).__name__} has code of its own, and does not set capturable = True")
        remembering = find(
            nn.ModuleList([self.networks(), *(each.model for each in self._components.approximations)]),
            RememberingEncoder,
        )
        self.core_states = CoreStates(remembering) if remembering else None
        self._revisers, self._stand_ins, self._observers, self._leaders, self._after_updates = (
            [*self.extensions.at(moment)] for moment in ("revise", "stand_in", "observe", "lead", "after_update")
        )
        self._is_transformed = any([*self.extensions.at("transform"), *self.extensions.at("transform_scaled")])
        self._first_updates = FirstUpdates()
        self._follow_config()
        self._captured_decide = Captured(partial(self._with_tensors, self._decide_from_inputs), self._compiler)

    def _find_components(self) -> None:
        before, self._components = self._components, Components(self, self.device)
        if before.ranks:
            self._components.share_with(before.ranks)
        if before.approximations != self._components.approximations:
            self._captured.clear()
        self._move_schedules()

    def _capture(self, function: Callable[..., Any], call: Any, approximations: Sequence[Approximation]) -> Captured:
        if len(self._captured) >= MOST_CAPTURED:
            self._compiler.give_up("it is given a new function, such as a partial, again and again; pass a method")
            self._captured.clear()
        whole = partial(self._with_tensors, partial(call, function))
        return self._captured.setdefault(function, Captured(whole, self._compiler, approximations))

    def _draw_noise(self, states: StateArray) -> dict[str, Tensor]:
        return {NOISE: self.held_noise.draw(states.done)} if self.held_noise else {}

    def _decide(self, states: StateArray, fields: dict[str, Tensor]) -> dict[str, Tree]:
        """With a core, `core_states.advance` must follow, once the actions are final."""
        inputs = self._transfer.up(network_inputs(states) | fields)
        if self.core_states:
            inputs["hidden"] = self._transfer.up(self.core_states.before(inputs["observation"]))
            choice, self.core_states.after = self._captured_decide(inputs)
        else:
            choice = self._captured_decide(inputs)
        return self._transfer.down(choice)

    @torch.no_grad()
    def _decide_from_inputs(self, inputs: dict[str, Tree]) -> Tree:
        # Critics' cores advance too, so that their states can be stored for learning.
        return (
            self.core_states.read(self.decide, inputs, every_core=True)
            if self.core_states
            else self.decide(states_of(inputs))
        )

    def _count(self, states: StateArray, has_rewards: bool = True) -> None:
        """An action on an episode's last row is ignored, so it is no step."""
        rewards, flags, masks = self._components.of_every_rank(states.reward, states.done, states.mask)
        done = flags.tolist()
        if has_rewards and self.reward_scaler.needs_statistics:
            self.reward_scaler.observe(rewards.tolist(), done, masks.tolist())
        self.steps += done.count(False)
        self._move_schedules()

    def _move_schedules(self) -> None:
        self._components.move_schedules(self.offline_updates + self.steps)

    def _change(self, name: str, value: float) -> None:
        if self._changed_settings.get(name) != value:
            if not self._changed_settings:
                self.config = copy.copy(self.config)  # changed in place, since a new one would be recorded anew
            self._changed_settings[name] = vars(self.config)[name] = value
            if "_components" in vars(self):
                self._follow_config()

    def _follow_config(self) -> None:
        self.reward_scaler.discount_factor = self.discount_factor
        for name, value in self._changed_settings.items():
            if name not in self._tensors:
                self._tensors[name] = torch.tensor(value, device=self.device)
                self._captured.clear()  # they hold it as a constant
            overwrite(self._tensors[name], value)

    def _with_tensors(self, function: Callable[[Tree], Tree], inputs: Tree) -> Tree:
        """Inside, the settings that change are tensors, since a graph would freeze a number."""
        if not self._tensors:
            return function(inputs)
        config, self.config = self.config, copy.copy(self.config)
        vars(self.config).update(self._tensors)
        try:
            return function(inputs)
        finally:
            vars(config).update(self._changed_settings)
            self.config = config

    def _record(self, metrics: Metrics, batch: Batch) -> None:
        if self.updates == 1:
            self._info.require_seen()
        if self.updates in (1, WATCHED_UPDATES):
            self._first_updates.note(self.updates, self.networks(), self._components.approximations)
        for name, value in metrics.items():
            if name != "priorities":
                one: Any = value.float().mean() if isinstance(value, Tensor) and value.ndim else value
                number = float(one.tolist() if hasattr(one, "tolist") else one)  # much quicker than `item`
                if not math.isfinite(number):
                    cause = diagnose(batch, self._components.approximations, self.metrics.get(name, 0.0))
                    raise Diverged(f"{name} is not finite ({number}) at step {self.steps}: {cause}")
                self.metrics[name] = number

    def _require_annotated_parts(self) -> None:
        names = {name for owner in type(self).__mro__ for name in inspect.get_annotations(owner)}
        missing = sorted(name for name in names if not hasattr(self, name))
        if missing:
            raise InputError(f"{type(self).__name__} needs the parts {', '.join(missing)}")


@torch.no_grad()
def _chosen(choose: Callable[[StateArray], Tree], inputs: dict[str, Tree]) -> Tree:
    return choose(states_of(inputs))


def _detached_metrics(update: Callable[[Batch], Any], fields: dict[str, Tree]) -> Metrics:
    metrics = metrics_of(update, Batch(fields))
    return {name: torch.as_tensor(value).detach() for name, value in metrics.items()}
