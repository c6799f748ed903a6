"""Which of a file's columns or arrays plays which part."""

import itertools
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from all.core import InputError

# The first name of each part is its key in a columns file.
NAMES = {
    "observations": ("observation", "observations"),
    "actions": ("action", "actions"),
    "rewards": ("reward", "rewards"),
    "episodes": ("episode", "episodes", "episode_id"),
    "terminals": ("terminated", "terminals", "terminal", "terminations"),
    "timeouts": ("truncated", "timeouts", "timeout", "truncations", "episode_terminals"),  # the last is d3rlpy 1's
    "next_observations": ("next_observation", "next_observations"),
    "action_mask": ("action_mask",),
    "lives": ("lives",),
}
REQUIRED = ("observations", "actions", "rewards")
WIDE = ("observations", "actions", "next_observations", "action_mask")  # these may span several columns


def plain(name: str) -> str:
    """A name without its letter case and its choice of separators."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def assign(header: Sequence[str], given: Mapping[str, list[str]]) -> dict[str, list[int]]:
    """The positions in `header` of each part that has any. `given` holds the user's own names."""
    names = [plain(name) for name in header]
    found = {role: [at for name in wanted for at in _matches(names, name)] for role, wanted in given.items()}
    taken = {at for positions in found.values() for at in positions}
    for role in reversed(NAMES):  # so that action_mask_0 is not taken for an action
        if role not in given:
            pattern = f"({'|'.join(NAMES[role])})" + r"(_.+|\d+)?" * (role in WIDE)
            free = [at for at, name in enumerate(names) if at not in taken and re.fullmatch(pattern, name)]
            found[role] = _in_order(names, free)
            taken.update(free)
    return {role: found[role] for role in NAMES if found[role]}


def require_complete(header: Sequence[str], given: Mapping[str, list[str]], found: dict[str, list[int]]) -> None:
    names = [plain(name) for name in header]
    missing = [name for wanted in given.values() for name in wanted if not _matches(names, name)]
    missing += [NAMES[role][0] for role in REQUIRED if role not in found and role not in given]
    for role in found.keys() - given.keys():
        missing += _gaps([names[at] for at in found[role]])
    if missing:
        shown = ", ".join(f"{name!r:.30}" for name in header[:12]) + ", ..." * (len(header) > 12)
        raise InputError(f"column {missing[0]} is missing; there are {shown or 'none'}. --columns maps other names")
    for first, second in itertools.combinations(found, 2):
        if shared := sorted(set(found[first]) & set(found[second])):
            raise InputError(f"column {header[shared[0]]} cannot be both {NAMES[first][0]} and {NAMES[second][0]}")
    for role, positions in found.items():
        if twice := [header[at] for at in positions if names.count(names[at]) > 1]:
            raise InputError(f"column {twice[0]} appears twice")
        if role not in WIDE and len(positions) > 1:
            both = " and ".join(header[at] for at in positions)
            raise InputError(f"columns {both} could each be {NAMES[role][0]}; name one in --columns")


def columns_of(header: Sequence[str], role: str, path: tuple[Any, ...]) -> list[int]:
    """The positions, among a part's own columns, of one key of a dictionary: `observation_arm_0`, `arm_1`."""
    names, key = [plain(name) for name in header], plain("_".join(map(str, path)))
    pattern = rf"({NAMES[role][0]}s?_)?{re.escape(key)}(_\d+|\[\d+\])?"
    positions = [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]
    if not positions:
        raise InputError(f"column {NAMES[role][0]}_{key} is missing; each key of a Dict space needs its own columns")
    return _in_order(names, positions)


def _matches(names: list[str], wanted: str) -> list[int]:
    wanted = plain(wanted)
    if "*" not in wanted or wanted in names:
        return [at for at, name in enumerate(names) if name == wanted]
    return _in_order(names, [at for at, name in enumerate(names) if fnmatchcase(name, wanted.replace("[", "[[]"))])


def _numbers(names: list[str]) -> tuple[str, list[int]]:
    """The stem and the numbers of names that differ only by a number at their end."""
    stems = {name.rstrip("0123456789") for name in names}
    if len(stems) != 1 or stems & set(names):
        return "", []
    stem = stems.pop()
    return stem, [int(name.removeprefix(stem)) for name in names]


def _in_order(names: list[str], positions: list[int]) -> list[int]:
    """Numbered columns go by their numbers, since sorting by name puts 10 before 2. Others keep the file's order."""
    _, numbers = _numbers([names[at] for at in positions])
    return [at for _, at in sorted(zip(numbers, positions, strict=True))] if numbers else positions


def _gaps(names: list[str]) -> list[str]:
    stem, numbers = _numbers(names)
    return [f"{stem}{number + 1}" for number, after in itertools.pairwise(numbers) if after > number + 1]
