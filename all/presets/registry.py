"""The agents that can be named, and what each is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from all import agents
from all.agents.offline import AWAC, BC, BCQ, BEAR, CQL, CRR, IQL, PLAS, TD3BC, DiscreteBCQ, DiscreteCQL
from all.core import InputError
from all.core.errors import choose
from all.core.spaces import leaf_spaces
from all.drivers.learner import Learner
from all.presets.networks import NetworkSettings
from all.presets.off_policy import DeepQParts, DeterministicParts, SoftParts, TruncatedParts
from all.presets.offline import (
    BatchConstrainedParts,
    CloningParts,
    ConservativeParts,
    ImplicitParts,
    LatentParts,
    RegressionParts,
    SupportParts,
    WeightedParts,
)
from all.presets.on_policy import ActorCriticParts, EpisodicParts, OnlineQParts
from all.presets.own import OwnLearner, OwnParts, is_own

ACTION_KINDS = ("discrete", "continuous", "hybrid", "multi-discrete")


@dataclass(frozen=True)
class Recipe:
    """An agent class for each kind of action space, and the settings class that builds its parts.

    `sections` are the sections of a preset table that apply, the most general first. `numbers` make the agent what its
    name says, and come before any table. An `offline` agent starts from a dataset, or from saved weights.
    """

    summary: str
    forms: Mapping[str, type[Learner]]
    parts: Any  # a `NetworkSettings`, or `OwnParts`
    sections: tuple[str, ...]
    numbers: Mapping[str, Any] = field(default_factory=dict)
    offline: bool = False

    def variant(self, name: str, summary: str, **numbers: Any) -> "Recipe":
        return replace(self, summary=summary, sections=(*self.sections, name), numbers={**self.numbers, **numbers})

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


def recipe_for(agent: Any) -> Recipe:
    """For a registered name, or for a user's class, which borrows the parts and numbers of its `presets`."""
    if isinstance(agent, str):
        return RECIPES[choose("agent", agent, RECIPES)]
    if is_own(agent):
        return Recipe("your own", _any(OwnLearner.running(agent)), OwnParts, ())
    if not (isinstance(agent, type) and issubclass(agent, (agents.ReplayAgent, agents.RolloutAgent))):
        raise InputError(
            f"an agent must be a name, a preset, an object with act, or a subclass of ReplayAgent or RolloutAgent, "
            f"not {agent!r:.60}"
        )
    driver = agents.ReplayAgent if issubclass(agent, agents.ReplayAgent) else agents.RolloutAgent
    inherited = (name for name, each in RECIPES.items() if issubclass(agent, tuple(each.forms.values())))
    lender = agent.presets or next(inherited, "dqn" if driver is agents.ReplayAgent else "ppo")
    borrowed = recipe_for(lender)
    if not all(issubclass(form, driver) for form in borrowed.forms.values()):
        raise InputError(f"{agent.__name__} is a {driver.__name__}, so it cannot borrow the presets of {lender}")
    if not issubclass(agent.Config, driver.Config) or "__dataclass_fields__" not in vars(agent.Config):
        raise InputError(
            f"{agent.__name__}.Config must be a @dataclass(frozen=True) subclass of {driver.__name__}.Config"
        )
    return replace(borrowed, summary=agent.__name__, forms=dict.fromkeys(borrowed.forms, agent))


def _discrete(agent: type[Learner]) -> dict[str, type[Learner]]:
    return {"discrete": agent}


def _any(agent: type[Learner]) -> dict[str, type[Learner]]:
    return dict.fromkeys(ACTION_KINDS, agent)


def _offline(
    name: str, summary: str, forms: Mapping[str, type[Learner]], parts: type[NetworkSettings], **numbers: Any
) -> dict[str, Recipe]:
    return {name: Recipe(summary, forms, parts, ("replay", "offline", name), numbers, offline=True)}


_MIXED: dict[str, Any] = {"n_critics": 2, "target_reduction": "mix"}
_ONE_STEP = {"n_steps": 1, "epochs": 1, "minibatches": 1}
_SOFT_FORMS = {"continuous": agents.SAC, "discrete": agents.DiscreteSAC, "hybrid": agents.HybridSAC}
_dqn = Recipe("deep Q-learning", _discrete(agents.DQN), DeepQParts, ("replay", "dqn"))
_ddqn = replace(_dqn.variant("ddqn", "double DQN"), forms=_discrete(agents.DDQN))
_a2c = Recipe("advantage actor-critic", _any(agents.A2C), ActorCriticParts, ("actor-critic", "a2c"), {"lam": 1.0})
_online_q = Recipe("", _discrete(agents.PQN), OnlineQParts, ("online-q",))
_deterministic = Recipe("", {"continuous": agents.DDPG}, DeterministicParts, ("replay", "deterministic"))

RECIPES: dict[str, Recipe] = {
    "a2c": _a2c,
    "c51": _dqn.variant("c51", "DQN with a categorical head", q_head="categorical"),
    "ddpg": _deterministic.variant("ddpg", "deep deterministic policy gradient"),
    "ddqn": _ddqn,
    "dqn": _dqn,
    "fqf": _dqn.variant("fqf", "DQN with learned quantile fractions", q_head="fqf"),
    "iqn": _dqn.variant("iqn", "DQN with implicit quantiles", q_head="iqn"),
    "ppo": Recipe("proximal policy optimization", _any(agents.PPO), ActorCriticParts, ("actor-critic", "ppo")),
    "pqn": _online_q.variant("pqn", "parallel Q(λ) with layer norm, and no replay", norm="layer"),
    "qrdqn": _dqn.variant("qrdqn", "DQN with quantile regression", q_head="qr"),
    "rainbow": _ddqn.variant(
        "rainbow",
        "noisy, dueling, double, prioritized, n-step, categorical DQN",
        q_head="categorical",
        noisy=True,
        dueling=True,
        prioritized=True,
        n_steps=3,
    ),
    "sac": Recipe("soft actor-critic", _SOFT_FORMS, SoftParts, ("replay", "sac"), {"n_critics": 2}),
    "td3": replace(_deterministic.variant("td3", "twin delayed DDPG", n_critics=2), forms={"continuous": agents.TD3}),
    "tqc": Recipe(
        "truncated quantile critics",
        {"continuous": agents.TQC},
        TruncatedParts,
        ("replay", "sac", "tqc"),
        {"n_critics": 2, "q_head": "qr", "n_quantiles": 25},
    ),
    "vac": replace(_a2c.variant("vac", "one-step actor-critic", **_ONE_STEP), sections=("actor-critic", "vac")),
    "vpg": Recipe("REINFORCE with a baseline", _any(agents.VPG), EpisodicParts, ("actor-critic", "vpg"), {"lam": 1.0}),
    "vqn": _online_q.variant("vqn", "one-step Q-learning", **_ONE_STEP),
    "vsarsa": replace(_online_q.variant("vsarsa", "one-step Sarsa", **_ONE_STEP), forms=_discrete(agents.VSarsa)),
    **_offline("awac", "advantage-weighted actor-critic", {"continuous": AWAC}, WeightedParts, n_critics=2),
    **_offline("bc", "behaviour cloning", _any(BC), CloningParts),
    **_offline(
        "bcq",
        "batch-constrained Q-learning",
        {"continuous": BCQ, "discrete": DiscreteBCQ},
        BatchConstrainedParts,
        **_MIXED,
    ),
    **_offline("bear", "soft actor-critic within the data's support", {"continuous": BEAR}, SupportParts, **_MIXED),
    **_offline(
        "cql", "conservative Q-learning", {"continuous": CQL, "discrete": DiscreteCQL}, ConservativeParts, n_critics=2
    ),
    **_offline("crr", "critic-regularized regression", {"continuous": CRR}, RegressionParts),
    **_offline("iql", "implicit Q-learning", {"continuous": IQL}, ImplicitParts, n_critics=2),
    **_offline("plas", "a policy in a VAE's latent action space", {"continuous": PLAS}, LatentParts, **_MIXED),
    **_offline("td3bc", "TD3 with behaviour cloning", {"continuous": TD3BC}, DeterministicParts, n_critics=2),
}
