import torch

from all.approximation import QContinuous, QNetwork, optimize
from all.drivers.replay import ReplayAgent
from all.functional import squared_error
from all.memory import Batch


class FQE(ReplayAgent):
    """Fitted Q evaluation (arXiv 1903.08738, algorithm 3): Q(s, a) regresses on r + γ·Q′(s′, π(s′)), for a fixed π.

    π never changes, so its actions are worked out once, and come in the batch as `next_actions`. Q′ is held within
    `bounds`, which no true value can leave, so that errors cannot feed on themselves without limit. Each critic
    of an ensemble has its own target, so they are separate estimates.
    """

    capturable = True
    policy = None
    q: QNetwork | QContinuous
    bounds: tuple[float, float]

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        next_values = self.q.target_returns(batch.next_states, batch.next_actions).mean.clamp(*self.bounds)
        values = self.q.returns(batch.states, batch.actions).mean
        # Never Huber's loss, which would pull a skewed return's estimate from its mean towards its median.
        loss = batch.critic_loss(squared_error(values, batch.rewards + batch.discount * next_values))
        optimize(loss, self.q)
        return {"q_loss": loss}
