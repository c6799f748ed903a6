"""Replay and rollouts."""

from dataclasses import dataclass
from typing import Any

from all.core import InputError, Settings, setting
from all.memory import ExperienceReplayBuffer, PrioritizedReplayBuffer
from all.memory.augmenter import Augmenter
from all.memory.sequences import SequenceReplayBuffer
from all.parts.cores import CoreSettings
from all.parts.footprint import fits_on_gpu, require_room_for_replay, require_room_for_rows
from all.parts.networks import Networks, NetworkSettings


@dataclass(frozen=True)
class ReplaySettings(Settings):
    """Replay"""

    replay_buffer_size: int = setting(100_000, "capacity of the replay buffer, in transitions", at_least=1)
    compress_frames: bool = setting(False, "compress images losslessly in the replay buffer")
    prioritized: bool = setting(False, "prioritized experience replay: sample transitions by their TD error")
    priority_exponent: float = setting(0.6, "α of prioritized replay", at_least=0, needs=("prioritized",))
    importance_exponent: float = setting(
        0.4, "initial β of prioritized replay, annealed to 1", at_least=0, at_most=1, needs=("prioritized",)
    )
    augment: tuple[str, ...] = setting((), "augmentations of sampled observations, such as shift or amplitude")
    augment_draws: int = setting(1, "augmented copies of each transition", at_least=1, at_most=64)
    burn_in: int = setting(
        4, "first steps of a replayed sequence, which only warm up the hidden state", at_least=0, needs=("core",)
    )

    def hidden_bytes(self, core: CoreSettings) -> int:
        """For each transition and network. A state is kept for each sequence, and those overlap by half."""
        return 2 * core.state_bytes // max(1, core.sequence_length - self.burn_in)

    def check(self, kit: Networks) -> None:
        core, size = kit.settings[CoreSettings], kit.config.minibatch_size
        core.require_recurrent()
        if core.core != "none" and self.burn_in >= core.sequence_length:
            raise InputError(
                f"a --burn-in of {self.burn_in} leaves nothing of a --sequence-length of {core.sequence_length} to "
                "learn from; lower the one or raise the other"
            )
        if core.core != "none" and self.augment:
            raise InputError("--augment draws anew for each step, so it cannot go with a --core; --frame-stack can")
        if self.augment_draws > 1 and not self.augment:
            raise InputError("--augment-draws needs --augment")
        if kit.settings[NetworkSettings].norm == "batch" and size < 2:
            raise InputError("--norm batch needs a --minibatch-size of 2 or more")
        hidden = self.hidden_bytes(core) * kit.config.n_critics  # an actor's come on top
        require_room_for_replay(kit.task, self.replay_buffer_size, self.compress_frames, hidden)
        require_room_for_rows(kit.task, 2 * size, "a minibatch", "--minibatch-size")


@dataclass(frozen=True)
class RolloutSettings(Settings):
    """Rollouts"""

    def check(self, kit: Networks) -> None:
        core, config = kit.settings[CoreSettings], kit.config
        if core.core in ("lstm", "gru", "gtrxl") and min(config.n_steps, core.sequence_length) == 1:
            raise InputError(
                f"--core {core.core} cannot learn from single steps; raise --n-steps and --sequence-length"
            )
        rows = config.n_steps * kit.task.n_envs
        require_room_for_rows(kit.task, rows, "a rollout", "--n-steps or --n-envs")
        if config.minibatch_size is None and config.minibatches > rows:
            raise InputError(f"--minibatches must be at most the rollout's {rows} steps, not {config.minibatches}")
        if kit.settings[NetworkSettings].norm == "batch" and config.batch_size(rows) < 2:
            raise InputError("--norm batch needs minibatches of 2 steps or more")


def replay(kit: Networks) -> ExperienceReplayBuffer:
    """Uniform, prioritized or of sequences. A `ReplayAgent` that builds no `memory` gets this one."""
    own, core, task = kit.settings[ReplaySettings], kit.settings[CoreSettings], kit.task
    size, compress = own.replay_buffer_size, own.compress_frames
    # A dataset's rows and sequences are put together in main memory.
    device = task.device if fits_on_gpu(task, size) and not task.updates and core.core == "none" else None
    storage: Any = {"store_device": device, "compress": compress and not device}
    memory = ExperienceReplayBuffer(size, **storage)  # in every case, since each buffer draws a seed
    alpha, beta = 0.0, kit.schedule(own.importance_exponent, 1, "importance_exponent")
    if own.prioritized:
        alpha = own.priority_exponent
        memory = PrioritizedReplayBuffer(size, alpha, beta, **storage)
    if core.core != "none":
        memory = SequenceReplayBuffer(size, core.sequence_length, own.burn_in, alpha, beta, compress=compress)
    return memory


def augmenter(kit: Networks) -> Augmenter | None:
    own = kit.settings[ReplaySettings]
    return Augmenter(own.augment, kit.observation_space, kit.task.frames, own.augment_draws) if own.augment else None
