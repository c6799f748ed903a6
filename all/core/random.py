"""All randomness comes from torch's global generator, directly or as a seed, so that one seed fixes a run."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_MPS_GENERATOR = SimpleNamespace(  # torch gives only functions for this one
    get_state=torch.mps.get_rng_state, set_state=torch.mps.set_rng_state, manual_seed=torch.mps.manual_seed
)


def new_seed() -> int:
    return int(torch.randint(2**31 - 1, ()))


def new_generator() -> np.random.Generator:
    return np.random.default_rng(new_seed())


def derive_seed(*path: int) -> int:
    """A seed for one purpose. Unlike `seed + i`, neighbouring seeds share no stream."""
    return int(np.random.SeedSequence([len(path), *path]).generate_state(1)[0] >> 1)  # ALE takes 31 bits


def random_state() -> dict[str, Any]:
    """The state of the global generators: torch's, and NumPy's and Python's, which simulators often draw from.

    Of the GPUs' it has the current one's, so that a run may resume on another.
    """
    kind, keys, *rest = np.random.get_state()
    return {
        "cpu": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        "mps": torch.mps.get_rng_state() if torch.backends.mps.is_available() else None,
        "numpy": (kind, torch.from_numpy(keys.astype(np.int64)), *rest),  # type: ignore[attr-defined]
        "python": random.getstate(),
    }


def set_random_state(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["cpu"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])
    if state.get("mps") is not None and torch.backends.mps.is_available():
        torch.mps.set_rng_state(state["mps"])
    kind, keys, *rest = state["numpy"]
    np.random.set_state((kind, keys.numpy(), *rest))
    random.setstate(state["python"])


@contextmanager
def forked_random(seed: int | None = None) -> Iterator[None]:
    """Draws inside leave the global generators as they were."""
    before = random_state()
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []  # seeding reaches every one
    try:
        if seed is not None:
            torch.manual_seed(seed)
            np.random.seed(derive_seed(seed))
            random.seed(seed)
        yield
    finally:
        set_random_state(before)
        torch.cuda.set_rng_state_all(gpus)


@contextmanager
def forked_torch_random(seed: int, device: torch.device) -> Iterator[None]:
    """The same for only the generators that networks on `device` draw from, which is quick enough for every action."""
    generators: list[Any] = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    elif device.type == "mps":
        generators.append(_MPS_GENERATOR)
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
