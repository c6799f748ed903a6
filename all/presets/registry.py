"""The agents that can be named, and the hyperparameters that define each."""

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
from all.parts import CriticSettings, ReplaySettings, RolloutSettings
from all.parts.cores import CoreSettings
from all.parts.guidance import GuidanceSettings
from all.parts.networks import NetworkSettings
from all.parts.optimizers import OptimizerSettings

ACTION_KINDS = ("discrete", "continuous", "hybrid", "multi-discrete")
Forms = Mapping[str, type[Learner]]


@dataclass(frozen=True)
class Recipe:
    """An agent class for each kind of action space, and for a user's class, the `lenders` that its `presets` names.

    `sections` are the sections of a preset table that apply, the most general first. `numbers` come before any table.
    """

    summary: str
    forms: Forms
    sections: tuple[str, ...]
    numbers: Mapping[str, Any] = field(default_factory=dict)
    lenders: Forms = field(default_factory=dict)

    @property
    def offline(self) -> bool:
        """Whether it starts from a dataset, or from saved weights."""
        return "offline" in self.sections

    def uses(self, kind: str | None = None) -> list[type[Settings]]:
        """The groups of settings that its parts read, for one kind of action or for any."""
        own = (CriticSettings, ReplaySettings) if "replay" in self.sections else (RolloutSettings,)
        forms = [each[key] for each in (self.lenders, self.forms) for key in each if kind in (None, key)]
        groups = [NetworkSettings, CoreSettings, OptimizerSettings, *(group for form in forms for group in form.uses)]
        return list(dict.fromkeys([*groups, *own, *[GuidanceSettings] * (not self.offline)]))

    def form_for(self, space: Space, name: str) -> type[Learner]:
        kind = action_kind(space)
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
    """For a registered name, or for a user's class, which borrows the settings and numbers of its `presets`."""
    if isinstance(agent, str):
        return RECIPES[choose("agent", agent, RECIPES)]
    if not (isinstance(agent, type) and issubclass(agent, (ReplayAgent, RolloutAgent))):
        raise InputError(
            f"an agent must be a name, a preset, or a subclass of ReplayAgent or RolloutAgent, not {agent!r:.60}"
        )
    driver = ReplayAgent if issubclass(agent, ReplayAgent) else RolloutAgent
    inherited = (name for name, each in RECIPES.items() if issubclass(agent, tuple(each.forms.values())))
    usual = "ppo" if driver is RolloutAgent else "dqn"
    if usual == "dqn" and agent.build is not Learner.build and not isinstance(action_space, Discrete | None):
        usual = "sac"
    lender = agent.presets or min(inherited, key=lambda name: len(RECIPES[name].sections), default=usual)
    borrowed = recipe_for(lender)
    if not all(issubclass(form, driver) for form in borrowed.forms.values()):
        raise InputError(f"{agent.__name__} is a {driver.__name__}, so it cannot borrow the presets of {lender}")
    if not issubclass(agent.Config, driver.Config) or "__dataclass_fields__" not in vars(agent.Config):
        raise InputError(
            f"{agent.__name__}.Config must be a @dataclass(frozen=True) subclass of {driver.__name__}.Config"
        )
    return replace(borrowed, summary=agent.__name__, forms=dict.fromkeys(borrowed.forms, agent), lenders=borrowed.forms)


def _recipe(summary: str, agent: Any, kinds: str, sections: str, **numbers: Any) -> Recipe:
    """`agent` is one class for all `kinds`, or a class for each."""
    names = ACTION_KINDS if kinds == "any" else kinds.split()
    classes = agent if isinstance(agent, tuple) else (agent,) * len(names)
    return Recipe(summary, dict(zip(names, classes, strict=True)), tuple(sections.split()), numbers)


def _logged(name: str, summary: str, agent: Any, kinds: str = "continuous", **numbers: Any) -> dict[str, Recipe]:
    return {name: _recipe(summary, agent, kinds, f"replay offline {name}", **numbers)}


def _deep_q(name: str, summary: str, q_head: str) -> dict[str, Recipe]:
    return {name: _recipe(f"DQN with {summary}", agents.DQN, "discrete", f"replay dqn {name}", q_head=q_head)}


_MIXED: dict[str, Any] = {"n_critics": 2, "target_reduction": "mix"}
_ONE_STEP = {"n_steps": 1, "epochs": 1, "minibatches": 1}
_RAINBOW = {"q_head": "categorical", "noisy": True, "dueling": True, "prioritized": True, "n_steps": 3}
_TQC = {"n_critics": 2, "q_head": "qr", "n_quantiles": 25}
_XQC = {"n_critics": 2, "q_head": "categorical", "n_atoms": 101, "v_min": -5, "v_max": 5, "norm": "batch"}
_XQC |= {"reward_scaler": "adaptive", "initial_temperature": 0.01}
_XQC_FORMS = agents.XQC, agents.HybridXQC
_SOFT, _BOTH = (agents.SAC, agents.DiscreteSAC, agents.HybridSAC), "continuous discrete"

RECIPES: dict[str, Recipe] = {
    "a2c": _recipe("advantage actor-critic", agents.A2C, "any", "actor-critic a2c", lam=1.0),
    **_deep_q("c51", "a categorical head", "categorical"),
    "ddpg": _recipe("deep deterministic policy gradient", agents.DDPG, "continuous", "replay deterministic ddpg"),
    "ddqn": _recipe("double DQN", agents.DDQN, "discrete", "replay dqn ddqn"),
    "dqn": _recipe("deep Q-learning", agents.DQN, "discrete", "replay dqn"),
    **_deep_q("fqf", "learned quantile fractions", "fqf"),
    **_deep_q("iqn", "implicit quantiles", "iqn"),
    "ppo": _recipe("proximal policy optimization", agents.PPO, "any", "actor-critic ppo"),
    "pqn": _recipe(
        "parallel Q(λ) with layer norm, and no replay", agents.PQN, "discrete", "online-q pqn", norm="layer"
    ),
    **_deep_q("qrdqn", "quantile regression", "qr"),
    "rainbow": _recipe(
        "noisy, dueling, double, prioritized, n-step, categorical DQN",
        agents.DDQN,
        "discrete",
        "replay dqn ddqn rainbow",
        **_RAINBOW,
    ),
    "sac": _recipe("soft actor-critic", _SOFT, f"{_BOTH} hybrid", "replay sac", n_critics=2),
    "td3": _recipe("twin delayed DDPG", agents.TD3, "continuous", "replay deterministic td3", n_critics=2),
    "tqc": _recipe("truncated quantile critics", agents.TQC, "continuous", "replay sac tqc", **_TQC),
    "vac": _recipe("one-step actor-critic", agents.A2C, "any", "actor-critic vac", lam=1.0, **_ONE_STEP),
    "vpg": _recipe("REINFORCE with a baseline", agents.VPG, "any", "actor-critic vpg", lam=1.0),
    "vqn": _recipe("one-step Q-learning", agents.PQN, "discrete", "online-q vqn", **_ONE_STEP),
    "vsarsa": _recipe("one-step Sarsa", agents.VSarsa, "discrete", "online-q vsarsa", **_ONE_STEP),
    "xqc": _recipe(
        "sample-efficient SAC with normalized, categorical critics",
        _XQC_FORMS,
        "continuous hybrid",
        "replay xqc",
        **_XQC,
    ),
    **_logged("awac", "advantage-weighted actor-critic", offline.AWAC, n_critics=2),
    **_logged("bc", "behaviour cloning", offline.BC, "any"),
    **_logged("bcq", "batch-constrained Q-learning", (offline.BCQ, offline.DiscreteBCQ), _BOTH, **_MIXED),
    **_logged("bear", "soft actor-critic within the data's support", offline.BEAR, **_MIXED),
    **_logged("cql", "conservative Q-learning", (offline.CQL, offline.DiscreteCQL), _BOTH, n_critics=2),
    **_logged("crr", "critic-regularized regression", offline.CRR),
    **_logged("iql", "implicit Q-learning", offline.IQL, n_critics=2),
    **_logged("plas", "a policy in a VAE's latent action space", offline.PLAS, **_MIXED),
    **_logged("rebrac", "TD3 with layer norm, and cloning in both losses", offline.ReBRAC, n_critics=2),
    **_logged("td3bc", "TD3 with behaviour cloning", offline.TD3BC, n_critics=2),
}
