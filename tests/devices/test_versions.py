"""The ends of the ranges that pyproject.toml allows."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LINES = [*PROJECT["dependencies"], *(line for extra in PROJECT["optional-dependencies"].values() for line in extra)]


def asked_for(python):
    requirements = [Requirement(line) for line in LINES]
    return [each for each in requirements if not each.marker or each.marker.evaluate({"python_version": python})]


@pytest.mark.parametrize(
    ("package", "too_old"),
    [
        ("onnxscript", "0.6.2"),  # prints while exporting; before 0.6, it lacks what torch's exporter imports
        ("submitit", "1.5.3"),  # imports pkg_resources, which setuptools has dropped
        ("mlflow-skinny", "3.0.0"),  # imports what SQLAlchemy 2.1 has dropped
        ("wandb", "0.19.9"),  # has no reinit="create_new"
        ("opencv-python-headless", "4.10.0.82"),  # built for NumPy 1
    ],
)
def test_versions_that_are_known_to_fail_are_ruled_out(package, too_old):
    (requirement,) = (each for each in asked_for("3.11") if each.name == package)
    assert too_old not in requirement.specifier


def test_box2d_comes_from_another_package_where_it_has_no_build():
    before, after = ({(each.name, *each.extras) for each in asked_for(python)} for python in ("3.13", "3.14"))
    assert (before - after, after - before) == ({("box2d",)}, {("gymnasium", "box2d")})


MOVED = """
import sys, torch
{move}
from all import load, train
for how in ("on", "off"):
    train("dqn", "CartPole-v1", out=how, compile=how, steps=40, replay_start_size=10, eval_episodes=0, quiet=True)
    policy = load(how)
    print(policy.values([0.1] * 4), policy.predict([0.1] * 4))
"""
MOVES = [
    "del torch._C._dynamo, torch._C._aoti; sys.modules['torch.utils._python_dispatch'] = None",
    pytest.param("del torch._C._dynamo", marks=pytest.mark.slow),
    pytest.param("sys.modules['torch._inductor.cpp_builder'] = None", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("move", MOVES)
def test_a_torch_whose_private_names_have_moved_trains_eagerly(move, tmp_path):
    command = [sys.executable, "-c", MOVED.format(move=move)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    asked_to_compile, eager = done.stdout.splitlines()
    assert asked_to_compile == eager
    assert done.stderr.count("Training eagerly") == 1
