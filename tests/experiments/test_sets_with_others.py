"""Sets, where they meet offsets, ranges, averages, hidden keys and other environments."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, GraphInstance
from safetensors.torch import load_file

from all import load, train
from all.core import InputError
from all.core.padding import ITEMS
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import start
from tests.item_tasks import Follow, Pick, Stamped, with_zeros
from tests.tasks import Echo

T0, SET = 1.7e9, {"encoder": "set"}
BRIEF = {"steps": 64, "eval_episodes": 0}


@pytest.mark.parametrize("past", [{"averages": True}, {"frame_stack": 2}], ids=str)
def test_an_export_takes_zeros_as_padding(past, tmp_path):
    run, env, state = start(tmp_path, "ppo", Stamped, max_items=4, **BRIEF, **past), Stamped(), None
    policy, exported = load(run.path), torch.export.load(run.export(tmp_path / "policy.pt2")).module()
    jobs, memory, counts = env.reset(seed=0)[0], exported.initial_state, set()
    for _ in range(20):
        action, state = policy.predict(jobs, state)
        same, memory = exported({ITEMS: torch.tensor(with_zeros(jobs, 4))}, memory)
        assert same.item() == pytest.approx(action[0], rel=1e-4, abs=1e-7)
        counts.add(len(jobs))
        jobs = env.step(action)[0]
    assert counts == {0, 1, 2, 3, 4}


def test_the_range_is_that_of_the_items_and_not_of_the_padding(tmp_path):
    policy = load(start(tmp_path, "ppo", Stamped, max_items=4, **BRIEF).path)
    for jobs, is_inside in ((), True), ([[T0 + 70, 70]] * 4, True), ([[1e9, 70]], False), ([[T0 + 70, 3]], False):
        assert policy.in_range(jobs) == policy.in_range({ITEMS: with_zeros(jobs, 4)[0]}) == is_inside


def test_a_set_that_was_always_empty_has_no_item_in_range(tmp_path):
    policy = load(start(tmp_path, "ppo", partial(Stamped, 0), **BRIEF).path)
    assert (policy.in_range(()), policy.in_range([[T0, 70]])) == (True, False)


def test_a_graphs_range_holds_for_any_order_and_size(tmp_path):
    policy = load(start(tmp_path, "ppo", Follow, **BRIEF).path)
    for count in 5, 12:
        nodes, kinds, links = Follow(count).reset(seed=0)[0]
        assert policy.in_range(GraphInstance(nodes, kinds[::-1], links[::-1]))


@pytest.mark.parametrize("room", [2, 8])
def test_a_run_with_other_room_inherits_the_offset_and_the_range_for_every_row(room, tmp_path):
    first = start(tmp_path / "first", "ppo", partial(Stamped, fewest=4), max_items=4, **BRIEF)
    run = start(tmp_path / "next", "ppo", partial(Stamped, room), max_items=room, init=first.path, **BRIEF)
    before, after = (list(each.config["settings"]["observation_offset"].values()) for each in (first, run))
    assert after == before[:1] * room
    spreads = [x for name, x in load_file(run.path / "policy.safetensors").items() if name.endswith("scaler.spread")]
    assert torch.cat(spreads).tolist() == pytest.approx([50 / 12**0.5] * 2 * len(spreads), rel=0.15)
    ranges = [load(each.path, items=room)._preset.accepted_range for each in (first, run)]
    assert (ranges[1][0] <= ranges[0][0]).all() and (ranges[1][1] >= ranges[0][1]).all()


class Sorted(Pick):
    """Due times in order. The first comes within a minute, and others may be `spread` seconds apart."""

    def __init__(self, spread):
        self.spread, self.observation_space, self.action_space = spread, Box(0, np.inf, (6,), np.float64), Discrete(6)

    def draw(self):
        return T0 + np.cumsum(self.np_random.uniform(0.5, 1, 6) * [60, *[self.spread] * 5])

    def reward(self, action):
        return 0


@pytest.mark.parametrize("spread", [60, 100_000])
def test_items_in_a_vector_share_one_offset(spread):
    offsets = RunBuilder("ppo", settings=SET).env(partial(Sorted, spread)).build().environment.observation_offset
    assert list(offsets.values()) == [pytest.approx(T0 + 30, abs=5)] * 6
    assert len({*offsets.values()}) == 1


@pytest.mark.parametrize("hidden", ["a", "z"])
def test_what_only_the_critic_sees_may_have_any_name(hidden, tmp_path):
    env = partial(Echo, Dict({hidden: Box(0, 1, (6,)), "level": Box(0, 1, (6,))}), Box(-1, 1, (6,)))
    policy = load(start(tmp_path, "ppo", env, critic_only=hidden, max_change=0.2, **SET, **BRIEF).path)
    assert policy._preset.frame_space["level"].shape == (6, 2), "with each item's last action"
    level = np.linspace(0, 1, 9, dtype="f4")
    assert policy.predict(level)[0].tolist() == policy.predict({"level": level})[0].tolist()


def test_values_say_that_a_state_lacks_the_critics_frames(tmp_path):
    env = partial(Echo, Dict(hidden=Box(0, 1), level=Box(0, 1)), Discrete(2))
    policy = load(start(tmp_path, "ppo", env, critic_only="hidden", frame_stack=2, **BRIEF).path)
    observation = env().reset(seed=0)[0]
    with pytest.raises(InputError, match="earlier frames"):
        policy.values(observation, policy.predict(observation)[1])


@pytest.mark.parametrize(("shape", "actions"), [((20, 3), 4), ((6, 2), 3)])
def test_a_few_actions_are_for_the_whole_table_at_any_length(shape, actions, tmp_path):
    env = partial(Echo, Box(0, 1, shape), Discrete(actions))
    policy = load(start(tmp_path, "ppo", env, averages=True, **SET, **BRIEF).path)
    for count in actions, 30:
        assert policy.probabilities(np.zeros((count, shape[1]), "f4")).shape == (actions,)


def test_a_run_is_evaluated_on_more_items_than_it_trains_on(tmp_path):
    run = start(tmp_path, "ppo", Pick, eval_env_kwargs={"n": 40}, eval_episodes=20, steps=64, eval_every=0, **SET)
    assert run.summary["random"] < 1, "which is 2 on five items"
    assert run.evaluate(3).returns == run.evaluate(3, env_kwargs={"n": 40}).returns


@pytest.mark.slow
def test_so_is_one_of_auto(tmp_path):
    run = train(
        "auto", Stamped, eval_env_kwargs={"n": 30}, steps=600, hidden=[8], compile="off", out=tmp_path, quiet=True
    )
    assert run.summary["finished"]


def test_evaluation_makes_room_for_what_varies_and_for_any_baseline(tmp_path):
    small, large = (start(tmp_path / str(room), "ppo", Stamped, max_items=room, **BRIEF) for room in (4, 20))
    assert small.evaluate(2, vary={"n": [20, 30]}).lengths == [10, 10]
    assert small.evaluate(2, baseline=large).other.returns == pytest.approx(large.evaluate(2).returns, abs=1e-5)
