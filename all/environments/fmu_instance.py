"""An FMU's binary, driven through FMPy.

Run as a script, this serves one over its standard streams. So it imports neither torch nor the rest of this library.
"""

import contextlib
import functools
import itertools
import math
import os
import pickle
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any


class Instance:
    """The FMU that is unpacked in `folder`. `inputs` name the variables that each step sets."""

    def __init__(self, folder: str, inputs: Sequence[str]) -> None:
        import fmpy

        self._folder, self._inputs = folder, inputs
        self._description = fmpy.read_model_description(folder, validate=False)
        self._is_fmi2 = self._description.fmiVersion == "2.0"
        self._variables = {each.name: each for each in self._description.modelVariables}
        self._slave: Any = None

    def reset(self, parameters: Mapping[str, Any], start: float, watched: Sequence[str]) -> list[Any]:
        """Many FMUs reset badly, so this loads the binary anew."""
        from fmpy import simulation

        self.close()
        self._slave = slave = simulation.instantiate_fmu(self._folder, self._description, "CoSimulation")
        self._setters = [(setter, sum(sizes)) for setter, sizes in self._accessors("set", self._inputs)]
        simulation.apply_start_values(slave, self._description, dict(parameters))
        if self._is_fmi2:
            slave.setupExperiment(startTime=start)
            slave.enterInitializationMode()
        else:
            slave.enterInitializationMode(startTime=start)
        slave.exitInitializationMode()
        return self.watch(watched)

    def watch(self, names: Sequence[str]) -> list[Any]:
        """Their values, which each step gives too from here on."""
        self._getters = [
            getter if sizes[0] == 1 else functools.partial(_array, getter, sizes[0])
            for getter, sizes in self._accessors("get", names)
        ]
        return self._read()

    def step(self, inputs: list[Any], time: float, step: float) -> tuple[list[Any], bool]:
        """The watched values, and whether the FMU has ended the simulation. `inputs` has their numbers end to end."""
        for setter, size in self._setters:
            setter(inputs[:size])
            inputs = inputs[size:]
        has_ended = self._step_fmi2(time, step) if self._is_fmi2 else self._slave.doStep(time, step)[1]
        return self._read(), has_ended

    def close(self) -> None:
        slave, self._slave = self._slave, None
        if slave:
            with contextlib.suppress(Exception):  # one that has failed may refuse
                slave.terminate()
            slave.freeInstance()

    def _step_fmi2(self, time: float, step: float) -> bool:
        try:
            self._slave.doStep(time, step)
        except Exception as error:
            from fmpy.fmi2 import fmi2Discard, fmi2Terminated

            if getattr(error, "status", None) == fmi2Discard and self._slave.getBooleanStatus(fmi2Terminated):
                return True
            raise
        return False

    def _read(self) -> list[Any]:
        values: list[Any] = []
        for getter in self._getters:
            values += getter()
        return values

    def _accessors(self, verb: str, names: Sequence[str]) -> Iterator[tuple[Callable[..., Any], list[int]]]:
        """One call for each array, and one for each run of scalars of a type, with the sizes of its variables."""
        variables = (self._variables[name] for name in names)
        for (kind, _), run in itertools.groupby(variables, lambda each: (each.type, size_of(each) > 1 and each.name)):
            references, sizes = zip(*((each.valueReference, size_of(each)) for each in run), strict=True)
            kind = kind.replace("Enumeration", "Integer" if self._is_fmi2 else "Int64")
            yield functools.partial(getattr(self._slave, verb + kind), references), list(sizes)


def _array(getter: Callable[[int], Any], size: int) -> list[Any]:
    import numpy as np

    return [np.array(getter(size))]


def size_of(variable: Any) -> int:
    """FMI 3 has arrays."""
    return math.prod(variable.shape or ())


def serve(folder: str, *inputs: str) -> None:
    import psutil

    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):  # a scheduler signals every process of a job
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: None)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the FMU prints must not enter the pipe
    sys.stdout = sys.stderr

    def leave(wait: Callable[[], object]) -> None:
        with contextlib.suppress(Exception):
            wait()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    # A binary that hangs would never find that its pipe has closed.
    threading.Thread(target=leave, args=(psutil.Process(os.getppid()).wait,), daemon=True).start()
    instance = Instance(folder, inputs)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(requests)
            try:
                reply = None, getattr(instance, method)(*arguments)
            except Exception as error:
                reply = str(error), None  # type: ignore[assignment]
            replies.write(pickle.dumps(reply))
            replies.flush()
    leave(instance.close)


if __name__ == "__main__":
    serve(*sys.argv[1:])
