"""Which jobs wait, run, or are over."""

from typing import Literal

from all.studies.sweeps.job import Job
from all.studies.sweeps.local import LocalLauncher
from all.studies.sweeps.slurm import SlurmLauncher

Status = Literal["waiting", "running", "done", "failed", "pruned", "stopped"]


class Board:
    """A job's own folder says whether it is done, so resuming a sweep needs no other record.

    The launcher's `capacity` is how many jobs may be started and not yet over.
    """

    def __init__(self, launcher: LocalLauncher | SlurmLauncher) -> None:
        self.launcher = launcher
        self.status: dict[Job, Status] = {}
        self.failures: dict[Job, str] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self.having("waiting", "running"))

    def having(self, *statuses: Status) -> list[Job]:
        return [job for job, status in self.status.items() if status in statuses]

    def add(self, job: Job) -> None:
        self.status[job] = "done" if job.is_finished else "waiting"

    def fail(self, job: Job, reason: str) -> None:
        self.status[job], self.failures[job] = "failed", reason

    def prune(self, job: Job) -> None:
        if self.status.get(job) == "running":
            self.launcher.stop(job)
        self.status[job] = "done" if job.is_finished else "pruned"

    def step(self) -> None:
        alive = self.launcher.alive()
        for job in self.having("running"):
            if job not in alive:
                if job.is_finished:
                    self.status[job] = "done"
                else:
                    self.fail(job, job.failure)
        if due := self.having("waiting")[: max(0, self.launcher.capacity - len(alive))]:
            self.launcher.start(due)
            self.status |= dict.fromkeys(due, "running")

    def close(self) -> None:
        self.launcher.close()
        alive = self.launcher.alive()
        for job in self.having("running"):
            self.status[job] = "running" if job in alive else "done" if job.is_finished else "stopped"
