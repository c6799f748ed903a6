"""Follows the guides word for word in an empty folder, and writes their real output and pictures into them.

    python -m tools.guides [--bin DIR] [PAGE ...]

`--bin` is the folder that has `all` and `python`, such as that of a fresh environment with the wheel in it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```(sh|python|toml|c)\n(.*?)```(\n\n```text\n.*?```)?", re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.(?:py|toml|c))\n")  # a block that starts so is a file to save
# These install, serve, or take minutes to hours. Other tests run torchrun and submitit.
NOT_RUN = re.compile(r"(make|pip|tensorboard|torchrun|(CLOCK=cpu )?python benchmarks/\w+\.py)\b|.* --slurm |.*atari26")
LAST_LINES = 24


def follow(page: Path, folder: Path, programs: Path) -> None:
    """As far as the last output that it shows."""
    text = page.read_text("utf-8")
    end = max((block.end() for block in BLOCK.finditer(text) if block[3]), default=0)
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}

    def followed(block: re.Match) -> str:
        language, code, shown = block.groups()
        if file := FILE_NAME.match(code):
            (folder / file[1]).write_text(code, "utf-8")
            return block[0]
        script = "\n".join(line for line in code.splitlines() if not NOT_RUN.match(line))
        command = ["sh", "-ec", script] if language == "sh" else ["python", "-c", code]
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = done.stdout.decode().replace(f"{folder}{os.sep}", "")
        if done.returncode:
            sys.exit(f"{page.name}:\n{code}\n{output}")
        lines = [line for line in output.splitlines() if not re.match(r"[\d,]+/[\d,]+", line)][-LAST_LINES:]
        return f"```{language}\n{code}```" + bool(shown) * "\n".join(["\n\n```text", *lines, "```"])

    page.write_text(BLOCK.sub(followed, text[:end]) + text[end:], "utf-8")
    for picture in folder.glob("*.png"):
        shutil.copy(picture, page.parent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    parser.add_argument("--bin", type=Path, default=Path(sys.executable).parent)
    options = parser.parse_args()
    for page in options.pages:
        with tempfile.TemporaryDirectory() as empty:
            follow(page, Path(empty), options.bin.absolute())
