"""An object in a process of its own, reached through pipes.

The process is started afresh and not by `multiprocessing`, so that users' scripts need no `__main__` guard. When either
side dies its pipe closes, so the other never waits in vain.
"""

import contextlib
import faulthandler
import io
import marshal
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from types import CodeType
from typing import IO, Any

import cloudpickle
import psutil

from all.core import InputError, RunError
from all.core.imports import imported_files
from all.core.tracebacks import own_frames
from all.environments.stalls import SHOW_STACK, Stalled

_START = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from all.environments.workers import serve
serve()
"""
CLOSING_SECONDS = 5
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")]


class _Pickler(cloudpickle.Pickler):
    """Code keeps the name of its file, which cloudpickle would drop, so that a worker's errors can show it."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pickled(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class Worker:
    """Builds `kind(*arguments)` in a new process. `receive` once for that, and once after each `send`."""

    def __init__(self, kind: type, *arguments: Any) -> None:
        for module in imported_files():
            cloudpickle.register_pickle_by_value(module)
        theirs, self._lifeline = os.pipe()
        handed = [theirs] if sys.platform == "linux" else []
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, handed)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=handed,
            start_new_session=True,
        )
        os.close(theirs)
        self._write(pickle.dumps([os.path.abspath(entry) for entry in sys.path]))
        self._write(pickled((kind, arguments)))

    def send(self, method: str, *arguments: Any) -> None:
        self._write(pickle.dumps((method, arguments)))

    def receive(self) -> Any:
        try:
            error, result = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise RunError(f"its worker process {self.process.pid} died, with status {self.process.wait()}") from None
        except Stalled:
            if SHOW_STACK:
                self.process.send_signal(SHOW_STACK)
                time.sleep(0.2)
            self.process.kill()
            raise
        if error:
            raised = error(result[0])
            if result[1]:
                raised.add_note(result[1].rstrip())
            raise raised
        return result

    @staticmethod
    def close_all(workers: Sequence["Worker"]) -> None:
        """They close side by side, and share one spell of patience."""
        running = [worker for worker in workers if not worker.process.stdout.closed]
        for worker in running:
            worker.send("close")
        deadline = time.monotonic() + CLOSING_SECONDS
        try:
            for worker in running:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.process.communicate(timeout=max(0, deadline - time.monotonic()))
        finally:
            for worker in running:
                worker.process.kill()
                worker.process.wait()
                worker.process.stdout.close()
                os.close(worker._lifeline)

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker
            self.process.stdin.write(data)
            self.process.stdin.flush()


def serve() -> None:
    for number in STOP_SIGNALS:
        # The run decides when to stop. Unlike SIG_IGN, a handler is not inherited by a simulator's own processes.
        signal.signal(number, lambda *_: None)
    if SHOW_STACK:
        faulthandler.register(SHOW_STACK, all_threads=False)
    _end_with_the_parent()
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
            except (InputError, RunError) as error:
                kind = InputError if isinstance(error, InputError) else RunError
                _reply(replies, kind, (str(error), own_frames(error)))
            except (Exception, SystemExit) as error:
                _reply(replies, RunError, (f"its worker raised {type(error).__name__}: {error}", own_frames(error)))


def _end_with_the_parent() -> None:
    """A simulator that hangs never reads its pipe, so it would not notice that that has closed."""
    if sys.platform == "linux":
        import fcntl

        # When the other end closes, the kernel kills this process and whatever it has started.
        lifeline = int(sys.argv.pop())
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:
        threading.Thread(target=_outlast, args=(psutil.Process().parent(),), daemon=True).start()


def _outlast(parent: Any) -> None:
    parent.wait()
    os._exit(1)


def _reply(pipe: IO[bytes], error: type | None, result: Any) -> None:
    pipe.write(cloudpickle.dumps((error, result)))
    pipe.flush()
