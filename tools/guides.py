"""Follows the guides word for word in an empty folder, and writes their real output and pictures into docs/.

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

DOCS = Path(__file__).parents[1] / "docs"
GUIDES = "simulator.md", "plant.md", "log.md", "algorithm.md", "paper.md"
BLOCK = re.compile(r"```(sh|python|toml|c)\n(.*?)```(\n\n```text\n.*?```)?", re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.(?:py|toml|c))\n")  # a block that starts so is a file to save
LAST_LINES = 24


def follow(page: Path, folder: Path, programs: Path) -> None:
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}

    def followed(block: re.Match) -> str:
        language, code, shown = block.groups()
        if file := FILE_NAME.match(code):
            (folder / file[1]).write_text(code, "utf-8")
            return block[0]
        command = ["sh", "-ec", code] if language == "sh" else ["python", "-c", code]
        done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = done.stdout.decode().replace(f"{folder}{os.sep}", "")
        if done.returncode:
            sys.exit(f"{page.name}:\n{code}\n{output}")
        lines = [line for line in output.splitlines() if not re.match(r"[\d,]+/[\d,]+", line)][-LAST_LINES:]
        return f"```{language}\n{code}```" + bool(shown) * "\n".join(["\n\n```text", *lines, "```"])

    page.write_text(BLOCK.sub(followed, page.read_text("utf-8")), "utf-8")
    for picture in folder.glob("*.png"):
        shutil.copy(picture, DOCS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", default=GUIDES)
    parser.add_argument("--bin", type=Path, default=Path(sys.executable).parent)
    options = parser.parse_args()
    for name in options.pages:
        with tempfile.TemporaryDirectory() as empty:
            follow(DOCS / name, Path(empty), options.bin.absolute())
