"""Exported C, compiled with strict flags and called beside `predict`."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from all import load, train
from all.core import InputError
from all.serving.entries import flat
from tests.experiments.runs import start
from tests.item_tasks import Stamped, with_zeros
from tests.plants import ODD, Clocked, Masked, Nested, Switched, Tank, play, trained

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-O2"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
NAMES = '#include "policy.h"\nconst char *names[] = POLICY_OBSERVATION_NAMES, *actions[] = POLICY_ACTION_NAMES;\n'
pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


class Compiled:
    def __init__(self, run):
        self.source = run.export(run.path / "policy.c")
        (run.path / "names.c").write_text(NAMES)
        build = ["gcc", *STRICT, "-shared", "-fPIC", "policy.c", "names.c", "-lm", "-o", "policy.so"]
        subprocess.run(build, cwd=run.path, check=True)
        self.library, self.header = ctypes.CDLL(str(run.path / "policy.so")), (run.path / "policy.h").read_text("utf-8")
        self.state = np.full(int(re.search(r"memory\[(\d+)", self.header)[1]), np.nan, "f4")
        self.action = np.full(int(re.search(r"ACTION_SIZE (\d+)", self.header)[1]), -7, "f4")
        self.reading = "f8" if "typedef double" in self.header else "f4"
        self.reset()

    def reset(self):
        self.library.policy_reset(self.state.ctypes)

    def step(self, readings):
        readings = np.array(readings, self.reading)
        return self.library.policy_step(self.state.ctypes, readings.ctypes, self.action.ctypes)

    def names(self, which, count):
        return [each.decode() for each in (ctypes.c_char_p * count).in_dll(self.library, which)]


def slow(*case, **options):
    return pytest.param(*case, marks=pytest.mark.slow, **options)


@pytest.mark.parametrize(
    ("env", "agent", "settings"),
    [
        pytest.param(Nested, "ppo", {"core": "lstm", "core_size": 8, "max_change": [5, 0.1]}, id="dict-lstm-limited"),
        slow(Nested, "ppo", {"averages": True, "max_change": [5, 0.1], "lr": 0.003}, id="averages"),
        slow(Masked, "dqn", {"frame_stack": 3}, id="masked-stacked"),
        slow(Tank, "ppo", {"hidden": [64, 64], "lr": 0.003}, id="continuous"),
        slow(Switched, "ppo", {}, id="discrete"),
        slow(Clocked, "sac", {"lr": 0.003}, id="offsets"),
        slow(Tank, "xqc", {"lr": 0.003, "body": "all.bodies:TimeFeature", "max_change": 3}, id="body"),
        slow(Tank, "ppo", {"core": "gru", "core_size": 8}, id="gru"),
    ],
)
def test_c_gives_the_actions_and_the_range_of_predict_and_builds_for_a_cortex_m4(env, agent, settings, tmp_path):
    run = trained(tmp_path, env, agent, **settings)
    compiled, policy, taken = Compiled(run), load(run.path), []
    spans = [100, 2, 0] if env is Nested else [100] if isinstance(env.action_space, Box) else [0]
    for is_first, observation, mask, action in play(policy, env(gain=1.5), 1_000):
        if is_first:
            compiled.reset()
        readings = np.append(flat(env.observation_space, observation), () if mask is None else mask)
        before = compiled.state.copy(), compiled.action.copy()
        assert compiled.step([np.nan, *readings[1:]]) == compiled.step([*readings[:-1], -np.inf]) == 2
        np.testing.assert_equal((compiled.state, compiled.action), before)
        assert compiled.step(readings) == (0 if policy.in_range(observation) else 1)
        assert (abs(compiled.action - flat(env.action_space, action)[0]) <= 1e-5 * np.array(spans)).all()
        taken.append(compiled.action[0])
    assert len(set(taken)) > 1
    assert compiled.step([1e4, *readings[1:]]) == 1
    if env is Nested:
        assert compiled.names("names", 3) == [
            f"observation[{ODD!r}][0]",
            f"observation[{ODD!r}][1]",
            "observation['shift']",
        ]
        assert compiled.step([*readings[:-1], 1e9]) == 1  # which indexes a table
        assert (abs(compiled.action[:2] - [95, 0.9]) > [10, 0.2]).any()
        compiled.library.policy_took(compiled.state.ctypes, np.float32([95, 0.9, 0]).ctypes)
        compiled.step(readings)
        assert (abs(compiled.action[:2] - [95, 0.9]) <= [5, 0.100001]).all()
    if "averages" in settings:
        compiled.reset()
        compiled.step(readings)
        compiled.library.policy_took(compiled.state.ctypes, np.float32([95, 0.9, 1]).ctypes)
        compiled.step(readings)
        # The pump is one-hot, and each action counts a quarter in the shortest average that a limit allows.
        np.testing.assert_allclose(compiled.state[-16:-11], np.array([0.9, 0.9, 0, 1, 1]) / 4, atol=1e-6)
    if not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("the rest needs arm-none-eabi-gcc")
    subprocess.run(["arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-c", "policy.c"], cwd=tmp_path, check=True)
    size = subprocess.check_output(["arm-none-eabi-size", "policy.o"], cwd=tmp_path).split()
    code, *variables = map(int, size[6:9])
    assert code < 40_000
    assert variables == [0, 0]
    needed = subprocess.check_output(["arm-none-eabi-nm", "-uj", "policy.o"], cwd=tmp_path, text=True).split()
    assert not [name for name in needed if re.search("alloc|free|print|open|assert|abort", name)]


def test_a_sets_padding_is_neither_remembered_nor_out_of_range(tmp_path):
    run = start(tmp_path, "ppo", Stamped, max_items=4, averages=True, steps=64, eval_episodes=0)
    compiled, policy, state = Compiled(run), load(run.path), None
    usual, odd = [1.7e9 + 70, 60], [1.7e9 + 70, 3]
    for jobs, status in ([usual], 0), ([], 0), ([usual, odd], 1), ([usual] * 4, 0):
        action, state = policy.predict(jobs, state)
        assert compiled.step(with_zeros(jobs, 4).ravel()) == status
        assert compiled.action == pytest.approx(action, rel=1e-3, abs=1e-7)


@pytest.mark.slow
def test_a_tables_names_labels_and_offsets_reach_c(tmp_path):
    pandas = pytest.importorskip("pandas")
    random = np.random.default_rng(0)
    level, mode = random.uniform(0, 9, 300), random.choice(["day", "night"], 300)
    columns = {ODD.replace("\n", " "): level, "mode": mode, "meter": 1.7e9 + random.integers(50, size=300)}
    pandas.DataFrame(
        {**columns, "fan": np.where(level > 4, "high", "low"), "reward": level, "episode": np.arange(300) // 30}
    ).to_csv(tmp_path / "log.csv", index=False)
    names = ", ".join(f"'{name}'" for name in columns)
    (tmp_path / "log.toml").write_text(
        f"observation = [{names}]\naction = 'fan'\nreward = 'reward'\nepisode = 'episode'", "utf-8"
    )
    run = train(
        "bc", dataset=tmp_path / "log.csv", columns=tmp_path / "log.toml", updates=200, quiet=True, out=tmp_path / "run"
    )
    compiled, policy = Compiled(run), load(run.path)
    assert compiled.names("names", 4) == [next(iter(columns)), "mode is day", "mode is night", "meter"]
    assert compiled.names("actions", 1) == ["fan (high, low)"]
    for level, label in ((1, "low"), (8, "high")):
        assert compiled.step([level, 1, 0, 1.7e9 + 20]) == 0
        assert ["high", "low"][int(compiled.action[0])] == label == policy.predict([level, 1, 0, 1.7e9 + 20])[0]
    assert compiled.step([1, 1, 0, 1.7e9 + 60]) == 1


class Bessel(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, observation):
        return torch.special.bessel_j0(observation)


def test_what_c_cannot_have_is_refused_by_name(command):
    run = trained("run", steps=1)
    for flags, cause in (("--sampled", "--greedy"), ("--by-name", "--by-name"), ("--outputs values", "--outputs")):
        status, _, message = command(f"export run --out policy.c {flags}")
        assert status == 2
        assert cause in message
    with pytest.raises(InputError, match="cannot include"):
        run.export('a"b.c')
    assert not list(Path().glob("*.[ch]"))


@pytest.mark.slow
def test_a_layer_that_c_lacks_is_named(tmp_path):
    with pytest.raises(InputError, match="bessel_j0"):
        trained(tmp_path, steps=1, model=Bessel).export(tmp_path / "policy.c")
    assert not list(tmp_path.glob("*.[ch]"))
