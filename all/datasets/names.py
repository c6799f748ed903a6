"""Matches a file's column or array names to roles: observation, action, reward and so on."""

import itertools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from all.core import InputError

# The first name of each role is its key in a columns file.
NAMES = {
    "observations": ("observation", "observations"),
    "actions": ("action", "actions"),
    "rewards": ("reward", "rewards"),
    "episodes": ("episode", "episodes", "episode_id"),
    "terminals": ("terminated", "terminals", "terminal", "terminations"),
    "timeouts": ("truncated", "timeouts", "timeout", "truncations", "episode_terminals"),  # the last is d3rlpy 1's
    "dones": ("done", "dones", "is_done"),  # either of those two
    "next_observations": ("next_observation", "next_observations"),
    "action_mask": ("action_mask",),
    "lives": ("lives",),
}
REQUIRED = ("observations", "actions", "rewards")
WIDE = ("observations", "actions", "next_observations", "action_mask")  # these may span several columns
OTHERWISE = {  # names that count only where none of the above is there
    "episodes": "episode_(index|idx|number|no)|traj(ectory)?(_id)?",
    "terminals": "is_termina(l|ted)|termination",
    "timeouts": r"is_truncated|truncation|time_?limit[._]truncated",
}
END = re.compile(  # the name of a flag that may end episodes
    r"(^|[_.])(done|end(ed)?|over|last|final|finish|termina|trunc|time(d_)?out|fail|crash|dead|abort|trip)"
)
NOT_UTF8 = 'The file is not in UTF-8; in --columns, give its own, such as encoding = "cp1252" or "utf-16"'
_PROBABILITY = r"actions?_(log_?p|(log_?)?(probs?|probability|probabilities|propensity|logits?))(_?\d+)?"
_ABOUT = "actions?_(p|id|idx|index|name|label|time|timestamp|source)"


def plain(name: str) -> str:
    """A name without its letter case and its choice of separators."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).lstrip("\ufeff").strip().casefold())


def stem(name: str) -> str:
    """What `temp`, `observation_temp`, `next_observation_temp` and `temp_next` have in common."""
    return re.sub(r"^(next_?)?((observations?|obs)_?)?(next_)?|_next$", "", plain(name))


def matched(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted column is among `names`: by name, or else by place if no name speaks against that."""
    if len(names) != len(wanted):
        return None
    for spelling in (plain, stem):
        ours, theirs = list(map(spelling, names)), list(map(spelling, wanted))
        if set(ours) == set(theirs) and len(set(ours)) == len(ours):
            return [ours.index(name) for name in theirs]
    is_moved = any(name != other and name in theirs for name, other in zip(ours, theirs, strict=True))
    return None if is_moved and all(names) and all(wanted) else list(range(len(names)))


def assign(header: Sequence[str], given: Mapping[str, list[str]], ignored: Sequence[str] = ()) -> dict[str, list[int]]:
    """The positions in `header` of each role that has any. `given` holds the user's own names."""
    names = [plain(name) for name in header]
    found = {role: [at for name in wanted for at in _matches(names, name)] for role, wanted in given.items()}
    taken = {at for positions in found.values() for at in positions}
    taken.update(at for name in ignored if name != "*" for at in _matches(names, name))
    for role in reversed(NAMES):  # so that action_mask_0 is not taken for an action
        if role not in given:
            pattern = f"({'|'.join(NAMES[role])})"
            if role in WIDE:
                pattern += r"(_.+|\d+)?"
            free = [at for at, name in enumerate(names) if at not in taken and re.fullmatch(pattern, name)]
            taken.update(free)
            if not free and role in OTHERWISE:
                free = [at for at, name in enumerate(names) if at not in taken and re.fullmatch(OTHERWISE[role], name)]
                del free[1:]
            found[role] = _in_order(names, _actions(names, free) if role == "actions" else free)
    has_all_ends = found["terminals"] and any(found[role] or role in given for role in ("timeouts", "episodes"))
    if "dones" not in given and (has_all_ends or given.get("terminals") == []):
        found["dones"] = []
    return {role: found[role] for role in NAMES if found[role]}


def find(header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The positions of these names, in which `*` matches anything."""
    names = [plain(name) for name in header]
    return [at for name in wanted for at in _matches(names, name)]


def info_columns(header: Sequence[str], keys: Collection[str]) -> dict[str, int]:
    def column(key: str) -> list[int]:
        found = [find(header, [prefix + key]) for prefix in ("", "info_", "infos_", "infos/")]
        return next((positions for positions in found if len(positions) == 1), [])

    found = {key: column(key) for key in keys}
    return {key: found[key][0] for key in infos_among(keys, [key for key in keys if found[key]], header)}


def infos_among(keys: Collection[str], present: Collection[str], header: Sequence[str] | None = None) -> list[str]:
    """Those that are present. The keys of a mapping may have values to fall back on, and any others must be."""
    required = [key for key in keys if not isinstance(keys, Mapping) or keys[key] is None]
    if absent := [key for key in required if key not in present]:
        raise InputError(f"it has no {absent[0]!r} for its steps; there are {listed(header or list(present))}")
    return [key for key in keys if key in present]


def listed(labels: Sequence[object]) -> str:
    return abridged([f"{label!r:.30}" for label in labels]) or "none"


def abridged(texts: Sequence[str], most: int = 12) -> str:
    return ", ".join([*texts[:most], "..."] if len(texts) > most else texts)


def _actions(names: list[str], positions: list[int]) -> list[int]:
    """Without the columns that only describe the action, as `action_prob` does."""
    numbered = [at for at in positions if re.fullmatch(r"actions?(_?\d+)?", names[at])]
    if any(names[at] in NAMES["actions"] for at in positions):
        return numbered
    beside = f"{_PROBABILITY}|{_ABOUT}" if numbered else _PROBABILITY
    return [at for at in positions if not re.fullmatch(beside, names[at])] or positions


def require_complete(header: Sequence[str], given: Mapping[str, list[str]], found: dict[str, list[int]]) -> None:
    names = [plain(name) for name in header]
    missing = [name for wanted in given.values() for name in wanted if not _matches(names, name)]
    missing += [NAMES[role][0] for role in REQUIRED if role not in found and role not in given]
    for role in found.keys() - given.keys():
        missing += _gaps([names[at] for at in found[role]])
    if missing:
        raise InputError(f"column {missing[0]} is missing; there are {listed(header)}. {_hint(missing[0], header)}")
    for first, second in itertools.combinations(found, 2):
        if shared := sorted(set(found[first]) & set(found[second])):
            raise InputError(f"column {header[shared[0]]} cannot be both {NAMES[first][0]} and {NAMES[second][0]}")
    for role, positions in found.items():
        if twice := [header[at] for at in positions if names.count(names[at]) > 1]:
            raise InputError(f"column {twice[0]} appears twice")
        if role not in WIDE and len(positions) > 1 and not (role == "episodes" and role in given):
            both = " and ".join(header[at] for at in positions)
            raise InputError(f"columns {both} could each be {NAMES[role][0]}; name one in --columns")


def is_undecoded(text: str) -> bool:
    """Whether it has bytes that are not UTF-8, which are read as escapes."""
    return bool(re.search(r"\\x[89a-f][0-9a-f]", text))


def _hint(missing: str, header: Sequence[str]) -> str:
    if any(map(is_undecoded, header)):
        return NOT_UTF8
    key = missing if missing in ("observation", "action", "reward") else ""
    return f'In --columns, {key} = "NAME" names it' if key else "--columns maps other names"


def columns_of(header: Sequence[str], role: str, path: tuple[str | int, ...]) -> list[int]:
    """The positions, among a role's own columns, of one key of a dictionary: `observation_arm_0`, `arm_1`."""
    names, key = [plain(name) for name in header], plain("_".join(map(str, path)))
    pattern = rf"({NAMES[role][0]}s?_)?{re.escape(key)}(_\d+|\[\d+\])?"
    positions = [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]
    if not positions:
        raise InputError(f"column {NAMES[role][0]}_{key} is missing; each key of a Dict space needs its own columns")
    return _in_order(names, positions)


def _matches(names: list[str], wanted: str) -> list[int]:
    wanted = plain(wanted)
    if "*" not in wanted or wanted in names:
        exact = [at for at, name in enumerate(names) if name == wanted]
        joined = [at for at, name in enumerate(names) if name.replace("_", "") == wanted.replace("_", "") != ""]
        entries = [at for at, name in enumerate(names) if re.fullmatch(rf"{re.escape(wanted)}(_\d+)+", name)]
        return exact or joined or _in_order(names, entries)  # a vector goes by its own name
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
