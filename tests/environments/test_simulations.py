"""Models that own their loop, in plain Python, SimPy and salabim."""

import gc
import random
import signal
import traceback
import weakref

import gymnasium
import numpy as np
import pytest
import salabim
import simpy
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils.env_checker import check_env

from all import Rule, Run, check
from all.core import InputError, RunError
from all.environments import simulation, stalls
from examples.job_shop.shop import first_come, shop, weighted_shortest
from tests.experiments.runs import outcome, start
from tests.experiments.test_resume import assert_resumes_exactly

model = simulation(observation_space=Box(0, 1e6, (1,)), action_space=Discrete(3))


@model
def plain(sim, log=None, fault=lambda: None):
    """Action a takes a + 1 hours, and pays 10 a. The shift ends with the job that reaches hour 7."""
    now = reward = hours = 0
    try:
        while now < 7:
            action = sim.decide([now], reward, hours)
            fault()
            now, reward, hours = now + action + 1, 10 * action, action + 1
        sim.finish([now], reward, hours)
    finally:
        note(log, "model")


@model
def in_simpy(sim, log=None, fault=lambda: None):
    def worker():
        reward = hours = 0
        try:
            while env.now < 7:
                action = sim.decide([env.now], reward, hours)
                fault()
                reward, hours = 10 * action, action + 1
                yield env.timeout(hours)
            sim.finish([env.now], reward, hours)
        finally:
            note(log, "worker")

    def foreman():
        yield env.process(worker())

    def clock():
        while True:
            yield env.timeout(1)

    env = simpy.Environment()
    env.process(foreman()), env.process(clock())
    try:
        env.run()
    finally:
        note(log, "model")


@model
def in_salabim(sim, log=None, fault=lambda: None):
    class Job(salabim.Component):
        def process(self, hours, worker):
            self.hold(hours)
            worker.activate()

    class Worker(salabim.Component):
        def process(self):
            reward = hours = 0
            try:
                while env.now() < 7:
                    action = sim.decide([env.now()], reward, hours)
                    fault()
                    reward, hours = 10 * action, action + 1
                    Job(hours=hours, worker=self)  # it joins salabim's default environment
                    self.passivate()
                sim.finish([env.now()], reward, hours)
            finally:
                note(log, "worker")

    class Idler(salabim.Component):
        def process(self):
            try:
                self.passivate()
            finally:
                note(log, "idler")

    env = salabim.Environment(random_seed="")
    Idler(), Worker()
    try:
        env.run()
    finally:
        note(log, "model")


@model
def queue(sim):
    """Its chances come from salabim's distributions, and so from Python's global generator."""

    class Server(salabim.Component):
        def process(self):
            reward = 0
            while env.now() < 10:
                action = sim.decide([env.now()], reward, info={"wear": 2})
                self.hold(reward := salabim.Exponential(1 + action).sample())
            sim.finish([env.now()], reward, info={"wear": 2})

    env = salabim.Environment(random_seed="")
    Server()
    env.run()


def note(log, word):
    if log is not None:
        log.append(word)


def rows(env, seed, steps=3):
    return [env.reset(seed=seed)[0].tolist(), *(env.step(0)[0].tolist() for _ in range(steps))]


BLOCKS = {plain: ["model"], in_simpy: ["model", "worker"], in_salabim: ["idler", "model", "worker"]}
each_kind = pytest.mark.parametrize("kind", BLOCKS)


@each_kind
def test_copies_that_take_turns_each_give_their_own_steps(kind):
    slow, quick = kind(), kind()
    assert [env.reset(seed=0)[0].tolist() for env in (slow, quick)] == [[0], [0]]
    for step in (1, 2, 3):
        for env, action in ((slow, 2), (quick, 0)):
            observation, *rest = env.step(action)
            assert observation.tolist() == [step * (action + 1)]
            assert rest == [10 * action, False, step == 3 and env is slow, {"duration": action + 1}]
    with pytest.raises(gymnasium.error.ResetNeeded):
        slow.step(0)
    assert gymnasium.Wrapper(slow).get_wrapper_attr("duration_key") == "duration"


@pytest.mark.filterwarnings("ignore:.*(render|infinity)")
@pytest.mark.parametrize("kind", [*BLOCKS, queue])
def test_gymnasium_accepts_it(kind):
    check_env(kind())


@each_kind
@pytest.mark.parametrize("how", ["reset", "close", "finish", "drop"])
def test_finally_blocks_run_once_however_an_episode_is_left(kind, how):
    env = kind(log := [])
    env.reset(), env.step(2), env.step(2)
    assert log == []
    if how == "drop":
        del env
    else:
        {"reset": env.reset, "close": env.close, "finish": lambda: env.step(2)}[how]()
    assert sorted(log) == BLOCKS[kind]
    assert log[-1] == "model"


def test_salabims_episodes_do_not_pile_up_in_memory():
    made = weakref.WeakSet()
    env = in_salabim(fault=lambda: made.add(salabim.default_env()))
    for _ in range(5):
        env.reset(), env.step(0)
    gc.collect()
    assert len(made) == 1


def test_processes_that_decide_at_one_instant_are_all_unwound():
    @model
    def crowd(sim):
        def worker():
            try:
                sim.decide([0])
                yield env.timeout(1)
            finally:
                log.append("worker")

        env = simpy.Environment()
        for _ in range(300):
            env.process(worker())
        env.run()

    log, env = [], crowd()
    env.reset(), env.close()
    assert len(log) == 300


@each_kind
def test_an_error_shows_the_users_own_line_and_the_next_episode_works(kind):
    faults = [0]
    env = kind(fault=lambda: faults and 1 / faults.pop())
    env.reset()
    with pytest.raises(ZeroDivisionError) as caught:
        env.step(0)
    assert "    fault()\n" in "".join(traceback.format_exception(caught.value))
    assert rows(env, 0) == [[0], [1], [2], [3]]


@model
def breaks(sim):
    def worker():
        for _ in range(30):
            sim.decide([env.now])
            yield env.timeout(1)
        {}["spare part"]

    env = simpy.Environment()
    env.process(worker())
    env.run()


@pytest.mark.parametrize("workers", [0, 1])
def test_the_command_shows_that_line_and_saves(workers, command):
    status, _, messages = command(
        f"train ppo {__file__}:breaks --n-envs 1 --env-workers {workers} --compile off --out run"
    )
    assert status == 1
    assert '{}["spare part"]' in messages
    assert "Step 30 is saved" in messages


@pytest.mark.parametrize(
    "draw", [lambda sim: sim.random.random(), lambda _: random.random(), lambda _: np.random.rand()]
)
def test_a_seed_decides_the_episodes_whichever_generator_is_used(draw):
    @model
    def noisy(sim):
        while True:
            sim.decide([draw(sim)])

    outside = random.getstate(), np.random.get_state()[1].tolist()
    env, other = noisy(), noisy()
    rows(env, 0, 300)
    first, second = rows(env, 1), rows(env, None)
    assert first != second and first != rows(env, 2)
    again = [env.reset(seed=1)[0].tolist()]
    for _ in range(3):
        rows(other, 5)
        again.append(env.step(0)[0].tolist())
    assert (again, rows(env, None)) == (first, second)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == outside


def test_its_generator_is_the_one_that_a_class_would_have():
    env = model(lambda sim: sim.decide([sim.random.random()]))()
    assert env.reset(seed=3)[0] == np.float32(np.random.default_rng(3).random())


def test_arguments_shape_the_spaces_and_lists_become_arrays():
    @simulation(observation_space=lambda n: Dict(load=Box(0, 1, (n,))), action_space=lambda n: Discrete(n))
    def sized(sim, rate=1.0, n=2):
        sim.decide({"load": [rate] * n}, action_mask=[False] * (n - 1) + [True])

    observation, info = (env := sized(0.5, n=3)).reset()
    assert observation["load"].tolist() == [0.5] * 3 and observation in env.observation_space
    assert env.action_space.sample(info["action_mask"]) == 2
    assert sized().action_space == Discrete(2)
    with pytest.raises(TypeError, match="'m'"):
        sized(m=1)


def test_an_episode_with_nothing_to_decide_is_passed_over():
    @model
    def rare(sim):
        if sim.random.random() < 0.1:
            sim.decide([1])
        sim.finish([2], 5, terminated=True)

    env = rare()
    assert [env.reset(seed=seed)[0].item() for seed in range(5)] == [1] * 5
    assert env.step(0)[1:4] == (5, True, False)


def test_the_last_observation_is_what_finish_was_given():
    @model
    def tidy(sim):
        level = np.ones(1, np.float32)
        try:
            sim.decide(level)
            sim.finish(level)
        finally:
            level[:] = 0

    assert rows(tidy(), 0, 1) == [[1], [1]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda sim: sim.decide([0]), r"returned without calling sim\.finish"),
        (lambda sim: sim.finish([0]), r"without calling sim\.decide"),
        (lambda sim: sim.decide([0], duration=-1), "cannot be -1"),
        (lambda sim: sim.decide([0], info={"duration": 3}), "pass the time as duration="),
        (lambda sim: sim.decide([0, 1]), "wrong shape"),
        (lambda sim: (yield), "must be a plain function"),
    ],
)
def test_check_names_a_models_mistakes(function, message):
    with pytest.raises((InputError, RunError), match=message):
        check(model(function))


@pytest.mark.skipif(not stalls.BREAK_OFF, reason="POSIX signals")
@each_kind
def test_a_model_that_hangs_can_be_broken_off(kind):
    def break_off(number, frame):
        if stalls.is_inside_a_call(frame):
            raise stalls.Stalled

    env = kind(fault=lambda: signal.raise_signal(stalls.BREAK_OFF))
    old = signal.signal(stalls.BREAK_OFF, break_off)
    try:
        env.reset(), env.step(0)
        with pytest.raises(stalls.Stalled):
            stalls.timed(env.step, 0)
    finally:
        signal.signal(stalls.BREAK_OFF, old)


@pytest.mark.parametrize(("name", "env"), [("ppo", shop), ("dqn", queue)])
def test_a_run_resumes_to_the_same_bits(name, env, tmp_path):
    assert_resumes_exactly(tmp_path, name, env, n_envs=2)


@pytest.mark.slow
def test_workers_change_nothing_and_costs_are_summed(tmp_path):
    settings = {"n_envs": 2, "cost": "wear", "cost_limit": 100, "eval_every": 999, "compile": "off"}
    here, there = (start(tmp_path / str(n), "ppo", f"{__file__}:queue", env_workers=n, **settings) for n in (0, 1))
    assert outcome(here)[:2] == outcome(there)[:2]
    assert {row["wear"] / row["length"] for row in Run(here.path).episodes} == {2}


def test_the_job_shop_passes_check_and_its_better_rule_scores_better():
    found = check(shop, "ppo", n_steps=8, n_envs=1, compile="off")
    assert found.repeats_from_seed and not found.faults
    first, weighted = (Rule(rule, shop).evaluate(8).mean for rule in (first_come, weighted_shortest))
    assert first < 1.2 * weighted < 0
