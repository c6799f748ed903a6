from collections.abc import Callable
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from all.approximation.modes import Inference
from all.approximation.targets import TargetNetwork, TrivialTarget
from all.core import Stateful
from all.core.ranks import Ranks
from all.core.state import Device
from all.logging import DummyLogger, Logger
from all.optim import LinearScheduler
from all.optim.optimizers import TraceableOptimizer, is_traceable

BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm


class Approximation(Stateful):
    """A network, with its optimizer, learning rate schedule and target network.

    `clip_grad` bounds the norm of this network's gradient, after `loss_scaling` has multiplied it; 0 is no bound.
    `scheduler` is one of torch's, stepped after each update, or a `LinearScheduler` of the learning rate.
    `projection(model)` changes the weights in place after each step, before the target follows. It must be tensor-only.
    """

    default_name = "approximation"
    saved = ("updates",)
    ranks: Ranks | None = None  # those that average their gradients with this one's

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | None = None,
        *,
        clip_grad: float = 0,
        loss_scaling: float = 1,
        name: str | None = None,
        scheduler: Any = None,
        target: TargetNetwork | None = None,
        projection: Callable[[nn.Module], object] | None = None,
        logger: Logger | None = None,
        device: Device | None = None,
    ) -> None:
        own = next(chain(model.parameters(), model.buffers()), torch.zeros(0)).device
        self.device = torch.device(device or own)
        self.optimizer, self.scheduler = optimizer, scheduler
        self.clip_grad, self.loss_scaling, self.projection = clip_grad, loss_scaling, projection
        self.name = name or self.default_name
        self.logger = logger or DummyLogger()
        self.target_network = target or TrivialTarget()
        self.model = model.to(self.device)
        self.updates = 0
        self.unsettled_steps = 0  # optimizer steps that `advance` has yet to count

    @property
    def model(self) -> nn.Module:
        return vars(self)["model"]

    @model.setter
    def model(self, model: nn.Module) -> None:
        """Another network is used for acting too, and the target starts again from it."""
        if model is vars(self).get("model"):
            return
        vars(self)["model"] = model
        self.target_network.init(model)
        self._evaluating, self._exploring = Inference(model, explore=False), Inference(model, explore=True)

    @property
    def trained(self) -> list[Tensor]:
        groups = self.optimizer.param_groups if self.optimizer else []
        return [parameter for group in groups for parameter in group["params"] if parameter.requires_grad]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.model(*inputs, **options)

    def no_grad(self, *inputs: Any) -> Any:
        with torch.no_grad():
            return self.model(*inputs)

    def eval(self, *inputs: Any) -> Any:
        """With no gradients, and in eval mode."""
        return self._evaluating(*inputs)

    def explore(self, *inputs: Any) -> Any:
        """As `eval`, but noisy layers keep their noise."""
        return self._exploring(*inputs)

    def target(self, *inputs: Any) -> Any:
        return self.target_network(*inputs)

    def reinforce(self, loss: Tensor) -> Self:
        """Backpropagate `loss`, then `step`."""
        loss.backward()
        return self.step(loss)

    def step(self, loss: Tensor | None = None) -> Self:
        """Apply and clear the gradients gathered so far, then move the target and the schedule. `loss` is logged."""
        if loss is not None:
            self.logger.add_loss(self.name, loss.detach())
        self.prepare()
        self.descend({parameter: parameter.grad for parameter in self.trained if parameter.grad is not None})
        self.advance()
        return self.zero_grad()

    def zero_grad(self) -> Self:
        for parameter in self.trained:
            parameter.grad = None
        return self

    def prepare(self) -> None:
        """What must happen in Python before `descend`."""
        if self.optimizer and isinstance(self.scheduler, LinearScheduler):
            for group in self.optimizer.param_groups:
                group["lr"] = self.scheduler.value * group.get("lr_scale", 1)
        if isinstance(self.optimizer, TraceableOptimizer):
            self.optimizer.load_rates()

    def descend(self, gradients: dict[Tensor, Tensor]) -> None:
        """The tensor-only part of a step: scale, clip, optimize, and let a Polyak target follow."""
        if self.ranks and gradients:
            gradients = self._averaged(gradients, self.ranks)
        if self.loss_scaling != 1:
            gradients = {parameter: gradient * self.loss_scaling for parameter, gradient in gradients.items()}
        if self.clip_grad and gradients:
            norm = nn.utils.get_total_norm(gradients.values(), foreach=False)
            factor = (self.clip_grad / (norm + 1e-6)).clamp(max=1)
            gradients = {parameter: gradient * factor for parameter, gradient in gradients.items()}
        if is_traceable(self.optimizer):
            self.optimizer.apply(gradients)
        elif self.optimizer:
            for parameter, gradient in gradients.items():
                parameter.grad = torch.empty_like(parameter).copy_(gradient)  # fused optimizers need one layout
            self.optimizer.step()
            self.zero_grad()
        if self.projection:
            with torch.no_grad():
                self.projection(self.model)
        self.target_network.follow()
        self.unsettled_steps += 1

    def advance(self) -> None:
        """What must happen in Python after `descend`: counters, hard target copies and torch's schedulers."""
        while self.unsettled_steps:
            self.unsettled_steps -= 1
            self.updates += 1
            self.target_network.advance()
            if self.scheduler is not None and not isinstance(self.scheduler, LinearScheduler):
                self.scheduler.step()

    @torch.no_grad()
    def _averaged(self, gradients: dict[Tensor, Tensor], ranks: Ranks) -> dict[Tensor, Tensor]:
        """Batch norm's statistics travel with the gradients."""
        norms = [layer for layer in self.model.modules() if isinstance(layer, BATCH_NORMS)]
        statistics = [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]
        means = ranks.average([*statistics, *gradients.values()])
        for buffer, mean in zip(statistics, means, strict=False):
            buffer.data.copy_(mean)
        return dict(zip(gradients, means[len(statistics) :], strict=True))


def optimize(loss: Tensor, *approximations: Approximation) -> None:
    """One gradient step on `loss` for each of `approximations`, and for nothing else. List shared features too.

    This is tensor-only, so that an agent's update can be captured; the agent's driver calls `prepare` and `advance`.
    """
    parameters = [parameter for approximation in approximations for parameter in approximation.trained]
    if not parameters:
        raise ValueError(f"nothing to optimize: {[each.name for each in approximations]} have no optimizer")
    gradients = dict(zip(parameters, torch.autograd.grad(loss, parameters, allow_unused=True), strict=True))
    for approximation in approximations:
        approximation.descend({p: gradients[p] for p in approximation.trained if gradients[p] is not None})
