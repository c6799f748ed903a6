"""The ways in which a run ends badly. The command turns each into an exit status."""

import difflib
import signal
from collections.abc import Iterable


class InputError(ValueError):
    """A wrong call or bad input: something that the user can mend."""


class RunError(RuntimeError):
    """A failure while running, such as a broken environment or a loss that is no longer finite."""


class SimulatorFault(RunError):
    """The environment failed, so the agent is still sound and can be saved."""


class Diverged(RunError):
    """The agent's numbers are no longer finite."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it was saved."""

    def __init__(self, signal_number: int, advice: str) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}. {advice}")
        self.signal_number = signal_number


def choose(kind: str, name: str, known: Iterable[str]) -> str:
    """The known name that equals `name` but for letter case; otherwise an error with a suggestion."""
    names = list(known)
    if name in names:
        return name
    folded = {option.casefold(): option for option in names}
    if name.casefold() in folded:
        return folded[name.casefold()]
    near = difflib.get_close_matches(name.casefold(), folded, n=1)
    if near:
        raise InputError(f"unknown {kind} {name!r}; did you mean {folded[near[0]]!r}?")
    choices = f"; choose from {', '.join(names)}" if len(names) <= 20 else ""
    raise InputError(f"unknown {kind} {name!r}{choices}")
