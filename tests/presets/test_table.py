"""The table in docs/agents.md says what is so."""

from contextlib import suppress

import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from all import build
from all.core import InputError
from tools.generate import ROOT

VECTOR = Box(-1, 1, (2,))
ACTIONS = {
    "Discrete": Discrete(3),
    "Continuous": VECTOR,
    "Hybrid": Dict(kind=Discrete(2), x=VECTOR),
    "Multi-discrete": MultiDiscrete([2, 3]),
}
OPTIONS = {
    "--q-head": {"q_head": "qr"},
    "--prioritized": {"prioritized": True},
    "--core lstm": {"core": "lstm"},
}
TABLE = (ROOT / "docs/agents.md").read_text("utf-8").split("\n\n")[2].replace("`", "").splitlines()
TITLES, _, *ROWS = ([cell.strip() for cell in line.split("|")[1:-1]] for line in TABLE)


def builds(name, actions, **options):
    with suppress(InputError):
        return bool(build(name, VECTOR, actions, hidden=[4], compile="off", **options))
    return False


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_what_is_ticked_is_built_and_what_is_blank_is_refused(row):
    name, ticked = row[0], {title for title, cell in zip(TITLES, row, strict=True) if cell == "✓"}
    name = "ppo" if name == "mappo" else name  # which needs a game, and is otherwise the same
    assert TITLES[3:] == [*ACTIONS, *OPTIONS]
    kinds = {kind for kind, actions in ACTIONS.items() if builds(name, actions)}
    options = {flag for flag in OPTIONS if any(builds(name, ACTIONS[kind], **OPTIONS[flag]) for kind in kinds)}
    assert kinds | options == ticked
