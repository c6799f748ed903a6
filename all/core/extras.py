"""Packages that only some features need."""

import importlib
from typing import Any

from all.core.errors import InputError


def needs_extra(extra: str) -> str:
    return f'needs the {extra} extra: pip install ".[{extra}]" in a clone of all-rl'


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{error.name or module} is missing; this {needs_extra(extra)}") from error
