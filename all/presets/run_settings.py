from dataclasses import dataclass
from typing import Literal

from all.core import Settings, setting


@dataclass(frozen=True)
class RunSettings(Settings):
    """Run"""

    steps: int = setting(100_000, "environment steps to train for, over all environments", at_least=1)
    schedule_steps: int | None = setting(None, "steps over which schedules run; auto is --steps", at_least=1)
    seed: int = setting(0, "the source of all randomness", at_least=0, below=2**63)
    device: str = setting("auto", "auto, cpu, cuda or mps; auto takes a CUDA GPU for large networks")
    threads: int | None = setting(
        None, "torch's CPU threads; auto is one for small networks", at_least=1, at_most=1_024
    )
    compile: Literal["auto", "on", "off"] = setting("auto", "compile updates; auto does where the run repays it")
    precision: Literal["auto", "float32", "bfloat16"] = setting("auto", "of convolutions; auto is float32")
    checkpoint_every: int | None = setting(
        None,
        "steps between checkpoints; auto is a tenth of the run, within 10,000 and 100,000; 0 is only at the end",
        at_least=0,
    )
    eval_every: int | None = setting(
        None, "steps between evaluations; auto is a tenth of the run, and at least 5,000; 0 is never", at_least=0
    )
    eval_episodes: int = setting(10, "episodes in each evaluation; 0 is no evaluation", at_least=0)
    eval_max_steps: int = setting(30_000, "steps after which an evaluation episode is cut short", at_least=1)
