"""Whatever asks a run to stop: signals, a closed output pipe, and a deadline."""

import faulthandler
import json
import math
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import psutil

from all.core import Interrupted
from all.environments import stalls
from all.environments.workers import STOP_SIGNALS


class StopSignals:
    """While entered, a stop signal only sets `received`, so that the run saves between steps. A second INT raises, and
    so does any signal while `nothing_to_save` is set."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.nothing_to_save = False
        self._undo = ExitStack()
        self._outer: StopSignals | None = None  # of a run that this one is a part of
        self._is_main = threading.current_thread() is threading.main_thread()

    def __enter__(self) -> "StopSignals":
        if self._is_main:
            outer = getattr(signal.getsignal(signal.SIGINT), "__self__", None)
            self._outer = outer if isinstance(outer, StopSignals) else None
            self.received = self._outer.received if self._outer else None
            for number in STOP_SIGNALS:
                if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup means go on
                    self._handle_with(number, self._handle)
            self._undo.enter_context(redirect_stdout(sys.stdout and _Outlet(sys.stdout, self._reader_left)))
            self._undo.enter_context(redirect_stderr(sys.stderr and _Outlet(sys.stderr, self._reader_left)))
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()
        if self._outer:
            self._outer.received = self._outer.received or self.received

    def watch_simulators(self, deadline: float = math.inf) -> None:
        """From here on, a simulator call is interrupted if it still hangs some seconds after a stop."""
        if not (self._is_main and stalls.BREAK_OFF and stalls.SHOW_STACK):
            return
        undo, may_kill = self._undo, not (hasattr(sys, "ps1") or "ipykernel" in sys.modules)  # never a user's session
        memory = undo.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        memory.truncate(16)
        undo.callback(setattr, stalls, "clock", stalls.clock)
        stalls.clock = memoryview(mmap.mmap(memory.fileno(), 0)).cast("d")
        self._earlier_children = set(psutil.Process().children()) if may_kill else None
        self._handle_with(stalls.BREAK_OFF, self._break_off)
        faulthandler.register(stalls.SHOW_STACK, 2, all_threads=False)
        undo.callback(faulthandler.unregister, stalls.SHOW_STACK)
        show_stack = stalls.SHOW_STACK if may_kill else None
        terms = os.getpid(), memory.fileno(), deadline, STOP_SIGNALS, stalls.BREAK_OFF, show_stack
        command = [sys.executable, "-P", str(Path(__file__).with_name("watchdog.py")), json.dumps(terms)]
        watchdog: Any = undo.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[memory.fileno()], start_new_session=True)
        )
        undo.callback(watchdog.kill)
        os.set_blocking(watchdog.stdin.fileno(), False)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(watchdog.stdin.fileno(), warn_on_full_buffer=False))

    def _handle_with(self, number: int, handler: Callable[[int, Any], None]) -> None:
        self._undo.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)

    def _handle(self, number: int, frame: Any) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or number
        if self.nothing_to_save:
            self.nothing_to_save = False
            raise Interrupted(number, "Training had not begun, so nothing is lost")

    def _reader_left(self) -> None:
        self.received = self.received or getattr(signal, "SIGPIPE", signal.SIGTERM)

    def _break_off(self, number: int, frame: Any) -> None:
        if stalls.is_inside_a_call(frame):
            self._undo.callback(self._end_new_children)
            raise stalls.Stalled

    def _end_new_children(self) -> None:
        """A simulator that was interrupted may be unable to end the programs that it started."""
        if self._earlier_children is not None:
            for child in set(psutil.Process().children()) - self._earlier_children:
                with suppress(psutil.Error):
                    for each in [child, *child.children(recursive=True)]:
                        each.kill()


class _Outlet:
    """A stream on which `print` does not raise once the pipe or terminal has closed."""

    def __init__(self, stream: Any, on_broken_pipe: Callable[[], None]) -> None:
        self._stream, self._on_broken_pipe = stream, on_broken_pipe

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, method: Callable[..., Any], *arguments: Any) -> None:
        try:
            method(*arguments)
        except OSError as error:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                self._on_broken_pipe()
