"""Numbers and networks for an agent on a family of environments: `classic_control.dqn`, `atari.ppo` and so on."""

from all.presets.builder import Family, PresetBuilder
from all.presets.preset import Preset

atari = Family("atari")
box2d = Family("box2d")
classic_control = Family("classic_control")
continuous = Family("continuous")
mujoco = Family("mujoco")

__all__ = ["Preset", "PresetBuilder", "atari", "box2d", "classic_control", "continuous", "mujoco"]
