from torch import Tensor

from all.approximation import Approximation
from all.core import State, Stateful
from all.optim import LinearScheduler
from all.policies.held import NOISE, ROLLOUT_NOISE
from all.policies.selectors import Epsilon, EpsilonGreedy, best_legal


class GreedyPolicy(Stateful):
    """ε-greedy over the values of `q`. `epsilon` is anything that `EpsilonGreedy` takes."""

    def __init__(self, q: Approximation, num_actions: int, epsilon: Epsilon = 0.0) -> None:
        self.q, self.num_actions = q, num_actions
        self.selector = EpsilonGreedy(epsilon)

    @property
    def epsilon(self) -> float | LinearScheduler | Tensor:
        return self.selector.epsilon

    @epsilon.setter
    def epsilon(self, epsilon: Epsilon) -> None:
        self.selector = EpsilonGreedy(epsilon)

    def sample(self, states: State) -> Tensor:
        return self.choose(self.q.explore(states), states)

    def best(self, states: State) -> Tensor:
        return best_legal(self.q.eval(states), states)

    def choose(self, values: Tensor, states: State) -> Tensor:
        """As `sample`, from values that are already at hand."""
        if values.shape[-1] != self.num_actions:
            raise ValueError(f"expected values of {self.num_actions} actions, but q gave shape {tuple(values.shape)}")
        noise = states.get(NOISE, states.get(ROLLOUT_NOISE))  # learning values needs no likelihoods
        return self.selector.select(values, states.get("action_mask"), noise)

    def __call__(self, states: State) -> Tensor | int:
        """As `sample`, but a lone state gives an `int`, and the action does not depend on the state's `mask`."""
        actions = self.sample(states.update("mask", 1.0))
        if not states.shape:
            self._count_call()
        return actions if states.shape else int(actions)

    no_grad = __call__

    def eval(self, states: State) -> Tensor | int:
        actions = self.best(states.update("mask", 1.0))
        return actions if states.shape else int(actions)

    def _count_call(self) -> None:
        """A user's own loop has no driver to move the schedule. Where there is one, it sets the count itself."""
        if isinstance(self.epsilon, LinearScheduler):
            self.epsilon.seek(self.epsilon.steps + 1)
