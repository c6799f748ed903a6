"""The constructors of autonomous-learning-library 0.9, each turned into a config's values and an agent's parts."""

import inspect
import logging
import math
from typing import Any

import torch
from torch import Tensor

from all.approximation import QContinuous, Temperature
from all.core import Settings, State, Stateful
from all.memory.rollout import EpisodeRollout
from all.nn.returns import MeanReturns, Returns
from all.policies import GaussianNoise

Call = tuple[dict[str, Any], dict[str, Any]]
_PARTS = {"features", "v", "q", "policy", "action_space", "noise"}
_log = logging.getLogger("all")


def modernized(agent: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    """The same call, if it is in our own shape already."""
    shape = next((_SHAPES[owner.__name__] for owner in agent.__mro__ if _is_ours(owner)), None)
    if shape is None or not agent.__init__.__module__.startswith("all."):
        return arguments, options
    if arguments:
        is_old = not isinstance(arguments[0], Settings | None)
    else:
        is_old = bool(options.keys() & inspect.signature(shape).parameters.keys() - _PARTS)
    if not is_old:
        return arguments, options
    values, parts = shape(*arguments, **{name: value for name, value in options.items() if name != "logger"})
    return (agent.Config(**values),), parts


def _is_ours(owner: type) -> bool:
    return owner.__name__ in _SHAPES and owner.__module__.startswith("all.agents.")


def replayed(memory: Any, discount_factor: float, size: int, start: int, frequency: float) -> dict[str, Any]:
    """An n-step buffer knows the discount of one step; 0.9 gave its agent that of all n."""
    returns = {"n_steps": memory.n_steps, "discount_factor": memory.discount_factor}
    batches = {"minibatch_size": size, "replay_start_size": start, "update_frequency": frequency}
    return batches | (returns if memory.n_steps > 1 else {"discount_factor": discount_factor})


def _dqn(
    q: Any,
    policy: Any,
    replay_buffer: Any,
    discount_factor: float = 0.99,
    loss: Any = None,
    minibatch_size: int = 32,
    replay_start_size: int = 5_000,
    update_frequency: float = 1,
) -> Call:
    if loss is not None and "smooth_l1" not in getattr(loss, "__name__", ""):
        _log.warning("The loss is the Q head's own, Huber's; for another, subclass ReplayAgent.")
    values = replayed(replay_buffer, discount_factor, minibatch_size, replay_start_size, update_frequency)
    return values, {"q": q, "policy": policy, "memory": replay_buffer}


def _ddpg(
    q: Any,
    policy: Any,
    replay_buffer: Any,
    action_space: Any,
    discount_factor: float = 0.99,
    minibatch_size: int = 32,
    noise: float = 0.1,
    replay_start_size: int = 5_000,
    update_frequency: float = 1,
) -> Call:
    values = replayed(replay_buffer, discount_factor, minibatch_size, replay_start_size, update_frequency)
    return values, {"q": q, "policy": policy, "memory": replay_buffer, "noise": GaussianNoise(action_space, noise)}


def _sac(
    policy: Any,
    q1: Any,
    q2: Any,
    replay_buffer: Any,
    discount_factor: float = 0.99,
    entropy_backups: bool = True,
    entropy_target: float = -2.0,
    lr_temperature: float = 1e-4,
    minibatch_size: int = 32,
    replay_start_size: int = 5_000,
    temperature_initial: float = 0.1,
    update_frequency: float = 1,
) -> Call:
    if not entropy_backups:
        _log.warning("SAC's targets always have their entropy term, as in its paper.")
    values = replayed(replay_buffer, discount_factor, minibatch_size, replay_start_size, update_frequency)
    values |= {"n_critics": 2, "target_entropy": entropy_target / math.prod(policy.model.bound.shape)}
    temperature = Temperature(temperature_initial, lr_temperature, policy.device)
    return values, {"q": _Twins(q1, q2), "policy": policy, "memory": replay_buffer, "temperature": temperature}


def _a2c(
    features: Any,
    v: Any,
    policy: Any,
    discount_factor: float = 0.99,
    entropy_loss_scaling: float = 0.01,
    n_envs: int | None = None,
    n_steps: int = 4,
) -> Call:
    values = {"discount_factor": discount_factor, "entropy_weight": entropy_loss_scaling, "n_steps": n_steps}
    return {**values, "lam": 1, "value_weight": 1}, {"features": features, "v": v, "policy": policy}


def _ppo(
    features: Any,
    v: Any,
    policy: Any,
    discount_factor: float = 0.99,
    entropy_loss_scaling: float = 0.01,
    epochs: int = 4,
    epsilon: float = 0.2,
    lam: float = 0.95,
    minibatches: int = 4,
    compute_batch_size: int = 256,
    n_envs: int | None = None,
    n_steps: int = 4,
) -> Call:
    values, parts = _a2c(features, v, policy, discount_factor, entropy_loss_scaling, n_envs, n_steps)
    return {**values, "epochs": epochs, "clip": float(epsilon), "lam": lam, "minibatches": minibatches}, parts


def _vpg(features: Any, v: Any, policy: Any, discount_factor: float = 0.99, min_batch_size: int = 1) -> Call:
    parts = {"features": features, "v": v, "policy": policy, "memory": EpisodeRollout(min_batch_size)}
    return {"discount_factor": discount_factor, "lam": 1, "n_steps": min_batch_size}, parts


def _one_step_q(q: Any, policy: Any, discount_factor: float = 0.99) -> Call:
    return {"discount_factor": discount_factor, "n_steps": 1}, {"q": q, "policy": policy}


class _Twins(Stateful):
    """Two separate critics, as an ensemble."""

    def __init__(self, *critics: QContinuous) -> None:
        self.critics = critics
        self.trained = [parameter for critic in critics for parameter in critic.trained]

    def returns(self, states: State, actions: Tensor) -> Returns:
        return MeanReturns.around(torch.cat([q.returns(states, actions).mean for q in self.critics]), robust=False)

    def target_returns(self, states: State, actions: Tensor) -> Returns:
        means = [q.target_returns(states, actions).mean for q in self.critics]
        return MeanReturns.around(torch.cat(means), robust=False)

    def descend(self, gradients: dict[Tensor, Tensor]) -> None:
        for q in self.critics:
            q.descend({parameter: gradients[parameter] for parameter in q.trained if parameter in gradients})


_SHAPES: dict[str, Any] = {
    "A2C": _a2c,
    "DDPG": _ddpg,
    "DDQN": _dqn,
    "DQN": _dqn,
    "PPO": _ppo,
    "PQN": _one_step_q,
    "SAC": _sac,
    "VPG": _vpg,
    "VSarsa": _one_step_q,
}
