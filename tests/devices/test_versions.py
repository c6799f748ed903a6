"""The ends of the ranges that pyproject.toml allows."""

import tomllib
from pathlib import Path
from types import MethodType

import pytest
import torch
from packaging.requirements import Requirement

from all.approximation.capture import scratch

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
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


@pytest.mark.parametrize("novelty", ["no source", "an output that is no tensor"])
def test_compiled_code_that_cannot_be_rewritten_runs_once_for_each_call(novelty, tmp_path):
    source = "def call(self, inputs):\n    return inputs[0].add_(1), None\n"
    if novelty != "no source":
        (tmp_path / "code.py").write_text(source)
    scope, count = dict.fromkeys([scratch.ALLOCATE, scratch.VIEW]), torch.zeros(())
    exec(compile(source, tmp_path / "code.py", "exec"), scope)
    call = scratch.keeping_scratch(MethodType(scope["call"], object()), [])
    assert [call([count])[0].item() for _ in range(3)] == [1, 2, 3]
