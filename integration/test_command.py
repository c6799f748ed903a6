"""Whole runs, in processes of their own."""

import json
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from all import Run
from benchmarks import kills

ALL = [sys.executable, "-m", "all"]
EXAMPLES = Path(__file__).parents[1] / "examples"
posix = pytest.mark.skipif(os.name != "posix", reason="POSIX signals")


def run(*arguments, **options):
    result = subprocess.run([*map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stderr
    return result


def test_help_imports_nothing_heavy():
    result = run(sys.executable, "-X", "importtime", "-m", "all", "--help")
    assert "train" in result.stdout
    assert not {"torch", "numpy", "gymnasium"} & {line.split()[-1] for line in result.stderr.splitlines()}


def test_with_no_compiler_it_trains_eagerly_and_says_so_once(tmp_path):
    environment = {**os.environ, "CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    flags = ["--steps", 1_100, "--compile", "on", "--eval-every", 0, "--quiet", "--out", tmp_path / "run"]
    result = run(*ALL, "train", "dqn", "CartPole-v1", *flags, env=environment)
    assert result.stderr == "Training eagerly, without compiling, which is slower: no working C++ compiler was found\n"
    assert Run(tmp_path / "run").summary["updates"] > 0


@posix
def test_sigterm_saves_and_exits_143_and_the_folder_is_locked_meanwhile(tmp_path):
    process = subprocess.Popen(
        [*ALL, "train", "ppo", "CartPole-v1", "--steps", "1e7", "--compile", "off", "--out", tmp_path]
    )
    try:
        while process.poll() is None and not kills.latest_step(tmp_path, 0):
            time.sleep(0.05)
        with pytest.raises(ValueError, match="another process"):
            Run(tmp_path).resume()
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    finally:
        process.kill()
    assert json.loads((tmp_path / "summary.json").read_text())["steps"] >= Run(tmp_path).episodes[-1]["step"]


@posix
@pytest.mark.parametrize(("case", "compile"), [pytest.param(0, "on", marks=pytest.mark.slow), (5, "off")])
def test_a_run_killed_three_times_ends_as_one_never_stopped(case, compile, tmp_path):
    agent, env, settings = kills.CASES[case]
    settings = {**settings, "steps": 2_000, "checkpoint_every": 150, "eval_every": 500, "compile": compile}
    outcome = kills.kill_and_resume(agent, env, settings, 3, tmp_path)
    assert outcome.identical
    assert outcome.kills > 0


@pytest.mark.parametrize(
    "example",
    [  # the README's test trains on the oven too
        pytest.param(path.name, marks=[pytest.mark.slow] * (path.stem == "oven"))
        for path in sorted(EXAMPLES.glob("*.py"))
    ],
)
def test_examples(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    (folder,) = (tmp_path / "runs").iterdir()
    assert "mean return" in capsys.readouterr().out
    # The script is gone by now, so its classes are found by what the run recorded.
    if example == "oven.py":
        assert Run(folder).evaluate(10, baseline=f"{EXAMPLES / example}:rule").interval[0] > 0
    else:
        assert Run(folder).evaluate(10).mean > {"custom_simulator.py": 0.5}.get(example, 50)
