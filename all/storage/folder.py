"""The files of one run."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from all.core import InputError
from all.environments.names import folder_name
from all.storage.files import PARTIAL, sync_directory, writing_to

LOCK = ".lock"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config, self.summary = self.path / "config.json", self.path / "summary.json"
        self.episodes, self.evaluations = self.path / "episodes.csv", self.path / "evaluations.csv"
        self.policy, self.best = self.path / "policy.safetensors", self.path / "best.safetensors"
        self.estimates = self.path / "estimates.csv"
        self.seen = self.path / "seen.safetensors"
        self.checkpoint = self.path / "checkpoint"
        self.trials = self.path / "trials"  # of `auto`

    @classmethod
    def new(cls, agent: str, environment: str, root: str | os.PathLike[str] = "runs") -> "RunFolder":
        """A folder under `root` that no other run has, even one started in the same second."""
        stem = f"{folder_name(agent)}_{folder_name(environment)}_{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            path = Path(root, stem if attempt == 1 else f"{stem}-{attempt}")
            with writing_to(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    path.mkdir()
                    return cls(path)
        raise AssertionError

    def require_vacant(self) -> None:
        if self.path.exists() and (
            not self.path.is_dir() or any(file.name != LOCK and file.suffix != PARTIAL for file in self.path.iterdir())
        ):
            advice = "add --resume to continue that run, or choose" if self.config.exists() else "choose"
            raise InputError(f"{self.path} already exists and is not empty; {advice} another --out")

    @contextmanager
    def locked(self, patience: float = 0) -> Iterator[None]:
        """The lock is the operating system's, so it dies with its process."""
        lock = filelock.FileLock(self.path / LOCK)
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            sync_directory(self.path.resolve().parent)
            try:
                lock.acquire(timeout=patience)
            except filelock.Timeout:
                raise InputError(f"{self.path} is locked: another process is still training in it") from None
        try:
            yield
        finally:
            lock.release()
