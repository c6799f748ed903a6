"""Numbers and networks for an agent on a family of environments: `classic_control.dqn`, `atari.ppo` and so on."""

from all.core.dropped import dropped_names
from all.presets.builder import ParallelPresetBuilder, PresetBuilder
from all.presets.preset import ParallelPreset, Preset
from all.presets.run_builder import Family

atari = Family("atari")
box2d = Family("box2d")
classic_control = Family("classic_control")
continuous = Family("continuous")
mujoco = Family("mujoco")

__all__ = [
    "ParallelPreset",
    "ParallelPresetBuilder",
    "Preset",
    "PresetBuilder",
    "atari",
    "box2d",
    "classic_control",
    "continuous",
    "mujoco",
]
__getattr__ = dropped_names(__name__)
