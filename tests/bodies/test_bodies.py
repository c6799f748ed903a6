from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from all import bodies
from all.bodies import (
    Body,
    DeepmindAtariBody,
    Deflicker,
    EpisodicLives,
    FireReset,
    FrameStack,
    NoopReset,
    RepeatActions,
)
from all.core import InputError, State, StateArray
from all.environments import AtariEnvironment, GymEnvironment
from all.environments.copies import Copies
from all.experiments.interaction import Interaction
from tests.helpers import Recorder, close, row
from tests.tasks import Counting


def plain(actions):
    return [None if action is None else int(action) for action in actions]


def seen(recorder, field="observation"):
    return [np.squeeze(np.asarray(state[field])).tolist() for state in recorder.seen]


def screen(value=0, shape=(), **fields):
    frames = torch.full((*shape, 210, 160, 3), value, dtype=torch.uint8)
    return StateArray(frames, shape, **fields) if shape else State(frames, **fields)


def test_repeat_sums_rewards_on_one_clock():
    agent = Recorder()
    body = RepeatActions(agent, 3)
    assert [plain(body.act(row(0, 0, reward=1))) for _ in range(7)] == [[1, 1]] * 3 + [[2, 2]] * 3 + [[3, 3]]
    assert seen(agent, "reward") == [[1, 1], [3, 3], [3, 3]]


def test_repeat_holds_a_finished_environment_and_never_merges_episodes():
    agent = Recorder()
    body = RepeatActions(agent, 3)
    actions = [plain(body.act(row(call, call, reward=1, done=[False, call == 2]))) for call in range(1, 8)]
    assert actions == [[1, 1], [1, None], [1, None], [2, 2], [2, None], [2, None], [3, 3]]
    assert seen(agent, "reward") == [[1, 1], [3, 1], [3, 0]]
    assert seen(agent) == [[1, 1], [4, 2], [7, 5]]
    assert seen(agent, "done") == [[False, False], [False, True], [False, False]]


def test_held_environments_are_neither_stepped_nor_counted():
    envs = [Counting(length=4), Counting(length=7)]
    environment = Copies("counting", [lambda env=env: env for env in envs])
    environment.reset()
    interaction = Interaction(Recorder(0), lambda agent: RepeatActions(agent, 3), environment)
    episodes = [episode for _ in range(40) for episode in interaction.step()]
    assert {episode[:3] for episode in episodes} == {(0, 4, 2), (1, 7, 3)}
    assert environment.steps == sum(len(env.actions) for env in envs)


def test_an_adapter_that_cannot_hold_refuses():
    environment = AtariEnvironment("Pong").duplicate(2)
    environment.reset()
    with pytest.raises(InputError, match="cannot pause"):
        environment.step([0, None])


def test_deflicker_then_stack():
    agent = Recorder()
    body = Deflicker(FrameStack(agent, 4))
    for frame, done in ((1, False), (1, False), (2, False), (1, False), (1, False), (9, True), (3, False)):
        body.act(row(frame, done=done)[0])
    assert [stack[-1] for stack in seen(agent)] == [1, 1, 2, 2, 1, 9, 3]
    assert [seen(agent)[call] for call in (0, 4, 6)] == [[1, 1, 1, 1], [1, 2, 2, 1], [3, 3, 3, 3]]


def test_only_the_finished_environments_stack_is_cleared():
    agent = Recorder()
    body = FrameStack(agent, 3)
    for states in (row(1, 1), row(2, 2, done=[True, False], mask=[0, 0]), row(7, 3)):
        body.act(states)
    assert seen(agent)[1:] == [[[1, 1, 2], [1, 1, 2]], [[7, 7, 7], [1, 2, 3]]]


def test_a_lost_life_is_mask_zero_without_done():
    agent = Recorder()
    body = EpisodicLives(agent)
    for lives, done in ((3, False), (2, False), (2, False), (5, False), (5, True), (3, False)):
        body.act(row(0, lives=[lives], done=done, mask=1))
    assert seen(agent, "mask") == [1, 0, 1, 1, 1, 1]
    assert seen(agent, "done") == [False] * 4 + [True, False]


def test_the_step_after_a_lost_life_ends_the_game():
    class TwoLives(Counting):
        def step(self, action):
            return *super().step(action)[:4], {"lives": 1 if self.count[0] > 1 else 2}

    agent, environment = Recorder(0), GymEnvironment(TwoLives).duplicate(1)
    environment.reset()
    interaction = Interaction(agent, EpisodicLives, environment)
    assert [episode for _ in range(5) for episode in interaction.step()] == [(0, 3, 3, {})]
    assert (seen(agent), seen(agent, "mask")) == ([0, 1, 2, 3, 0], [1, 1, 0, 0, 1])


def test_time_feature_restarts_for_each_environment():
    agent = Recorder()
    body = bodies.TimeFeature(agent, scale=0.5)
    for done in ([False, False], [True, False], [False, False]):
        body.act(row(9, 9, done=done))
    assert seen(agent) == [[[9, 0], [9, 0]], [[9, 0.5], [9, 0.5]], [[9, 0], [9, 1]]]


def test_noops_number_one_to_thirty():
    agent, counts = Recorder(5), []
    body = NoopReset(agent)
    for _ in range(200):
        counts.append(next(count for count in range(99) if body.act(row(0)[0]) == 5))
        body.act(row(0, done=True)[0])
    assert set(counts) == set(range(1, 31))


@pytest.mark.parametrize(("meanings", "opening"), [(["NOOP", "FIRE", "UP"], [1, 2]), (["NOOP", "UP", "DOWN"], [])])
def test_fire_is_pressed_only_where_it_exists(meanings, opening):
    body = FireReset(Recorder(5), meanings)
    assert [int(body.act(row(0)[0])) for _ in range(3)] == [*opening, 5, 5, 5][:3]


def test_scripted_starts_hide_nothing_from_the_other_environments():
    agent = Recorder(0)
    environment = Copies("counting", [partial(Counting, length, action_space=Discrete(3)) for length in (4, 9)])
    environment.reset()
    interaction = Interaction(agent, FireReset, environment)
    for _ in range(30):
        interaction.step()
    counts, rewards = np.array(seen(agent)).T, np.array(seen(agent, "reward")).T
    assert counts[0, :9].tolist() == [2, 3, 4] * 3
    assert counts[1, :9].tolist() == [2, 3, 4, 5, 6, 7, 8, 9, 2]
    assert (rewards == (counts != 2)).all()


def test_an_episode_that_ends_during_its_script_never_reaches_the_agent():
    agent = Recorder(5)
    body = FireReset(agent)
    actions = [int(body.act(row(call, done=call == 1)[0])) for call in range(5)]
    assert (actions, seen(agent)) == ([1, 0, 1, 2, 5], [4])


@pytest.mark.parametrize(("options", "shape"), [({}, (4, 84, 84)), ({"cheap_shrink": True}, (4, 105, 80))])
def test_the_atari_pipeline_gives_a_byte_stack(options, shape):
    agent = Recorder()
    DeepmindAtariBody(agent, raw_frames=True, noop_max=0, fire=False, **options).act(screen(90))
    stack = agent.seen[0].observation
    assert (stack.shape, stack.dtype, stack.unique().tolist()) == (shape, torch.uint8, [90])


@pytest.mark.parametrize(("each_frame", "frames", "expected"), [(True, 4, -4), (False, 4, -1), (True, 2, -2)])
def test_clipping_before_or_after_the_repeat(each_frame, frames, expected):
    agent = Recorder()
    body = DeepmindAtariBody(agent, raw_frames=True, noop_max=0, fire=False, clip_each_frame=each_frame)
    body.act(screen())
    for frame in range(1, frames + 1):
        body.act(screen(reward=-5, done=frame == frames < 4))
    assert seen(agent, "reward") == [0, expected]
    assert agent.seen[-1].done == (frames < 4)


@pytest.mark.parametrize("shape", [(), (1,), (2,)])
@pytest.mark.parametrize("name", bodies.__all__)
def test_every_body_keeps_the_batch_axis_and_its_input(name, shape):
    agent = Recorder(0)
    body = getattr(bodies, name)(agent)
    state = screen(3, shape) if name != "TimeFeature" else row(3, 3)[slice(shape[0]) if shape else 0]
    for _ in range(40):
        actions = body.act(state)
    assert np.shape(actions) == agent.seen[-1].shape == agent.seen[-1].observation.shape[: len(shape)] == shape
    close(state.observation.unique(), [3])


def test_bodies_nest_and_pass_things_through():
    class Inner(Recorder):
        colour, resets = "red", 0

        def act(self, state, extra=None):
            return super().act(state), extra

        def reset(self):
            self.resets += 1

    agent = Inner(0)
    stack = FrameStack(agent, 2)
    body = Body(Deflicker(stack))
    assert body.act(row(1)[0], extra="x") == (0, "x")
    assert (body.colour, body.size, body.supplier("colour"), body.supplier("size")) == ("red", 2, agent, stack)
    body.reset()
    body.act(row(0)[0])
    assert (agent.resets, seen(agent)[-1]) == (1, [0, 0])
    with pytest.raises(AttributeError):
        body.supplier("flavour")


def test_evaluation_gets_fresh_bodies():
    body = FrameStack(Recorder(), 2)
    body.act(row(1))
    evaluation = body.for_evaluation()
    evaluation.act(row(5, 6))
    body.act(row(2))
    assert (seen(evaluation.agent), seen(body.agent)[-1]) == ([[[5, 5], [6, 6]]], [1, 2])
