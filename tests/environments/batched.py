"""Carts on a line, in tensors. A push moves a cart, and each step costs its distance from the middle."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict


class Carts(gymnasium.Env):
    """As Isaac Lab's: it resets within `step`, writes into the same tensors, and ignores `options`."""

    is_vector_env = True
    single_observation_space = Dict(policy=Box(-np.inf, np.inf, (2,)))
    single_action_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, n=4, length=5, keeps_final=True, pays=None, spread=None, device="cpu"):
        self.num_envs, self.keeps_final, self.pays, self.device = n, keeps_final, pays, device
        self.lengths = torch.tensor(length + (np.arange(n) % 3 if spread is None else spread), device=device)
        self.carts, self.random = torch.zeros(n, 2, device=device), np.random.default_rng(0)  # place and time

    def reset(self, *, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.restart(torch.arange(self.num_envs, device=self.device))
        return {"policy": self.carts}, {}

    def restart(self, rows):
        places = self.random.uniform(-1, 1, (len(rows), 1)) * [1, 0]
        self.carts[rows] = torch.tensor(places.astype(np.float32), device=self.device)

    def step(self, actions):
        push = actions[:, 0].clamp(-1, 1)
        self.carts += torch.stack([push / 2, torch.ones_like(push)], 1)
        rewards = self.pays(push) if self.pays else -self.carts[:, 0].abs()
        truncated = self.carts[:, 1] >= self.lengths
        info = self.ending({"speed": push.abs(), "log": {"mean": 0.5}}, {"policy": self.carts.clone()}, truncated)
        self.restart(truncated.nonzero()[:, 0])
        return {"policy": self.carts}, rewards, torch.zeros_like(truncated), truncated, info

    def ending(self, info, last, ended):
        return {**info, "final_obs": last} if self.keeps_final else info


class PartlyResetCarts(Carts):
    """As ManiSkill's vector wrapper."""

    is_vector_env, auto_reset = False, True

    def reset(self, *, seed=None, options=None):
        if not options:
            return super().reset(seed=seed)
        self.restart(options["env_idx"])
        return {"policy": self.carts}, {}

    def ending(self, info, last, ended):
        finals = {"final_observation": last, "final_info": info, "_final_observation": ended, "_final_info": ended}
        return {**info, **finals} if ended.any() else info
