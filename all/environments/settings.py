from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from all.core import Settings, setting
from all.environments.varied import checked_ranges

STATE = "state"  # the key under which --central-critic gives the whole game's


@dataclass(frozen=True)
class EnvironmentSettings(Settings):
    """Environment"""

    n_envs: int = setting(1, "number of parallel environments", at_least=1, at_most=65_536)
    env_kwargs: dict[str, Any] | None = setting(None, "JSON object of arguments for the environment's constructor")
    vary: dict[str, Any] | None = setting(
        None, 'JSON object of such arguments to draw anew for each episode, as {"gain": [0.7, 1.3]}'
    )
    max_episode_steps: int | None = setting(None, "time limit, in steps; auto keeps the environment's own", at_least=1)
    wrapper: tuple[Any, ...] = setting((), "Gymnasium wrappers, as module:Name, innermost first")
    observation_offset: dict[str, Any] | None = setting(
        None,
        'JSON object of constants to subtract from columns, as {"observation[2]": 1.7e9}; auto finds those whose '
        "variation float32 would lose",
    )
    max_items: tuple[int, ...] = setting(
        (), "room for the items of each Sequence or Graph observation; found by playing, if not given", at_least=1
    )
    max_edges: tuple[int, ...] = setting((), "the same for a Graph's edges", at_least=1)
    env_workers: int = setting(0, "worker processes for the environments; 0 runs them in the main process", at_least=0)
    common_seeds: bool = setting(False, "in training, copies that start an episode together get the same seed")
    single_copy: bool = setting(
        False, "use one environment instance for both training and evaluation; turned on if a second cannot be built"
    )
    replay_actions: Literal["auto", "on", "off"] = setting(
        "auto", "resume mid-episode by replaying actions; auto is on, and off suits steps with side effects"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "vary", checked_ranges(self.vary) if self.vary else None)

    def own_arguments(self) -> dict[str, Any]:
        """`env_kwargs` for one copy, which may keep a list or a dictionary, and change it. The rest is shared."""

        def copied(value: Any) -> Any:
            if type(value) is dict:
                return {key: copied(item) for key, item in value.items()}
            return list(map(copied, value)) if type(value) is list else value

        return copied(self.env_kwargs or {})


@dataclass(frozen=True)
class AtariSettings(EnvironmentSettings):
    """Environment"""

    protocol: Literal["none", "100k", "machado", "nature"] = setting(
        "none", "play and score the game as that paper does, so that scores can be compared"
    )
    sticky_actions: float | None = setting(
        None,
        "probability that a frame repeats the last action; auto is the id's own, or 0 for a name such as Pong",
        at_least=0,
        at_most=1,
    )
    frame_size: int = setting(84, "height and width of a frame, in pixels", at_least=1, at_most=210)
    raw_frames: bool = setting(False, "take every colour frame from the emulator, and preprocess it in Python")


@dataclass(frozen=True)
class GameSettings(EnvironmentSettings):
    """Game"""

    n_envs: int = setting(
        1,
        "players stepped in parallel, over all games; rounded up to a multiple of a game's players",
        at_least=1,
        at_most=65_536,
    )
    share_policy: bool = setting(False, "train one policy for all players, by self-play")
    central_critic: bool = setting(False, "add the whole game's state to each observation, as mappo's critic needs")
    opponents: Literal["self", "random"] = setting("self", "who controls the other players in training")
    eval_opponents: Literal["auto", "self", "random"] = setting(
        "auto", "who controls the other players in evaluation; auto is random in turn-based games and Atari"
    )
    opponent_exploration: float = setting(
        0.0, "probability of a random move by the opponents in a turn-based game, in training", at_least=0, at_most=1
    )


@dataclass(frozen=True)
class AtariGameSettings(GameSettings):
    """Game"""

    sticky_actions: float = setting(
        0.0, "probability that a frame repeats a player's last action", at_least=0, at_most=1
    )
    frame_size: int = setting(84, "height and width of a frame, in pixels", at_least=8, at_most=210)
    raw_frames = False


def settings_type_for(names: Collection[str]) -> type[EnvironmentSettings]:
    """The class that a run's recorded settings came from."""
    if "share_policy" in names:
        return AtariGameSettings if "frame_size" in names else GameSettings
    return AtariSettings if "raw_frames" in names else EnvironmentSettings
