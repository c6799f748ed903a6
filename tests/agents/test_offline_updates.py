"""Each offline update against numbers worked out by hand, with r = 1 and γ = 0.5 throughout."""

import math

import pytest
import torch
from gymnasium.spaces import Box

from all import nn
from all.agents import offline
from all.approximation import Approximation, FixedTarget, QContinuous, QNetwork, VNetwork
from all.approximation.multiplier import Multiplier
from all.drivers.rewards import RewardScaler
from all.functional import mmd
from all.memory import Batch
from all.nn.critics import Critics, Torso
from all.nn.heads import MeanHead, QuantileHead
from all.policies import DeterministicPolicy, GreedyPolicy, SoftmaxPolicy
from all.policies.drawing import ClippedGaussian, DrawingPolicy, SquashedGaussian
from all.policies.generative import ActionVAE, Autoencoder, Perturbation
from tests.agents.test_updates import SPACE, batch, constant, part, replay_agent
from tests.helpers import close, frequencies, linear, row

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
PAPERS = {"n_samples": 2, "max_weight": 20, "normalize_advantages": False}


def rows(observations, actions):
    states, n = {"observation": torch.tensor(observations).unsqueeze(1)}, len(actions)
    numbers = {"rewards": torch.ones(n), "discount": torch.full((n,), 0.5), "weights": torch.ones(n)}
    return Batch({"states": states, "next_states": states, "actions": torch.tensor(actions).unsqueeze(1), **numbers})


def lines(*coefficients):
    """Critics that each give c + m·action, from pairs (c, m)."""
    layers = [linear([[0, slope]], [intercept]) for intercept, slope in coefficients]
    heads = [MeanHead(lambda k, x=x: x) for x in layers]
    return part(QContinuous, Critics([Torso(nn.Identity(), nn.Identity()) for _ in layers], heads))


def drawing(distribution, *noise):
    """A standard normal policy, whose draws are always the first of `noise`."""
    policy = part(DrawingPolicy, constant(0, 0), SPACE, distribution)
    policy.noise = lambda states, n=1: torch.tensor(noise[:n]).reshape(1, n, 1).expand(len(states), -1, -1)
    return policy


def vae(slope=1.0, offset=0.0, posterior=(0, 0), **options):
    """It decodes tanh(offset + slope·latent)."""
    model = Autoencoder(nn.Identity(), linear([[0, 0]] * 2, list(posterior)), linear([[0, slope]], [offset]))
    return part(ActionVAE, model, SPACE, 1, **options)


def perturbation(output, space=SPACE):
    return part(Perturbation, Torso(nn.Identity(), linear([[0, 0]], [output])), space)


def multipliers(temperature=1.0, alpha=1.0):
    return {"temperature": Multiplier(temperature, 0.1), "multiplier": Multiplier(alpha, 0.1)}


def squashed_log_density(u, mean=0.0):
    return -((u - mean) ** 2) / 2 - LOG_ROOT_TWO_PI - math.log(1 - math.tanh(u) ** 2)


def test_comparing_actions_equals_valuing_each_and_encodes_once():
    encoder, seen, space = torch.nn.Linear(1, 3), [], Box(0, 5, (2, 2))
    encoder.register_forward_hook(lambda layer, inputs, output: seen.append(len(output)))
    heads = [QuantileHead(lambda k: torch.nn.Linear(7, k), 3) for _ in range(2)]
    q = part(QContinuous, Critics([Torso(encoder, nn.Identity())], heads), space=space)
    states, candidates = row(1, 2, 3, 4), 5 * torch.rand(4, 6, 2, 2)
    compared = q.compare(states, candidates).values
    assert seen == [4]
    close(compared, torch.stack([q.returns(states, candidates[:, n]).values for n in range(6)], 2).detach(), 1e-5)


def test_rms_scaling_keeps_zero():
    scaler = RewardScaler("rms")
    scaler.fit([0, 1, -7, 0, 5, 5], [False, False, True] * 2, [1] * 6)
    close(scaler(torch.tensor([0.0, 10])), [0, 2])


def test_cloning_is_the_likelihood():
    agent = replay_agent(offline.BC, policy=part(SoftmaxPolicy, constant(0, math.log(3))))
    close(agent.update(batch(0))["policy_loss"], math.log(4))


@pytest.mark.parametrize(("soft", "threshold", "bounded"), [(False, 10, False), (True, 20, False), (False, 10, True)])
def test_cql(soft, threshold, bounded, monkeypatch):
    monkeypatch.setattr(torch, "rand", lambda shape, device: torch.full(shape, 0.25))  # the uniform action is −0.5
    policy = drawing(SquashedGaussian, 0.5)
    policy.model.model.weight.data[0] = 1  # the mean is the observation: 0 now, and 1 next
    parts = {"q": lines((2, 1)), "policy": policy, **multipliers(temperature=0.5, alpha=2)}
    settings = {"n_samples": 1, "soft_backup": soft, "gap_threshold": threshold, "bounded_gap": bounded}
    settings["conservative_weight"] = 5
    agent = replay_agent(offline.CQL, settings, **parts)
    transition = batch([0.2])
    transition.fields["next_states"] = {"observation": torch.ones(1, 1)}
    metrics = agent.update(transition)

    now, following = squashed_log_density(0.5), squashed_log_density(1.5, mean=1)
    terms = [2 + math.tanh(0.5) - now, 2 + math.tanh(1.5) - following, 2 - 0.5 - math.log(0.5)]
    gap = math.log(sum(map(math.exp, terms + [2.2] * bounded))) - 2.2
    y = 1 + 0.5 * (2 + (math.tanh(1.5) - 0.5 * following if soft else math.tanh(1)))
    close(metrics["gap"], gap)
    close(metrics["q_loss"], (y - 2.2) ** 2 + 2 * (5 * gap - threshold))
    close(metrics["policy_loss"], 0.5 * now - 2 - math.tanh(0.5))
    close(agent.multiplier.value, 2 * math.exp(0.1 if 5 * gap > threshold else -0.1))


def test_a_multiplier_rises_with_a_violation_and_stays_finite():
    multiplier = Multiplier(1, lr=50)
    for _ in range(5):
        multiplier.ascend(torch.tensor(0.1))
    assert 1e5 < multiplier.value < 1e7


@pytest.mark.parametrize(("mask", "gap"), [(None, 2.4076), ([1, 1, 0], math.log(1 + math.e))])
def test_discrete_cql(mask, gap):
    model = constant(9, 5, 3)
    q = part(QNetwork, model, target=FixedTarget(9))
    model.bias.data = torch.tensor([1.0, 2, 3])
    transition = batch(0)
    if mask:
        transition.fields["states"] = {**transition.fields["states"], "action_mask": torch.tensor([mask])}
    metrics = replay_agent(offline.DiscreteCQL, q=q, policy=GreedyPolicy(q, 3)).update(transition)
    close(metrics["gap"], gap)
    close(metrics["q_loss"], (2.5 - 1 - 0.5) + gap)  # Huber's loss, from double DQN's y = 2.5


def test_the_vae_loss(monkeypatch):
    monkeypatch.setattr(torch, "randn", lambda shape, device: torch.ones(shape))
    loss = vae(0.1, posterior=(1, math.log(2)), kl_weight=0.5).loss(row(0), torch.tensor([[0.8]]))
    kl = math.log(1 / 2) + (2**2 + 1**2) / 2 - 0.5
    close(loss, [(math.tanh(0.1 * 3) - 0.8) ** 2 + 0.5 * kl])


def test_bcq_takes_the_best_mix_and_acts_on_the_first_critic():
    # Latents of ±9 are clipped to ±0.5, decoded to ±0.45, and moved to 0.5 and −0.4: the critics give [1, 3], [2, 2].
    q = lines((2 - 0.4 / 0.9, -1 / 0.9), (2 + 0.4 / 0.9, 1 / 0.9))
    parts = {"q": q, "vae": vae(2 * math.atanh(0.45)), "policy": perturbation(20)}
    agent = replay_agent(offline.BCQ, {"target_reduction": "mix", "n_samples": 2}, **parts)
    agent._noise = lambda states, n: torch.tensor([[[9.0], [-9]]])[:, :n]
    metrics = agent.update(batch([0.5]))
    close(metrics["q_loss"], (2 - 1) ** 2 + (2 - 3) ** 2)  # y = 1 + 0.5·2
    close(metrics["policy_loss"], -1)
    close(agent.exploit(row(0, 0)), [[-0.4], [-0.4]])
    close(agent.decide(row(0))["actions"], [[-0.4]])


@pytest.mark.parametrize(("flexibility", "mask", "action"), [(0.3, None, 1), (0.1, None, 0), (0.3, [1, 0], 0)])
def test_discrete_bcq(flexibility, mask, action):
    logits = math.log(0.1), math.log(0.9)
    q = part(QNetwork, constant(9, 1))
    parts = {"q": q, "policy": GreedyPolicy(q, 2), "clone": part(Approximation, nn.RLNetwork(constant(*logits)))}
    agent = replay_agent(offline.DiscreteBCQ, {"flexibility": flexibility, "logit_penalty": 0.5}, **parts)
    states = row(0, **({"action_mask": torch.tensor([mask])} if mask else {}))
    assert agent.exploit(states) == agent.decide(states)["actions"] == action
    metrics = agent.update(batch(1, mask))
    close(metrics["priorities"], [1 + 0.5 * (9, 1)[action] - 1])
    close(metrics["cloning_loss"], -logits[1] + 0.5 * (logits[0] ** 2 + logits[1] ** 2) / 2)


def test_mmd():
    zero, two = torch.zeros(1, 1), torch.full((1, 1), 2.0)
    close(mmd(zero, two, "laplacian", 1), 1.1244)
    close(mmd(zero, two, "gaussian", 1), math.sqrt(2 - 2 * math.exp(-2)))
    x, y = torch.randn(3, 2), torch.randn(4, 2)

    def mean_kernel(a, b):
        return sum(math.exp(-(p - q).abs().sum() / 40) for p in a for q in b) / len(a) / len(b)

    close(mmd(x, y, "laplacian", 20), math.sqrt(mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)))
    assert torch.autograd.grad(mmd(x.requires_grad_(), x.detach(), "gaussian", 20), x)[0].isfinite().all()


def test_bear():
    parts = {"q": lines((1, 1), (3, 1)), "vae": vae(0, offset=2), "policy": drawing(SquashedGaussian, 0.0, 1.0)}
    config = {"target_reduction": "mix", "n_samples": 2, "mmd_samples": 1, "mmd_width": 1, "mmd_threshold": 0.05}
    agent = replay_agent(offline.BEAR, config, **parts, **multipliers(temperature=0.5, alpha=2))
    metrics = agent.update(batch([0.0]))
    y = 1 + 0.5 * (1.5 + math.tanh(1) - 0.5 * squashed_log_density(1))
    close(metrics["q_loss"], (y - 1) ** 2 + (y - 3) ** 2)
    close(metrics["mmd"], 1.1244)  # between 0 and 2, before the tanh
    close(metrics["policy_loss"], 0.5 * squashed_log_density(0) - 1 + 2 * (1.1244 - 0.05))
    assert agent.multiplier.value > 2
    assert agent.exploit(row(0)) > 0.95  # the best of 100 draws


@pytest.mark.parametrize(
    ("config", "weights"),
    [
        ({}, (0.2689, 0.7311)),
        ({"weighting": "exp"}, (1 / 2, math.e / 2)),
        ({"weighting": "exp", "advantage_temperature": 0.1}, (1 / 2, 20 / 2)),
        ({"weighting": "exp", "normalize_advantages": True}, (1 / 2, math.exp(2**0.5) / 2)),
    ],
)
def test_awac(config, weights):
    parts = {"q": lines((5, 1), (7, 0)), "policy": drawing(ClippedGaussian, 0.5, -0.5)}
    metrics = replay_agent(offline.AWAC, {**PAPERS, "weighting": "softmax", **config}, **parts).update(
        rows([0.0, 0], [0.0, 1])
    )
    close(metrics["policy_loss"], weights[0] * LOG_ROOT_TWO_PI + weights[1] * (LOG_ROOT_TWO_PI + 0.5))  # A = [0, 1]
    y = 1 + 0.5 * 5.5
    close(metrics["q_loss"], ((y - 5) ** 2 + (y - 6) ** 2) / 2 + (y - 7) ** 2)


@pytest.mark.parametrize(
    ("config", "weight"),
    [
        ({"weighting": "binary"}, 1),
        ({}, 1.6487),
        ({"weighting": "binary", "baseline": "max"}, 0),
        ({"baseline": "max"}, 0.3679),
        ({"advantage_temperature": 0.01}, 20),
    ],
)
def test_crr(config, weight):
    # The draws are clipped to ±1, and so score [0, 3]. The data's action scores 2.
    parts = {"q": lines((1.5, 1.5)), "policy": drawing(ClippedGaussian, -4.0, 4.0)}
    metrics = replay_agent(offline.CRR, PAPERS | config, **parts).update(batch([1 / 3]))
    close(metrics["policy_loss"], weight * (LOG_ROOT_TWO_PI + 1 / 18))
    close(metrics["q_loss"], (1 + 0.5 * 0 - 2) ** 2)


def test_crr_resamples_by_softmax():
    parts = {"q": lines((0, math.log(3) / 2)), "policy": drawing(ClippedGaussian, -4.0, 4.0)}
    agent = replay_agent(offline.CRR, {"n_candidates": 2}, **parts)
    close(frequencies(agent.decide(row(*[0] * 4_000))["actions"] > 0, 2), [0.25, 0.75], 0.03)
    close(agent.exploit(row(0)), [[0.75 - 0.25]])


def test_td3bc():
    space = Box(0, 100, (1,))
    model = Critics([Torso(nn.Identity(), nn.Identity())], [MeanHead(lambda k: linear([[1, 1]]))])
    policy = DeterministicPolicy(actor := constant(0), torch.optim.SGD(actor.parameters(), 1), space)
    agent = replay_agent(offline.TD3BC, q=part(QContinuous, model, space=space), policy=policy)
    logged = 50 + 50 * 0.1**0.5
    close(agent.update_policy(rows([4.0, 6], [logged, logged]))["policy_loss"], -2.4)
    close(actor.bias, [2.5 / 5 + 2 * 0.1**0.5])  # with a gradient through mean |Q|, the first term would vanish


def test_iql():
    parts = {"q": lines((1, 2), (9, 0)), "v": part(VNetwork, constant(2)), "policy": drawing(ClippedGaussian)}
    config = {"expectile": 0.9, "advantage_temperature": 0.5, "max_weight": 5, "normalize_advantages": False}
    metrics = replay_agent(offline.IQL, config, **parts).update(rows([0.0, 0], [-1.0, 1]))  # A = [−3, 1]
    close(metrics["v_loss"], (0.1 * 9 + 0.9 * 1) / 2)
    close(metrics["q_loss"], (3**2 + 1**2) / 2 + 7**2)  # y = 2
    close(metrics["policy_loss"], (math.exp(-6) + 5) / 2 * (LOG_ROOT_TWO_PI + 0.5))


@pytest.mark.parametrize(("residual", "action"), [(None, 0.98), (-20, 0.93), (20, 1)])
def test_plas(residual, action):
    # The latent is at its bound of 2, which decodes to 0.98.
    parts = {"vae": vae(math.atanh(0.98) / 2), "policy": part(DeterministicPolicy, constant(20), Box(-2, 2, (1,)))}
    parts |= {"q": lines((1, 1), (3, 1)), "perturbation": residual and perturbation(residual), "pretraining": 2}
    agent = replay_agent(offline.PLAS, {"target_reduction": "mix"}, **parts)
    close(agent.exploit(row(0)), [[action]])
    metrics, y = agent.update(batch([0.0])), 1 + 0.5 * (1.5 + action)
    close(metrics["q_loss"], (y - 1) ** 2 + (y - 3) ** 2)
    close(metrics["policy_loss"], -1 - action)


@pytest.mark.parametrize("is_logged", [0.0, 1.0])
def test_rebrac(is_logged):
    space = Box(0, 4, (1,))
    heads = [MeanHead(lambda k, x=x: x) for x in (linear([[0, 1]], [9]), linear([[0, 2]], [4]))]
    q = part(QContinuous, Critics([Torso(nn.Identity(), nn.Identity()) for _ in heads], heads), space=space)
    # In half-widths, the policy gives 0. There the critics give 9 and 4.
    policy = DeterministicPolicy(actor := constant(0), torch.optim.SGD(actor.parameters(), 1), space)
    config = {"actor_penalty": 0.3, "critic_penalty": 8, "smoothing": 0}
    agent, transition = replay_agent(offline.ReBRAC, config, q=q, policy=policy), rows([0.0], [4.0])
    close(agent.update_policy(transition)["policy_loss"], 0.3 * 1**2 - 4 / 4)
    close(actor.bias, [2 * 0.3 + 2 / 4])  # by the lesser critic's slope, and with no gradient through mean |Q|

    actor.bias.data.zero_()
    logged = {"logged_action": torch.tensor([[1.0]]), "is_logged": torch.tensor([is_logged])}
    metrics = agent.update(transition.replace(next_states={**transition.fields["states"], **logged}))
    y = 1 + 0.5 * (4 - is_logged * 8 * 0.5**2)
    close(metrics["q_loss"], (y - 10) ** 2 + (y - 6) ** 2)
