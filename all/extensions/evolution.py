"""An evolution strategy in place of an agent's own learning."""

import math
import statistics
from dataclasses import dataclass

import torch
from torch import Tensor

from all.core import InputError, Settings, StateArray, setting
from all.core.ranks import torchrun_ranks
from all.core.saving import find
from all.core.tree import Tree, tree_map
from all.drivers.extension import Extension
from all.nn import Scaler
from all.nn.members import Members, linear_weights
from all.parts import Kit

POPULATION = 32
LONGEST_GENERATION = 2_000  # rows, if its episodes have not ended by then
ROWS_PER_SCALER_FIT = 4
LAST_SHARE_OF_DEVIATION = 0.2
REMEMBERED_GENERATIONS = 30


class Evolution(Extension):
    """Natural evolution strategies (Wierstra and others, JMLR 2014). Members have the weights μ + σ·s, and with
    utilities u from their ranks, μ moves by η·σ·Σu·s. Over the run σ falls to a fifth and η from 1 to ½, since a
    population this small is too noisy to adapt σ by.

    Ranks alone would count all episodes alike, and so seek the median return. Each step is therefore weighed by what
    was at stake, Σu·return, against the recent generations' stakes.

    μ is the linear layers that `exploit` uses, so what improves is the delivered policy's own return, with no discount,
    critic or noise between. Each environment plays one member. Members come in mirrored pairs, and those that end early
    wait, so that all start together and meet the same luck.
    """

    @dataclass(frozen=True)
    class Config(Settings):
        """Extensions"""

        evolve: float = setting(
            0.0,
            "search the policy's weights by whole returns, in place of the agent's updates; "
            "the value is their initial σ times the root of a layer's inputs, and 0.1 if none follows",
            alone=0.1,
            at_least=0,
        )

    unsaved = ("_weights",)
    changes: list[Tensor]  # for each weight, every member's change to it

    @staticmethod
    def is_wanted(kit: Kit) -> bool:
        return bool(kit.settings[Evolution.Config].evolve)

    def prepare(self, kit: Kit) -> None:
        kit.refuse(("core", "cost", "curiosity", "extension"), "--evolve learns from whole episodes' returns alone")
        if kit.task.has_dataset:
            raise InputError("--evolve cannot go with a --dataset; learn from that first, and then --init")
        if torchrun_ranks():
            raise InputError("--evolve cannot run under torchrun")
        if kit.task.n_envs % 2:
            raise InputError(f"--evolve needs an even number of environments, not {kit.task.n_envs}")

    def build(self, kit: Kit) -> None:
        self.rate = kit.schedule(1, 0.5, "evolution_lr")
        first, last = (math.log(self.config.evolve * share) for share in (1, LAST_SHARE_OF_DEVIATION))
        self.log_deviation = kit.schedule(first, last, "log_weight_deviation")
        self.names: list[str] = []
        self.stakes: list[float] = []
        self._weights: list[Tensor] = []
        self.returns = torch.zeros(kit.task.n_envs, dtype=torch.float64)
        self.cut()

    def cut(self) -> None:
        self.returns, self.rows = torch.zeros_like(self.returns), 0
        self.is_playing = torch.ones(len(self.returns), dtype=torch.bool)

    def stand_in(self, states: StateArray) -> Tree:
        if not self.names:
            self._begin(states)
        if not self._weights:
            self._weights = [*map(self.agent.networks().get_parameter, self.names)]
        if self.is_untrained and self.rows % ROWS_PER_SCALER_FIT == 0:
            self.agent.fit_scalers(states.observation)
        self.returns.addcmul_(states.reward, self.is_playing)
        self.rows, done = self.rows + 1, states.done.tolist()
        if True in done:
            self.is_playing &= ~states.done
        is_over = self.rows > LONGEST_GENERATION or (True in done and not self.is_playing.any())
        if is_over:
            self.update(self.returns)
            self.agent.updates += 1
            self._draw()
            self.cut()
        actions = self.agent.act_with(self._play, states)
        if is_over or True not in done:
            return actions
        return [None if ended else tree_map(lambda leaf, i=i: leaf[i], actions) for i, ended in enumerate(done)]

    @torch.no_grad()
    def update(self, returns: Tensor) -> None:
        u = utilities(returns)
        stake = float((u * (returns - returns[0])).sum())  # of differences, so that it is exactly 0 where all tie
        self.stakes = [*self.stakes, stake][-REMEMBERED_GENERATIONS:]
        u = (u * (stake and stake / statistics.fmean(self.stakes))).to(self.agent.device)
        for mu, changes in zip(self._weights, self.changes, strict=True):
            mu += self.rate.value * torch.tensordot(u, changes, 1)

    def _begin(self, states: StateArray) -> None:
        """A trained policy keeps its scalers, since new statistics would change what its weights mean."""
        networks = self.agent.networks()
        self.is_untrained = not any(int(scaler.count) for scaler in find(networks, Scaler))
        with linear_weights(networks) as used:
            self.agent.for_evaluation().act(states)
        if not used:
            raise InputError("--evolve needs a policy with linear layers")
        self.names = list(used)
        self.changes = [weight.new_empty(len(states), *weight.shape) for weight in used.values()]
        self._draw()

    def _draw(self) -> None:
        for changes in self.changes:
            members, *shape = changes.shape
            inputs = shape[1] if len(shape) == 2 else 4  # a bias moves half as far as the weight of a lone input
            half = math.exp(self.log_deviation.value) / math.sqrt(inputs) * torch.randn(members // 2, *shape)
            changes.copy_(torch.cat([half, -half]))

    def _play(self, states: StateArray) -> Tree:
        with Members(self._weights, self.changes):
            return self.agent.exploit(states)


def utilities(returns: Tensor) -> Tensor:
    """They sum to 0. Members that tie share theirs, so a generation in which all do changes nothing."""
    n = len(returns)
    by_rank = (math.log(n / 2 + 1) - torch.arange(1, n + 1, device=returns.device).log()).clamp(min=0)
    ties = (returns.unsqueeze(1) == returns.sort(descending=True).values).float()
    return ties @ (by_rank / by_rank.sum()) / ties.sum(1) - 1 / n
