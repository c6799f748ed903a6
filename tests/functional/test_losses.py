import torch
from torch.nn.functional import smooth_l1_loss

from all.functional import clipped_surrogate, huber, project, quantile_huber
from tests.helpers import close


def test_huber_and_its_gradient_match_torch():
    x, y = (3 * torch.randn(50)).requires_grad_(), torch.randn(50)
    ours, theirs = huber(x, y), smooth_l1_loss(x, y, reduction="none")
    close(ours, theirs.detach(), 1e-6)
    close(torch.autograd.grad(ours.sum(), x)[0], torch.autograd.grad(theirs.sum(), x)[0], 1e-6)


def test_the_surrogate_clips_only_gains():
    losses = clipped_surrogate(torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([1.0, -1, 1, -1]), 0.2)
    close(losses, [-1.2, 1.5, -0.5, 0.8])


def test_quantile_loss():
    close(quantile_huber(torch.tensor([0.0, 1]), torch.tensor([0.25, 0.75]), torch.tensor([0.5, 3])), 0.90625, 1e-6)


def test_projection_splits_mass_and_keeps_it_at_the_edges():
    projected = project(
        torch.tensor([0.4, 0.1, 0.2, 0.3]), torch.tensor([0.5, 2, -9, 9]), torch.tensor([-2.0, 0, 2, 4])
    )
    close(projected, [0.2, 0.3, 0.2, 0.3])
