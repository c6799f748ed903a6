"""Encoders and layers, built from settings."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, MultiBinary
from torch import nn

from all.approximation.modes import Inference
from all.core import InputError, Settings, setting
from all.core.items import Items, Outputs, Rows, find_items, is_padded
from all.core.padding import EDGES, ITEMS
from all.core.settings import flag
from all.core.spaces import space_tree
from all.core.tree import Path, Tree, path_name, tree_map, tree_paths
from all.nn import NoisyFactorizedLinear, Scale, Scaler
from all.nn.encoders import Encoder, ImageEncoder, ImageLayout, Network, OneHotEncoder, VectorEncoder
from all.nn.images import IMAGE_ENCODERS, pad_to_edges
from all.nn.sets import ItemOutputs, Pooled, Rowwise, SetEncoder
from all.optim import LinearScheduler
from all.parts.cores import HISTORY_CORES, CoreSettings
from all.parts.optimizers import OptimizerSettings
from all.parts.sets import RowEncoders
from all.parts.task import PartSettings, Task, example_observation, has_images, is_grid
from all.parts.users_encoder import UsersEncoder
from all.policies.layout import ActionLayout

EncoderName = Literal[
    "auto", "mlp", "nature", "small", "shallow", "lean", "tiny", "impala", "impala4", "hadamax", "set", "slots"
]
SET_ENCODERS = ("set", "slots")
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}
NORMS = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d}


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """Networks"""

    hidden: tuple[int, ...] = setting((64, 64), "units in each hidden layer", at_least=1, at_most=65_536)
    activation: Literal["relu", "tanh", "elu", "gelu", "silu"] = setting(
        "relu", "activation function of the hidden layers"
    )
    norm: Literal["none", "layer", "batch"] = setting("none", "normalization in each hidden layer")
    encoder: EncoderName = setting(
        "auto",
        "CNN for images; auto chooses by their size, mlp flattens them. set shares one network among the rows of a "
        "table; slots also learns what is special about each row",
    )
    item_hidden: tuple[int, ...] = setting(
        (32, 32), "units in each layer of the network that a set's items share", at_least=1, at_most=65_536
    )
    conv_norm: bool = setting(False, "layer normalization after each convolution")
    conv_padding: bool = setting(True, "pad where a convolution's stride would skip an image's last rows or columns")
    model: Any = setting(
        None, "your own feature extractor, as module:Name: takes the observation space, gives a torch module"
    )
    observation_scaler: Literal["none", "pixel", "min-max", "standard", "adaptive"] = setting(
        "pixel",
        "observation normalization: pixel divides bytes by 255; the others do so too for images, and keep running "
        "statistics of vectors; adaptive is standard with no epsilon, so that units never matter",
    )
    pixel_samples: int = setting(
        0, "standardize each pixel by its statistics over this many first observations; 0 is off", at_least=0
    )


@dataclass(frozen=True)
class CriticOnlySettings(Settings):
    """Critics"""

    critic_only: tuple[str, ...] = setting((), "keys of a Dict observation that only the critic sees, never the policy")

    def check(self, kit: "Networks") -> None:
        if not self.critic_only:
            return
        if not isinstance(space := kit.observation_space, Dict):
            raise InputError(f"--critic-only names keys of a Dict observation, and this one is {space}")
        if kit.settings[CoreSettings].core in HISTORY_CORES:
            raise InputError("--critic-only cannot go with --core history or tokens; lstm, gru and gtrxl can")
        for key in self.critic_only:
            if key not in space.spaces:
                raise InputError(f"--critic-only {key} is none of the observation's keys: {', '.join(map(str, space))}")
        if not space.keys() - set(self.critic_only):
            raise InputError("--critic-only leaves the policy nothing to observe")

    def visible(self, space: Space) -> Space:
        """What a policy sees of `space`."""
        if not (self.critic_only and isinstance(space, Dict)):
            return space
        return Dict([(key, part) for key, part in space.items() if key not in self.critic_only])


class Networks:
    """What every part of a kit is built from. An agent's networks share a scaler for each leaf of the observation."""

    def __init__(self, task: Task, settings: PartSettings, config: Any) -> None:
        self.task, self.settings, self.config = task, settings, config
        self.observation_space, self.action_space, self.device = task.observation_space, task.action_space, task.device
        self._scalers = {
            path: self._scaler(path, leaf) for path, leaf in tree_paths(space_tree(task.observation_space))
        }
        self._row_encoders = RowEncoders(self._own.observation_scaler, task.frames)
        self._core_numbers = itertools.count()

    def using(self, **settings: Any) -> Self:
        """The same kit with other hyperparameters, such as `hidden` or `lr`, for some of the parts."""
        other = copy.copy(self)
        other.settings = self.settings.replace(**settings)
        return other

    def share_scaler(self, path: tuple[Any, ...], other: tuple[Any, ...]) -> None:
        """In the networks built from now on, the observation's part at `path` is scaled as that at `other` is."""
        self._scalers[path] = self._scalers[other]

    def schedule(self, start: float, end: float, name: str) -> LinearScheduler:
        """A value that moves over the whole run. Read it as `tensor` in captured code."""
        return LinearScheduler(start, end, 0, self.task.schedule_steps, name)

    def refuse(self, names: Collection[str], reason: str) -> None:
        """Settings that would be ignored must be left as they are."""
        group: Settings
        for group in (*self.settings, self.config):
            for field in dataclasses.fields(group):
                if field.name in names and getattr(group, field.name) != field.default:
                    raise InputError(f"{flag(field.name)} cannot apply, since {reason}")

    @property
    def hidden(self) -> tuple[int, ...]:
        return self._own.hidden

    @property
    def items(self) -> Items | None:
        """Those that share a network. Acting on another number of them, these are still as they were in training."""
        own, (space, actions) = self._own, self.task.trained_spaces or (self.observation_space, self.action_space)
        if own.model:
            return None
        space, is_asked = self.settings[CriticOnlySettings].visible(space), own.encoder in SET_ENCODERS
        added = self.task.past.flat_path if self.task.past else None  # which may be as long as the set by chance
        items = find_items(space, actions, self.task.frames, not is_asked, left_out=added)
        if is_asked and not items:
            raise InputError(
                f"--encoder {own.encoder} needs a table with a row for each item, or vectors with numbers for each "
                f"action, and the observation is {space}; mlp would work"
            )
        if items and not own.item_hidden:
            raise InputError("--item-hidden needs at least one layer")
        if items and items.is_acted_on and self.settings[CoreSettings].core != "none":
            raise InputError("a --core cannot go with actions on a set's items; --averages and --frame-stack can")
        return items

    @property
    def acted_on(self) -> Items | None:
        """The `items`, if they need outputs of their own."""
        items, has_core = self.items, self.settings[CoreSettings].core != "none"
        return items if items and (items.is_acted_on or (items.may_pick_first and not has_core)) else None

    def set_encoder(self, items: Items, takes_actions: bool = False) -> SetEncoder:
        """A new module from raw observations to each item's features and the whole set's."""
        taken = {*items.rows, *([(*items.padded[:-1], EDGES)] if items.padded else [])}
        if items.is_acted_on:
            taken |= {path for path in self._visible_leaves if path[:1] == ("action_mask",)}
        others = self._joined_encoder({path: x for path, x in self._visible_leaves.items() if path not in taken})
        return self._set_encoder(
            items.rows,
            (others, self._feature_count(others)) if others.paths else (None, 0),
            amounts=items.amounts if takes_actions else (),
            positions=items.count if self._own.encoder == "slots" else 0,
        )

    def item_outputs(
        self, encoder: SetEncoder, outputs: Sequence[Outputs], k: int = 1, baseline: bool = False, noise: float = 0.0
    ) -> ItemOutputs:
        of_item = partial(self.layers, encoder.widths[0], (), noise=noise)
        of_set = partial(self.layers, encoder.widths[1], self.hidden[-1:], noise=noise)
        picks_first = bool(self.items and self.items.may_pick_first and outputs == self.items.choices)
        return ItemOutputs(outputs, of_item, of_set, k, baseline, picks_first)

    def encoder(self) -> tuple[nn.Module, int]:
        """A new module from raw observations to features, with scalers and any `--core`; and how many it gives."""
        own, core, task = self._own, self.settings[CoreSettings], self.task
        space = self.settings[CriticOnlySettings].visible(task.observation_space)
        encoder: nn.Module
        if own.model:
            encoder = UsersEncoder(own.model, space)
        elif items := self.items:
            encoder = Pooled(self.set_encoder(items))
        else:
            encoder = self._joined_encoder(self._visible_leaves)
        features = self._feature_count(encoder)
        if core.core == "none":
            return encoder, features
        encoder = nn.Sequential(encoder, nn.Linear(features, core.core_size), ACTIVATIONS[own.activation]())
        name = f"core{next(self._core_numbers)}"
        remembering = core.remembering(name, encoder, task.observation_space, task.action_space, own.norm == "layer")
        return remembering, remembering.width

    def layers(self, inputs: int, hidden: Sequence[int], outputs: int = 0, noise: float = 0.0) -> nn.Sequential:
        """Hidden layers, then a plain linear one if there are `outputs`."""

        def linear(size_in: int, size_out: int) -> nn.Module:
            return NoisyFactorizedLinear(size_in, size_out, noise) if noise else nn.Linear(size_in, size_out)

        layers = nn.Sequential()
        for units in hidden:
            layers.append(linear(inputs, units))
            if self._own.norm != "none":
                layers.append(NORMS[self._own.norm](units))
            layers.append(ACTIVATIONS[self._own.activation]())
            inputs = units
        return layers.append(linear(inputs, outputs)) if outputs else layers

    def model(self, outputs: int) -> Network:
        """A new encoder, the `hidden` layers, and `outputs`.

        Where actions relate to a set's items, so do outputs that number one for each discrete choice, and then one, or
        two, for each continuous action.
        """
        if items := self.acted_on:
            layout = ActionLayout(self.action_space)
            for repeats, spare in ((1, 0), (2, 0), (2, 1)):  # SAC has a logit even where there is nothing to choose
                if outputs == (sum(layout.choices) or spare) + repeats * layout.size:
                    shared, logits = self.set_encoder(items), items.choices or (Outputs(0, 1),) * spare
                    return Network(shared, self.item_outputs(shared, logits + repeats * items.amounts))
        return self.whole_model(outputs)

    def whole_model(self, outputs: int) -> Network:
        """As `model`, with outputs that belong to no item, such as a value."""
        encoder, features = self.encoder()
        return Network(encoder, self.layers(features, self.hidden[-1:] if self.items else self.hidden, outputs))

    def training(self, model: nn.Module, fraction_lr_scale: float = 1.0) -> dict[str, Any]:
        """The arguments that make `model` any kind of approximation, on the run's device."""
        model.to(self.task.device)
        return self.settings[OptimizerSettings].training(model, self.task.schedule_steps, fraction_lr_scale)

    @property
    def _own(self) -> NetworkSettings:
        return self.settings[NetworkSettings]

    @property
    def _visible_leaves(self) -> dict[Path, Any]:
        return dict(tree_paths(space_tree(self.settings[CriticOnlySettings].visible(self.observation_space))))

    def _joined_encoder(self, leaves: dict[Path, Any]) -> Encoder:
        """Padded sets among them are pooled."""
        plain = {path: leaf for path, leaf in leaves.items() if path[-1:] not in ((ITEMS,), (EDGES,))}
        parts = {path: self._leaf_encoder(path, leaf) for path, leaf in plain.items()}
        sets = [Pooled(self._set_encoder({path: Rows(x.shape[1])})) for path, x in leaves.items() if is_padded(path)]
        return Encoder(parts | ({(): _Joined(sets)} if sets else {}))

    def _set_encoder(
        self, rows: dict[Path, Rows], others: tuple[nn.Module | None, int] = (None, 0), **options: Any
    ) -> SetEncoder:
        def finish(units: int) -> nn.Module:
            activation = ACTIVATIONS[self._own.activation]()
            return activation if self._own.norm == "none" else Rowwise(NORMS[self._own.norm](units), activation)

        inputs = self._row_encoders.inputs(rows, self._visible_leaves)
        return SetEncoder(inputs, others, self._own.item_hidden, finish, **options)

    def _scaler(self, path: tuple[Any, ...], leaf: Any) -> nn.Module:
        kind, samples = self._own.observation_scaler, self._own.pixel_samples
        if not isinstance(leaf, Box) or kind == "none":
            return nn.Identity()
        is_bytes, is_image = leaf.dtype == np.uint8, ImageLayout.of(leaf, self.task.frames) is not None
        white = max(1.0, float(leaf.high.max())) if is_bytes else 1.0
        if is_image and samples:
            # A floor of 5% of white keeps pixels that never moved from being magnified.
            return Scaler.standard(
                torch.zeros(leaf.shape), white, epsilon=0.05 * white, clip=math.inf, samples=samples, path=path
            )
        if kind == "adaptive" and not (is_bytes and is_image and not is_grid(leaf, self.task.frames)):
            return Scaler(leaf.shape, epsilon=0, path=path)
        if kind == "pixel" or (is_image and is_bytes):
            return Scale(1 / white) if is_bytes else nn.Identity()
        return Scaler(leaf.shape, "min-max" if kind == "min-max" else "standard", path=path)

    def _leaf_encoder(self, path: tuple[Any, ...], leaf: Any) -> nn.Module:
        if not isinstance(leaf, (Box, MultiBinary)):
            return OneHotEncoder(leaf)
        name, layout = self._own.encoder, ImageLayout.of(leaf, self.task.frames)
        name = "auto" if name in SET_ENCODERS else name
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
        convolutions = build(layout.frames * layout.channels, self._own.conv_norm)
        if self._own.conv_padding:
            pad_to_edges(convolutions, (layout.height, layout.width))
        return ImageEncoder(layout, self._scalers[path], convolutions, self.task.bfloat16)

    def _feature_count(self, encoder: nn.Module) -> int:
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
                f"--model has the wrong output shape: expected ({rows}, features) for a batch of {rows}, got {came}"
            )
        return features.shape[1]


class _Joined(nn.ModuleList):
    def forward(self, observation: Tree) -> torch.Tensor:
        return torch.cat([each(observation) for each in self], -1)
