"""Gymnasium and the Arcade Learning Environment, as batches of states."""

from all.core.dropped import dropped_names
from all.environments.single import AtariEnvironment, GymEnvironment, MujocoEnvironment
from all.environments.vector import VectorEnvironment

__all__ = ["AtariEnvironment", "GymEnvironment", "MujocoEnvironment", "VectorEnvironment"]
__getattr__ = dropped_names(__name__)
