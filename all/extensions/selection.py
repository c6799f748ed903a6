"""Which extensions a run has, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from all.core import InputError, Settings, setting
from all.core.imports import import_object
from all.extensions import Curiosity, Days, Durations, Evolution, Extension, Hindsight, Horizon, Limits, Teacher
from all.extensions.time_baseline import ReplayTimeBaseline, RolloutTimeBaseline, TimeBaseline
from all.parts import Kit


@dataclass(frozen=True)
class ExtensionSettings(Settings):
    """Extensions"""

    extension: tuple[Any, ...] = setting((), "your own extensions, as file.py:Name, in order")


ONLINE_SETTINGS = [each.Config for each in (Curiosity, Days, Evolution, Hindsight, Limits, Teacher, TimeBaseline)]
BUILT_IN_SETTINGS = [Durations.Config, *ONLINE_SETTINGS]


def own_extensions(references: Sequence[Any]) -> list[type[Extension]]:
    kinds = [import_object(each) for each in references]
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Extension)):
            raise InputError(f"--extension must be a subclass of all.extensions.Extension, not {kind!r:.60}")
    return kinds


def extensions_for(kit: Kit) -> list[Extension]:
    """A user's own transforms see the discounts and the goals that are learned."""
    own = own_extensions(kit.settings[ExtensionSettings].extension)
    before = [kind for kind in (Hindsight, Durations) if kind.is_wanted(kit)]
    later = Limits, Curiosity, Teacher, Days, Horizon, RolloutTimeBaseline, ReplayTimeBaseline
    after = [kind for kind in later if kind.is_wanted(kit)]
    kinds = [Evolution] if Evolution.is_wanted(kit) else [*before, *own, *after]  # they serve the agent's own learning
    extensions = [kind() for kind in kinds]
    for extension in extensions:
        extension.config = kit.settings[extension.Config]
        extension.prepare(kit)
    return extensions
