import json
import tomllib
from pathlib import Path
from typing import Any

from all.core.errors import InputError

MOST_BYTES = 1_000_000


def read_toml(path: Path) -> dict[str, Any]:
    """A user's file, in UTF-8 or, as Windows' shell writes it, in UTF-16."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is too large: the limit for a TOML file is {MOST_BYTES:,} bytes")
        return tomllib.loads(path.read_text(json.detect_encoding(path.read_bytes())))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not Unicode text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
