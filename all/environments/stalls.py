"""Times every call of a simulator, so that a stop can tell a slow one from one that never returns."""

import signal
from collections.abc import Callable
from time import monotonic
from types import FrameType
from typing import Any, TypeVar

from greenlet import getcurrent

T = TypeVar("T")

# Neither is used for anything else, and the first does nothing to a process that has no handler for it.
BREAK_OFF, SHOW_STACK = getattr(signal, "SIGURG", None), getattr(signal, "SIGVTALRM", None)

# When the call under way began, or 0; and how long the slowest took. A run shares this memory with its watchdog.
clock: Any = [0.0, 0.0]


class Stalled(BaseException):
    """Raised inside a simulator's call. It is no `Exception`, which the simulator's own retries would swallow."""


def timed(function: Callable[..., T], *arguments: object) -> T:
    clock[0] = began = monotonic()
    try:
        return function(*arguments)
    finally:
        clock[0] = 0.0
        if (took := monotonic() - began) > clock[1]:
            clock[1] = took


def is_inside_a_call(frame: FrameType | None) -> bool:
    stack = getcurrent()
    while frame:
        frame = frame.f_back
        while frame is None and stack.parent is not None:  # a model on a greenlet was called from that one's parent
            stack = stack.parent
            frame = stack.gr_frame
        if frame and frame.f_code is timed.__code__:
            return True
    return False
