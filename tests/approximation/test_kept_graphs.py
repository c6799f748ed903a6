"""Compiled graphs that are kept between runs must never be stale."""

import shutil
import subprocess
import sys
import zipfile

import pytest
import torch

from all.approximation.capture import Captured, Compiler, cpu
from all.approximation.capture.recording import Recording


def digest(scale=2.0, literal=1.0, activation=torch.relu, rows=3, is_shared=False):
    weight = torch.randn(4)
    other = weight if is_shared else torch.randn(4)

    def function(x):
        weight.add_(1)
        return activation(x * weight * scale + other) + torch.tensor([literal])

    before, recording = weight.clone(), Recording([x := torch.randn(rows, 4)])
    trace = recording.trace(recording.run(function, x))
    recording.undo()
    assert weight.equal(before)
    return trace.digest([x])


def test_the_digest_follows_the_computation_and_not_the_values():
    assert digest() == digest()
    changes = [{}, {"scale": 2.5}, {"literal": 3.0}, {"activation": torch.tanh}, {"rows": 2}, {"is_shared": True}]
    assert len({digest(**change) for change in changes}) == len(changes)


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The packages that were built, with one cache folder for inductor and for us."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cpu, "_CHOSEN_CACHE", str(tmp_path))
    packages, build = [], cpu._build
    monkeypatch.setattr(cpu, "_build", lambda *all: packages.append(build(*all)) or packages[-1])
    return packages


def agrees(start):
    def results(is_compiled):
        total = torch.full((3,), start)
        captured = Captured(
            lambda x: total.add_(x * torch.tensor([1.0, 2, 3]) + torch.rand(3)) * 2, Compiler(is_compiled)
        )
        torch.manual_seed(0)
        outputs = [captured(torch.ones(3)) for _ in range(3)]
        assert captured.is_compiled == is_compiled
        return torch.stack([*outputs, total])

    return results(True).allclose(results(False))


def cut_short(file):
    file.write_bytes(file.read_bytes()[:10_000])


def change_a_byte(file):
    with zipfile.ZipFile(file) as package:
        (library,) = (each for each in package.infolist() if each.filename.endswith(".so"))
    content = bytearray(file.read_bytes())
    content[library.header_offset + library.compress_size // 2] ^= 0xFF
    file.write_bytes(content)


def need_a_newer_library(file):
    with zipfile.ZipFile(file) as package:
        contents = {name: package.read(name) for name in package.namelist()}
    with zipfile.ZipFile(file, "w") as package:
        for name, content in contents.items():
            package.writestr(name, content.replace(b"libstdc++.so.6", b"libstdc++.so.9"))


@pytest.mark.parametrize(
    "spoil",
    [need_a_newer_library, *(pytest.param(each, marks=pytest.mark.slow) for each in (cut_short, change_a_byte))],
)
@pytest.mark.compiles
def test_a_kept_graph_uses_the_new_tensors_and_one_that_cannot_be_loaded_is_rebuilt(spoil, builds, tmp_path):
    assert (agrees(1.0), agrees(5.0), len(builds)) == (True, True, 1)
    spoil(*tmp_path.rglob("*.zip"))
    assert (agrees(7.0), agrees(9.0), len(builds)) == (True, True, 2)


@pytest.mark.slow
def test_another_cpu_takes_nothing_from_a_shared_folder(builds, tmp_path, monkeypatch):
    assert agrees(1.0)
    other = {**torch.cpu.get_capabilities(), "cpu_name": "another"}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: other)
    assert (agrees(1.0), len(builds), len(list(tmp_path.rglob("*.zip")))) == (True, 2, 2)
    assert not [*tmp_path.rglob("*.so"), *tmp_path.rglob("*.o")]  # which inductor would take for any CPU's


AGENT = """
import torch, helper
from all.agents import DQN

class Own(DQN):
    capturable = True

    def update(self, batch):
        return super().update(batch.replace(rewards=helper.shaped(batch.rewards) * 1.0))

def net(space):
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
"""
RUN = """
import sys
from all import load, train
for how in ("on", "off"):
    train("own.py:Own", "CartPole-v1", model="own.py:net", out=f"runs/{how}", compile=how, steps=60, hidden=[8],
          replay_start_size=10, update_frequency=1, lr=0.01, eval_episodes=0, reward_scaler="none", quiet=True)
    print(load(f"runs/{how}").values([0.1] * 4)[0])
print(int("torch._inductor" in sys.modules))
"""


@pytest.mark.slow
def test_each_edit_takes_effect_and_no_edit_needs_no_compiler(tmp_path):
    def run():
        shutil.rmtree(tmp_path / "runs", ignore_errors=True)
        done = subprocess.run([sys.executable, "-B", "-c", RUN], cwd=tmp_path, capture_output=True, check=True)
        captured, eager, has_compiled = map(float, done.stdout.split())
        assert captured == pytest.approx(eager, abs=1e-3)
        return round(captured, 2), has_compiled

    (tmp_path / "own.py").write_text(AGENT)
    (tmp_path / "helper.py").write_text("def shaped(rewards): return rewards + 1")
    seen = [run()]
    assert run() == (seen[0][0], 0)
    edits = ("own.py", "* 1.0", "* -1.0"), ("helper.py", "+ 1", "- 1.05"), ("own.py", "ReLU", "Sigmoid")
    for file, old, new in edits:
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
        seen.append(run())
    assert len(set(seen)) == 4
