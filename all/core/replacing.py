import time
from pathlib import Path

PATIENCE, PAUSE = 10.0, 0.02  # seconds


def replace_file(new: Path, old: Path) -> None:
    """Windows refuses while any process has `old` open, as a sweep, `load` or a virus scanner may for a moment."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            new.replace(old)
            return
        except PermissionError as error:
            if not hasattr(error, "winerror") or time.monotonic() >= deadline:
                raise
            time.sleep(PAUSE)
