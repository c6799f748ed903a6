"""Gymnasium and the Arcade Learning Environment, as batches of states."""

from all.environments.single import AtariEnvironment, GymEnvironment
from all.environments.vector import VectorEnvironment

__all__ = ["AtariEnvironment", "GymEnvironment", "VectorEnvironment"]
