import torch

from all.agents.offline.config import OfflineConfig
from all.approximation import Approximation, optimize
from all.drivers.replay import ReplayAgent
from all.memory import Batch
from all.parts import GaussianSettings, Kit


class BC(ReplayAgent):
    """Behaviour cloning: π maximizes log π(a|s) over the data. It reads no reward."""

    Config = OfflineConfig
    capturable = True
    uses = (GaussianSettings,)
    policy: Approximation

    @staticmethod
    def check(kit: Kit) -> None:
        unread = "q_head", "share_encoder", "prioritized", "n_critics", "target_reduction", "bootstrap"
        kit.refuse(unread, "bc has no critic")

    def build(self, kit: Kit) -> None:
        self.policy = kit.cloning_policy()

    def update(self, batch: Batch) -> dict[str, torch.Tensor]:
        loss = -batch.mean(self.policy(batch.states).log_prob(batch.actions))
        optimize(loss, self.policy)
        return {"policy_loss": loss}
