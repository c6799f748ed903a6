"""An object in a process of its own, reached through pipes.

The process is started afresh and not by `multiprocessing`, so that users' scripts need no `__main__` guard. When either
side dies its pipe closes, so the other never waits in vain.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from typing import IO, Any

import cloudpickle

from all.core import InputError, RunError
from all.core.imports import imported_files

_START = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from all.environments.workers import serve
serve()
"""
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class Worker:
    """Builds `kind(*arguments)` in a new process. `receive` once for that, and once after each `send`."""

    def __init__(self, kind: type, *arguments: Any) -> None:
        for module in imported_files():
            cloudpickle.register_pickle_by_value(module)
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _START], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._write(pickle.dumps([os.path.abspath(entry) for entry in sys.path]))
        self._write(cloudpickle.dumps((kind, arguments)))

    def send(self, method: str, *arguments: Any) -> None:
        self._write(pickle.dumps((method, arguments)))

    def receive(self) -> Any:
        try:
            error, result = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise RunError(f"its worker process {self.process.pid} died, with status {self.process.wait()}") from None
        if error:
            raise error(result)
        return result

    def close(self) -> None:
        try:
            self.process.communicate(pickle.dumps(("close", ())), timeout=5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            self.process.stdin.write(data)
            self.process.stdin.flush()


def serve() -> None:
    for number in STOP_SIGNALS:
        # The run decides when to stop. Unlike SIG_IGN, a handler is not inherited by a simulator's own processes.
        signal.signal(number, lambda *_: None)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what an environment prints must not enter the pipe
    target = None
    with contextlib.suppress(EOFError, BrokenPipeError):
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            try:
                head, arguments = pickle.load(sys.stdin.buffer)
                if target is None:
                    target, result = head(*arguments), None
                else:
                    result = getattr(target, head)(*arguments)
                _reply(replies, None, result)
            except InputError as error:
                _reply(replies, InputError, str(error))
            except Exception as error:
                _reply(replies, RunError, f"its worker raised {type(error).__name__}: {error}")


def _reply(pipe: IO[bytes], error: type | None, result: Any) -> None:
    pipe.write(cloudpickle.dumps((error, result)))
    pipe.flush()
