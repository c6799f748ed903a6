"""Output through a pipe or console whose encoding lacks some of our letters, as Windows's cp1252 lacks γ and λ."""

import codecs
import io
import sys
import unicodedata
from typing import Any


def tolerate_any_encoding() -> None:
    codecs.register_error("all.spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.encoding.lower().startswith("utf"):
            stream.reconfigure(errors="all.spell")


def _spell(error: Any) -> tuple[str, int]:
    """A Greek letter by its name, and anything else as an escape."""
    letter = error.object[error.start]
    name = unicodedata.name(letter, "").replace("LAMDA", "LAMBDA")
    return name.split()[-1].lower() if name.startswith("GREEK") else ascii(letter)[1:-1], error.start + 1
