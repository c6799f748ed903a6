"""Stands in for a model from Modelica or Simulink. Running this file builds tank.fmu beside it, with pythonfmu."""

import math
from pathlib import Path

from pythonfmu import Fmi2Causality, Fmi2Slave, Fmi2Variability, FmuBuilder, Real


class Tank(Fmi2Slave):
    """A valve fills it after a lag, and it drains by the root of its level. Metres, seconds and per cent."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.valve, self.flow, self.level = 0.0, 0.0, 0.0
        self.gain, self.drain, self.target, self.start = 1.0, 0.01, 1.0, 0.5
        self.register_variable(Real("valve", causality=Fmi2Causality.input))
        for name in ("flow", "level"):
            self.register_variable(Real(name, causality=Fmi2Causality.output))
        for name in ("gain", "drain", "target", "start"):
            self.register_variable(Real(name, causality=Fmi2Causality.parameter, variability=Fmi2Variability.fixed))

    def exit_initialization_mode(self):
        self.level = self.start

    def do_step(self, current_time, step_size):
        for _ in range(5):
            self.flow += step_size / 5 * (self.gain * 0.0003 * self.valve - self.flow) / 10
            self.level = max(0.0, self.level + step_size / 5 * (self.flow - self.drain * math.sqrt(self.level)))
        return True


if __name__ == "__main__":
    FmuBuilder.build_FMU(__file__, dest=Path(__file__).with_name("tank.fmu"))
