"""What steers an agent besides its reward."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gymnasium import Space
from gymnasium.spaces import Dict

from all.core import InputError, Settings, setting
from all.core.settings import flag
from all.memory.hindsight import ACHIEVED, DESIRED
from all.parts.cores import CoreSettings

if TYPE_CHECKING:
    from all.parts.kit import Kit


@dataclass(frozen=True)
class GuidanceSettings(Settings):
    """Goals, limits and teachers"""

    curiosity: float = setting(
        0.0, "weight of an intrinsic reward for novel observations; 0.1 if no value follows", alone=0.1, at_least=0
    )
    hindsight: float = setting(
        0.0, "hindsight experience replay: fraction of each batch relabelled with a future goal", at_least=0, at_most=1
    )
    cost: tuple[str, ...] = setting(
        (), "keys of the environment's info that are costs, whose episode sums are constrained"
    )
    cost_limit: tuple[float, ...] = setting((), "limit on the mean episode sum of each --cost")
    teacher: Any = setting(
        None, "a scripted policy to start from, as file.py:name: a function from an observation to an action"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.cost) != len(self.cost_limit) or len(set(self.cost)) < len(self.cost):
            came = f"{len(self.cost)} keys and {len(self.cost_limit)} limits"
            raise InputError(f"each --cost needs a key of its own and one --cost-limit, but there are {came}")

    def check(self, kit: "Kit") -> None:
        replays, task = hasattr(kit.config, "replay_start_size"), kit.task
        has_core, has_log = kit.settings[CoreSettings].core != "none", task.offline_fraction is not None
        obstacles = {
            "curiosity": {"a --core in replay": replays and has_core, "a --dataset in replay": replays and has_log},
            "hindsight": {
                "an agent that has no replay buffer": not replays,
                f"observations that lack {ACHIEVED} or {DESIRED}": not has_goals(task.observation_space),
                "a --core or --frame-stack": has_core or task.frames > 1,
            },
            "cost": {
                "--n-steps above 1 in replay": replays and kit.config.n_steps > 1,
                "a --core in replay": replays and has_core,
            },
            "teacher": {"a --core or --frame-stack": has_core or task.frames > 1, "a --dataset": has_log},
        }
        for name, found in obstacles.items():
            for obstacle, is_there in found.items():
                if getattr(self, name) and is_there:
                    raise InputError(f"{flag(name)} cannot go with {obstacle}")
        if has_log and has_core and not replays:
            raise InputError(
                "an agent with rollouts cannot take both a --core and a --dataset; bc can, and then --init"
            )


def has_goals(space: Space) -> bool:
    """Gymnasium-Robotics' convention."""
    return isinstance(space, Dict) and {ACHIEVED, DESIRED} <= space.keys() and space[ACHIEVED].shape is not None
