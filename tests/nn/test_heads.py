from functools import partial

import pytest
import torch

from all import nn
from all.functional import huber
from all.memory import Batch
from all.nn import Returns
from all.nn.critics import Critics, Torso
from all.nn.heads import CategoricalHead, FractionHead, ImplicitQuantileHead, MeanHead, QuantileHead
from all.nn.returns import MeanReturns
from all.optim import Adam
from tests.helpers import close


def outputs(k, actions=1):
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, actions * k))


def equally_likely(values):
    values = torch.tensor(values, dtype=torch.float32)
    return Returns(values, torch.full_like(values, 1 / values.shape[-1]))


@pytest.mark.parametrize(
    "head",
    [
        partial(CategoricalHead, outputs, 11, -2, 8),
        partial(QuantileHead, outputs, 8),
        partial(ImplicitQuantileHead, outputs, 8, 8),
        partial(FractionHead, outputs, 8, 8),
    ],
)
def test_each_head_learns_a_distribution(head):
    head, features = head(), torch.ones(16, 8)
    optimizer, targets = Adam(head.parameters(), 0.01), equally_likely([[0, 6]] * 16)
    for _ in range(200):
        optimizer.zero_grad()
        Returns.stack([head(features)]).only_action().loss(targets).mean().backward()
        optimizer.step()
    learned = head.eval()(features[:1])
    close(learned.mean, [[3]], 0.5)
    close(((learned.values - 3).abs() * learned.weights).sum(), 3, 0.7)


def test_the_mean_head_has_the_loss_that_it_is_given():
    losses = [MeanReturns.around(torch.zeros(1, 1), *given).loss(equally_likely([[3]])) for given in ([huber], [])]
    close(torch.cat(losses).flatten(), [2.5, 9])


def test_quantiles_stand_at_midpoints():
    close(QuantileHead(outputs, 2)(torch.ones(1, 8)).fractions, [[[0.25, 0.75]]])


def test_fqf_fractions_follow_the_wasserstein_gradient():
    head = FractionHead(outputs, 8, 2)
    head.at = lambda features, fractions: fractions.square().unsqueeze(1)  # Q(τ) = τ²
    nn.init.zeros_(head.proposal.weight)
    returns = head(torch.ones(1, 8))
    close(returns.mean, [[(0.25**2 + 0.75**2) / 2]])
    returns.fraction_loss.sum().backward()
    # 2·Q(1/2) − Q(1/4) − Q(3/4) = −1/8, and the softmax has slope ±1/4.
    close(head.proposal.bias.grad, [-1 / 32, 1 / 32], 1e-6)


@pytest.mark.parametrize(
    ("how", "expected"), [("min", [1]), ("max", [3]), ("mean", [2]), ("mix", [1.5]), ("none", [[1], [3]])]
)
def test_reductions(how, expected):
    close(equally_likely([[[1]], [[3]]]).reduce(how, 0.75).mean, expected)


def test_min_and_max_pick_a_whole_critic():
    critics = equally_likely([[[0, 10]], [[4, 4]]])
    assert (critics.reduce("min").values.tolist(), critics.reduce("max").values.tolist()) == ([[4, 4]], [[0, 10]])


def test_bootstrap_masks_and_summed_critics():
    masks = torch.tensor([[1.0, 0, 1], [0, 0, 0], [0, 1, 0]]).T
    batch = Batch({"weights": torch.ones(3), "critic_masks": masks})
    close(batch.critic_loss(torch.tensor([[1.0, 2, 6]] * 3)), 3.5 + 0 + 2)


def test_a_shared_encoders_gradient_is_divided_among_critics():
    torso, head, x = Torso(nn.Identity(), nn.Linear(2, 8)), MeanHead(outputs), torch.randn(5, 2)
    alone, shared = (
        torch.autograd.grad(Critics([torso], [head] * n)(x).mean.sum(), torso.layers.weight)[0] for n in (1, 3)
    )
    close(shared, alone, 1e-6)
