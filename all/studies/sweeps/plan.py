"""From the arguments of `all sweep` to one job for each agent in each environment, checked before any starts."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from all.core import InputError
from all.core.errors import choose
from all.core.settings import flag
from all.environments.names import folder_name
from all.environments.source import Source
from all.experiments.starting import resolve
from all.presets.registry import RECIPES
from all.presets.run_builder import RunBuilder
from all.presets.run_settings import RunSettings
from all.storage.config_file import derived_settings, read_settings
from all.studies.analysis.atari import GAME_SETS
from all.studies.sweeps.job import Job

MOST_JOBS = 10_000


class Entry(NamedTuple):
    label: str
    name: str
    settings: dict[str, Any]


def parse_seeds(text: str) -> list[int]:
    """`0-4`, `1,5,9`, or a mix of both."""
    seeds: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"\s*(\d{1,19})\s*(?:-\s*(\d{1,19})\s*)?", part)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise InputError(f"--seeds must be like 0-4 or 1,5,9, not {text!r}")
        first, last = int(span[1]), RunSettings(seed=int(span[2] or span[1])).seed
        require_few_enough(len(seeds) + last - first + 1)
        seeds += range(first, last + 1)
    return list(dict.fromkeys(seeds))


def require_few_enough(jobs: int) -> None:
    if jobs > MOST_JOBS:
        raise InputError(f"a sweep has at most {MOST_JOBS:,} runs, and this one would have {jobs:,}")


def pairs(
    agents: str, envs: str, out: Path, preset: str | None, config: str | None, flags: Mapping[str, Any]
) -> dict[Job, str | None]:
    """Each pair, with the reason if it cannot be trained. A setting goes to the pairs that have it.

    Precedence: the preset, `config`, the environment's variant, the agent's variant, then `flags`.
    """
    if "seed" in flags:
        raise InputError("a sweep takes --seeds, as in --seeds 0-4")
    common = read_settings(config, given={**flags, "trust": False}) if config else {}
    subject, derived = derived_settings(config) if config else ((), {})
    found: dict[Job, str | None] = {}
    unused = {*common, *flags} - {"agent", "env", "preset", "unrecorded"}
    shared, known, environments = frozenset(unused), set(), _entries(envs, "env")
    for agent in _entries(agents, "agent"):
        for env in environments:
            is_repeat = subject[:2] == (agent.name, env.name)
            carried = {name: value for name, value in common.items() if is_repeat or name not in derived}
            settings = {**carried, **env.settings, **agent.settings, **flags}
            family = settings.pop("preset", None)
            unrecorded = settings.pop("unrecorded", {})
            optional = shared | (unrecorded.keys() - settings.keys())
            settings = unrecorded | {name: value for name, value in settings.items() if name not in ("agent", "env")}
            folder = out / folder_name(agent.label) / folder_name(env.label)
            job = Job(folder, agent.label, env.label, agent.name, env.name, preset or family, settings)
            try:
                resolved = resolve(replace(job.builder(), optional=optional))[0]
            except InputError as error:
                found[job] = str(error)
                unused -= shared & _possible_settings(agent.name)
                continue
            known_here = set(resolved.hyperparameters)
            known |= known_here
            own = {name: value for name, value in settings.items() if name in known_here or name not in optional}
            found[replace(job, settings=own, length=resolved.run.length, device=resolved.run.device)] = None
    if None not in found.values():
        raise InputError(str(next(iter(found.values()))))
    for name in sorted(unused - known):
        choose("setting", flag(name), map(flag, known))
        raise InputError(f"unknown setting {flag(name)!r}; flags are in lower case")
    return found


def _possible_settings(agent: str) -> set[str]:
    recipe = RunBuilder.of(agent).recipe
    groups = recipe.uses() + [form.Config for form in recipe.forms.values()]
    return {name for group in groups for name in group.types()}


def _entries(text: str, kind: str) -> list[Entry]:
    words = [word.strip() for word in text.split(",") if word.strip()]
    if not words:
        raise InputError(f"name at least one {kind}")
    if kind == "env":
        games = [game for word in words for game in GAME_SETS.get(word.casefold(), ())]
        words = [
            *dict.fromkeys(games),
            *(word for word in words if word.casefold() not in GAME_SETS and word not in games),
        ]
    plain = [word for word in words if "=" not in word]
    entries = [_variant(word, kind, plain) if "=" in word else Entry(*_checked(word, kind), {}) for word in words]
    for name, count in Counter(folder_name(entry.label).casefold() for entry in entries).items():
        if count > 1:
            raise InputError(f"two entries of {text!r} would share the folder {name}; give each a label of its own")
    return entries


def _variant(word: str, kind: str, plain: list[str]) -> Entry:
    """The file says what it is a variant of. Failing that, the label does, or the list's only plain name."""
    label, _, file = (part.strip() for part in word.partition("="))
    if not (label and file):
        raise InputError(f"a variant is written label=config.toml, not {word!r}")
    settings = read_settings(file, with_subject=True)
    prefix = re.split(r"[^a-z0-9]", label.casefold())[0]
    implied = prefix if kind == "agent" and prefix in RECIPES else plain[0] if len(plain) == 1 else None
    name = settings.get(kind, implied)
    if not isinstance(name, str) or not name:
        example = "ppo" if kind == "agent" else "CartPole-v1"
        raise InputError(f'{file} must say what {label} is a variant of, with a line such as {kind} = "{example}"')
    return Entry(label, _checked(name, kind)[1], settings)


def _checked(name: str, kind: str) -> tuple[str, str]:
    """Its label, and a name that works from any directory."""
    if kind == "env":
        source = Source(name)
        return source.name, source.reference or name
    builder = RunBuilder.of(name)
    return (name.rpartition(":")[2], name) if ":" in name else (builder.title, builder.agent)
