"""Encoders, layers and optimizers, built from settings."""

import copy
import inspect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, MultiBinary
from torch import nn

from all.approximation.modes import Inference
from all.core import InputError, setting
from all.core.errors import choose
from all.core.imports import import_object
from all.core.spaces import space_tree
from all.core.tree import Tree, path_name, tree_map, tree_paths
from all.nn import NoisyFactorizedLinear, Scale, Scaler
from all.nn.cores import Core
from all.nn.encoders import Encoder, ImageEncoder, ImageLayout, OneHotEncoder, VectorEncoder
from all.nn.heads import FractionHead
from all.nn.images import IMAGE_ENCODERS
from all.optim import SGD, Adam, LinearScheduler, Muon, RMSprop
from all.presets.bodies import example_observation
from all.presets.constructors import Spaces, construct
from all.presets.cores import CoreSettings

EncoderName = Literal["auto", "mlp", "nature", "small", "shallow", "tiny", "impala", "hadamax"]
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}
NORMS = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d}
OPTIMIZERS = {"adam": Adam, "muon": Muon, "rmsprop": RMSprop, "sgd": SGD}


@dataclass(frozen=True)
class Task:
    """What parts must know of the run that they are built for."""

    observation_space: Space  # as the agent sees it, with `frames` stacked
    action_space: Space
    frames: int
    n_envs: int
    schedule_steps: int
    device: torch.device
    bfloat16: bool
    updates: int  # on a dataset, before any step
    name: str
    env: Spaces  # before any body


@dataclass(frozen=True)
class NetworkSettings(CoreSettings):
    """Networks"""

    hidden: tuple[int, ...] = setting((64, 64), "units in each hidden layer", at_least=1, at_most=65_536)
    activation: Literal["relu", "tanh", "elu", "gelu", "silu"] = setting("relu", "of the hidden layers")
    norm: Literal["none", "layer", "batch"] = setting("none", "normalization in each hidden layer")
    encoder: EncoderName = setting("auto", "convolutions for images; auto chooses by their size, mlp flattens them")
    conv_norm: bool = setting(False, "layer normalization after each convolution")
    model: Any = setting(None, "your own encoder, as module:Name: from the observation space to a torch module")
    constructors: dict[str, Any] | None = setting(
        None, 'whole networks of your own, as {"q": "module:Name"}; the parts are q, q2, policy, v and features'
    )
    observation_scaler: Literal["none", "pixel", "min-max", "standard"] = setting(
        "pixel", "pixel divides bytes by 255; the others do so too for images, and learn the statistics of vectors"
    )
    pixel_samples: int = setting(0, "standardize each pixel by this many first observations; 0 is off", at_least=0)
    optimizer: Any = setting(
        "adam", "adam, muon, rmsprop, sgd, or one of torch's as module:Name, which is not compiled"
    )
    lr: float = setting(1e-3, "learning rate", above=0)
    final_lr_fraction: float = setting(
        1.0, "share of the learning rate that is left at the end of the schedule", at_least=0
    )
    optimizer_epsilon: float = setting(1e-8, "ε of adam, muon and rmsprop", above=0)
    weight_decay: float = setting(0.0, "decoupled weight decay", at_least=0)
    clip_grad: float = setting(0.0, "bound on each network's gradient norm; 0 is none", at_least=0)

    constructible: ClassVar[tuple[str, ...]] = ()

    def check(self, task: Task, config: Any) -> None:
        """Refuse a combination of settings that cannot work."""
        self.check_core(task.observation_space, task.action_space)
        for part in self.constructors or ():
            if part not in self.constructible or self.core != "none":
                parts = ", ".join(self.constructible if self.core == "none" else ()) or "none"
                raise InputError(f"this agent cannot take a whole {part} network; it takes {parts}, or a --model")

    def own(self, part: str, task: Task, **offered: Any) -> nn.Module | None:
        """The user's whole network for this part, if there is one."""
        constructor = (self.constructors or {}).get(part)
        return None if constructor is None else construct(constructor, task.env, **offered)

    def build(self, task: Task, config: Any) -> dict[str, Any]:
        """An agent's parts, by keyword."""
        raise NotImplementedError


@dataclass(frozen=True)
class ActorCriticSettings(NetworkSettings):
    critic_hidden: tuple[int, ...] | None = setting(None, "the critic's own --hidden", at_least=1, at_most=65_536)
    critic_encoder: EncoderName | None = setting(None, "the critic's own --encoder")
    critic_optimizer: Any | None = setting(None, "the critic's own --optimizer")
    critic_lr: float | None = setting(None, "the critic's own --lr", above=0)

    def for_critic(self) -> "ActorCriticSettings":
        own = {name: getattr(self, f"critic_{name}") for name in ("hidden", "encoder", "optimizer", "lr")}
        return replace(self, **{name: value for name, value in own.items() if value is not None})


class Networks:
    """Builds the networks of one agent. They all share one scaler for each leaf of the observation."""

    def __init__(self, task: Task, settings: NetworkSettings) -> None:
        self.task, self.settings = task, settings
        self._leaves = dict(tree_paths(space_tree(task.observation_space)))
        self._scalers = {path: self._scaler(path, leaf) for path, leaf in self._leaves.items()}
        self._core_numbers = itertools.count()

    def using(self, settings: NetworkSettings) -> "Networks":
        other = copy.copy(self)
        other.settings = settings
        return other

    def encoder(self) -> tuple[nn.Module, int]:
        """A new encoder, with a core of its own if there are any, and how many features it gives."""
        settings, task = self.settings, self.task
        encoder, features = self._observation_encoder()
        if settings.core == "none":
            return encoder, features
        encoder = nn.Sequential(encoder, nn.Linear(features, settings.core_size), ACTIVATIONS[settings.activation]())
        name = f"core{next(self._core_numbers)}"
        spaces = task.observation_space, task.action_space
        remembering = settings.remembering(name, encoder, *spaces, norm=settings.norm == "layer")
        return remembering, remembering.width

    def _observation_encoder(self) -> tuple[nn.Module, int]:
        encoder: nn.Module
        if self.settings.model:
            encoder = _UsersEncoder(self.settings.model, self.task.observation_space)
        else:
            encoder = Encoder({path: self._leaf_encoder(path, leaf) for path, leaf in self._leaves.items()})
        return encoder, self.feature_count(encoder)

    def layers(self, inputs: int, hidden: Sequence[int], outputs: int = 0, noise: float = 0.0) -> nn.Sequential:
        """Hidden layers, then a plain linear one if there are `outputs`."""

        def linear(size_in: int, size_out: int) -> nn.Module:
            return NoisyFactorizedLinear(size_in, size_out, noise) if noise else nn.Linear(size_in, size_out)

        layers = nn.Sequential()
        for units in hidden:
            layers.append(linear(inputs, units))
            if self.settings.norm != "none":
                layers.append(NORMS[self.settings.norm](units))
            layers.append(ACTIVATIONS[self.settings.activation]())
            inputs = units
        return layers.append(linear(inputs, outputs)) if outputs else layers

    def training(self, model: nn.Module, name: str, fraction_lr_scale: float = 1.0) -> dict[str, Any]:
        """The arguments that make `model` an approximation."""
        settings = self.settings
        model.to(self.task.device)
        slow = {p for head in model.modules() if isinstance(head, FractionHead) for p in head.proposal.parameters()}
        groups = [
            {"params": parameters, "lr_scale": scale}
            for is_slow, scale in ((False, 1.0), (True, fraction_lr_scale))
            if (parameters := [p for p in model.parameters() if p.requires_grad and (p in slow) == is_slow])
        ]
        rate = LinearScheduler(
            settings.lr, settings.lr * settings.final_lr_fraction, 0, self.task.schedule_steps, f"{name}_lr"
        )
        optimizer = self._optimizer(groups) if groups else None
        return {
            "model": model,
            "optimizer": optimizer,
            "scheduler": rate,
            "clip_grad": settings.clip_grad,
            "name": name,
        }

    def _optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        settings = self.settings
        if not isinstance(settings.optimizer, str) or ":" in settings.optimizer:
            names = {"weight_decay": "weight_decay", "eps": "optimizer_epsilon"}
            factory = import_object(settings.optimizer)
            taken = inspect.signature(factory).parameters
            if settings.weight_decay and "weight_decay" not in taken:
                raise InputError(f"--weight-decay cannot apply: {settings.optimizer} takes none; adam does")
            chosen = {
                key: getattr(settings, name)
                for key, name in names.items()
                if key in taken and getattr(settings, name) != getattr(NetworkSettings, name)
            }
            return factory(groups, lr=settings.lr, **chosen)
        kind = OPTIMIZERS[choose("--optimizer", settings.optimizer, OPTIMIZERS)]
        options = {} if kind is SGD else {"eps": settings.optimizer_epsilon}
        return kind(groups, lr=settings.lr, weight_decay=settings.weight_decay, **options)

    def _scaler(self, path: tuple[Any, ...], leaf: Any) -> nn.Module:
        kind, samples = self.settings.observation_scaler, self.settings.pixel_samples
        if not isinstance(leaf, Box) or kind == "none":
            return nn.Identity()
        is_bytes, is_image = leaf.dtype == np.uint8, ImageLayout.of(leaf, self.task.frames) is not None
        white = max(1.0, float(leaf.high.max())) if is_bytes else 1.0
        if is_image and samples:
            # A floor of 5% of white keeps pixels that never moved from being magnified.
            return Scaler.standard(
                torch.zeros(leaf.shape), white, epsilon=0.05 * white, clip=math.inf, samples=samples, path=path
            )
        if kind == "pixel" or (is_image and is_bytes):
            return Scale(1 / white) if is_bytes else nn.Identity()
        return Scaler(leaf.shape, kind, path=path)

    def _leaf_encoder(self, path: tuple[Any, ...], leaf: Any) -> nn.Module:
        if not isinstance(leaf, (Box, MultiBinary)):
            return OneHotEncoder(leaf)
        name, layout = self.settings.encoder, ImageLayout.of(leaf, self.task.frames)
        if name not in ("auto", "mlp") and not has_images(self.task.observation_space, self.task.frames):
            raise InputError(f"--encoder {name} needs images, and the observation has none; mlp would work")
        if layout is None or name == "mlp":
            return VectorEncoder(self._scalers[path])
        side = min(layout.height, layout.width)
        chosen = (
            next(each for each in ("nature", "small", "tiny") if side >= IMAGE_ENCODERS[each][1])
            if name == "auto"
            else name
        )
        build, least = IMAGE_ENCODERS[chosen]
        if side < least:
            size = f"{path_name('observation', path)} is {layout.height}×{layout.width}"
            raise InputError(f"--encoder {name} needs images of {least}×{least} or more, but {size}; auto would work")
        convolutions = build(layout.frames * layout.channels, self.settings.conv_norm)
        return ImageEncoder(layout, self._scalers[path], convolutions, self.task.bfloat16)

    def feature_count(self, encoder: nn.Module) -> int:
        rows = 3
        batch = tree_map(lambda leaf: torch.stack([leaf] * rows), example_observation(self.task.observation_space))
        try:
            features = Inference(encoder.cpu(), explore=False)(batch)
        except (RuntimeError, TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
            shapes = tree_map(lambda leaf: list(leaf.shape), batch)
            raise InputError(f"--model cannot take observations of shape {shapes}: {error}") from error
        if not isinstance(features, torch.Tensor) or features.ndim != 2 or len(features) != rows:
            came = f"shape {tuple(features.shape)}" if isinstance(features, torch.Tensor) else type(features).__name__
            raise InputError(
                f"--model has the wrong output shape: expected ({rows}, features) for {rows} rows, got {came}"
            )
        return features.shape[1]


def has_images(space: Space, frames: int = 1) -> bool:
    return any(ImageLayout.of(leaf, frames) for _, leaf in tree_paths(space_tree(space)))


def orthogonal(layers: nn.Module, last_gain: float = math.sqrt(2)) -> nn.Module:
    """Orthogonal weights and zero biases, as policy-gradient methods use (arXiv 2006.05990). Cores and a user's own
    layers are left."""
    users = {layer for own in layers.modules() if isinstance(own, (_UsersEncoder, Core)) for layer in own.modules()}
    found = [layer for layer in layers.modules() if isinstance(layer, (nn.Linear, nn.Conv2d)) and layer not in users]
    with torch.no_grad():
        for layer in found:
            gain = last_gain if layer is found[-1] else math.sqrt(2)
            layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return layers


class _UsersEncoder(nn.Module):
    """A user's module. It gets the observation unscaled: Box and MultiBinary leaves as floats, others as integers."""

    def __init__(self, factory: Any, space: Space) -> None:
        super().__init__()
        factory = import_object(factory)
        if isinstance(factory, nn.Module):
            raise InputError(
                "model must be a class or function that builds a module from the observation space, not a module"
            )
        try:
            self.model = factory(space)
        except TypeError as error:
            raise InputError(f"--model is called with the observation space alone, and raised: {error}") from error
        if not isinstance(self.model, nn.Module):
            raise InputError(f"--model must give a torch.nn.Module, but gave {self.model!r:.60}")
        self._is_float = tree_map(lambda leaf: isinstance(leaf, (Box, MultiBinary)), space_tree(space))

    def forward(self, observation: Tree) -> Any:
        return self.model(
            tree_map(lambda is_float, leaf: leaf.float() if is_float else leaf, self._is_float, observation)
        )
