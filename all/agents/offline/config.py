from dataclasses import dataclass

from all.drivers.replay import ReplayAgent


@dataclass(frozen=True)
class OfflineConfig(ReplayAgent.Config):
    """Rewards of size 1 give every agent's weights and temperatures the scale that its paper assumes."""

    reward_scaler: str = "rms"  # type: ignore[assignment]
    minibatch_size: int = 128
    final_lr_fraction: float = 0.02


@dataclass(frozen=True)
class ContinuousConfig(OfflineConfig):
    discount_factor: float | None = 0.98
    n_critics: int = 2
    polyak_rate: float = 0.01
