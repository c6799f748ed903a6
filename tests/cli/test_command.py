import json

import pytest

from all.cli.entry import build_parser
from all.cli.parsing import Parser, split_settings
from all.core.settings import flag
from all.environments.settings import EnvironmentSettings
from all.presets.bodies import BodySettings
from all.presets.registry import RECIPES
from all.presets.run_settings import RunSettings


def test_train_then_eval_then_resume(command, tmp_path):
    flags = "--hidden 8 4 --dueling False --noisy --no-prioritized --v-min -5 --lr=3e-4"
    line = f"train --steps 1e2 DQN cartpole-v1 --out r {flags}"
    status, output, progress = command(line)
    assert (status, "random play" in output, output.startswith("r: finished after 100 steps")) == (0, True, True)
    assert "steps/s" in progress
    settings = json.loads((tmp_path / "r/config.json").read_text())["settings"]
    assert [settings[name] for name in ("hidden", "dueling", "noisy", "prioritized", "v_min", "lr")] == [
        [8, 4],
        False,
        True,
        False,
        -5,
        3e-4,
    ]
    first, again, other = (json.loads(command(f"eval r --episodes 7 --json --seed {seed}")[1]) for seed in (1, 1, 2))
    assert first == again != other
    assert (first["episodes"], first["mean"]) == (7, pytest.approx(sum(first["returns"]) / 7))
    assert command(f"{line} --resume")[:2] == command("resume r")[:2] == (0, output)
    assert command("resume r --steps 120 --quiet")[::2] == (0, "")
    assert json.loads((tmp_path / "r/summary.json").read_text())["steps"] == 120


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("trian", "did you mean 'train'"),
        ("train", "AGENT and ENV are required"),
        ("train ppo", "ENV is required"),
        ("train ppoo CartPole-v1", "did you mean 'ppo'"),
        ("train ppo CartPol-v1", "did you mean 'CartPole-v1'"),
        ("train ppo Pongg", "did you mean 'Pong'"),
        ("train ppo missing.py:Env", "cannot import missing.py"),
        ("train ppo CartPole-v1 extra", "unexpected argument 'extra'"),
        ("train ppo CartPole-v1 --learning-rate 1e-3", "--learning-rate is called --lr here"),
        ("train ppo CartPole-v1 --epoch 3", "did you mean '--epochs'"),
        ("train ppo CartPole-v1 --steps -5", "--steps must be at least 0"),
        ("train ppo CartPole-v1 --epochs", "--epochs must be a whole number"),
        ("train ppo CartPole-v1 --discount-factor 1.5", "must be at most 1"),
        ("train ppo CartPole-v1 --max-time soon", "--max-time must be"),
        ("train ppo CartPole-v1 --preset atari", "is for Atari games"),
        ("train ppo CartPole-v1 --device cuda:99", "not available"),
        ("train ppo CartPole-v1 --optimizer adma", "did you mean 'adam'"),
        ("train ppo CartPole-v1 --env-kwargs {bad", "not valid JSON"),
        ("""train ppo CartPole-v1 --env-kwargs '{"mass": 1}'""", "unexpected keyword argument 'mass'"),
        ("train ppo CartPole-v1 --wrapper gymnasium.wrappers:ClipRewards", "did you mean 'ClipReward'"),
        ("train ppo CartPole-v1 --config absent.toml", "cannot read absent.toml"),
        ("train ppo CartPole-v1 --config taken/bad.toml", "bad.toml is not valid TOML"),
        ("train ppo CartPole-v1 --out taken", "not empty"),
        ("train ppo CartPole-v1 --out taken/bad.toml/run", "cannot write"),
        ("train ppo CartPole-v1 --resume", "needs --out"),
        ("train dqn Pendulum-v1", "cannot act in the continuous action space Box(-2.0, 2.0, (1,), float32); ppo, sac"),
        ("train td3 CartPole-v1", "dqn, ppo, sac can"),
        ("eval nowhere", "not a run folder"),
        ("resume taken", "not a run folder"),
        ("list --verbose", "unrecognized"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_leaves_nothing_behind(line, words, command, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/bad.toml").write_text("lr = = 1")
    status, output, error = command(line)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert words in error
    assert [path.name for path in tmp_path.rglob("*")] == ["taken", "bad.toml"]


@pytest.mark.parametrize(
    ("fault", "workers", "words"), [("raises", 0, "the pump stalled"), ("dies", 1, "died, with status 3")]
)
def test_a_failure_while_running_exits_1(fault, workers, words, command):
    status, output, error = command(
        f"""train dqn tests.tasks:Faulty --env-kwargs '{{"fault": "{fault}"}}' --env-workers {workers}"""
    )
    assert (status, output) == (1, "")
    assert "environment Faulty, at step 5" in error
    assert words in error


def test_a_file_in_the_working_directory_is_found_again_from_another(command, tmp_path, monkeypatch):
    source = "from tests.tasks import Counting\nclass Noisy(Counting):\n"
    source += "  def step(self, action):\n    print('hello')\n    return super().step(action)"
    (tmp_path / "noisy_sim.py").write_text(source)
    (tmp_path / "mine.py").write_text(
        "from all.presets import classic_control\nslow = classic_control.ppo.hyperparameters(lr=1e-5)"
    )
    assert command("train mine.py:slow noisy_sim:Noisy --steps 9 --out r --quiet")[0] == 0
    monkeypatch.chdir(tmp_path / "r")
    assert json.loads(command("eval . --json")[1])["mean"] == 3
    assert json.loads((tmp_path / "r/config.json").read_text())["settings"]["lr"] == 1e-5


@pytest.mark.parametrize("name", RECIPES)
def test_help_lists_every_setting_with_its_meaning(name, command):
    status, output, _ = command(f"train {name} --help")
    groups = [RunSettings, EnvironmentSettings, BodySettings, *RECIPES[name].uses()]
    groups.append(next(iter(RECIPES[name].forms.values())).Config)
    fields = [field for group in groups for field in group.described()]
    explained = {field.name for field in fields if field.metadata.get("help")}  # an agent may only change a default
    assert status == 0
    assert all(f"  {flag(field.name)} " in output and field.name in explained for field in fields)


def test_list(command):
    listed = json.loads(command("list --json")[1])
    assert listed["agents"]["sac"]["actions"] == ["continuous", "discrete", "hybrid"]
    assert ("Pong" in listed["atari"], "CartPole-v1" in listed["environments"], "fast" in listed["presets"]) == (
        True,
    ) * 3
    assert "rainbow" in command("list")[1]


def test_a_repeated_flag_adds_to_a_list_that_starts_empty_and_replaces_any_other():
    line = "--augment shift --hidden 8 8 --lr 1 --cost a --augment cutout --hidden 4 --lr 2 --cost=b c"
    expected = {"augment": ["shift", "cutout"], "hidden": "4", "lr": "2", "cost": ["a", "b", "c"]}
    assert split_settings(line.split(), Parser()) == expected


def test_the_value_of_a_setting_is_neither_an_environment_nor_a_call_for_help():
    options, rest = build_parser().parse_known_args(["train", "cql", "--updates", "9", "--best-by", "-heat", "--out=r"])
    assert (options.env, options.help, options.out) == (None, False, "r")
    assert split_settings(rest, Parser()) == {"updates": "9", "best_by": "-heat"}


def test_a_mistake_in_an_update_shows_only_the_users_line(command, tmp_path):
    code = "from all.agents import A2C\nclass Mine(A2C):\n    def update(self, batch):\n        batch.advantage\n"
    (tmp_path / "mine.py").write_text(code)
    status, _, messages = command("train mine.py:Mine CartPole-v1 --steps 200 --quiet")
    assert (status, messages.count('File "'), 'mine.py", line 4' in messages) == (1, 1, True)
    assert "AttributeError: this batch has no 'advantage'" in messages


def test_a_file_without_a_name_in_it_is_no_environment(command):
    assert "as store.py:Name" in command("check store.py")[2]
