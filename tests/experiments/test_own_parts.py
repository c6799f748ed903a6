"""What users bring: simulators, bodies and agents that were not written with this library's habits in mind."""

import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from all import Run, agents, load, train
from all.approximation import FixedTarget, VNetwork, optimize
from all.bodies import Body
from all.core import InputError, State
from all.core.imports import reference_to
from all.optim import Adam, LinearScheduler
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import outcome, start, stop
from tests.experiments.test_python_api import quick
from tests.experiments.test_resume import assert_resumes_exactly
from tests.tasks import Counting


class Extended(agents.DQN):
    @dataclass(frozen=True)
    class Config(agents.DQN.Config):
        widths: list[int] = (1,)

    def __init__(self, config, **parts):
        super().__init__(config, **parts)
        model = torch.nn.Linear(4, 1)
        self.extras = [VNetwork(model, Adam(model.parameters()), target=FixedTarget(2))]
        self.beta = LinearScheduler(1, 0, 0, 100)

    def update(self, batch):
        optimize(self.beta.value * self.extras[0](batch.states).mean(), self.extras[0])
        return super().update(batch)


class Visits(Body):
    def clear(self):
        self.counts, self.seen = Counter(), set()

    def process_state(self, state):
        self.counts[len(self.counts) % 5] += 1
        self.seen.add(sum(self.counts.values()) % 7)
        return state.update("reward", state.reward / (self.counts[0] + len(self.seen)))


def test_parts_added_late_are_driven_and_new_code_is_not_captured_unasked():
    agent = RunBuilder(Extended).env("CartPole-v1").hyperparameters(replay_start_size=0, widths=["3"]).build().learner()
    for _ in range(50):
        agent.act(State(torch.randn(4)))
    assert (agent.beta.value, agent.config.widths) == (0.5, [3])
    assert agent.extras[0].updates == agent.updates > 0
    assert not Extended.capturable


def test_containers_in_a_users_body_resume_exactly(tmp_path):
    assert_resumes_exactly(tmp_path, "dqn", "CartPole-v1", body=Visits)


def test_a_list_of_parts_is_saved():
    first, second = (RunBuilder(Extended).env("CartPole-v1").build().learner() for _ in range(2))
    second.load_state_dict(first.state_dict())
    assert torch.equal(*(agent.extras[0].trained[0] for agent in (first, second)))


class TwoControls(Counting):
    def __init__(self):
        super().__init__(action_space=Dict({"move": Discrete(2), "fire": Discrete(2)}))
        self.info = {"action_mask": {"move": np.array([1, 0]), "fire": np.array([0, 1])}}

    def reset(self, **options):
        return super().reset(**options)[0], self.info

    def step(self, action):
        assert action == {"move": 0, "fire": 1}
        return *super().step(action)[:4], self.info


@pytest.mark.parametrize("env", [TwoControls, VectorWrapper(SyncVectorEnv([TwoControls] * 2))])
def test_a_nested_mask_is_read_by_its_keys(env, tmp_path):
    assert quick("ppo", env, tmp_path).summary["finished"]


class Reporting(Counting):
    def __init__(self, goal=None):
        super().__init__()
        assert goal in (None, (3, 3))

    def reset(self, **options):
        return super().reset(**options)[0], {"speed": 1.0}

    def step(self, action):
        return super().step(action)[0], random.random() + np.random.rand(), self.count[0] > 2, False, {"speed": 2.0}


class Appending(Body):
    last = None

    def process_state(self, state):
        Appending.last = torch.stack([state.observation[:, 0], torch.tensor(state["speed"]), state.reward], 1)
        return state.update("observation", Appending.last)


def test_a_body_may_read_info_and_rewards_in_training_and_in_predict(tmp_path):
    load(quick("dqn", Reporting, tmp_path, body=Appending).path).predict([4], reward=6, info={"speed": 5.0})
    assert Appending.last.tolist() == [[4, 5, 6]]


def test_the_seed_fixes_a_simulator_that_draws_from_global_generators(tmp_path):
    first, second = ([row["return"] for row in quick("ppo", Reporting, tmp_path / name).episodes] for name in "ab")
    assert first == second
    assert len(set(first)) > 1


def test_arguments_that_json_would_change_arrive_whole_and_are_asked_for_later(tmp_path):
    run = quick("ppo", Reporting, tmp_path, env_kwargs={"goal": (3, 3)})
    assert run.evaluate(1).episodes == 1
    assert load(tmp_path).observation_space == Reporting().observation_space
    with pytest.raises(InputError, match="env_kwargs="):
        Run(tmp_path).evaluate()


def test_an_environment_whose_spaces_have_changed_is_refused(tmp_path):
    quick("ppo", Counting, tmp_path)
    with pytest.raises(InputError, match=r"action space is Discrete\(2\).*now Discrete\(5\)"):
        Run(tmp_path, env=lambda: Counting(action_space=Discrete(5))).evaluate()


def test_only_names_that_lead_back_to_the_object_are_recorded():
    assert reference_to(Counting) == "tests.tasks:Counting"
    assert reference_to(Counting().reset) is None


def test_sampling_from_a_loaded_agent_explores_as_at_the_end_of_training(tmp_path):
    agent = load(quick("dqn", "CartPole-v1", tmp_path, final_exploration=0).path)
    assert len(set(agent.predict(np.zeros((99, 4)), deterministic=False)[0])) == 1


def test_torchs_optimizers_get_the_weight_decay():
    settings = {"optimizer": "torch.optim:SGD", "weight_decay": 0.1, "compile": "off"}
    agent = RunBuilder("dqn").env("CartPole-v1").hyperparameters(**settings).build().learner()
    assert agent.q.optimizer.defaults["weight_decay"] == 0.1


def test_video_of_an_environment_that_is_rebuilt_for_each_seed(tmp_path):
    assert (
        train("ppo", "LunarLander-v3", steps=1, eval_episodes=0, out=tmp_path, quiet=True)
        .video(max_steps=3)
        .stat()
        .st_size
    )


class Tempered(torch.nn.Module):
    def __init__(self, heat):
        super().__init__()
        self.heat = heat

    def forward(self, x):
        return x * self.heat


class Sharing(agents.DQN):
    def build(self, kit):
        super().build(kit)
        self.heat = torch.ones(())
        self.layer = Tempered(self.heat)

    def update(self, batch):
        self.heat.mul_(0.9)
        return super().update(batch.replace(rewards=self.layer(batch.rewards)))


def test_a_tensor_under_two_names_resumes_as_one(tmp_path):
    whole = start(tmp_path / "whole", agent=Sharing)
    assert outcome(start(tmp_path / "parts", agent=Sharing, on_checkpoint=stop).resume(quiet=True)) == outcome(whole)
