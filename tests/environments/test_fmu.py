"""FMUs of FMI 2, built by pythonfmu, and of FMI 3, compiled from counter.c."""

import json
import math
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import fmpy
import psutil
import pytest
from fmpy.fmi3 import FMU3Slave
from gymnasium.spaces import Box, Dict, Discrete

from all import Run
from all.core import InputError, RunError
from all.environments import FMU
from tests.experiments.runs import outcome, start, stop

ROOT = Path(__file__).parents[2]
DESCRIPTION = """<fmiModelDescription fmiVersion="3.0" modelName="counter" instantiationToken="1">
<CoSimulation modelIdentifier="counter"/><DefaultExperiment startTime="10"/>
<ModelVariables>
<Float64 name="push" valueReference="0" causality="input" start="0"/>
<Float64 name="gain" valueReference="1" causality="parameter" variability="fixed" start="1"/>
<Float64 name="sum.total" valueReference="2" causality="output"/>
<Float64 name="pair" valueReference="3" causality="output"><Dimension start="2"/></Float64>
<Int32 name="gear" valueReference="5" causality="input" start="1"/>
</ModelVariables><ModelStructure/></fmiModelDescription>"""
# Its steps are counted in the module, and it dies at the 40th while the file `switch` exists.
FRAGILE = """
import os
from pythonfmu import Fmi2Causality, Fmi2Slave, Real, String

STEPS = []

class Fragile(Fmi2Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        STEPS.clear()
        self.push, self.switch = 0.0, ""
        self.register_variable(Real("push", causality=Fmi2Causality.input))
        self.register_variable(Real("total", causality=Fmi2Causality.output, getter=lambda: sum(STEPS)))
        self.register_variable(String("switch", causality=Fmi2Causality.input))

    def do_step(self, time, step):
        print("a line that must not enter the pipe")
        STEPS.append(self.push)
        if len(STEPS) == 40 and os.path.exists(self.switch):
            os.kill(os.getpid(), 9)
        return sum(STEPS) < 100
"""


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs a C compiler on Linux")
    folder, source = tmp_path_factory.mktemp("fmi3"), Path(__file__).with_name("counter.c").read_text()
    idle = [name for name in dir(FMU3Slave) if name.startswith("fmi3") and f"{name}(" not in source]
    source += "".join(f"int {name}(void) {{ return 0; }}\n" for name in idle)
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "so"], input=source.encode(), check=True)
    with zipfile.ZipFile(folder / "counter.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", DESCRIPTION)
        archive.write(folder / "so", f"binaries/{fmpy.platform_tuple}/counter.so")
    terms = {"observations": ["sum.total"], "actions": {"push": (-20, 20)}, "step": 2, "duration": 6}
    return partial(FMU, folder / "counter.fmu", reward=lambda values: values["sum.total"], **terms)


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fmi2")
    (folder / "fragile.py").write_text(FRAGILE)
    subprocess.run([sys.executable, "-m", "pythonfmu", "build", "-f", "fragile.py"], cwd=folder, check=True)
    terms = {"observations": ["total"], "actions": {"push": (-1, 1)}, "step": 1, "duration": 50}
    return partial(FMU, folder / "Fragile.fmu", reward=lambda values: -abs(values["total"]), **terms)


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples/tank", tmp_path_factory.mktemp("example") / "tank")
    subprocess.run([sys.executable, folder / "model.py"], check=True)
    return folder


@pytest.mark.parametrize("own_process", [True, False])
def test_steps_follow_the_model_and_neither_copies_nor_episodes_share_its_globals(counter, own_process):
    make = partial(counter, observations=["sum.total", "pair", "time"], own_process=own_process)
    with closing(make(parameters={"gain": 3})) as one, closing(make()) as other:
        for _ in range(2):
            assert [env.reset()[0].tolist() for env in (one, other)] == [[0, 0, 0, 10]] * 2
            for step in (1, 2, 3):
                for env, gain in ((one, 3), (other, 1)):
                    observation, *rest = env.step([0.5])
                    assert observation.tolist() == [gain * step, 8 + 2 * step, 2, 10 + 2 * step]
                    assert rest == [gain * step, False, step == 3, {}]
        assert observation in other.observation_space


def test_nor_do_the_copies_of_a_model_in_python(fragile):
    with closing(fragile()) as one, closing(fragile()) as other:
        one.reset(), other.reset()
        assert [env.step([push])[0].item() for env, push in [(one, 1), (other, 5), (one, 1)]] == [1, 5, 2]
        assert one.step([100])[2], "a step that the model refuses, and then says that it has ended, is the last"


def test_functions_read_any_variable_and_the_model_may_end_itself(counter):
    terms = {"reward": lambda values: values["gain"], "info": lambda values: {"wear": values["push"] ** 2}}
    env = counter(terminated=lambda values: values["sum.total"] < 0, own_process=False, **terms)
    for push, has_ended in ((3, False), (-3, True), (50, True)):
        env.reset()
        assert env.step([push])[1:] == (1, has_ended, False, {"wear": push**2})


def test_parameters_may_be_drawn_from_the_seed(counter):
    env = counter(parameters={"gain": lambda random: random.uniform(1, 2)}, own_process=False)
    first, second, again = ((env.reset(seed=seed), env.step([1]))[1][1] for seed in (1, 2, 1))
    assert first == again != second


def test_integer_inputs_are_discrete(counter):
    assert counter(actions={"gear": (1, 3)}).action_space == Discrete(3, start=1)
    env = counter(actions={"push": (0, 9), "gear": (1, 3)}, own_process=False)
    assert env.action_space == Dict(push=Box(0, 9, (1,)), gear=Discrete(3, start=1))
    env.reset()
    assert env.step({"push": [5.0], "gear": 3})[1] == 30


def test_an_episode_has_a_whole_number_of_steps_though_the_division_rounds_up(counter):
    env = counter(step=0.7, duration=2.1, own_process=False)
    env.reset()
    assert [env.step([0])[3] for _ in range(3)] == [False, False, True]


def test_a_crash_or_a_failure_is_an_error_and_the_next_episode_works(counter):
    before = set(psutil.Process().children())
    with closing(counter()) as env:
        for push, message in ((13, "counter.fmu crashed, with SIGABRT"), (-13, "counter.fmu failed: fmi3DoStep")):
            env.reset()
            with pytest.raises(RunError, match=message):
                env.step([push])
        env.reset()
        assert env.step([1])[1] == 2
        folder = Path((set(psutil.Process().children()) - before).pop().cmdline()[3])
        assert folder.exists()
    assert set(psutil.Process().children()) <= before and not folder.exists()


def test_a_binary_that_hangs_is_ended_by_an_interrupt(counter):
    before, old = set(psutil.Process().children()), signal.signal(signal.SIGALRM, signal.default_int_handler)
    with closing(counter()) as env:
        env.reset()
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            env.step([14])
        signal.signal(signal.SIGALRM, old)
        assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"observations": ["total"]}, "no variable 'total'; the nearest are sum.total"),
        ({"observations": "pair"}, r'observations=\["name"'),
        ({"actions": {"psh": (0, 1)}}, "no variable 'psh'; the nearest are push"),
        ({"actions": {"gain": (0, 1)}}, "gain is not an input of counter.fmu, which has push, gear"),
        ({"actions": {"push": (1, 0)}}, r"needs \(low, high\)"),
        ({"parameters": {"Gain": 1}}, "the nearest are gain"),
        ({"parameters": {"sum.total": 1}}, "cannot be set"),
        ({"parameters": {"gear": 1.5}}, "cannot be 1.5"),
        ({"reward": lambda values: values["zzz"]}, "no variable 'zzz'; it has push, gain"),
        ({"step": 0}, "step must be above 0"),
    ],
)
def test_mistakes_are_named(counter, terms, message):
    with pytest.raises(InputError, match=message):
        env = counter(own_process=False, **terms)
        env.reset(), env.step([0])


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (None, "there is no file"),
        ("<", "is not an FMU"),
        (DESCRIPTION, "has no binary for"),
        (DESCRIPTION.replace("CoSimulation", "ModelExchange"), "for co-simulation"),
    ],
    ids=["missing", "damaged", "platform", "model exchange"],
)
def test_so_are_files_that_cannot_run(counter, description, message, tmp_path):
    if description:
        with zipfile.ZipFile(tmp_path / "other.fmu", "w") as archive:
            archive.writestr("modelDescription.xml", description)
    with pytest.raises(InputError, match=message):
        FMU(tmp_path / "other.fmu", **counter.keywords)


def test_a_missing_extra_names_its_install_command(counter, monkeypatch):
    monkeypatch.setitem(sys.modules, "fmpy", None)
    with pytest.raises(InputError, match=r'pip install "all-rl\[fmu\]"'):
        counter()


def test_a_crash_loses_no_run_and_it_resumes_to_the_same_bits(fragile, tmp_path):
    switch = tmp_path / "broken"
    make = partial(fragile, parameters={"switch": str(switch)})
    settings = {"n_envs": 1, "max_episode_steps": 50, "steps": 120, "eval_every": 999}
    whole = start(tmp_path / "whole", "ppo", make, **settings)
    switch.touch()
    with pytest.raises(RunError, match=r"at step 40: Fragile\.fmu crashed, with SIGKILL.*Step 40 is saved"):
        start(tmp_path / "run", "ppo", make, **settings)
    switch.unlink()
    assert outcome(Run(tmp_path / "run", env=make).resume(quiet=True))[:3] == outcome(whole)[:3]


def test_the_example_follows_its_equations_and_opens_elsewhere_only_when_trusted(tank, command, monkeypatch, tmp_path):
    run = start(tmp_path / "run", "ppo", f"{tank}/control.py:tank", n_envs=1, on_checkpoint=stop, eval_every=999)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    status, _, messages = command(f"eval {run.path} --episodes 1")
    assert status == 2 and "--trust" in messages
    record = json.loads((run.path / "config.json").read_text())
    (run.path / "config.json").write_text(json.dumps({**record, "env": "all.environments:FMU"}))
    assert "would run this code: env 'all.environments:FMU'" in command(f"eval {run.path}")[2]

    terms = {"observations": ["level"], "actions": {"valve": (0, 100)}, "step": 20, "reward": lambda values: 0}
    with closing(FMU(tank / "tank.fmu", parameters={"gain": 2}, **terms)) as env:
        env.reset()
        level = [env.step([25])[0].item() for _ in range(200)][-1]
    assert math.isclose(0.01 * math.sqrt(level), 2 * 0.0003 * 25, rel_tol=1e-4)  # as much drains as flows in
