"""Gymnasium, the Arcade Learning Environment, FMUs and models that own their loop, as batches of states."""

from all.environments.fmu import FMU
from all.environments.simulations import Simulation, simulation
from all.environments.single import AtariEnvironment, GymEnvironment
from all.environments.vector import VectorEnvironment

__all__ = ["FMU", "AtariEnvironment", "GymEnvironment", "Simulation", "VectorEnvironment", "simulation"]
