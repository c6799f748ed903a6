import os
import shlex
import tempfile

# Tests run side by side, and must not open a window.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"
# Trackers stay on this machine.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
# The runs that tests make are not added to those that the user trusts.
os.environ["XDG_DATA_HOME"] = (_DATA_HOME := tempfile.TemporaryDirectory()).name
os.environ.pop("MLFLOW_TRACKING_URI", None)

import pytest
import torch

from all.approximation import capture
from all.approximation.capture.replay import replayed_graph
from all.cli import main


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("compiles"))


@pytest.fixture(autouse=True)
def seeded(tmp_path_factory, request, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache" / str(id(request.node))))
    torch.manual_seed(0)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # no test cuts the power, and a disk is slow to answer
    if not (request.node.get_closest_marker("slow") or request.node.get_closest_marker("compiles")):
        # Recording is what can go wrong in an agent, and building a graph takes a quarter of a minute.
        monkeypatch.setattr(capture, "inductor_graph", lambda trace, examples: replayed_graph(trace))


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a line of `all` in this process. Gives its exit status, its output and its messages."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run
