"""The driver of agents that search among policies, and need no value, gradient or discount."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from all.core import InputError, StateArray, Stateful, setting
from all.core.tree import Tree, tree_map
from all.drivers.rollout import RolloutAgent
from all.memory import Batch
from all.parts import Kit

ROWS_PER_SCALER_FIT = 4
_NEED_STEPS = ("core", "cost", "curiosity", "extension", "hindsight", "teacher", "time_baseline")


class Generation(Stateful):
    """Each environment plays one episode with its own change to the weights of the network's linear layers."""

    saved = ("changes", "returns", "is_playing", "rows")
    unsaved = ("_layers",)

    def __init__(self, network: nn.Module, size: int) -> None:
        self._layers = [each for each in network.modules() if isinstance(each, nn.Linear)]
        self.returns, self.is_playing, self.rows = torch.zeros(size).double(), torch.ones(size, dtype=torch.bool), 0
        self.changes = [weight.new_zeros(size, *weight.shape) for weight in self.weights]

    @property
    def weights(self) -> list[Tensor]:
        return [weight for layer in self._layers for weight in layer.parameters()]

    def observe(self, states: StateArray) -> None:
        self.returns = self.returns + states.reward * self.is_playing
        self.is_playing, self.rows = self.is_playing & ~states.done, self.rows + 1

    def cut(self) -> None:
        self.returns, self.is_playing, self.rows = torch.zeros_like(self.returns), torch.ones_like(self.is_playing), 0

    @contextmanager
    def changed(self) -> Iterator[None]:
        """Inside, row i of a batch meets the weights of member i."""
        changes = iter(self.changes)
        with ExitStack() as hooks:
            for layer in self._layers:
                hook = partial(_changed_output, *(next(changes) for _ in layer.parameters()))
                hooks.enter_context(layer.register_forward_hook(lambda _, x, y, hook=hook: hook(x=x[0], y=y)))
            yield


def _changed_output(weight: Tensor, bias: Tensor | None = None, *, x: Tensor, y: Tensor) -> Tensor:
    change = x.reshape(len(x), -1, x.shape[-1]) @ weight.mT
    return y + (change if bias is None else change + bias.unsqueeze(1)).view_as(y)


class PopulationAgent(RolloutAgent):
    """A generation has a member for each environment. Those that end early wait, so that all start together and, with
    `common_seeds`, meet the same luck. `update` gets their `returns`, and `draw` gives the next one's changes."""

    @dataclass(frozen=True)
    class Config(RolloutAgent.Config):
        n_steps: int = setting(2_000, "steps after which a generation ends, if its episodes have not", at_least=1)
        n_envs: int = 32
        common_seeds: bool = True

    generation: Generation

    @staticmethod
    def check(kit: Kit) -> None:
        kit.refuse(_NEED_STEPS, "it learns from whole episodes' returns alone")
        kit.refuse(["share_encoder"], "it has no critic")
        if kit.task.offline_fraction is not None:
            raise InputError("--dataset cannot apply, since it learns from its own episodes alone")
        if kit.task.n_envs % 2:
            raise InputError(f"a population is an even number of environments, not {kit.task.n_envs}")

    def draw(self) -> list[Tensor]:
        """For each of `generation.weights`, every member's change to it."""
        raise NotImplementedError

    def decide(self, states: StateArray) -> dict[str, Tree]:
        return {"actions": self.exploit(states)}

    def _act(self, states: StateArray) -> Tree:
        generation, info = self.generation, self._observe(states)[0]
        if generation.rows % ROWS_PER_SCALER_FIT == 0:
            self._components.fit_scalers(states.observation)
        generation.observe(states)
        is_over = generation.rows > self.config.n_steps or True not in generation.is_playing.tolist()
        if is_over:
            self.updates += 1
            self.learn_with(self.update, Batch({"returns": generation.returns.float()}))
            generation.changes = self.draw()
            generation.cut()
        with generation.changed():
            actions = self._decide(states, info)["actions"]
        self._count(states)
        if is_over or True not in (done := states.done.tolist()):
            return actions
        return [None if ended else tree_map(lambda leaf, i=i: leaf[i], actions) for i, ended in enumerate(done)]
