"""The agents that can be named. Their defaults are in their `Config`s; a variant's name stands for some settings."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from all import agents
from all.agents import ReplayAgent, RolloutAgent, offline
from all.core import InputError, Settings
from all.core.errors import choose
from all.core.spaces import leaf_spaces
from all.drivers.learner import Learner
from all.environments.settings import STATE
from all.extensions import Durations
from all.extensions.selection import ONLINE_SETTINGS, ExtensionSettings
from all.parts import CriticSettings, ReplaySettings, RolloutSettings
from all.parts.cores import CoreSettings
from all.parts.networks import NetworkSettings
from all.parts.optimizers import OptimizerSettings

ACTION_KINDS = ("discrete", "continuous", "hybrid", "multi-discrete")
Forms = Mapping[str, type[Learner]]


@dataclass(frozen=True)
class Recipe:
    """An agent class for each kind of action space, and for a user's class, its `parents`: what it is a variant of.

    `sections` are the sections of a preset table that apply, the most general first. `numbers` make a variant.
    """

    summary: str
    forms: Forms
    sections: tuple[str, ...]
    numbers: Mapping[str, Any] = field(default_factory=dict)
    parents: Forms = field(default_factory=dict)

    @property
    def offline(self) -> bool:
        """Whether it starts from a dataset, or from saved weights."""
        return "offline" in self.sections

    def uses(self, kind: str | None = None) -> list[type[Settings]]:
        """The groups of settings that its parts read, for one kind of action or for any."""
        own = (CriticSettings, ReplaySettings) if "replay" in self.sections else (RolloutSettings,)
        forms = [each[key] for each in (self.parents, self.forms) for key in each if kind in (None, key)]
        groups = [NetworkSettings, CoreSettings, OptimizerSettings, *(group for form in forms for group in form.uses)]
        return list(
            dict.fromkeys(
                [*groups, *own, ExtensionSettings, Durations.Config, *([] if self.offline else ONLINE_SETTINGS)]
            )
        )

    def form_for(self, space: Space, name: str) -> type[Learner]:
        kind = action_kind(space)
        if kind not in self.forms and kind in self.parents:
            raise InputError(f"for {kind} actions, {name} must be a subclass of {self.parents[kind].__name__}")
        if kind not in self.forms:
            able = [
                other for other, recipe in RECIPES.items() if kind in recipe.forms and recipe.offline == self.offline
            ]
            able.sort(key=lambda other: other not in ("dqn", "ppo", "sac"))
            raise InputError(f"{name} cannot act in the {kind} action space {space}; {', '.join(able[:3])} can")
        return self.forms[kind]


def action_kind(space: Space) -> str:
    if isinstance(space, (Discrete, Box)):
        return "discrete" if isinstance(space, Discrete) else "continuous"
    return "hybrid" if any(isinstance(leaf, Box) for leaf in leaf_spaces(space)) else "multi-discrete"


def recipe_for(agent: Any, action_space: Space | None = None) -> Recipe:
    """For a registered name, or for a user's class, whose parent is the agent that it subclasses, or its `presets`."""
    if isinstance(agent, str):
        return RECIPES[choose("agent", agent, RECIPES)]
    if not (isinstance(agent, type) and issubclass(agent, (ReplayAgent, RolloutAgent))):
        raise InputError(
            f"an agent must be a name, a preset, or a subclass of ReplayAgent or RolloutAgent, not {agent!r:.60}"
        )
    driver = ReplayAgent if issubclass(agent, ReplayAgent) else RolloutAgent
    inherited = [name for name, each in RECIPES.items() if issubclass(agent, tuple(each.forms.values()))]
    usual = "ppo" if driver is RolloutAgent else "dqn"
    if usual == "dqn" and agent.build is not Learner.build and not isinstance(action_space, Discrete | None):
        usual = "sac"
    name = agent.presets or min(inherited, key=lambda name: len(RECIPES[name].numbers), default=usual)
    parent = recipe_for(name)
    if not all(issubclass(form, driver) for form in parent.forms.values()):
        raise InputError(f"{agent.__name__} is a {driver.__name__}, so it cannot borrow the presets of {name}")
    if not issubclass(agent.Config, driver.Config) or "__dataclass_fields__" not in vars(agent.Config):
        raise InputError(
            f"{agent.__name__}.Config must be a @dataclass(frozen=True) subclass of {driver.__name__}.Config"
        )
    kinds = [kind for kind, form in parent.forms.items() if issubclass(agent, form)] or [*parent.forms]
    forms: Forms = dict.fromkeys(kinds, agent)
    if _only_declares(agent, next(iter(parent.forms.values()))):  # that form has the name, so it stands for the others
        forms = {kind: forms.get(kind) or _with_config_of(agent, form) for kind, form in parent.forms.items()}
    return replace(parent, summary=agent.__name__, forms=forms, parents=parent.forms)


def own_declarations(config: type[Settings]) -> dict[str, Any]:
    """What a subclass's `Config` says beyond its named parent's, with or without annotations."""
    named = {owner for recipe in RECIPES.values() for form in recipe.forms.values() for owner in form.Config.__mro__}
    owners = [owner for owner in reversed(config.__mro__) if owner not in named]
    return {name: value for owner in owners for name, value in vars(owner).items() if not name.startswith("__")}


def _only_declares(agent: type[Learner], parent: type[Learner]) -> bool:
    """Whether `agent` is `parent`, but for any `Config`. Code is written for one kind of action."""
    added = [name for owner in {*agent.__mro__} - {*parent.__mro__} for name in vars(owner)]
    names = {name for name in added if not name.startswith(("__", "_abc_")) or name == "__init__"}
    return issubclass(agent, parent) and names <= {"Config", "capturable", "presets"}


@functools.cache
def _with_config_of(agent: type[Learner], form: type[Learner]) -> type[Learner]:
    own, types = own_declarations(agent.Config), agent.Config.types()
    fields = {**own, "__annotations__": {name: types[name] for name in own if name in types}}
    config: type = dataclass(frozen=True)(type("Config", (form.Config,), fields))
    return type(agent.__name__, (form,), {"Config": config, "__module__": __name__})


def _recipe(summary: str, agent: Any, kinds: str, sections: str, **numbers: Any) -> Recipe:
    """`agent` is one class for all `kinds`, or a class for each."""
    names = ACTION_KINDS if kinds == "any" else kinds.split()
    classes = agent if isinstance(agent, tuple) else (agent,) * len(names)
    usual = () if "offline" in sections else ("online",)
    return Recipe(summary, dict(zip(names, classes, strict=True)), (*usual, *sections.split()), numbers)


def _logged(name: str, summary: str, agent: Any, kinds: str = "continuous") -> dict[str, Recipe]:
    return {name: _recipe(summary, agent, kinds, f"replay offline {name}")}


def _deep_q(name: str, summary: str, **numbers: Any) -> dict[str, Recipe]:
    return {name: _recipe(f"DQN with {summary}", agents.DQN, "discrete", f"replay dqn {name}", **numbers)}


_FEW_QUANTILES = {"n_quantiles": 8, "hidden": (64, 64), "minibatch_size": 64}
_RAINBOW = {"q_head": "categorical", "noisy": True, "dueling": True, "prioritized": True}
_RAINBOW |= {"noisy_sigma": 0.2, "final_exploration": 0.0}  # ε still starts at 1: the noise alone explores too little
_VQN = {"n_steps": 1, "epochs": 1, "minibatches": 1, "hidden": (64, 64)}
_MAPPO = {"central_critic": True, "critic_only": (STATE,)}  # arXiv 2103.01955
_SOFT, _BOTH = (agents.SAC, agents.DiscreteSAC, agents.HybridSAC), "continuous discrete"

RECIPES: dict[str, Recipe] = {
    "a2c": _recipe("advantage actor-critic", agents.A2C, "any", "actor-critic a2c"),
    "bbf": _recipe("sample-efficient DQN with resets and self-prediction", agents.BBF, "discrete", "replay bbf"),
    **_deep_q("c51", "a categorical head", q_head="categorical"),
    "ddpg": _recipe("deep deterministic policy gradient", agents.DDPG, "continuous", "replay deterministic ddpg"),
    "ddqn": _recipe("double DQN", agents.DDQN, "discrete", "replay dqn ddqn"),
    "dqn": _recipe("deep Q-learning", agents.DQN, "discrete", "replay dqn"),
    **_deep_q("fqf", "learned quantile fractions", q_head="fqf", **_FEW_QUANTILES),
    **_deep_q("iqn", "implicit quantiles", q_head="iqn", **_FEW_QUANTILES),
    "mappo": _recipe(
        "PPO with a central critic, for parallel games", agents.PPO, "any", "actor-critic ppo mappo", **_MAPPO
    ),
    "ppo": _recipe("proximal policy optimization", agents.PPO, "any", "actor-critic ppo"),
    "pqn": _recipe("parallel Q(λ) with layer norm, and no replay", agents.PQN, "discrete", "online-q pqn"),
    **_deep_q("qrdqn", "quantile regression", q_head="qr"),
    "rainbow": _recipe(
        "noisy, dueling, double, prioritized, n-step, categorical DQN",
        agents.DDQN,
        "discrete",
        "replay dqn ddqn rainbow",
        **_RAINBOW,
    ),
    "sac": _recipe("soft actor-critic", _SOFT, f"{_BOTH} hybrid", "replay sac"),
    "td3": _recipe("twin delayed DDPG", agents.TD3, "continuous", "replay deterministic td3"),
    "tqc": _recipe("truncated quantile critics", agents.TQC, "continuous", "replay sac tqc"),
    "vac": _recipe("one-step actor-critic", agents.A2C, "any", "actor-critic vac", n_steps=1, steps=100_000),
    "vpg": _recipe("REINFORCE with a baseline", agents.VPG, "any", "actor-critic vpg"),
    "vqn": _recipe("one-step Q-learning", agents.PQN, "discrete", "online-q vqn", **_VQN),
    "vsarsa": _recipe("one-step Sarsa", agents.VSarsa, "discrete", "online-q vsarsa"),
    "xqc": _recipe(
        "sample-efficient SAC with normalized, categorical critics",
        (agents.XQC, agents.HybridXQC),
        "continuous hybrid",
        "replay xqc",
    ),
    **_logged("awac", "advantage-weighted actor-critic", offline.AWAC),
    **_logged("bc", "behaviour cloning", offline.BC, "any"),
    **_logged("bcq", "batch-constrained Q-learning", (offline.BCQ, offline.DiscreteBCQ), _BOTH),
    **_logged("bear", "soft actor-critic within the data's support", offline.BEAR),
    **_logged("cql", "conservative Q-learning", (offline.CQL, offline.DiscreteCQL), _BOTH),
    **_logged("crr", "critic-regularized regression", offline.CRR),
    **_logged("iql", "implicit Q-learning", offline.IQL),
    **_logged("plas", "a policy in a VAE's latent action space", offline.PLAS),
    **_logged("rebrac", "TD3 with layer norm, and cloning in both losses", offline.ReBRAC),
    **_logged("td3bc", "TD3 with behaviour cloning", offline.TD3BC),
}
