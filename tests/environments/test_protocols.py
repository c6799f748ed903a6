from contextlib import closing

import pytest
import torch

from all import Run, train
from all.core import InputError
from all.environments.settings import AtariSettings
from all.environments.source import Source
from all.presets.run_builder import RunBuilder

NAMES = "sticky_actions", "episodic_lives", "eval_exploration", "eval_max_steps", "steps", "stall_steps", "deliver"


@pytest.mark.parametrize(
    ("protocol", "actions", "values"),
    [
        ("100k", 6, (0, True, 0.001, 27_000, 100_000, 0, "last")),
        ("machado", 18, (0.25, False, 0.01, 3_600, 40_000_000, 0, "last")),
        ("nature", 6, (0, True, 0.05, 4_500, 50_000_000, 0, "best")),
    ],
)
def test_a_protocol_overrides_the_preset_and_the_id(protocol, actions, values):
    preset = RunBuilder("ppo", "fast").env("ALE/Pong-v5").hyperparameters(protocol=protocol).build()
    assert (preset.action_space.n, *map(preset.hyperparameters.get, NAMES)) == (actions, *values)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sticky_actions": "0.25"}, "--sticky-actions at 0.0"),
        ({"env_kwargs": {"noop_max": 0}}, "noop_max in --env-kwargs"),
    ],
)
def test_a_run_cannot_name_a_protocol_and_depart_from_it(settings, message):
    with pytest.raises(InputError, match=f"--protocol 100k fixes {message}"):
        RunBuilder("dqn").env("Pong").hyperparameters(protocol="100k", **settings).build()


def idle_game(protocol, most):
    """The steps taken in Breakout without pressing anything, and the last state."""
    settings = AtariSettings(protocol=protocol, frame_size=8, replay_actions="off")
    with closing(Source("Breakout").build(settings)) as environment:
        state, steps = environment.reset(0), 0
        while steps < most and not state.done:
            state, steps = environment.step(torch.zeros(1, dtype=torch.long)), steps + 1
    return steps, state


@pytest.mark.parametrize(("protocol", "lives"), [("none", 4), ("100k", 5)])
def test_under_a_protocol_nobody_serves_for_the_agent(protocol, lives):
    assert idle_game(protocol, 60)[1]["lives"][0] == lives


@pytest.mark.slow
def test_machados_games_last_18_000_frames_in_steps_of_five():
    steps, state = idle_game("machado", 20_000)
    assert (steps, state.mask.item()) == (3_600, 1)


@pytest.mark.slow
def test_a_run_records_its_protocol_and_is_evaluated_by_it(tmp_path):
    brief = {"steps": 40, "frame_size": 20, "encoder": "small", "hidden": [8], "eval_episodes": 2}
    train("dqn", "Breakout", protocol="nature", out=tmp_path, quiet=True, **brief)
    run = Run(tmp_path)
    assert run.config["settings"]["protocol"] == "nature"
    assert not run.evaluate(2).cut_short  # only its random actions can serve
