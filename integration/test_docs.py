"""Every snippet of the manual runs, page by page, in order."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.guides import FILE_NAME, NOT_RUN, PAGES, ROOT

BLOCK = re.compile(r"```(sh|python|toml|c)\n(.*?)```", re.DOTALL)
SHORT = {
    "train": "--steps 150 --eval-max-steps 30 --eval-episodes 1 --checkpoint-every 0 --compile off",
    "sweep": "--steps 150 --eval-max-steps 30 --eval-episodes 1 --hidden 8 --seeds 0",
    "resume": "--steps 300",
    "collect": "--steps 100",
    "estimate": "--updates 10",
    "eval": "--episodes 2",
    "report": "--episodes 2",
    "distill": "--episodes 2",
}


def shortened(line):
    """With a budget of moments. A later flag overrides an earlier one."""
    extra = SHORT.get(line.split()[0], "")
    if "--resume" in line or (line.startswith("resume") and "--steps" not in line):
        return line if line.startswith("resume") else f"{line} {extra}"
    if line.startswith("train") and "--dataset" in line:
        extra = f"--updates 10 {extra if '--steps' in line else '--estimate-updates 10' * ('auto' in line)}"
    return f"{line} {extra.replace(' --hidden 8', '') if '.toml' in line else extra} {'--n-envs 1' * ('Pong' in line)}"


@pytest.mark.parametrize("budget", [shortened, pytest.param(str, marks=pytest.mark.slow)], ids=["short", "full"])
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_snippets(page, budget, command):
    def run(line):
        status, _, messages = command(budget(line))
        assert status == 0, (line, messages)

    shutil.copytree(ROOT / "examples", "examples")
    text, namespace = page.read_text("utf-8"), {}
    if "runs/first" in text and "--out runs/first" not in text:
        run("train ppo CartPole-v1 --out runs/first")
    for language, snippet in BLOCK.findall(text):
        if file := FILE_NAME.match(snippet):
            few_trials = snippet if budget is str else re.sub(r"trials = \d+", "trials = 2", snippet)
            Path(file[1]).write_text(few_trials, "utf-8")
        elif language == "python":
            exec(snippet, namespace)
        for line in snippet.splitlines() if language == "sh" else ():
            program, *words = shlex.split(line, comments=True)
            if NOT_RUN.match(line):
                assert program != "python" or (ROOT / words[0]).exists()
            elif program == "python":
                subprocess.run([sys.executable, *words], check=True)
            elif program in ("cc", "./loop"):
                subprocess.run([program, *words], check=True)
            else:
                assert program == "all"
                run(shlex.join(words))
    if page.name == "README.md":
        assert namespace["run"].evaluate(20).mean >= 400  # the first thing that anyone tries must learn


@pytest.mark.parametrize("page", PAGES[:2], ids=lambda page: page.name)
def test_links_outside_the_manual_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
