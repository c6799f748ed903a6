import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from all import StateArray, build
from all.core import InputError
from all.serving.prediction import TrainedAgent
from tests.agents.forms import forms, small

OBSERVATIONS, ACTIONS = Box(-9, 9, (3,), np.float64), {"discrete": Discrete(9, start=2), "continuous": Box(1, 5, (2,))}


@pytest.mark.parametrize(("name", "kind"), list(forms(distinct=True)))
def test_one_array_gets_the_very_action_of_the_long_way(name, kind):
    agent = build(name, OBSERVATIONS, ACTIONS[kind], **small(name) | {"observation_scaler": "min-max"})
    policy = TrainedAgent(agent._preset, agent.learner)
    assert policy._fast_path(np.ones(3)) is not None
    for observation in np.random.default_rng(0).normal(0, 3, (8, 3)):
        short, long = policy.predict(observation)[0], policy.predict(observation.tolist())[0]
        assert (short.tolist(), short.dtype) == (long.tolist(), long.dtype)
    batch = np.random.default_rng(1).normal(0, 3, (3, 5)).T
    assert policy._fast_path(batch).tolist() == policy.predict(batch.tolist())[0].tolist()
    with pytest.raises(InputError, match="not finite"):
        policy.predict(np.full(3, np.nan))


@pytest.mark.parametrize("name", ["ppo", "rainbow"])
def test_evaluation_takes_the_long_ways_actions_on_images(name):
    space = Box(0, 255, (3, 20, 20), np.uint8)
    learner = build(name, space, Discrete(9), **small(name)).learner
    short, long = learner.for_evaluation(), learner.for_evaluation()
    short.rely_on_fixed_weights()
    for rows in (5, 5, 2):
        states = StateArray(torch.randint(256, (rows, *space.shape), dtype=torch.uint8), (rows,))
        assert short.best_by_replay({"observation": states.observation}).equal(long.act(states))


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_evaluation_takes_the_long_ways_actions_with_nested_spaces_and_masks(name):
    actions = Dict(pick=Discrete(4), amount=Box(0, 5, (2,)))
    learner = build(name, Dict(x=OBSERVATIONS, y=OBSERVATIONS), actions, **small(name)).learner
    short, long = learner.for_evaluation(), learner.for_evaluation()
    short.rely_on_fixed_weights()
    for _ in range(3):
        legal = torch.randint(4, (6,))
        inputs = {"observation": dict(zip("xy", torch.randn(2, 6, 3), strict=True))}
        inputs["action_mask"] = torch.eye(4, dtype=torch.bool)[legal]
        chosen = short.best_by_replay(inputs)
        assert chosen["pick"].equal(legal)
        assert chosen["amount"].equal(long.act(StateArray(inputs, (6,)))["amount"])
