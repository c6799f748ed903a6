"""A user's Python gives the eager result, or is compiled only where a graph does the same."""

import copy
import itertools
import logging
import random
import time
from dataclasses import dataclass, replace
from functools import partial
from random import random as draw

import numpy as np
import pytest
import torch
from torch import nn

from all.agents import DQN, PPO, SAC
from all.approximation import FixedTarget, QNetwork, capture
from all.approximation.capture import Captured, Compiler, has_undeclared_code
from all.core import StateArray, setting
from all.core.random import forked_random
from all.core.saving import find
from all.environments import GymEnvironment
from all.experiments.interaction import Interaction
from all.extensions import Extension
from all.optim import Adam, LinearScheduler
from all.presets.run_builder import RunBuilder
from tests.agents.test_capture import interpreted


@pytest.fixture(autouse=True)
def without_inductor(monkeypatch):
    """The same operations in the same order, so that any difference in a bit is a frozen value."""
    monkeypatch.setattr(capture, "inductor_graph", interpreted)


def trained(kind, how, env="CartPole-v1", between=None, **settings):
    if not issubclass(kind, PPO):
        settings |= {"replay_start_size": 8, "update_frequency": 1, "minibatch_size": 8, "n_envs": 1}
    with forked_random(0):
        preset = RunBuilder(kind).env(env).hyperparameters(steps=40, hidden=[8], compile=how, **settings).build()
        agent, environment = preset.learner(), GymEnvironment(env).duplicate(preset.environment.n_envs)
        environment.reset(0)
        interaction = Interaction(agent, preset.wrap, environment)
        while interaction.steps < 40:
            interaction.step()
            if between and interaction.steps == 27:
                between(agent)
    return agent, torch.cat([each.flatten() for layer in find(agent, nn.Module) for each in layer.parameters(False)])


def told(caplog):
    return " ".join(record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)


def assert_eager_result(kind, **settings):
    (_, eager), (agent, weights) = trained(kind, "off", **settings), trained(kind, "on", **settings)
    assert agent.updates > 20 and weights.equal(eager)
    return agent


def scaling(factor, is_declared):
    """A DQN whose rewards are multiplied by `factor(agent)`."""

    class Mine(DQN):
        calls = 0
        if is_declared:
            capturable = True

        def build(self, kit):
            super().build(kit)
            self.beta, self.generator = LinearScheduler(1, 2, 30, 40), np.random.default_rng(0)
            self.seen, self.ticks, self.table = [], itertools.count(), np.ones(2, np.float32)

        def learn(self):
            self.table += 1
            super().learn()

        def targets(self, batch, next_returns):
            return super().targets(batch.replace(rewards=batch.rewards * factor(self, batch)), next_returns)

    return Mine


def counter(agent, batch):
    agent.calls += 1
    return 1 + (agent.calls > 20)


def new_counter(agent, batch):
    agent.new = getattr(agent, "new", 0) + 1
    return 1 + (agent.new > 20)


def history(agent, batch):
    agent.seen.append(0)
    return 1 + (len(agent.seen) > 20)


class Helper:
    def __init__(self, agent):
        self.owners = [agent]

    def factor(self):
        return 1 + (self.owners[0].updates == 25)


def importing(agent, batch):
    import random as chance

    return 1 + (chance.random() < 0.1)


def seeding(agent, batch):
    torch.manual_seed(0)
    return torch.rand(())


def reshaping(agent, batch):
    return batch.fields["weights"].unsqueeze_(1).squeeze_(1)


FACTORS = {
    "reads Mine.updates": lambda agent, batch: Helper(agent).factor(),
    "it uses random": importing,
    "seeds or restores": seeding,
    "reshapes": reshaping,
    "branch on a tensor": lambda agent, batch: float(np.float32(agent.beta.tensor.__float__())),
    "changes the attributes of Mine": counter,
    "attributes of Mine": new_counter,
    "changes Mine.seen": history,
    "uses random": lambda agent, batch: 1 + (random.random() < 0.1),
    "uses draw": lambda agent, batch: 1 + (draw() < 0.1),
    "uses np.random": lambda agent, batch: 1 + (np.random.rand() < 0.1),
    "uses Mine.generator": lambda agent, batch: 1 + (agent.generator.random() < 0.1),
    "uses Mine.ticks": lambda agent, batch: 1 + (next(agent.ticks) > 20),
    "uses time": lambda agent, batch: 1 + (time.time() < 0),
    "Mine.beta.steps": lambda agent, batch: agent.beta.value,
    "beta.steps": lambda agent, batch: 2 * agent.beta,
    "Mine.updates": lambda agent, batch: 1 + (agent.updates == 25),
    "Mine.table": lambda agent, batch: torch.from_numpy(agent.table)[0],
    "as .item": lambda agent, batch: batch.rewards.mean().item(),
    "a tensor's value": lambda agent, batch: agent.beta.tensor.tolist(),
    "NumPy call": lambda agent, batch: float(np.exp(agent.beta.tensor.numpy())),
    "list of tensors": lambda agent, batch: torch.tensor([agent.beta.tensor]),
    "shape": lambda agent, batch: len(batch.rewards[batch.actions > 0]),
}


@pytest.mark.parametrize("message", FACTORS)
def test_what_is_declared_capturable_and_is_not_is_told_so(message, caplog):
    assert_eager_result(scaling(FACTORS[message], is_declared=True))
    assert message in told(caplog)


def test_undeclared_code_runs_on_every_update(caplog):
    agent = assert_eager_result(scaling(counter, is_declared=False))
    assert (agent.calls, agent.capturable) == (agent.updates, False)
    assert "capturable = True" in told(caplog)


def test_declared_code_that_reads_tensors_is_compiled_and_follows_them(caplog):
    agent = assert_eager_result(scaling(lambda agent, batch: 0.9**agent.beta.tensor, is_declared=True))
    assert agent._captured_decide.is_compiled and not told(caplog)


def test_methods_properties_and_mixins_need_declaring_and_settings_do_not():
    class Mixin:
        @property
        def anything(self): ...

    class Declared(Mixin, DQN):
        capturable = True

    class Tuned(Declared):
        @dataclass(frozen=True)
        class Config(DQN.Config):
            n_steps: int = setting(2, "steps")

    kinds = [DQN, Declared, Tuned, type("A", (Mixin, DQN), {}), type("B", (DQN, Mixin), {})]
    kinds.append(type("C", (Declared,), {"helper": staticmethod(abs)}))
    assert [has_undeclared_code(kind) for kind in kinds] == [False] * 3 + [True] * 3
    assert [kind.capturable for kind in kinds] == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(DQN, {}), (SAC, {"env": "Pendulum-v1"}), (PPO, {"n_envs": 1, "n_steps": 8, "minibatch_size": 4})],
)
def test_an_empty_subclass_is_compiled(kind, settings, caplog):
    agent, _ = trained(type("Mine", (kind,), {}), "on", **settings)
    assert agent._captured_decide.is_compiled and agent.updates and not told(caplog)


class Fading(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x / self.calls


class Halving(nn.Module):
    def forward(self, x):
        return x / 2


@pytest.mark.parametrize(
    ("layer", "is_declared", "message"),
    [
        (Fading, False, "Fading.forward"),
        (Halving, False, "Halving.forward"),
        (Fading, True, ".calls"),
        (Halving, True, ""),
    ],
)
def test_a_users_layer(layer, is_declared, message, caplog):
    kind = type("Own", (layer,), {"capturable": True}) if is_declared else layer
    assert_eager_result(DQN, model=lambda space: nn.Sequential(nn.Linear(4, 4), kind()))
    assert message in told(caplog) and bool(message) == bool(told(caplog))


def first_layer(agent):
    return find(agent.q.model, nn.Linear)[0]


def new_data(agent):
    for parameter in agent.q.model.parameters():
        parameter.data = torch.randn_like(parameter) / 10


def new_optimizer(agent):
    agent.q.optimizer = Adam(agent.q.model.parameters())


def new_parameter(agent):
    first_layer(agent).weight = nn.Parameter(torch.randn_like(first_layer(agent).weight))
    new_optimizer(agent)


def new_layer(agent):
    old = first_layer(agent)
    for parent in agent.q.model.modules():
        for name, child in parent.named_children():
            if child is old:
                setattr(parent, name, nn.Linear(old.in_features, old.out_features))
    new_optimizer(agent)


def new_network(agent):
    agent.q.model = copy.deepcopy(agent.q.model)
    new_data(agent)
    new_optimizer(agent)


def new_moments(agent):
    for moments in agent.q.optimizer.state.values():
        moments["mean"] = torch.zeros_like(moments["mean"])


@pytest.mark.parametrize("change", [new_data, new_optimizer, new_parameter, new_layer, new_network, new_moments])
def test_new_tensors_are_taken_up_and_it_stays_compiled(change, caplog):
    agent = assert_eager_result(DQN, between=change)
    assert not told(caplog)
    assert {id(each) for each in agent.q.trained} == {id(each) for each in agent.q.model.parameters()}
    agent.q.target_network.sync()
    states = StateArray(torch.randn(3, 4), (3,))
    assert agent.q(states).equal(agent.q.eval(states)) and agent.q(states).equal(agent.q.target(states))


@pytest.mark.parametrize(
    "change",
    [
        lambda agent: setattr(agent.q, "clip_grad", 1e-3),
        lambda agent: setattr(agent.q, "optimizer", torch.optim.Adam(agent.q.model.parameters())),
        lambda agent: agent.q.optimizer.param_groups[0].update(weight_decay=0.5),
        lambda agent: setattr(agent, "config", replace(agent.config, target_reduction="mean")),
        lambda agent: first_layer(agent).requires_grad_(False),
        lambda agent: first_layer(agent).register_forward_hook(lambda layer, inputs, output: output * 2),
        lambda agent: first_layer(agent).weight.register_hook(lambda gradient: -gradient),
    ],
)
def test_another_computation_runs_eagerly_from_then_on(change, caplog):
    assert_eager_result(DQN, between=change, n_critics=2)
    assert "Training eagerly" in told(caplog)


def test_numbers_that_change_in_place_reach_the_graph():
    discount, n = torch.tensor(0.5), torch.tensor(1)
    captured = Captured(
        lambda rewards: (rewards * discount ** torch.arange(3) * (torch.arange(3) < n)).sum(), Compiler(True)
    )
    returns = [captured(torch.ones(3)).item() for _ in range(5)]
    discount.fill_(0.25), n.fill_(3)
    assert (returns, captured(torch.ones(3)).item(), captured.is_compiled) == ([1] * 5, 1 + 1 / 4 + 1 / 16, True)


def test_a_discount_that_keeps_changing_reaches_a_compiled_update(caplog):
    class Annealed(DQN):
        capturable = True

        def learn(self):
            self.discount_factor = 1 - 0.9**self.updates
            super().learn()

        def targets(self, batch, next_returns):
            return super().targets(batch.replace(rewards=batch.rewards * self.config.discount_factor), next_returns)

    agent = assert_eager_result(Annealed)
    assert all(update.is_compiled for update in agent._captured.values()) and not told(caplog)


@pytest.mark.parametrize(("is_declared", "message"), [(False, "Decay.shrink"), (True, ".updates")])
def test_an_extensions_own_update(is_declared, message, caplog):
    class Decay(Extension):
        capturable = is_declared

        def after_update(self, batch):
            self.agent.learn_with(self.shrink, batch)

        def shrink(self, batch):
            first_layer(self.agent).weight.data.mul_(0.5 if self.agent.updates == 25 else 1.0)

    assert_eager_result(DQN, extension=Decay)
    assert message in told(caplog)


def test_a_variable_of_a_closure_is_watched():
    factor = 1
    captured = Captured(lambda x: x * factor, Compiler(True))
    results = [captured(torch.ones(())).item() for _ in range(5)]
    factor = 2
    assert (results, captured(torch.ones(())).item()) == ([1] * 5, 2)


@pytest.mark.parametrize("how", ["off", "on"])
def test_a_part_that_replaces_another_is_driven(how):
    def replace_parts(agent):
        model = nn.Linear(4, 2)
        rate = LinearScheduler(1e-3, 0, 0, 80)
        agent.q = QNetwork(model, Adam(model.parameters()), target=FixedTarget(2), scheduler=rate)

    agent, _ = trained(DQN, how, between=replace_parts)
    assert (agent.q.updates, agent.q.scheduler.value) == (13, pytest.approx(5e-4))


def test_an_optimizers_own_step_is_taken(caplog):
    class Halting(Adam):
        def step(self, closure=None):
            self.calls = getattr(self, "calls", 0) + 1

    class Mine(DQN):
        capturable = True

        def build(self, kit):
            super().build(kit)
            self.q.optimizer = Halting(self.q.model.parameters())

    agent = assert_eager_result(Mine)
    assert agent.q.optimizer.calls == agent.updates and "Halting" in told(caplog)


def test_a_new_function_for_each_update_is_not_compiled_for_ever(caplog):
    class Mine(DQN):
        capturable = True

        def learn_with(self, update, batch):
            return super().learn_with(partial(update), batch)

    assert len(assert_eager_result(Mine)._captured) <= 16 and "new function" in told(caplog)


def test_inputs_of_other_names_are_not_taken_for_the_recorded_ones():
    def difference(inputs):
        with torch.profiler.record_function("mine"):
            return inputs["a"] - inputs["b"]

    captured, one, three = Captured(difference, Compiler(True)), torch.ones(1), torch.full((1,), 3.0)
    assert (captured({"a": three, "b": one}), captured.is_compiled) == (2, True)
    assert captured({"b": three, "a": one}) == -2
