"""An FMU's binary, in this process or in one of its own."""

import contextlib
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium

from all.core import RunError
from all.core.extras import optional
from all.environments import fmu_instance
from all.environments.fmu_instance import Instance
from all.environments.workers import CLOSING_SECONDS


class Binary:
    """An `Instance` with its own copy of the files, and so of the binary's globals. It starts anew after a crash."""

    # With no `__dict__`, this is not searched for what a simulator keeps across episodes.
    __slots__ = ("_inputs", "_instance", "_own_process", "_path", "_process", "_undo", "watched")

    def __init__(self, path: Path, inputs: list[str], own_process: bool) -> None:
        self._path, self._inputs, self._own_process = path, inputs, own_process
        self._undo = contextlib.ExitStack()
        self._instance: Instance | None = None
        self._process: Any = None
        self.watched: list[str] = []  # the variables that each step reads

    def open(self) -> None:
        if self._instance or self._process:
            return
        folder = self._undo.enter_context(tempfile.TemporaryDirectory(prefix="fmu", ignore_cleanup_errors=True))
        optional("fmpy", "fmu").extract(self._path, folder)
        if self._own_process:
            command, pipe = [sys.executable, "-P", fmu_instance.__file__, folder, *self._inputs], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
            self._undo.callback(_end, self._process)
        else:
            self._instance = Instance(folder, self._inputs)
            self._undo.callback(self._instance.close)

    def call(self, method: str, *arguments: Any) -> Any:
        if self._instance:
            return getattr(self._instance, method)(*arguments)
        if not (process := self._process):
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset() first")
        request = pickle.dumps((method, arguments))
        try:
            process.stdin.write(request)
            process.stdin.flush()
            error, result = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.close()
            status = process.returncode
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise RunError(f"{self._path.name} crashed, with {how}") from None
        except BaseException:  # its answer would be taken for the next call's
            process.kill()
            self.close()
            raise
        if error is not None:
            self.close()  # after a fatal status, the standard allows no further call
            raise RunError(f"{self._path.name} failed: {error.rstrip('.')}")
        return result

    def close(self) -> None:
        self._instance = self._process = None
        self._undo.close()


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=CLOSING_SECONDS)
    process.kill()
    process.wait()
