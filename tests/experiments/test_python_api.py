import json
from functools import partial

import cv2
import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from IPython.core.formatters import DisplayFormatter
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from all import Run, load, train
from all.bodies import Body
from all.core import InputError
from all.experiments import build
from tests.agents.forms import small
from tests.tasks import Counting


def quick(name, env, folder, **settings):
    return train(name, env, out=folder, **{"steps": 120, "quiet": True, "eval_episodes": 2, **small(name), **settings})


def encoder(space):
    return torch.nn.Linear(space.shape[0], 5)


def test_the_run_folder(tmp_path):
    run = quick("dqn", "CartPole-v1", tmp_path, seed=7)
    names = {file.name.split(".tfevents")[0] for file in tmp_path.iterdir()} - {".lock"}
    assert names == {
        "config.json",
        "episodes.csv",
        "evaluations.csv",
        "summary.json",
        "policy.safetensors",
        "best.safetensors",
        "checkpoint",
        "events.out",
    }
    assert (tmp_path / "episodes.csv").read_text().startswith("step,env,return,length,seconds\n")
    assert [row["step"] for row in run.episodes] == np.cumsum([row["return"] for row in run.episodes]).tolist()
    config, summary = run.config, run.summary
    assert (config["format_version"], config["settings"]["seed"], config["versions"]["numpy"]) == (3, 7, np.__version__)
    assert "auto" not in [config["settings"][name] for name in ("compile", "device", "precision", "replay_actions")]
    assert (summary["steps"], summary["episodes"]) == (120, len(run.episodes))
    assert summary["evaluation"]["mean"] == run.evaluations[-1]["mean"]
    events = EventAccumulator(str(tmp_path)).Reload()
    assert {"train/return", "train/length", "loss/q", "schedule/exploration", "speed/steps_per_second"} <= set(
        events.Tags()["scalars"]
    )
    assert "_hparams_/session_start_info" in events.PluginTagToContent("hparams")


def test_the_seed_alone_fixes_a_run_and_the_callers_generator_is_untouched(tmp_path):
    before = torch.get_rng_state()
    variants = {
        "a": {"eval_every": 0, "eval_episodes": 0},
        "b": {"eval_every": 30, "on_episode": lambda _: torch.rand(1)},
        "c": {"seed": 1},
    }
    a, b, c = (
        # The weights alone: the file also says whether evaluation found sampling better.
        safetensors.torch.save(
            safetensors.torch.load_file(
                quick("ppo", "CartPole-v1", tmp_path / name, **each).path / "policy.safetensors"
            )
        )
        for name, each in variants.items()
    )
    assert a == b != c
    assert torch.equal(torch.get_rng_state(), before)


def test_the_default_folder_is_always_new_and_legal_on_windows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda pattern: "now")
    runs = [quick("ppo", "gymnasium.envs:CartPole-v1", None, steps=1, eval_episodes=0) for _ in range(2)]
    assert [run.path.as_posix() for run in runs] == ["runs/ppo_CartPole-v1_now", "runs/ppo_CartPole-v1_now-2"]


def test_logs_keep_coming_when_an_episode_never_ends(tmp_path):
    run = quick("dqn", partial(Counting, 10**9), tmp_path, eval_max_steps=20)
    assert len(EventAccumulator(str(tmp_path)).Reload().Scalars("loss/q")) > 10
    assert (run.episodes, run.summary["evaluation"]["cut_short"]) == ([], 2)


def test_best_is_the_policy_that_evaluated_best(tmp_path):
    class Fading(Counting):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, -float(len(evaluations)), *rest

    evaluations = []
    quick("dqn", Fading, tmp_path / "short", steps=40, schedule_steps=120)
    run = quick("dqn", Fading, tmp_path / "long", eval_every=40, on_evaluation=evaluations.append)
    assert [row["mean"] for row in run.evaluations] == [0, -3, -6]
    best, latest, early = (
        (tmp_path / name).read_bytes()
        for name in ("long/best.safetensors", "long/policy.safetensors", "short/policy.safetensors")
    )
    assert early == best != latest


def test_one_instance_is_used_and_never_copied_or_closed(tmp_path):
    class Only(Counting):
        built = closed = 0

        def __init__(self):
            super().__init__()
            Only.built += 1

        def close(self):
            Only.closed += 1

    run = quick("ppo", Only(), tmp_path, n_envs=1, eval_every=50)
    assert (len(run.evaluations), run.evaluate(2).returns) == (3, [3, 3])
    assert {row["return"] for row in run.resume(150, quiet=True).episodes} == {3}
    assert (Only.built, Only.closed) == (1, 0)
    with pytest.raises(InputError, match="pass it as env="):
        Run(tmp_path).evaluate()


def test_a_vector_environment(tmp_path):
    run = train("ppo", gymnasium.make_vec("CartPole-v1", 3), steps=700, out=tmp_path, quiet=True)
    assert ({row["env"] for row in run.episodes}, run.summary["evaluation"]["episodes"]) == ({0, 1, 2}, 10)
    assert run.summary["updates"] > 0


def test_wrappers_and_a_step_limit_apply_to_any_environment(tmp_path):
    run = quick(
        "ppo",
        Counting,
        tmp_path,
        env_kwargs={"length": 99},
        max_episode_steps=4,
        wrapper=[partial(gymnasium.wrappers.ClipReward, max_reward=0.5)],
    )
    assert {(row["return"], row["length"]) for row in run.episodes} == {(2, 4)}


@pytest.mark.parametrize("callback", ["on_episode", "on_evaluation", "on_checkpoint"])
def test_a_callback_that_gives_false_saves_and_stops(callback, tmp_path):
    events = []
    run = quick(
        "dqn",
        "CartPole-v1",
        tmp_path,
        eval_every=30,
        checkpoint_every=50,
        **{callback: lambda event: bool(events.append(event))},
    )
    assert (run.summary["steps"], run.summary["finished"]) == (events[0]["step"], False)


def test_a_model_is_recorded_by_import_path_or_asked_for(tmp_path, caplog):
    quick("sac", "Pendulum-v1", tmp_path / "named", model=encoder)
    assert not caplog.records
    quick("sac", "Pendulum-v1", tmp_path / "unnamed", model=lambda space: encoder(space))
    assert "model cannot be recorded" in caplog.text
    with pytest.raises(InputError, match="model="):
        load(tmp_path / "unnamed")
    assert (
        load(tmp_path / "named").predict([1, 0, 0])[0]
        == load(tmp_path / "unnamed", model=encoder).predict([1, 0, 0])[0]
    )


class Spy(gymnasium.Wrapper):
    log = None

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        return self.observation, info

    def step(self, action):
        if Spy.log is not None:
            Spy.log.append((self.observation, action))
        self.observation, *rest = self.env.step(action)
        return self.observation, *rest


class Fingerprint(torch.nn.Module):
    """Features that change completely with any change in the observation, so that equal actions mean equal inputs."""

    def __init__(self, space):
        super().__init__()

    def forward(self, observations):
        digits = (1000 * observations.flatten(1)).round().long()
        total = (digits * torch.arange(1, digits.shape[1] + 1)).sum(1, keepdim=True) % 1009
        return 3 * torch.sin(total * torch.arange(1, 17))


class Smoothing(Body):
    """A user's body with a memory that it does not declare."""

    def clear(self):
        self.average = 0

    def process_state(self, state):
        self.average = 0.9 * self.average + state.observation
        return state.update("observation", self.average)


@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("sac", "Pendulum-v1", {"body": Smoothing}),
        ("dqn", "Acrobot-v1", {"frame_stack": 2, "hidden": []}),
        ("ppo", "SpaceInvaders", {"hidden": [16]}),
    ],
)
def test_predict_gives_the_actions_of_evaluation(name, env, settings, tmp_path, monkeypatch):
    run = quick(
        name, env, tmp_path, wrapper=Spy, model=Fingerprint, max_episode_steps=60, eval_episodes=0, steps=40, **settings
    )
    monkeypatch.setattr(Spy, "log", [])
    run.evaluate(1)
    agent, state, batch_state = load(tmp_path), None, None
    for observation, action in Spy.log:
        predicted, state = agent.predict(observation, state)
        pair, batch_state = agent.predict(np.stack([observation] * 2), batch_state)
        assert np.array_equal(predicted, action)
        np.testing.assert_allclose(pair, [action] * 2, atol=1e-5)
    assert len({str(action) for _, action in Spy.log}) > 1


def test_predict_samples_masks_and_checks(tmp_path):
    agent, observations = load(quick("ppo", "Acrobot-v1", tmp_path, eval_episodes=0).path), np.zeros((200, 6))
    assert len(set(agent.predict(observations)[0])) == 1
    assert set(agent.predict(observations, action_mask=[1, 0, 1], deterministic=False)[0]) == {0, 2}
    assert agent.predict(observations[0], action_mask=[0, 1, 0]) == (1, None)
    with pytest.raises(InputError, match=r"expected \(6,\), got \(5,\)"):
        agent.predict(np.zeros(5))
    with pytest.raises(InputError, match="no legal action"):
        agent.predict(observations[0], action_mask=[0, 0, 0])


def test_plot_and_video(tmp_path):
    run = quick("ppo", "CartPole-v1", tmp_path, max_episode_steps=6)
    figure = run.plot(tmp_path / "curve.png")
    assert "image/png" in DisplayFormatter().format(figure)[0]
    (training, *_) = figure.axes[0].lines
    assert set(training.get_ydata()) == {6}
    assert cv2.imread(str(tmp_path / "curve.png")).std() > 0
    video = cv2.VideoCapture(str(run.video()))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) == 6
    assert video.read()[1].shape == (400, 600, 3)


@pytest.mark.parametrize(
    "text",
    [
        b"lr = 0.25\nminibatch_size = 3\n",
        "lr = 0.25\r\nminibatch_size = 3\r\n".encode("utf-16"),
        b"\xef\xbb\xbf# title\r\n\r\nLR = 0.25\r\nMinibatch-Size = 3",
        b"lr = '0.25'\rminibatch-size=3.0\r",
    ],
)
def test_precedence_is_preset_then_config_then_flags(text, tmp_path):
    (tmp_path / "c.toml").write_bytes(text)
    first = train(
        "dqn",
        "CartPole-v1",
        config=tmp_path / "c.toml",
        minibatch_size=5,
        steps=9,
        out=tmp_path / "a",
        quiet=True,
        eval_episodes=0,
    )
    again = train("dqn", "CartPole-v1", config=first.path / "config.json", steps=7, out=tmp_path / "b", quiet=True)
    settings = json.loads((first.path / "config.json").read_text())["settings"]
    assert (settings["lr"], settings["minibatch_size"], settings["clip_grad"]) == (0.25, 5, 10)
    assert again.config["settings"] == {**settings, "steps": 7, "schedule_steps": 7}


def test_a_config_that_lacks_a_setting_is_not_repeated_without_it(tmp_path):
    def wrapper(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: -reward)

    config = quick("dqn", "CartPole-v1", tmp_path / "a", steps=9, wrapper=[wrapper]).path / "config.json"
    with pytest.raises(InputError, match="could not record its run's wrapper"):
        train("dqn", "CartPole-v1", config=config, out=tmp_path / "b", quiet=True)
    again = train("dqn", "CartPole-v1", config=config, wrapper=[wrapper], out=tmp_path / "b", quiet=True)
    assert again.summary["evaluation"]["mean"] < 0


def test_a_config_and_a_video_may_be_in_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "c.toml").write_text("max_episode_steps = 2")
    run = quick("ppo", "CartPole-v1", tmp_path / "r", config="~/c.toml", steps=1, eval_episodes=0)
    assert run.video("~/a.gif") == tmp_path / "a.gif"


def test_restore_keeps_the_need_for_a_mask_and_refuses_another_agent(tmp_path):
    spaces = gymnasium.spaces.Box(-1, 1, (2,)), gymnasium.spaces.Discrete(2)
    first, second, wider = (build("dqn", *spaces, hidden=[size]) for size in (4, 4, 5))
    first.act(np.zeros(2), info={"action_mask": [1, 0]})
    first.save(tmp_path)
    second.restore(tmp_path)
    assert second.save(tmp_path).config["masked"]
    with pytest.raises(InputError, match="does not fit this agent"):
        wider.restore(tmp_path)
