"""An agent's numbers for a family of environments: `classic_control.dqn`, `atari.ppo` and so on."""

from all.presets.run_builder import Family

atari = Family("atari")
box2d = Family("box2d")
classic_control = Family("classic_control")
continuous = Family("continuous")
mujoco = Family("mujoco")

__all__ = ["atari", "box2d", "classic_control", "continuous", "mujoco"]
