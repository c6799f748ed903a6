"""ManiSkill's tasks set `terminated` on success, though they pay for every step.

An agent that took this for the end of all reward would learn to stop just short of its goal. So such an ending counts
as a truncation, and is bootstrapped through, as in ManiSkill's own baselines.
"""

from collections.abc import Collection
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from all.environments.names import BATCH_ATTRIBUTES


def follows_maniskill(env: Any) -> bool:
    """Its `Env` of many copies, also if a wrapper shows just one; its vector wrapper; or workers that hold those."""
    if auto_reset_of(env) is not None:
        return True
    if isinstance(base := env.unwrapped, AsyncVectorEnv):
        return all(all(base.call("has_wrapper_attr", name)) for name in BATCH_ATTRIBUTES)
    is_other = isinstance(base, VectorEnv) or getattr(base, "is_vector_env", False)  # the second is Isaac Lab's
    return not is_other and all(hasattr(base, name) for name in BATCH_ATTRIBUTES)


def auto_reset_of(env: Any) -> bool | None:
    """The setting of its vector wrapper, if there is one at any depth."""
    while env is not None and not hasattr(env, "auto_reset"):
        env = vars(env).get("env")
    return None if env is None else bool(env.auto_reset)


def settings_for(info_keys: Collection[str]) -> dict[str, Any]:
    """Success cuts the return short, so that cannot choose a policy. And a failure is no sign of a late reward: at the
    γ of 0.99 that a termination otherwise brings, values lag so far behind that playing on looks better again."""
    if "success" not in info_keys:
        return {}
    return {"best_by": "success", "discount_factor": 0.9} if "fail" in info_keys else {"best_by": "success"}


def with_success_as_truncation(rewards: Any, terminated: Any, truncated: Any, success: Any) -> tuple[Any, Any]:
    """The flags of one step, or of a batch of them."""
    goes_on = np.asarray(success).astype(bool) & terminated & np.greater(rewards, 0)
    return terminated & ~goes_on, truncated | goes_on


class SuccessAsTruncation(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            terminated, truncated = with_success_as_truncation(reward, terminated, truncated, info.get("success"))
        return observation, reward, terminated, truncated, info
