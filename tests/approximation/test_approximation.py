import pytest
import torch

from all import nn
from all.approximation import (
    Approximation,
    FeatureNetwork,
    FixedTarget,
    PolyakTarget,
    QContinuous,
    QDist,
    QNetwork,
    VNetwork,
    optimize,
)
from all.core import State
from all.optim import SGD, LinearScheduler
from tests.helpers import close, linear, row

X = torch.ones(1, 1)


def trained(kind, model, lr=1.0, **options):
    return kind(model, SGD(model.parameters(), lr), **options)


def test_a_fixed_target_is_overwritten_on_every_kth_update():
    target = FixedTarget(2)
    f = trained(Approximation, linear([[0]]), target=target)
    assert not f.target(X).requires_grad
    seen = [f.reinforce(-f(X).sum()).target(X).item() for _ in range(3)]
    assert seen == [0, 4, 4]
    target.reset()
    assert target.updates == 1
    f.reinforce(-f(X).sum()).reinforce(-f(X).sum())
    target.sync()
    assert (f.target(X).item(), target.updates) == (10, 0)
    target.updates = 1
    assert f.reinforce(-f(X).sum()).target(X).item() == 12


def test_a_polyak_target_follows_weights_and_copies_buffers():
    model, target = nn.Sequential(linear([[0]]), nn.BatchNorm1d(1)), PolyakTarget(0.01)
    target.init(model)
    model[0].weight.data += 1
    model[1].running_mean += 5
    for expected in (0.01, 0.0199):
        target.update()
        close(target.model[0].weight, [[expected]], 1e-6)
    assert target.model[1].running_mean == 5


def test_dropout_and_batch_norm_are_off_in_targets_and_greedy_calls():
    model = nn.Sequential(nn.Linear(1, 32), nn.BatchNorm1d(32), nn.Dropout(0.5), nn.Linear(32, 2))
    q, states = trained(QNetwork, model, 0.01, target=FixedTarget(1)), row(1, 2, 3)
    q.reinforce(q(states).sum())
    assert torch.equal(q.eval(states), q.eval(states))
    assert torch.equal(q.target(states), q.eval(states))
    assert all(layer.training for layer in model)
    assert not torch.equal(q.no_grad(states), q.no_grad(states))


@pytest.mark.parametrize("change", ["append", "insert", "__setitem__"])
def test_dropout_that_is_put_in_later_is_off_in_greedy_calls_too(change):
    inner = nn.Sequential(nn.Identity())
    q, states = trained(QNetwork, nn.Sequential(nn.Linear(1, 32), inner, nn.Linear(32, 2)), 0.01), row(1, 2, 3)
    before = q.eval(states)
    getattr(inner, change)(*([] if change == "append" else [0]), nn.Dropout(0.5))
    assert torch.equal(q.eval(states), before)
    assert not torch.equal(q.no_grad(states), before)


def test_online_and_target_networks_share_a_scaler():
    scaler = nn.Scaler((1,))
    v = trained(VNetwork, nn.Sequential(scaler, linear([[1]])), target=FixedTarget(100))
    scaler.observe(torch.tensor([[90.0], [110]]))
    close(v.target(row(110)), [1])


def test_value_networks_give_zero_where_the_mask_is_zero():
    states = row(1, 2, 3, done=[False, True, True], mask=[1, 0, 1])
    q = QNetwork(linear([[1], [10]]))
    assert q(states).tolist() == [[1, 10], [0, 0], [3, 30]]
    assert q(states, torch.tensor([1, 1, 0])).tolist() == [10, 0, 3]
    assert VNetwork(linear([[2]]))(states).tolist() == [2, 0, 6]
    assert QContinuous(linear([[1, 100]]))(states, torch.ones(3, 1)).tolist() == [101, 0, 103]


def test_value_networks_take_a_lone_state_or_a_grid():
    q, grid = QNetwork(linear([[1], [10]])), State.array([row(1, 2), row(3, 4)])
    assert (q(grid[0, 1]).tolist(), q(grid[0, 1], 1).item()) == ([2, 20], 20)
    assert q(grid, torch.tensor([[0, 1], [1, 0]])).tolist() == [[1, 20], [30, 4]]
    assert QContinuous(linear([[1, 100]]))(grid[1, 0], torch.ones(1)).tolist() == 103


def test_q_dist():
    q = QDist(nn.Linear0(1, 6), None, n_actions=2, n_atoms=3, v_min=-1, v_max=1)
    close(q(row(1, 1, done=[False, True]), torch.tensor([0, 1])), [[1 / 3] * 3, [0, 1, 0]])
    close(q.project(torch.tensor([[0.0, 1, 0]]), q.atoms.unsqueeze(0) + 0.25), [[0, 0.75, 0.25]])


@pytest.mark.parametrize(
    ("options", "step"), [({}, 1), ({"loss_scaling": 0.5}, 0.5), ({"clip_grad": 0.1}, 0.1 / 2**0.5)]
)
def test_scaling_and_clipping(options, step):
    f = trained(Approximation, linear([[0]]), **options)
    f.reinforce(f(X).sum())
    close(f.model.weight, [[-step]], 1e-5)
    assert f.model.weight.grad is None


def test_optimize_reaches_shared_features_and_nothing_unlisted():
    features, v, other = (trained(kind, linear([[2]])) for kind in (FeatureNetwork, VNetwork, VNetwork))
    shared = features(row(1))
    optimize((v(shared) + other(shared)).sum(), features, v)
    assert [part.model.model.weight.item() for part in (features, v, other)] == [-2, 0, 2]


def test_both_kinds_of_schedule_set_the_rate():
    rate = LinearScheduler(1, 0, 0, 10)
    f = trained(Approximation, linear([[0]]), scheduler=rate)
    rate.seek(5)
    assert f.reinforce(f(X).sum()).model.weight == -0.5

    model = linear([[0]])
    optimizer = torch.optim.SGD(model.parameters(), 1)
    g = Approximation(model, optimizer, scheduler=torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5))
    assert g.reinforce(g(X).sum()).reinforce(g(X).sum()).model.weight == -1.5
