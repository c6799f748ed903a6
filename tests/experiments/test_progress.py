from types import SimpleNamespace

import pytest
from IPython import display

from all.experiments import progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_the_speed_leaves_out_compiling_and_the_last_line_covers_the_whole_run(clock, capsys):
    line = progress.Progress(0, 2_000, quiet=False)
    line.scores.extend([1, 2])
    for second in range(21):
        clock.now = 30 + second
        line.update(100 * second)
    clock.now = 80  # after a long evaluation
    line.close(2_000)
    assert capsys.readouterr().err.splitlines() == [
        "0/2,000",
        "1,500/2,000  100 steps/s  return 1.50  0:00:05 left",
        "2,000/2,000  25 steps/s  return 1.50  0:00:00 left",
    ]


def test_a_dataset_is_counted_in_updates(clock, capsys):
    line, clock.now = progress.Progress(0, 100, quiet=False, updates=100), 2
    line.close(50)
    assert capsys.readouterr().err == "50/100  25 updates/s  0:00:02 left\n"


def test_a_notebook_gets_one_line_that_is_redrawn(clock, monkeypatch):
    shown = []
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(display, "display", lambda first, display_id: SimpleNamespace(update=shown.append))
    line, clock.now = progress.Progress(0, 100, quiet=False), 2
    line.update(50)
    line.close(100)
    first, last = (row._repr_mimebundle_([], [])["text/plain"] for row in shown)
    assert "50/100  25 steps/s" in first and "100/100" in last
