"""Items that share a network, from the simulator to a trained policy."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, GraphInstance, MultiBinary, Sequence, Tuple

from all import Run, load, train
from all.core import InputError, RunError, StateArray
from all.core.padding import ITEMS
from all.environments import simulation
from all.nn.sets import RowScaler
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import outcome, start, stop
from tests.item_tasks import Each, Follow, Line, Pick, Queue, Unlike, largest
from tests.tasks import Echo

SET = {"encoder": "set"}
FAST = {"discount_factor": 0, "lr": 0.005, "eval_episodes": 0, "quiet": True}
PPO = {**FAST, "n_steps": 16, "epochs": 4, "minibatches": 1, "steps": 3_000}


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def score(policy, env, steps=100):
    rewards, (observation, info) = [], env.reset(seed=1)
    for _ in range(steps):
        action, _ = policy.predict(observation, action_mask=info.get("action_mask"))
        assert action in env.action_space
        observation, reward, *_, info = env.step(action)
        rewards.append(reward)
    return np.mean(rewards)


@pytest.mark.parametrize(
    ("agent", "task", "arguments", "settings", "least"),
    [
        ("ppo", Pick, {"wait": "first"}, PPO | SET, 0.7),
        slow("ppo", Each, {}, PPO | SET, 0.9),
        ("ppo", Follow, {}, PPO | {"steps": 1_000}, 0.95),
        slow("ppo", Pick, {"wait": "last"}, PPO | SET | {"share_encoder": True}, 0.7),
        slow("ppo", Each, {"kind": "switch"}, PPO | SET, 0.85),
        slow("ppo", Queue, {}, PPO, 0.7),
        slow("ppo", Line, {}, PPO, 0.7),
        slow("dqn", Follow, {}, FAST | {"steps": 1_500, "replay_start_size": 100, "minibatch_size": 32}, 0.95),
        slow("sac", Each, {}, FAST | SET | {"steps": 1_200, "replay_start_size": 100, "minibatch_size": 32}, 0.85),
    ],
)
def test_what_is_learned_on_a_few_items_serves_for_more(agent, task, arguments, settings, least, tmp_path):
    run = train(agent, task, env_kwargs=arguments, out=tmp_path, **settings)
    assert score(load(run.path), task(**arguments)) > least
    assert score(load(run.path), task(12, **arguments)) > least - 0.1
    assert run.evaluate(5, env_kwargs={"n": 12}).mean > 10 * (least - 0.15)


@pytest.mark.slow
def test_slots_serve_rows_that_differ_in_what_is_not_observed(tmp_path):
    scores = {
        name: score(load(train("ppo", Unlike, encoder=name, out=tmp_path / name, **PPO).path), Unlike())
        for name in ("set", "slots")
    }
    assert scores["set"] < 0.6 and scores["slots"] > 0.85


@pytest.mark.slow
def test_a_pooled_set_may_be_empty_or_outgrow_its_room(tmp_path):
    policy = load(train("ppo", Queue, env_kwargs={"picks": False}, out=tmp_path, **PPO).path)
    assert score(policy, Queue(picks=False)) > 0.85
    jobs = [[100, 100]] * 49
    batch = {"jobs": [(), jobs, [*jobs, [990, 100]]], "clock": np.ones((3, 1))}
    assert policy.predict(batch)[0].tolist() == [0, 0, 1]


def test_the_order_of_items_and_the_amount_of_padding_change_nothing(tmp_path):
    run, random = start(tmp_path / "queue", "dqn", Queue), np.random.default_rng(0)
    jobs, order = random.uniform(0, 1_000, (4, 2)), [2, 0, 3, 1]

    def values(jobs, room):
        return load(run.path).values({"jobs": jobs, "clock": [1]}, action_mask=np.arange(room) < 4)[:4]

    assert np.ptp(values(jobs, 6)) > 1e-3
    assert values(jobs[order], 6) == pytest.approx(values(jobs, 6)[order], abs=1e-5)
    assert values(jobs, 50) == pytest.approx(values(jobs, 6), abs=1e-5)

    policy, graph = load(start(tmp_path / "graph", "dqn", Follow).path), Follow().reset(seed=0)[0]
    order, edges = random.permutation(5), random.permutation(10)
    renamed = GraphInstance(graph.nodes[order], graph.edges[edges], order.argsort()[graph.edge_links[edges]])
    assert policy.values(renamed) == pytest.approx(policy.values(graph)[order], abs=1e-5)
    assert load(tmp_path / "graph", items=9).values(graph)[:5] == pytest.approx(policy.values(graph), abs=1e-5)
    for other in (graph._replace(edges=1 - graph.edges), graph._replace(edge_links=graph.edge_links[:, ::-1])):
        assert np.abs(policy.values(other) - policy.values(graph)).max() > 1e-3


def test_amounts_for_each_item_start_from_nothing():
    actions = Tuple([Discrete(5), Box(0, 200, (1,)), Box(0, 200, (5,)), Box(275, 325, (5,))])
    learner = RunBuilder("ppo").env(partial(Echo, Box(0, 1, (5, 2)), actions)).hyperparameters(**SET).build().learner()
    _, *amounts = learner.exploit(StateArray(torch.zeros(1, 5, 2), (1,)))
    assert torch.cat(amounts, 1)[0].tolist() == pytest.approx([100] + [0] * 5 + [300] * 5, abs=1)


def test_rows_share_statistics_that_leave_padding_out():
    learner = RunBuilder("ppo").env(Queue).build().learner()
    (scaler,) = {each for each in learner.networks().modules() if isinstance(each, RowScaler)}
    assert scaler.path == ("jobs", ITEMS)
    table = torch.full((2, 6, 3), 1e6) * torch.tensor([0, 1, 1])
    table[0, :2], table[1, 0] = torch.tensor([[1, 1, 10], [1, 2, 10]]), torch.tensor([1, 6, 40])
    scaler.observe(table)
    assert scaler.statistics.flatten().tolist() == pytest.approx([3, 20, 14 / 3, 200])


@pytest.mark.parametrize(
    ("task", "arguments", "room", "note"),
    [
        (Queue, {"wait": True}, ((6,), ()), "up to 6 items in observation['jobs']. Actions: a pick of one item or of"),
        (Queue, {"picks": False}, ((12,), ()), "for the set as a whole"),
        (Follow, {}, ((5,), (10,)), "a pick of one item"),
    ],
)
def test_room_follows_the_actions_or_the_largest_set(task, arguments, room, note):
    preset = RunBuilder("ppo").env(task).hyperparameters(env_kwargs=arguments).build()
    assert (preset.environment.max_items, preset.environment.max_edges) == room
    assert note in preset.notes[-1]


def test_what_cannot_work_is_refused_by_name(tmp_path):
    with pytest.raises(RunError, match=r"observation\['jobs'\] has \d items, and there is room for 3"):
        start(tmp_path / "small", "ppo", Queue, env_kwargs={"picks": False}, max_items=3)
    for agent, env, settings, message in [
        ("ppo", "Pendulum-v1", SET, "needs a table with a row for each item"),
        ("ppo", Pick, SET | {"core": "lstm"}, "--core cannot go with actions on a set's items"),
        ("bbf", Pick, SET, "bbf cannot pick among a set's items"),
        ("sac", partial(Echo, Box(0, 1, (5, 2)), Tuple([MultiBinary(5), Box(0, 1)])), SET, "every combination"),
    ]:
        with pytest.raises(InputError, match=message):
            start(tmp_path / "refused", agent, env, **settings)


@pytest.mark.parametrize(
    ("agent", "task", "settings"),
    [
        ("dqn", Follow, {"compile": "on"}),
        slow("ppo", Queue, {"averages": True, "teacher": largest}),
        slow("ppo", Each, SET | {"env_kwargs": {"kind": "stage"}, "frame_stack": 2}),
        slow("iqn", Queue, {"env_workers": 1}),
        slow("xqc", Each, {"encoder": "slots"}),
        slow("ppo", Queue, {"env_kwargs": {"picks": False}, "core": "gru", "core_size": 8}),
    ],
)
def test_a_run_resumes_to_the_same_bits(agent, task, settings, tmp_path):
    whole = start(tmp_path / "whole", agent, task, **settings)
    start(tmp_path / "cut", agent, task, on_evaluation=stop, **settings)
    assert outcome(Run(tmp_path / "cut").resume(quiet=True)) == outcome(whole)


def test_a_rule_gets_the_set_as_the_simulator_gave_it(tmp_path):
    run = start(tmp_path, "ppo", Queue)
    assert run.evaluate(2, env_kwargs={"n": 9}, baseline=largest).baseline == 10
    policy, mask = load(run.path, fallback=largest), np.arange(20) < 9
    usual, odd = ({"jobs": (*[[500, 500]] * 8, [last, 500]), "clock": [1]} for last in (600, 1e5))
    assert policy.in_range(usual) and not policy.in_range(odd)
    assert policy.predict(odd, action_mask=mask)[0] == 8


@simulation(observation_space=Sequence(Box(0, 2e9, (2,), np.float64)), action_space=Discrete(4))
def shop(sim):
    """Due times are seconds since 1970."""
    for _ in range(10):
        jobs = [[1.7e9 + sim.random.random(), 1] for _ in range(sim.random.integers(5))]
        sim.decide(jobs)
    sim.finish([])


def test_a_simulation_gives_lists_and_all_rows_share_an_offset(tmp_path):
    run = start(tmp_path, "dqn", shop)
    offsets = run.config["settings"]["observation_offset"]
    assert len(offsets) == 4 and len({*offsets.values()}) == 1
    values = load(run.path).values([[1.7e9 + due, 1] for due in (0.1, 0.9, 0.5, 0.5, 0.1, 0.9)])
    assert values[0] != pytest.approx(values[1], abs=1e-5) and values[4:] == pytest.approx(values[:2], abs=1e-6)


def test_what_auto_plays_to_find_room_comes_out_of_its_steps(tmp_path):
    taken = []

    @simulation(observation_space=Sequence(Box(0, 1, (1,))), action_space=Discrete(2))
    def queue(sim):
        for _ in range(5):
            taken.append(sim.decide(sim.random.random((3, 1)).tolist(), 1.0))
        sim.finish([], 1.0, terminated=True)

    run = train("auto", queue, steps=600, hidden=[8], compile="off", clip=0.2, out=tmp_path, quiet=True)
    assert run.summary["steps"] <= 600 and len(taken) < 800, "a few trials of its seeding come on top"


def by_item(rows):
    return np.append(rows, 3)


def in_blocks(rows):
    return np.append(3, rows.T)


@pytest.mark.parametrize(
    ("layout", "past"),
    [
        (by_item, {"averages": True}),
        (by_item, {"max_change": 0.5}),
        (in_blocks, {"averages": True, "max_change": 0.5}),
        (np.transpose, {"averages": True}),
    ],
)
def test_items_keep_their_own_past_however_they_are_laid_out(layout, past, tmp_path):
    """So an episode with its items in another order gives the same actions, in that order."""

    def played(episode):
        state = None
        for rows in episode:
            action, state = policy.predict(layout(rows).astype(np.float32), state)
        return action

    high = layout(np.tile([1, 2], (5, 1))).astype(np.float32)
    env = partial(Echo, Box(0 * high, high), Box(-1, 1, (5,)))
    policy = load(start(tmp_path, "td3", env, steps=8, eval_episodes=0, observation_scaler="none", **SET, **past).path)
    for count in (5, 7):
        episode = np.random.default_rng(0).random((3, count, 2))
        assert played(episode).std() > 1e-4
        np.testing.assert_allclose(played(np.roll(episode, 1, 1)), np.roll(played(episode), 1), atol=1e-6)


def test_a_teacher_and_an_export_take_a_vector_of_items_as_the_simulator_gives_it(tmp_path, monkeypatch):
    monkeypatch.setattr("all.extensions.teacher.FIRST_UPDATES", 2)
    high = np.float32(by_item(np.tile([1, 2], (5, 1))))
    env, rule = partial(Echo, Dict({"it's": Box(0 * high, high)}), Discrete(5)), lambda x: int(x["it's"][-1] > 9)
    run = start(tmp_path / "run", "ppo", env, steps=40, eval_episodes=0, averages=True, teacher=rule, **SET)
    past, seen = RunBuilder("ppo", settings=SET | {"averages": True}).env(env).build().past, {"it's": torch.rand(4, 11)}
    shown = StateArray({"observation": past.shown(seen, {})[0]}, (4,))
    assert torch.equal(past.own_part(shown).observation["it's"], seen["it's"])
    exported = torch.export.load(run.export(tmp_path / "policy.pt2")).module()  # and its key has a quote
    actions, _ = exported(seen, exported.initial_state.repeat(4, 1))
    assert actions.tolist() == load(run.path).predict({"it's": seen["it's"].numpy()})[0].tolist()
