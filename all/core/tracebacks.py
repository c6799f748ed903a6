"""The part of a traceback that lies in the user's own code."""

import sysconfig
import traceback
from pathlib import Path

_LIBRARIES = {"torch", "gymnasium", "numpy"}
_OURS, _STANDARD = Path(__file__).parents[1], Path(sysconfig.get_path("stdlib"))
_GENERATED = "<frozen", "<string>"
MOST_FRAMES = 12


def own_frames(error: BaseException | None) -> str:
    """Those of `error` and of its causes, as Python prints them, with the notes that a worker's frames come in."""
    text = ""
    while error is not None:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(Path(frame.filename))]
        notes = "".join(note + "\n" for note in getattr(error, "__notes__", ()))
        text += "".join(traceback.format_list(frames[-MOST_FRAMES:])) + notes
        error = error.__cause__
    return text


def _is_users(file: Path) -> bool:
    if "site-packages" in file.parts:
        return file.parts[file.parts.index("site-packages") + 1] not in {*_LIBRARIES, "all"}
    return not (file.is_relative_to(_OURS) or file.is_relative_to(_STANDARD) or file.name.startswith(_GENERATED))
