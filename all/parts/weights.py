"""How the weights of the library's own layers start, and are kept in size."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from all.nn.cores import Core
from all.nn.sets import ItemOutputs
from all.parts.users_encoder import UsersEncoder


def orthogonal(layers: nn.Sequential, last_gain: float = math.sqrt(2)) -> Any:
    """Orthogonal weights and zero biases, as policy-gradient methods use (arXiv 2006.05990). Cores and a user's own
    layers are left."""
    users = {layer for own in layers.modules() if isinstance(own, (UsersEncoder, Core)) for layer in own.modules()}
    found = [layer for layer in layers.modules() if isinstance(layer, (nn.Linear, nn.Conv2d)) and layer not in users]
    heads = [each for each in layers.modules() if isinstance(each, ItemOutputs)]
    last = {*found[-1:], *(branch[-1] for head in heads for branch in head.children())}  # type: ignore[index]
    with torch.no_grad():
        for layer in found:
            gain = last_gain if layer in last else math.sqrt(2)
            layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return layers


def to_unit_norm(model: nn.Module) -> Callable[[nn.Module], None]:
    """Scales each unit's incoming weights to norm 1, now, and gives the projection that does so again. A user's own
    layers are left."""
    users = {layer for own in model.modules() if isinstance(own, UsersEncoder) for layer in own.modules()}
    weights = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear) and layer not in users]

    @torch.no_grad()
    def project(model: nn.Module) -> None:
        for weight in weights:
            weight.mul_(weight.square().sum(1, keepdim=True).add_(1e-12).rsqrt_())

    project(model)
    return project
