"""One update against the same equations in NumPy."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from all import build, nn
from all.memory import Batch

ATOMS, ROWS = np.linspace(-5, 5, 11), 6


def agent():
    settings = {"hidden": [4], "critic_hidden": [5], "n_atoms": 11, "observation_scaler": "none"}
    return build("xqc", Box(-9, 9, (2,)), Box(-1, 1), initial_temperature=0.5, **settings).learner


def predictions(critics, inputs):
    """Each critic's probabilities, and its first layer's mean over the batch."""
    for head in critics.model.heads:
        first, _, _, last = head.outputs
        hidden = inputs @ first.weight.numpy(force=True).T + first.bias.numpy(force=True)
        normalized = np.maximum((hidden - hidden.mean(0)) / np.sqrt(hidden.var(0) + 1e-5), 0)
        odds = np.exp(normalized @ last.weight.numpy(force=True).T + last.bias.numpy(force=True))
        yield odds / odds.sum(1, keepdims=True), hidden.mean(0)


def test_the_loss_and_the_batch_statistics(monkeypatch):
    learner, random = agent(), np.random.default_rng(0)
    for weight in learner.q.target_network.model.parameters():
        weight += 0.3 * torch.randn(weight.shape) * (weight.ndim == 2)
    now, later = random.normal(size=(2, ROWS, 3)).astype("float32") + np.float32([[[0]], [[0.5]]])
    rewards, log_probs = random.normal(0, 2, (2, ROWS)).astype("float32")
    discount = np.float32([0.9, 0.9, 0, 0.9, 0.5, 0.9])
    monkeypatch.setattr(learner.policy, "explore", lambda _: (torch.tensor(later[:, 2:]), torch.tensor(log_probs)))

    both = np.concatenate([now, later])
    online, means = zip(*predictions(learner.q.model, both), strict=True)
    targets = [each[ROWS:] for each, _ in predictions(learner.q.target_network.model, both)]
    projected = np.zeros((ROWS, 11))
    for row in range(ROWS):
        lower = min((each[row] for each in targets), key=lambda chances: chances @ ATOMS)
        for atom, chance in zip(ATOMS, lower, strict=True):
            moved = np.clip(rewards[row] + discount[row] * (atom - 0.5 * log_probs[row]), -5, 5)
            projected[row] += chance * np.maximum(1 - np.abs(moved - ATOMS), 0)
    expected = sum((projected * np.log((projected + 1e-30) / each[:ROWS])).sum(1).mean() for each in online)

    fields = {"actions": now[:, 2:], "rewards": rewards, "discount": discount, "weights": np.ones(ROWS, "float32")}
    states = {name: {"observation": torch.tensor(x[:, :2])} for name, x in (("states", now), ("next_states", later))}
    metrics = learner.update(Batch(states | {name: torch.tensor(value) for name, value in fields.items()}))
    assert metrics["q_loss"].item() == pytest.approx(expected, rel=1e-4)
    for head, mean in zip(learner.q.model.model.heads, means, strict=True):
        assert head.outputs[1].running_mean.numpy() == pytest.approx(0.01 * mean, abs=1e-6)


def test_a_policy_step_keeps_weights_at_norm_one_and_leaves_the_critics_statistics():
    learner = agent()
    before = {name: value.clone() for name, value in learner.networks().state_dict().items()}
    learner.update_policy(Batch({"states": {"observation": torch.randn(ROWS, 2)}, "weights": torch.ones(ROWS)}))
    changed = {
        name.split(".")[0] for name, value in learner.networks().state_dict().items() if not value.equal(before[name])
    }
    assert changed == {"policy", "temperature"}
    norms = [layer.weight.norm(dim=1) for layer in learner.networks().modules() if isinstance(layer, nn.Linear)]
    assert torch.cat(norms).tolist() == pytest.approx([1] * (4 + 2 + 2 * (5 + 11)), abs=1e-5)
