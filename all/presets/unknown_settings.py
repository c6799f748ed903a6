"""Refusing a setting that an agent does not have, with the name of the one that was probably meant."""

from collections.abc import Mapping
from typing import Any

from all.core import InputError, Settings
from all.core.errors import choose
from all.core.settings import flag

# Stable-Baselines3's names, where their spelling would suggest none of ours, or a wrong one.
_NAMES_ELSEWHERE = {
    "learning_rate": "lr",
    "gamma": "discount_factor",
    "gae_lambda": "lam",
    "ent_coef": "entropy_weight",
    "vf_coef": "value_weight",
    "clip_range": "clip",
    "max_grad_norm": "clip_grad",
    "learning_starts": "replay_start_size",
    "train_freq": "update_frequency",
    "net_arch": "hidden",
    "total_timesteps": "steps",
}


# Papers use these letters for several things. The first setting that the agent has is the one that its paper means.
_LETTERS = {
    "alpha": ("conservative_weight", "q_weight", "initial_multiplier", "initial_temperature", "priority_exponent"),
    "beta": ("advantage_temperature", "kl_weight", "entropy_weight", "importance_exponent"),
}


def require_known(names: Mapping[str, Any], groups: list[type[Settings]], agent: str) -> None:
    known = {flag(name): name for group in groups for name in group.types()}
    for name in names:
        if name not in known.values():
            if (ours := _NAMES_ELSEWHERE.get(name, "")) in known.values():
                raise InputError(f"{flag(name)} is called {flag(ours)} here")
            if meanings := [flag(each) for each in _LETTERS.get(name, ()) if each in known.values()]:
                note = " (with --prioritized)" if meanings[0].endswith("exponent") else ""
                if "--expectile" in known and name == "beta":
                    note = " (in iql it is 1/β)"
                raise InputError(f"{agent} has no {flag(name)}; that letter is {meanings[0]}{note}")
            meant = choose(f"setting of {agent}", flag(name), known)
            raise InputError(f"unknown setting of {agent} {name!r}; did you mean {known[meant]!r}?")
