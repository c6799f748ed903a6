"""torch's update rules, written so that a step is tensor operations alone and can be traced on a CPU."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard

import torch
from torch import Tensor

from all.optim.schedules import overwrite

Group = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Group]


class TraceableOptimizer(torch.optim.Optimizer):
    """A `torch.optim.Optimizer` whose state is allocated at once, and is only ever changed in place."""

    moments: tuple[str, ...]

    def __init__(self, params: Parameters, **defaults: Any) -> None:
        self._rates: list[Tensor] = []
        self._loaded_rates: list[float] = []
        self._counts: list[Tensor] = []
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        # Without torch's decorator, which spends over a second importing a compiler that eager runs never use.
        inspect.unwrap(torch.optim.Optimizer.add_param_group)(self, param_group)
        for parameter in param_group["params"]:
            self.state[parameter] = {name: torch.zeros_like(parameter) for name in self.moments}
        device = param_group["params"][0].device
        self._rates.append(torch.tensor(float(param_group["lr"]), device=device))
        self._loaded_rates.append(param_group["lr"])
        self._counts.append(torch.zeros((), dtype=torch.int64, device=device))

    def load_rates(self) -> None:
        """Copy each group's `lr` into the tensor that `apply` reads. This belongs outside a trace."""
        for index, group in enumerate(self.param_groups):
            if group["lr"] != self._loaded_rates[index]:
                self._loaded_rates[index] = group["lr"]
                overwrite(self._rates[index], group["lr"])

    @torch.no_grad()
    def apply(self, gradients: Mapping[Tensor, Tensor]) -> None:
        """One step for each parameter that has a gradient."""
        for group, rate, count in zip(self.param_groups, self._rates, self._counts, strict=True):
            count += 1
            step = self._rule(group, rate, count)
            for parameter in group["params"]:
                if parameter in gradients:
                    if group["weight_decay"]:
                        parameter.mul_(1 - rate * group["weight_decay"])
                    parameter.sub_(step(gradients[parameter], **self.state[parameter]))

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        self.load_rates()
        self.apply({parameter: parameter.grad for parameter in self.state if parameter.grad is not None})
        return loss

    def state_dict(self) -> dict[str, Any]:
        rates = [group["lr"] for group in self.param_groups]
        return {"moments": list(self.state.values()), "counts": self._counts, "rates": rates}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for moments, saved in zip(self.state.values(), state_dict["moments"], strict=True):
            for name, moment in moments.items():
                moment.copy_(saved[name])
        for index, group in enumerate(self.param_groups):
            group["lr"] = state_dict["rates"][index]
            self._counts[index].copy_(state_dict["counts"][index])

    def _rule(self, group: Group, rate: Tensor, count: Tensor) -> Callable[..., Tensor]:
        """A function from a gradient and its moments, which it updates, to what is taken off the parameter."""
        raise NotImplementedError


class Adam(TraceableOptimizer):
    """Adam (arXiv 1412.6980). Weight decay is decoupled, as in AdamW."""

    moments = ("mean", "square")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _rule(self, group: Group, rate: Tensor, count: Tensor) -> Callable[..., Tensor]:
        beta1, beta2 = group["betas"]
        # 1 − β^t, without the cancellation that would cost float32 three digits at t = 1.
        first, second = (-torch.expm1(count * (math.log(beta) if beta else -math.inf)) for beta in (beta1, beta2))
        # Stacked, so that the compiler works both out once, and not again for every weight.
        step_size, eps = torch.stack([rate * second.sqrt() / first, group["eps"] * second.sqrt()]).unbind()

        def step(gradient: Tensor, mean: Tensor, square: Tensor) -> Tensor:
            mean.lerp_(gradient, 1 - beta1)
            square.lerp_(gradient.square(), 1 - beta2)
            return (mean * step_size).div_(square.sqrt().add_(eps))

        return step


class Muon(Adam):
    """Muon: a weight matrix steps along its Nesterov momentum, with every singular value moved to about 1.

    Faint directions of the gradient are thus learned as fast as strong ones. Steps are scaled to the size of Adam's
    (arXiv 2502.16982, section 2.2), so that `lr` means the same. Biases and narrow layers, such as heads, use Adam.
    """

    narrowest, step_size = 16, 0.2

    def _suits(self, weights: Tensor) -> bool:
        return weights.ndim > 1 and min(weights.flatten(1).shape) >= self.narrowest

    def _rule(self, group: Group, rate: Tensor, count: Tensor) -> Callable[..., Tensor]:
        adam, momentum = super()._rule(group, rate, count), group["betas"][0]

        def step(gradient: Tensor, mean: Tensor, square: Tensor) -> Tensor:
            if not self._suits(gradient):
                return adam(gradient, mean, square)
            direction = gradient.lerp(mean.lerp_(gradient, 1 - momentum), momentum).flatten(1)
            scale = rate * self.step_size * math.sqrt(max(direction.shape))
            return _orthogonalized(direction).reshape(gradient.shape) * scale

        return step


class ConvMuon(Muon):
    """Muon for convolutions alone, and Adam for the rest. With small batches, orthogonalizing a dense layer costs more
    than its gradient does, while filters are few and meet many places of each image."""

    step_size = 0.4  # the upper end of Adam's sizes

    def _suits(self, weights: Tensor) -> bool:
        return weights.ndim > 2 and super()._suits(weights)


class RMSprop(TraceableOptimizer):
    moments = ("square",)

    def __init__(
        self, params: Parameters, lr: float = 1e-2, alpha: float = 0.99, eps: float = 1e-8, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay)

    def _rule(self, group: Group, rate: Tensor, count: Tensor) -> Callable[..., Tensor]:
        def step(gradient: Tensor, square: Tensor) -> Tensor:
            square.lerp_(gradient.square(), 1 - group["alpha"])
            return (gradient * rate).div_(square.sqrt().add_(group["eps"]))

        return step


class SGD(TraceableOptimizer):
    moments = ("velocity",)

    def __init__(self, params: Parameters, lr: float = 1e-3, momentum: float = 0.0, weight_decay: float = 0.0) -> None:
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay)

    def _rule(self, group: Group, rate: Tensor, count: Tensor) -> Callable[..., Tensor]:
        return lambda gradient, velocity: velocity.mul_(group["momentum"]).add_(gradient) * rate


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which keep the singular vectors and bring the singular values to about 0.7 to 1.2."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    matrix = matrix / torch.linalg.vector_norm(matrix).clamp(min=1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def is_traceable(optimizer: object) -> TypeGuard[TraceableOptimizer]:
    """Whether `apply` does all that its `step` does."""
    own = inspect.unwrap(TraceableOptimizer.step)  # torch wraps it, for each class
    return isinstance(optimizer, TraceableOptimizer) and inspect.unwrap(type(optimizer).step) is own
