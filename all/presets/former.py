"""The hyperparameters of autonomous-learning-library 0.9, as our settings."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

RENAMED = {
    "alpha": "priority_exponent",
    "atoms": "n_atoms",
    "beta": "importance_exponent",
    "clip_initial": "clip",
    "entropy_loss_scaling": "entropy_weight",
    "eps": "optimizer_epsilon",
    "final_exploration_step": "exploration_steps",
    "lr_pi": "lr",
    "lr_q": "critic_lr",
    "lr_v": "critic_lr",
    "min_batch_size": "n_steps",
    "sigma": "noisy_sigma",
    "temperature_initial": "initial_temperature",
    "test_exploration": "eval_exploration",
    "value_loss_scaling": "value_weight",
}
CONSTRUCTORS = {
    "model_constructor": "q",
    "q_model_constructor": "q",
    "q1_model_constructor": "q",
    "q2_model_constructor": "q2",
    "feature_model_constructor": "features",
    "policy_model_constructor": "policy",
    "value_model_constructor": "v",
}
_WITHOUT_EFFECT = {
    "clip_final": "the clip range stays as it starts",
    "entropy_backups": "targets always have their entropy term",
    "value_loss_scaling": "this agent's two losses have equal weight",
}
_log = logging.getLogger("all")


def translated(chosen: Mapping[str, Any], known: Collection[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A name that the agent has itself is left alone."""
    settings: dict[str, Any] = {}
    for name, value in chosen.items():
        if name == "noise" and isinstance(value, int | float):
            settings["noise_scale"] = value
        elif name in known:
            settings[name] = value
        elif RENAMED.get(name) in known:
            settings[RENAMED[name]] = value
            if name in ("alpha", "beta") and "prioritized" not in chosen:
                settings["prioritized"] = True
        elif name in CONSTRUCTORS and "constructors" in known:
            settings["constructors"] = {**settings.get("constructors", {}), CONSTRUCTORS[name]: value}
        elif name == "entropy_target_scaling" and "target_entropy" in known:
            settings["target_entropy"] = -float(value)
        elif name == "lr_temperature_scaling" and "temperature_lr" in known:
            settings["temperature_lr"] = float(value) * float(chosen.get("lr_pi", defaults["lr"]))
        elif name in _WITHOUT_EFFECT:
            _log.warning("%s has no effect: %s.", name, _WITHOUT_EFFECT[name])
        else:
            settings[name] = value
    return settings
