import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from all import nn
from all.memory import Batch
from all.memory.augmenter import Augmenter
from all.nn.augment import AUGMENTATIONS
from all.nn.encoders import ImageLayout
from all.nn.layers import ActionRange
from tests.helpers import close, linear


def test_dueling():
    x = torch.ones(1, 1)
    close(nn.Dueling(linear([[10]]), linear([[1], [3]]))(x), [[9, 11]])
    close(nn.CategoricalDueling(linear([[10], [20]]), linear([[1], [0], [3], [4]]))(x), [[9, 18, 11, 22]])


@pytest.mark.parametrize(
    ("layer", "deviation"),
    # Independent noise: four inputs and a bias. Factorized noise: E[f(z)²] = E|z| = 0.798 for each factor.
    [(nn.NoisyLinear, 0.5 * 5**0.5), (nn.NoisyFactorizedLinear, 0.25 * (0.798 * (4 * 0.798 + 1)) ** 0.5)],
)
def test_noisy_layers(layer, deviation):
    layer, x = layer(4, 3, sigma_init=0.5), torch.ones(1, 4)
    draws = torch.cat([layer(x) for _ in range(2000)])
    close(draws.std(0), [deviation] * 3, 0.07)
    close(draws.mean(0), layer.eval()(x)[0].detach(), 0.1)
    assert torch.equal(layer(x), layer(x))


def test_given_scalers():
    close(nn.Scale(1 / 255)(torch.tensor(51, dtype=torch.uint8)), 0.2)
    close(nn.Scaler.min_max(2, 6)(torch.tensor(3)), 0.25)
    close(nn.Scaler.standard(100, 10)(torch.tensor(110)), 10 / 10.001, 1e-6)
    actions = ActionRange(Box(2, 6, (1,)))
    close(actions.inverse(torch.tensor([3.0])), [-0.5])
    close(actions(torch.tensor([-0.5])), [3])


@pytest.mark.parametrize("kind", ["standard", "min-max"])
@pytest.mark.parametrize("values_at_once", [14, 1_000])
def test_fitted_scalers_match_numpy_and_survive_constant_features(kind, values_at_once, monkeypatch):
    monkeypatch.setattr("all.nn.scaler.VALUES_AT_ONCE", values_at_once)
    data = torch.cat([1000 + 3 * torch.randn(200, 1), torch.full((200, 1), 7.0)], 1)
    scaler = nn.Scaler((2,), kind)
    for part in data.split([1, 1, 98, 100]):
        scaler.observe(part)
    x = data[:, 0].double().numpy()
    expected = (x - x.mean()) / (x.std() + 0.001) if kind == "standard" else (x - x.min()) / np.ptp(x)
    close(scaler(data), np.stack([expected, np.zeros(200)], 1))


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentations_keep_the_shape_and_draw_for_each_sample(name):
    layer, x = AUGMENTATIONS[name](), (255 * torch.rand(1, 3, 12, 12)).expand(32, -1, -1, -1)
    augmented = layer(x)
    assert augmented.shape == x.shape
    assert len(augmented.unique(dim=0)) > 1
    assert layer.eval()(x) is x


def test_random_shift_crops_the_padded_image_anywhere():
    image = torch.arange(100.0).view(1, 1, 10, 10)
    padded = torch.nn.functional.pad(image, (4,) * 4, mode="replicate")[0, 0]
    crops = {tuple(padded[i : i + 10, j : j + 10].flatten().tolist()) for i in range(9) for j in range(9)}
    assert {tuple(x.flatten().tolist()) for x in nn.RandomShift()(image.expand(1500, -1, -1, -1))} == crops


@pytest.mark.parametrize(
    ("name", "per_element"), [("intensity", False), ("amplitude", False), ("element-amplitude", True)]
)
def test_multipliers_span_their_range(name, per_element):
    factors = AUGMENTATIONS[name]()(torch.ones(2000, 1, 1, 2))
    close([factors.min(), factors.max()], [0.8, 1.2], 0.005)
    assert (factors[..., 0] != factors[..., 1]).any() == per_element


def test_targets_average_over_augmented_draws():
    states = {"observation": torch.ones(2, 1)}
    fields = {
        "states": states,
        "next_states": states,
        "rewards": torch.ones(2),
        "discount": torch.ones(2) / 2,
        "weights": torch.ones(2),
    }
    batch = Augmenter(["amplitude"], Box(0, 2, (1,)), draws=2)(Batch(fields))
    assert len(batch.states.observation.unique()) == 4
    next_values = torch.tensor([[0.0], [10], [4], [30]])
    close(batch.backup(nn.Returns(next_values, torch.ones(4, 1))).mean, [2, 11, 2, 11])


def test_stacked_channels_last_frames_become_channels():
    layout = ImageLayout.of(Box(0, 255, (2 * 5, 6, 3), np.uint8), frames=2)
    frames = torch.randn(2, 4, 5, 6, 3)
    stacked = torch.cat(list(frames), 1)
    images = layout.to_images(stacked)
    assert torch.equal(images, torch.cat([frame.permute(0, 3, 1, 2) for frame in frames], 1))
    assert torch.equal(layout.from_images(images, stacked.shape), stacked)
