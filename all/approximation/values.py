"""Value networks. Called with states, each gives zero where `mask` is 0."""

from typing import Any

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.optim import Optimizer

from all.approximation.approximation import BATCH_NORMS, Approximation
from all.approximation.modes import in_eval_mode
from all.core import State
from all.functional import huber, project
from all.nn import Returns, RLNetwork
from all.nn.critics import Critics, beside
from all.nn.layers import ActionRange
from all.nn.returns import CategoricalReturns, MeanReturns


class VNetwork(Approximation):
    """`v(states)`. The model gives one number."""

    default_name = "v"

    def __init__(self, model: nn.Module, optimizer: Optimizer | None = None, **options: Any) -> None:
        super().__init__(_StateValues(model), optimizer, **options)


class _Critic(Approximation):
    default_name = "q"

    def returns(self, states: State, actions: Any = None) -> Returns:
        """Each critic's whole prediction, for a flat batch. The mask is not applied: a batch's `discount` holds it."""
        return self(states, actions, whole=True)

    def chooser_returns(self, states: State) -> Returns:
        """The online network's, without gradients, and in the mode in which it acts."""
        return self._exploring(states, whole=True)

    def target_returns(self, states: State, actions: Any = None) -> Returns:
        return self.target_network(states, actions, whole=True)


class QNetwork(_Critic):
    """`q(states)` values every action, and `q(states, actions)` the given ones. The model gives a number for each."""

    def __init__(self, model: nn.Module, optimizer: Optimizer | None = None, **options: Any) -> None:
        super().__init__(_DiscreteValues(model), optimizer, **options)


class QDist(_Critic):
    """A `QNetwork` whose calls give probabilities of `atoms`. The model gives `n_actions` · `n_atoms` logits."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | None,
        n_actions: int,
        n_atoms: int,
        v_min: float,
        v_max: float,
        **options: Any,
    ) -> None:
        module = _AtomProbabilities(model, n_actions, torch.linspace(v_min, v_max, n_atoms))
        super().__init__(module, optimizer, **options)
        self.atoms, self.n_actions = module.atoms, n_actions

    def project(self, dist: Tensor, support: Tensor) -> Tensor:
        """The probabilities `dist` of the points `support`, moved to `atoms`."""
        return project(dist, support, self.atoms)


class QContinuous(_Critic):
    """`q(states, actions)`. The model takes the observation and the action as one vector, and gives one number.

    Given the action `space`, actions reach the model scaled to ±1. A `hybrid` one, made of `Critics`, also values
    each discrete action, and so keeps an action axis.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | None = None,
        *,
        space: Box | None = None,
        hybrid: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(_ContinuousValues(model, space, hybrid), optimizer, **options)

    def __call__(self, states: State, actions: Any = None, **options: Any) -> Any:
        """An actor's gradient goes by batch norm's running statistics. The batch's own would take out any shift that
        all its actions share."""
        if not getattr(actions, "requires_grad", False):
            return self.model(states, actions, **options)
        with in_eval_mode(*(layer for layer in self.model.modules() if isinstance(layer, BATCH_NORMS))):
            return self.model(states, actions, **options)

    def compare(self, states: State, candidates: Tensor) -> Returns:
        """As `returns`, for (batch, N) actions, which become an action axis. Each observation is encoded once."""
        return self(states, candidates, several=True)

    def target_compare(self, states: State, candidates: Tensor) -> Returns:
        return self.target_network(states, candidates, several=True)


class _StateValues(RLNetwork):
    def forward(self, state: State) -> Tensor:
        return super().forward(state).squeeze(-1)


class _DiscreteValues(RLNetwork):
    def forward(self, state: State, actions: Any = None, whole: bool = False) -> Any:
        outputs = self.model(self.inputs(state))
        is_plain = isinstance(outputs, Tensor)
        returns = MeanReturns.around(outputs.unsqueeze(0), huber) if is_plain else outputs
        if actions is not None:
            returns = returns.of(_flat_indices(actions, state))
        return returns if whole else _expected(returns, state)


class _AtomProbabilities(RLNetwork):
    atoms: Tensor

    def __init__(self, model: nn.Module, n_actions: int, atoms: Tensor) -> None:
        super().__init__(model)
        self.n_actions = n_actions
        self.register_buffer("atoms", atoms, persistent=False)

    def forward(self, state: State, actions: Any = None, whole: bool = False) -> Any:
        log_weights = self.model(self.inputs(state)).reshape(1, -1, self.n_actions, len(self.atoms)).log_softmax(-1)
        returns = CategoricalReturns(self.atoms.expand_as(log_weights), log_weights.exp(), log_weights)
        if actions is not None:
            returns = returns.of(_flat_indices(actions, state))
        if whole:
            return returns
        # Where the mask is 0 the return is certainly zero.
        zero = project(self.atoms.new_ones(1), self.atoms.new_zeros(1), self.atoms)
        return zero + state.apply_mask(state.as_output(returns.weights[0]) - zero)


class _ContinuousValues(RLNetwork):
    def __init__(self, model: nn.Module, space: Box | None, hybrid: bool) -> None:
        super().__init__(model)
        self.hybrid = hybrid
        self.range = ActionRange(space) if space else None

    def forward(self, state: State, actions: Any = None, whole: bool = False, several: bool = False) -> Any:
        actions = self.range.inverse(actions) if self.range else actions.float()
        if several:
            return self._returns(state, actions.flatten(2)).grouped(actions.shape[1])
        rows = state.shape[0] if len(state.shape) == 1 else len(state.flatten())
        returns = self._returns(state, actions.reshape(rows, -1))
        return returns if whole else _expected(returns, state)

    def _returns(self, state: State, actions: Tensor) -> Returns:
        if isinstance(self.model, Critics):
            returns = self.model(self.inputs(state), actions)
            return returns if self.hybrid else returns.only_action()
        outputs = self.model(beside(self.inputs(state).flatten(1), actions))
        return MeanReturns.around(outputs.reshape(1, -1))


def _flat_indices(actions: Any, state: State) -> Tensor:
    return torch.as_tensor(actions, device=state.device).reshape(-1)


def _expected(returns: Returns, state: State) -> Tensor:
    return state.apply_mask(state.as_output(returns.mean.mean(0)))
