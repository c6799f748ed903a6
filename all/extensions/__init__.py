"""One file for each idea that any fitting agent takes."""

from all.drivers.extension import Extension
from all.extensions.curiosity import Curiosity
from all.extensions.days import Days
from all.extensions.durations import Durations
from all.extensions.evolution import Evolution
from all.extensions.hindsight import Hindsight
from all.extensions.horizon import Horizon
from all.extensions.limits import Limits
from all.extensions.teacher import Teacher

__all__ = ["Curiosity", "Days", "Durations", "Evolution", "Extension", "Hindsight", "Horizon", "Limits", "Teacher"]
