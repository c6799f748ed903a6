"""Writes the files that come from the code: `python -m tools.generate`. A test checks that they are current."""

import re
import typing
from collections import defaultdict
from pathlib import Path

from all.core.settings import flag
from all.presets.registry import ACTION_KINDS, RECIPES
from tools import surface

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Written by `make docs`. -->"
EXAMPLES = {"README.md": "oven.py", "docs/simulator.md": "oven.py", "docs/algorithm.md": "munchausen.py"}
EXAMPLES["docs/log.md"] = "offline/pendulum_log.py"
OPTIONS = "q_head", "prioritized"


def table(titles: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [titles, ["---"] * len(titles), *rows])


def agents_table() -> str:
    rows = []
    for name, recipe in RECIPES.items():
        source = "Logs" if recipe.offline else "Replay" if "replay" in recipe.sections else "Rollouts"
        known = surface.settings(surface.setting_groups(name)) if name != "bc" else []  # it has no critic
        known = [each for each in known if (name, each) != ("bbf", "q_head")]  # refused
        ticks = [kind in recipe.forms for kind in ACTION_KINDS] + [option in known for option in OPTIONS]
        ticks.append(name not in ("vac", "vqn", "vsarsa", "xqc", "bbf"))
        rows.append([f"`{name}`", recipe.summary, source, *("✓" * tick for tick in ticks)])
    kinds, options = [kind.capitalize() for kind in ACTION_KINDS], [f"`{flag(option)}`" for option in OPTIONS]
    return table(["Agent", "Is", "Learns from", *kinds, *options, "`--core lstm`"], rows)


def agents_page() -> str:
    page = (ROOT / "docs/agents.md").read_text("utf-8")
    return re.sub(rf"{NOTICE}\n\n(\|.*\n)*", lambda _: f"{NOTICE}\n\n{agents_table()}\n", page, count=1)


def flags_page() -> str:
    parts = ["# Flags and settings", NOTICE]
    for name, parser in surface.commands().items():
        usages = [
            (" ".join([*each.option_strings, each.metavar or ""]).strip(), each) for each in surface.flags(parser)
        ]
        rows = [[f"`{usage}`", action.help] for usage, action in usages]
        parts += [f"## all {name}", parser.description, table(["Argument", "Meaning"], rows)]
    parts += [
        "## Settings",
        "Each is a flag of `all train` and `all sweep`, a key of a config file and a keyword of `train`. Defaults "
        "depend on the [preset](command.md#presets): `all train AGENT ENV --help` shows them.",
    ]
    takers = defaultdict(list)
    for agent in RECIPES:
        for field in surface.settings(surface.setting_groups(agent)).values():
            takers[_setting(field)].append(agent)
    replaying = [name for name, recipe in RECIPES.items() if "replay" in recipe.sections]
    kinds = {"Every agent": list(RECIPES), "Agents with replay or logs": replaying}
    kinds["Agents with rollouts"] = [name for name in RECIPES if name not in replaying]
    sections = {title: [] for title in (*kinds, "Some agents")}
    for row, agents in takers.items():
        title = next((title for title, members in kinds.items() if members == agents), "Some agents")
        sections[title].append([*row, " ".join(agents)])
    for title, group in zip(("Atari", "Games"), surface.ENVIRONMENT_GROUPS[1:], strict=False):
        sections[title] = [[*row, ""] for row in map(_setting, surface.settings([group]).values()) if row not in takers]
    for title, rows in sections.items():
        width = 3 if title == "Some agents" else 2
        parts += [f"### {title}", table(["Flag", "Meaning", "Agents"][:width], sorted(row[:width] for row in rows))]
    return "\n\n".join(parts) + "\n"


def reference_page() -> str:
    parts = [
        "# Python reference",
        NOTICE,
        "These names are public. Anything else may change without a word in the changelog. A class shows only the "
        "members that no class above it has shown.",
    ]
    shown = set()
    for package in surface.PACKAGES:
        parts.append(f"## {package}")
        for entry in surface.names(package):
            if (entry.signature, entry.doc) in shown and entry.doc:
                parts.append(f"### {entry.name}\n\nAs above.")
                continue
            shown.add((entry.signature, entry.doc))
            members = [member for member in entry.members if member not in shown]
            shown.update(members)
            lines = [f"- `{each.name}{each.signature}`" + _summary(each.doc) for each in members]
            parts += [f"### {entry.name}", f"`{entry.name}{entry.signature}`", entry.doc, "\n".join(lines)]
    return "\n\n".join(filter(None, parts)) + "\n"


def with_example(page: str, example: str) -> str:
    """The guide shows the example's code, without its docstring and its demonstration."""
    file = ROOT / "examples" / example
    code = file.read_text("utf-8").split('"""\n\n', 1)[1]
    if page != "docs/log.md":
        code = re.sub(r"\n{4,}", "\n\n\n", re.sub(r"from all import .*\n", "", code.split("\n\nif __name__")[0]))
    start = f"```python\n# {file.name}\n"
    return re.sub(f"{start}.*?```", lambda _: f"{start}{code}```", (ROOT / page).read_text("utf-8"), flags=re.DOTALL)


def pages() -> dict[str, str]:
    made = {"docs/agents.md": agents_page(), "docs/flags.md": flags_page(), "docs/reference.md": reference_page()}
    return made | {page: with_example(page, example) for page, example in EXAMPLES.items()}


def _setting(field) -> tuple[str, str]:
    kinds = field.type, *typing.get_args(field.type)
    choices = [word for kind in kinds if typing.get_origin(kind) is typing.Literal for word in typing.get_args(kind)]
    return f"`{flag(field.name)} {','.join(choices)}".strip() + "`", field.metadata["help"].replace("|", "\\|")


def _summary(doc: str) -> str:
    return f": {' '.join(doc.split())}" if doc else ""


if __name__ == "__main__":
    for name, text in pages().items():
        (ROOT / name).write_text(text, "utf-8")
