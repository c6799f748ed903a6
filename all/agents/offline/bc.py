import torch

from all.approximation import Approximation, optimize
from all.drivers.replay import ReplayAgent
from all.memory import Batch


class BC(ReplayAgent):
    """Behaviour cloning: π maximizes log π(a|s) over the data. It reads no reward."""

    capturable = True
    policy: Approximation

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        loss = -batch.mean(self.policy(batch.states).log_prob(batch.actions))
        optimize(loss, self.policy)
        return {"policy_loss": loss}
