"""Jobs on a Slurm cluster, through submitit. They outlive the command, and running it again finds them."""

import getpass
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from all.core import InputError, RunError
from all.core.extras import optional
from all.core.settings import convert
from all.storage.files import read_json, write_json
from all.studies.sweeps.job import Job
from all.studies.sweeps.plan import MOST_JOBS

DEFAULT_MINUTES = 24 * 60
MOST_TIME_LIMITS = 100  # how often a job that runs out of time is requeued
ARRAY_SIZE = 1_000  # Slurm's own default limit


class SlurmLauncher:
    """`options` are sbatch's, as `name=value`. `cluster=local` runs submitit's jobs on this machine instead."""

    def __init__(self, out: Path, options: Sequence[str], at_once: int | None) -> None:
        submitit = optional("submitit", "slurm")
        chosen = _parsed(options)
        self._is_local = chosen.pop("cluster", "slurm") == "local"
        self._out, self._file = out, out / "slurm.json"
        if set("%\n") & set(str(out.resolve())):
            raise InputError("Slurm would read a % or a line break in --out as its own syntax; choose another")
        minutes = convert("slurm time (in minutes)", int, chosen.pop("time", DEFAULT_MINUTES))
        try:
            self._executor = submitit.AutoExecutor(
                out / "slurm", "local" if self._is_local else "slurm", slurm_max_num_timeout=MOST_TIME_LIMITS
            )
        except RuntimeError:
            raise InputError("--slurm needs Slurm's commands, and srun is not on the PATH") from None
        self._executor.update_parameters(
            name="all-sweep",
            timeout_min=minutes,
            slurm_array_parallelism=at_once or ARRAY_SIZE,
            slurm_signal_delay_s=min(120, 30 * minutes),
            slurm_additional_parameters={"requeue": True, **chosen},
        )
        self.capacity = at_once or 1 if self._is_local else MOST_JOBS
        self.poll_every = 0.2 if self._is_local else 5.0
        self._ids: dict[str, str] = read_json(self._file) if self._file.exists() and not self._is_local else {}
        self._jobs: dict[Job, Any] = {}

    def start(self, jobs: Sequence[Job]) -> None:
        queued = self._queued() if self._ids else set()
        self._jobs |= {job: None for job in jobs if self._ids.get(self._key(job)) in queued}
        new = [job for job in jobs if job not in self._jobs]
        for first in range(0, len(new), ARRAY_SIZE):
            part = new[first : first + ARRAY_SIZE]
            try:
                self._jobs |= dict(zip(part, self._executor.submit_array([_Task(job) for job in part]), strict=True))
            except RuntimeError as error:
                raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())[:300]}") from None
            if not self._is_local:
                self._ids |= {self._key(job): self._jobs[job].job_id for job in part}
                write_json(self._file, self._ids)

    def alive(self) -> set[Job]:
        if self._is_local:
            return {job for job, handle in self._jobs.items() if not handle.done()}
        queued = self._queued() if self._jobs else set()
        return {job for job in self._jobs if self._ids[self._key(job)] in queued}

    def stop(self, job: Job) -> None:
        if self._is_local:
            self._jobs[job].cancel()
        else:
            subprocess.run(["scancel", self._ids[self._key(job)]], check=False)

    def close(self) -> None:
        if self._is_local:
            for job in self.alive():
                self.stop(job)

    def _key(self, job: Job) -> str:
        return job.folder.relative_to(self._out).as_posix()

    def _queued(self) -> set[str]:
        """From squeue, since submitit asks sacct, which needs an accounting database."""
        command = ["squeue", "--noheader", "--array", "--format=%i", "--user", getpass.getuser()]
        answer = subprocess.run(command, capture_output=True, text=True)
        if answer.returncode:
            raise RunError(f"squeue failed: {answer.stderr.strip()}. Submitted jobs go on; repeat this to watch them")
        return set(answer.stdout.split())


class _Task:
    """Each start is the same call, since a run resumes from its own folder."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def __call__(self) -> None:
        status = self.job.train()
        if status == 128 + signal.SIGUSR2:  # the run has saved; now submitit's own handler requeues it
            signal.raise_signal(signal.SIGUSR2)
        if status:
            sys.exit(status)

    def checkpoint(self) -> Any:
        return optional("submitit.helpers", "slurm").DelayedSubmission(self)


def _parsed(options: Sequence[str]) -> dict[str, Any]:
    chosen: dict[str, Any] = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not (name.replace("-", "").replace("_", "").isalnum() and value.isprintable()):
            raise InputError(f"--slurm takes sbatch's options as name=value, such as partition=gpu, not {option!r}")
        chosen[name.strip("-").replace("-", "_")] = value if equals else True
    if chosen.get("cluster", "slurm") not in ("slurm", "local"):
        raise InputError("--slurm cluster= is slurm or local; sbatch's own option is clusters=")
    return chosen
