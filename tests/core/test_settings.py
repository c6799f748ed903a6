from dataclasses import dataclass
from typing import Literal

import pytest

from all.core import InputError, Settings, setting


@dataclass(frozen=True)
class Example(Settings):
    steps: int = setting(1, "", at_least=1)
    rate: float | None = setting(None, "", above=0, at_most=1)
    on: bool = True
    hidden: tuple[int, ...] = setting((), "", at_least=1)
    mode: Literal["auto", "on", "off"] = "auto"


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        *[("steps", text, 500_000) for text in ("5e5", "500_000", 5e5)],
        *[("on", text, False) for text in ("False", "false", "no", "0", False)],
        ("rate", "auto", None),
        ("hidden", ["64", 32], (64, 32)),
        ("hidden", "64,32", (64, 32)),
        ("hidden", 64, (64,)),
        ("mode", "ON", "on"),
        ("mode", False, "off"),
    ],
)
def test_values_are_converted(name, given, expected):
    value = getattr(Example(**{name: given}), name)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("steps", 0),
        ("steps", "1.5"),
        ("steps", True),
        ("rate", "nan"),
        ("rate", 2),
        ("on", "maybe"),
        ("hidden", [8, 0]),
        ("mode", "of"),
    ],
)
def test_bad_values_name_their_flag(name, given):
    with pytest.raises(InputError, match=f"--{name}"):
        Example(**{name: given})
