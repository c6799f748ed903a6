"""`--core`: recurrent and transformer encoders."""

from dataclasses import dataclass
from typing import Any, Literal

from gymnasium import Space
from torch import nn

from all.core import InputError, Settings, setting
from all.core.spaces import all_choices
from all.nn.cores import CellCore, Core
from all.nn.histories import HistoryCore, TokenCore
from all.nn.past import RecurrentEncoder, RememberingEncoder, TokenEncoder
from all.nn.serializer import Serializer
from all.nn.transformers import GTrXL
from all.parts.task import Task
from all.policies.layout import ActionLayout

HISTORY_CORES = ("history", "tokens")
MOST_HISTORY = 512  # steps, or tokens; attention costs their square
HEADS = 2


@dataclass(frozen=True)
class CoreSettings(Settings):
    """Core"""

    core: Literal["none", "lstm", "gru", "gtrxl", "history", "tokens"] = setting(
        "none", "recurrent network or transformer; history and tokens are only for actor-critics with rollouts"
    )
    core_size: int = setting(
        64, "units in each layer of the recurrent network or transformer", at_least=1, at_most=8_192, needs=("core",)
    )
    core_layers: int = setting(
        1, "layers of the recurrent network or transformer", at_least=1, at_most=32, needs=("core",)
    )
    sequence_length: int = setting(
        16, "steps in each training sequence of a --core", at_least=1, at_most=1_024, needs=("core",)
    )
    history_length: int = setting(
        16, "context length, in steps, of --core gtrxl, history and tokens", at_least=2, at_most=MOST_HISTORY
    )
    vocabulary: int = setting(16, "vocabulary size of --core tokens", at_least=2, at_most=65_536)
    digits: int = setting(2, "tokens for each observed number, with --core tokens", at_least=1, at_most=24)

    @property
    def state_bytes(self) -> int:
        """Of one recurrent network's hidden state."""
        layers = self.core_layers
        vectors = {"lstm": 2 * layers, "gru": layers, "gtrxl": (layers + 1) * self.history_length}
        return 4 * self.core_size * vectors.get(self.core, 0)

    def require_fit(self, task: Task) -> None:
        observation_space, action_space = task.observation_space, task.action_space
        if self.core in ("gtrxl", *HISTORY_CORES) and self.core_size % HEADS:
            raise InputError(f"--core-size must be a multiple of the {HEADS} attention heads, not {self.core_size}")
        if self.core != "tokens":
            return
        if ActionLayout(action_space).size:
            raise InputError("--core tokens needs discrete actions; --core history takes any")
        actions = Serializer(action_space, self.vocabulary)
        per_step = Serializer(observation_space, self.vocabulary, self.digits).length + actions.length
        if per_step * self.history_length > MOST_HISTORY:
            longest = MOST_HISTORY // per_step
            advice = f"lower --history-length to {longest}, or --digits" if longest > 1 else "use --core history"
            raise InputError(
                f"--core tokens reads up to {MOST_HISTORY} tokens, and {self.history_length} steps of {per_step:,} "
                f"are more; {advice}"
            )

    def controls(self, action_space: Space) -> int:
        """How many predictions the core gives for each step, side by side."""
        is_split = self.core in HISTORY_CORES and not ActionLayout(action_space).size
        return len(all_choices(action_space)) if is_split else 1

    def remembering(
        self, name: str, encoder: nn.Module, observations: Space, actions: Space, norm: bool
    ) -> RememberingEncoder:
        """`encoder` gives `core_size` features of one observation. `norm` is for cells; transformers have their own."""
        width, layers, length = self.core_size, self.core_layers, self.history_length
        shape: Any = width, length, layers, HEADS
        core: Core
        if self.core == "history":
            return RememberingEncoder(name, HistoryCore(encoder, observations, self.controls(actions), *shape))
        if self.core == "tokens":
            serializer = Serializer(observations, self.vocabulary, self.digits)
            return TokenEncoder(name, TokenCore(serializer, self.controls(actions), self.vocabulary, *shape), actions)
        if self.core == "gtrxl":
            core = GTrXL(width, layers, HEADS, length)
        else:
            core = CellCore((nn.LSTM if self.core == "lstm" else nn.GRU)(width, width, layers), norm, first_order=True)
        return RecurrentEncoder(name, encoder, core)

    def require_recurrent(self) -> None:
        if self.core in HISTORY_CORES:
            raise InputError(
                f"--core {self.core} is a policy for ppo, a2c and vpg; lstm, gru and gtrxl work with this agent"
            )
