import copy
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from all import Run, build, load, nn, train
from all.core import InputError, StateArray
from all.core.saving import find
from all.memory import Batch
from all.presets.run_builder import RunBuilder
from tests.experiments.runs import outcome, start
from tests.tasks import Echo

ATOMS, ROWS, ACTIONS = np.linspace(-6, 6, 7), 5, 3


def agent(**settings):
    plain = {"hidden": [6, 4], "n_atoms": 7, "norm": "none", "observation_scaler": "none", "compile": "off"}
    return build("bbf", Box(-99, 99, (2,)), Discrete(ACTIONS), **plain | settings).learner


def row(observation, **fields):
    return StateArray(torch.tensor([observation]).float(), (1,), **fields)


def layers(*models):
    """Each linear layer's weights and biases, in float64."""
    linears = [layer for model in models for layer in find(model, nn.Linear)]
    return [[each.numpy(force=True).astype(float) for each in (layer.weight, layer.bias)] for layer in linears]


def linear(layer, x):
    return layer[0] @ x + layer[1]


def stretched(x):
    x = np.maximum(x, 0)
    return (x - x.min()) / (x.max() - x.min() + 1e-5)


def chances(network, observation):
    encoder, projection, value, advantage = network
    hidden = np.maximum(linear(projection, stretched(linear(encoder, observation))), 0)
    advantages = linear(advantage, hidden).reshape(ACTIONS, -1)
    odds = np.exp(linear(value, hidden) + advantages - advantages.mean(0))
    return odds / odds.sum(1, keepdims=True)


def losses(online, target, transition, predictor, data):
    """The paper's two, one transition at a time."""
    divergences, errors = np.zeros(ROWS), np.zeros(ROWS)
    for i in range(ROWS):
        best, projected = (chances(online, data["next"][i]) @ ATOMS).argmax(), np.zeros(7)
        for atom, chance in zip(ATOMS, chances(target, data["next"][i])[best], strict=True):
            moved = np.clip(data["rewards"][i] + data["discount"][i] * atom, -6, 6)
            projected += chance * np.maximum(1 - np.abs(moved - ATOMS) / 2, 0)
        predicted = chances(online, data["now"][i])[data["later_actions"][i, 0]]
        divergences[i] = projected @ np.log((projected + 1e-30) / predicted)
        for draw, ahead in enumerate(data["ahead"][i]):
            latent = stretched(linear(online[0], data["now"][i]))
            for action in data["later_actions"][i, : ahead + 1]:
                hidden = np.maximum(linear(transition[0], np.append(latent, np.eye(ACTIONS)[action])), 0)
                latent = stretched(linear(transition[1], hidden))
            guess = linear(predictor, linear(online[1], latent))
            seen = linear(target[1], stretched(linear(target[0], data["later"][i, draw])))
            distance = np.square(guess / np.linalg.norm(guess) - seen / np.linalg.norm(seen)).sum()
            errors[i] += data["within"][i, draw] * distance / 2
    return divergences.mean(), errors.mean()


@pytest.mark.parametrize("weight", [5, 0])
def test_one_update_against_the_equations_in_numpy(weight):
    torch.manual_seed(0)
    settings = {"optimizer": "sgd", "lr": 0.1, "polyak_rate": 0.25, "prediction_steps": 3, "prediction_draws": 2}
    learner, random = agent(prediction_weight=weight, **settings), np.random.default_rng(0)
    models = [part.model for part in (learner.features, learner.q)]
    targets = [part.target_network.model for part in (learner.features, learner.q)]
    for each in nn.ModuleList([*models, *targets, learner.transition.model, learner.predictor.model]).parameters():
        each.data += 0.3 * torch.randn(each.shape)
    now, following = random.normal(size=(2, ROWS, 2))
    fields = {
        "rewards": random.normal(0, 2, ROWS).astype("float32"),
        "discount": np.float32([0.9, 0, 0.5, 0.9, 0.9]),
        "weights": np.ones(ROWS, "float32"),
        "later_actions": random.integers(ACTIONS, size=(ROWS, 3)),
        "ahead": np.array([[0, 2], [2, 1], [1, 0], [2, 0], [1, 2]]),
        "within": np.array([[1, 1], [0, 0], [1, 1], [0, 1], [1, 1]], bool),
    }
    data = fields | {"now": now, "next": following, "later": random.normal(size=(ROWS, 2, 2))}
    online, target, transition = layers(*models), layers(*targets), layers(learner.transition.model)
    of = partial(losses, target=target, transition=transition, predictor=layers(learner.predictor.model)[0], data=data)

    def slope(index):
        raised, lowered = copy.deepcopy(online), copy.deepcopy(online)
        raised[0][0][index] += 1e-6
        lowered[0][0][index] -= 1e-6
        return np.subtract(of(raised), of(lowered)) @ [1, weight] / 2e-6

    seen = {"states": now, "next_states": following, "later_states": data["later"].reshape(-1, 2)}
    states = {name: {"observation": torch.tensor(each).float()} for name, each in seen.items()}
    tensors = {name: torch.tensor(each) for name, each in fields.items()}
    metrics = learner.update(Batch(states | tensors | {"actions": tensors["later_actions"][:, 0]}))

    assert metrics["q_loss"].item() == pytest.approx(of(online)[0], rel=1e-4)
    assert metrics.get("prediction_loss", torch.zeros(())).item() == pytest.approx(of(online)[1] * bool(weight), 1e-4)
    gradient = np.reshape([slope(index) for index in np.ndindex(6, 2)], (6, 2))
    stepped = online[0][0] * (1 - 0.1 * 0.1) - 0.1 * gradient
    assert layers(*models)[0][0] == pytest.approx(stepped, abs=1e-4)
    assert layers(*targets)[0][0] == pytest.approx(0.75 * target[0][0] + 0.25 * stepped, abs=1e-4)
    assert np.array_equal(layers(learner.transition.model)[0][0], transition[0][0]) == (weight == 0)


def test_a_batch_has_the_actions_that_followed_and_the_states_that_they_led_to():
    learner, taken = agent(prediction_draws=2), {}
    for episode in range(4):
        for time in range(8):
            taken[episode, time] = int(learner.act(row([episode, time], done=torch.tensor([time == 7])))[0])
    batch = learner.draw_batch(64)
    later = batch.later_states.observation.view(64, 2, 2).long().tolist()
    assert set(batch.ahead.flatten().tolist()) == set(range(5))
    for i, (episode, time) in enumerate(batch.states.observation.long().tolist()):
        actions = [taken[episode, each] for each in range(time, min(time + 5, 7))]
        assert batch.later_actions[i, : len(actions)].tolist() == actions
        for draw, ahead in enumerate(batch.ahead[i].tolist()):
            assert batch.within[i, draw] == (time + ahead < 7)
            assert later[i][draw] == [episode, time + ahead + 1] or time + ahead >= 7


def test_n_and_the_discount_anneal_after_each_reset_and_the_last_cycle_is_whole(monkeypatch):
    learner = agent(steps=30, replay_start_size=0, reset_every=8, anneal_fraction=0.5, discount_factor=0.997)
    resets, returns, memory = [], [], learner.memory
    monkeypatch.setattr(learner, "shrink_and_perturb", lambda: resets.append(learner.updates))
    monkeypatch.setattr(
        learner, "learn_with", lambda *_: returns.append((memory.n_steps, memory.discount_factor)) or {}
    )
    for time in range(12):
        learner.memory.append(row([0, time]), torch.zeros(1, dtype=torch.long))
    for _ in range(40):
        learner.learn()
    assert resets == [8, 16]
    shares = [0, 0.25, 0.5, 0.75, 1, 1, 1, 1] * 3 + [1] * 16
    assert np.array(returns) == pytest.approx(np.array([(round(10 * 0.3**u), 1 - 0.03 * 0.1**u) for u in shares]))


def test_a_reset_keeps_half_of_the_encoder_and_the_transition_model_and_none_of_the_rest():
    learner = agent(replay_start_size=4, minibatch_size=4)
    for time in range(9):
        learner.act(row([1, time]))
    parts = learner.features, learner.transition, learner.q, learner.predictor
    for part in parts:
        for each in part.trained:
            each.data.fill_(100)
    learner.shrink_and_perturb()
    for part, kept in zip(parts, (50, 50, 0, 0), strict=True):
        weights = torch.cat([each.flatten() for each in part.trained])
        assert 0.1 < (weights - kept).abs().max() < 1
        assert any(each["square"].any() for each in part.optimizer.state.values()) == bool(kept)
    for part in (learner.features, learner.q):
        assert all(map(torch.equal, part.model.parameters(), part.target_network.model.parameters()))


def test_the_target_acts_while_learning():
    learner = agent(exploration=0)
    for model, action in ((learner.q.model, 1), (learner.q.target_network.model, 2)):
        find(model, nn.Linear)[-1].bias.data.view(ACTIONS, -1)[action, -1] = 99
    assert (learner.act(row([1, 2])).item(), learner.exploit(row([1.0, 2.0])).item()) == (2, 1)


class Static(gymnasium.Env):
    """Random images and rewards, in long episodes."""

    observation_space, action_space = Box(0, 255, (24, 24, 1), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=(24, 24, 1), dtype=np.uint8), self.np_random.random(), False, False, {}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("lost", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_run_killed_just_after_a_reset_resumes_to_the_same_bits(lost, tmp_path, monkeypatch):
    """Its last checkpoint is either the one before the reset or the one after."""
    settings = {"steps": 48, "reset_every": 4, "checkpoint_every": 4, "encoder": "lean", "augment": ["jitter"]}
    settings["max_episode_steps"] = 20  # none ends near the reset, so returns are still waiting for steps
    whole, kind = start(tmp_path / "whole", "bbf", Static, **settings), RunBuilder("bbf").recipe.forms["discrete"]
    learn = kind.learn

    def dying(self):
        learn(self)
        if self.updates == 6 - lost:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(kind, "learn", dying)
        with pytest.raises(Killed):
            start(tmp_path / "killed", "bbf", Static, **settings)
    assert outcome(Run(tmp_path / "killed").resume(quiet=True)) == outcome(whole)


@pytest.mark.slow
def test_it_learns_from_images_beside_vectors_under_a_mask(tmp_path):
    space = Dict(image=Box(0, 255, (18, 18, 1), np.uint8), x=Box(-1, 1, (2,)))
    quick = {"steps": 400, "replay_start_size": 100, "update_frequency": 2, "minibatch_size": 16, "hidden": [32]}
    env = partial(Echo, space, Discrete(4), masked=True)
    run = train("bbf", env, out=tmp_path, quiet=True, eval_every=400, eval_episodes=20, lr=3e-3, **quick)
    assert run.summary["evaluation"]["mean"] == 1


@pytest.mark.slow
def test_the_published_size_builds_and_updates(tmp_path):
    brief = {"steps": 14, "replay_start_size": 2, "minibatch_size": 2, "eval_every": 0}
    run = train("bbf", "Pong", preset="paper", protocol="100k", out=tmp_path, quiet=True, **brief)
    assert run.summary["updates"] >= 2
    assert load(run.path).predict(np.zeros((1, 84, 84), np.uint8))[0] in range(6)


def test_the_published_size_has_the_papers_numbers():
    preset = RunBuilder("bbf", "paper").env("Pong").build()
    settings = preset.hyperparameters
    paper = {"lr": 1e-4, "weight_decay": 0.1, "minibatch_size": 32, "update_frequency": 0.5, "reset_every": 40_000}
    paper |= {"discount_factor": 0.997, "n_steps": 3, "v_max": 10, "n_atoms": 51, "steps": 100_000, "frame_stack": 4}
    paper |= {"optimizer": "adam", "optimizer_epsilon": 1.5e-4, "final_exploration": 0}
    assert {name: settings[name] for name in paper} == paper
    learner = preset.learner()
    assert find(learner.q.model, nn.Linear)[0].weight.shape == (2_048, 11 * 11 * 128)
    assert find(learner.transition.model, nn.Conv2d)[0].weight.shape == (128, 128 + 6, 3, 3)


@pytest.mark.parametrize("settings", [{"core": "gru"}, {"q_head": "qr"}, {"n_critics": 2}, {"prediction_draws": 6}])
def test_what_it_cannot_do_is_refused_by_name(settings):
    with pytest.raises(InputError, match="--" + next(iter(settings)).replace("_", "-")):
        agent(**settings)
