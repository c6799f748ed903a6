"""Packages that only some features need."""

import importlib
import sys
from typing import Any

from all.core.errors import InputError


def needs_extra(extra: str) -> str:
    """pip keeps the installed all-rl, wherever that came from, and adds only the extra's packages."""
    return f'needs the {extra} extra: {sys.executable} -m pip install "all-rl[{extra}]"'


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error.name or module} is missing; this {needs_extra(extra)}") from error
