import math
import os
import re
from dataclasses import dataclass
from typing import Any, Literal

from all.core import InputError, Settings, setting
from all.core.settings import flag

EVALUATION_EPISODES, LONGEST_EPISODE = 10, 30_000
TRAINING_SHARE = 0.88
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3_600}
_TIME = re.compile(r"(\d+\.?\d*|\.\d+) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|$) *")


@dataclass(frozen=True)
class RunSettings(Settings):
    """Run"""

    steps: int = setting(100_000, "environment steps to train for, over all environments", at_least=0)
    time: Any = setting(
        None, "how long to train, as in 90s, 10m or 2h; without --steps, the steps are doubled until it is up"
    )
    schedule_steps: int | None = setting(
        None, "steps and offline updates over which schedules anneal; auto is the whole run", at_least=1
    )
    seed: int = setting(0, "random seed", at_least=0, below=2**63)
    device: str = setting("auto", "auto, cpu, cuda or mps; auto takes a CUDA GPU for large networks")
    threads: int | None = setting(
        None, "torch's CPU threads; auto is one for small networks", at_least=1, at_most=1_024
    )
    compile: Literal["auto", "on", "off"] = setting(
        "auto", "compile the updates; auto does so if the run is long enough to gain"
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto",
        "precision of convolutions in training; auto is bfloat16 for Atari on a CPU that has instructions for it",
    )
    checkpoint_every: int | None = setting(
        None,
        "steps between checkpoints; auto is a tenth of the run, and at least 10,000; 0 is only at the end",
        at_least=0,
    )
    checkpoint_seconds: float | None = setting(
        None, "seconds between checkpoints too; auto is 60, or more if saving would cost 2%; 0 is never", at_least=0
    )
    eval_every: int | None = setting(
        None, "steps between evaluations; auto is a tenth of the run, and at least 5,000; 0 is never", at_least=0
    )
    eval_episodes: int | None = setting(
        None,
        "episodes in each evaluation; auto is 10, or for your own simulator a tenth of the steps; 0 is none",
        at_least=0,
    )
    eval_max_steps: int | None = setting(
        None,
        "steps after which an evaluation episode is truncated; auto is 30,000, or follows your simulator's episodes",
        at_least=1,
    )
    eval_env: Any = setting(None, "environment for evaluation, if not the one for training")
    eval_env_kwargs: dict[str, Any] | None = setting(
        None, "JSON object of arguments for the evaluation environment; without --eval-env, they override --env-kwargs"
    )
    best_by: str | None = setting(
        None, "metric that picks the best policy, such as success; -KEY takes the lowest; auto is the return"
    )
    deliver: Literal["last", "best"] | None = setting(
        None, "the policy that the run hands over; auto is the last, unless an earlier one is clearly better"
    )
    log: tuple[Any, ...] = setting((), "loggers beside TensorBoard: wandb, mlflow, or your own as module:Name")
    log_info: tuple[str, ...] = setting((), "keys of the environment's info whose means are logged")
    dataset: Any = setting(None, "logged episodes to learn from first: a file, a Minari folder or a Minari id")
    columns: Any = setting(
        None, "TOML file that names the dataset's columns, and gives their bounds or discrete values"
    )
    updates: int = setting(
        15_000, "gradient steps on the dataset before any environment step; intervals count each as a step", at_least=0
    )
    offline_fraction: float = setting(
        0.5, "fraction of each batch that comes from the dataset in online training", at_least=0, at_most=1
    )
    holdout: float = setting(
        0.0,
        "fraction of the dataset held out, with no ENV, for off-policy evaluation and picking the best policy",
        at_least=0,
        below=1,
    )
    estimate_updates: int | None = setting(
        None, "gradient steps of each off-policy evaluation on the held-out data", at_least=1
    )
    init: Any = setting(None, "a run's folder, whose weights and normalization statistics this run starts from")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "time", _seconds(self.time))
        for name in ("dataset", "columns", "init"):
            value = getattr(self, name)
            if isinstance(value, (str, os.PathLike)):
                # Absolute, so that the run resumes from any directory. What does not exist may be a Minari id.
                path = os.path.expanduser(value)
                object.__setattr__(self, name, os.path.abspath(path) if os.path.exists(path) else os.fspath(value))
            elif value is not None and (name != "dataset" or isinstance(value, (bool, list))):
                raise InputError(f"{flag(name)} must be one path, not {value!r:.60}")

    @property
    def offline_updates(self) -> int:
        return 0 if self.dataset is None else self.updates

    @property
    def training_seconds(self) -> float:
        """The rest of `time` is for scoring the policy."""
        return TRAINING_SHARE * self.time if self.time else math.inf

    def following_length(self) -> dict[str, int]:
        """The automatic values of the settings that come from the run's length."""
        tenth = self.length // 10
        return {
            "schedule_steps": self.length,
            "checkpoint_every": max(tenth, 10_000),
            "eval_every": max(tenth, 5_000),
        }

    @property
    def evaluates_elsewhere(self) -> bool:
        return self.eval_env is not None or bool(self.eval_env_kwargs)

    @property
    def longest_episode(self) -> int:
        """Where a trained policy is played, an episode is truncated after this many steps."""
        return self.eval_max_steps or LONGEST_EPISODE

    @property
    def length(self) -> int:
        """Of the axis along which logs, intervals and schedules run: offline updates, then steps."""
        return self.offline_updates + self.steps


def _seconds(time: Any) -> float | None:
    """From a number of seconds, or from text such as 1h30m."""
    if (text := str(time).strip().casefold()) in ("none", "auto"):
        return None
    seconds = float(sum(float(number) * _UNITS[unit[:1]] for number, unit in _TIME.findall(text)))
    if _TIME.sub("", text) or not seconds:
        raise InputError(f"--time must be a time above 0, such as 90s, 10m or 2h, not {time!r}")
    return seconds
