"""All randomness comes from torch's global generator, directly or as a seed, so that one seed fixes a run."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def new_seed() -> int:
    return int(torch.randint(2**31 - 1, ()))


def new_generator() -> np.random.Generator:
    return np.random.default_rng(new_seed())


def derive_seed(*path: int) -> int:
    """A seed for one purpose. Unlike `seed + i`, neighbouring seeds share no stream."""
    return int(np.random.SeedSequence([len(path), *path]).generate_state(1)[0] >> 1)  # ALE takes 31 bits


def random_state() -> dict[str, Any]:
    """The state of the global generators: torch's, and NumPy's and Python's, which simulators often draw from."""
    kind, keys, *rest = np.random.get_state()
    return {
        "cpu": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        "numpy": (kind, torch.from_numpy(keys.astype(np.int64)), *rest),  # type: ignore[attr-defined]
        "python": random.getstate(),
    }


def set_random_state(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["cpu"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])
    kind, keys, *rest = state["numpy"]
    np.random.set_state((kind, keys.numpy(), *rest))
    random.setstate(state["python"])


@contextmanager
def forked_random(seed: int | None = None) -> Iterator[None]:
    """Draws inside leave the global generators as they were."""
    before = random_state()
    try:
        if seed is not None:
            torch.manual_seed(seed)
            np.random.seed(derive_seed(seed))
            random.seed(seed)
        yield
    finally:
        set_random_state(before)
