import numpy as np
import pytest
import torch as th
from sb3_contrib.common.utils import quantile_huber_loss
from scipy import integrate

from sb3_fqf.distribution import Atoms
from sb3_fqf.losses import entropy, fraction_gradient, fraction_loss, mean_loss, project, quantile_loss, tail_weights


@pytest.mark.parametrize(
    ("kappa", "first", "second"),
    [
        # Sample 1: θ = (0, 1, 4) at τ = (.1, .5, .8); y = (.5, 3) with p = (.75, .25).
        #   δ = (.5, 3), (−.5, 2), (−3.5, −1); |τ − 1{δ<0}| = (.1, .1), (.5, .5), (.2, .2).
        # Sample 2: θ = (2, 2, 2) at τ = (.2, .3, .9); y = (0, 2) with p = (.5, .5): δ = (−2, 0), Σ(1 − τ) = 1.6.
        (0, 0.1 * 1.125 + 0.5 * 0.875 + 0.2 * 2.875, 1.6 * 0.5 * 2),
        (1, 0.1 * 0.71875 + 0.5 * 0.46875 + 0.2 * 2.375, 1.6 * 0.5 * 1.5),
        (2, 0.1 * 0.546875 + 0.5 * 0.296875 + 0.2 * 1.9375, 1.6 * 0.5 * 1),
    ],
)
def test_quantile_loss_by_hand(kappa, first, second):
    target = Atoms(th.tensor([[0.5, 3], [0, 2]]), th.tensor([[0.75, 0.25], [0.5, 0.5]]))
    loss = quantile_loss(
        th.tensor([[0.0, 1, 4], [2, 2, 2]]), th.tensor([[0.1, 0.5, 0.8], [0.2, 0.3, 0.9]]), target, kappa
    )
    assert loss.sum(1).tolist() == pytest.approx([first, second])


def test_mean_and_action_choice_by_hand():
    values = th.arange(24.0).view(2, 3, 4)  # 2 states, 3 actions, 4 atoms
    probs = th.tensor([[0.7, 0.1, 0.1, 0.1], [0, 0, 0.5, 0.5]]).unsqueeze(1).expand(2, 3, 4)
    atoms = Atoms(values, probs)
    th.testing.assert_close(atoms.mean(), th.tensor([[0.6, 4.6, 8.6], [14.5, 18.5, 22.5]]))
    chosen = atoms.of(th.tensor([2, 0]))
    assert chosen.values.tolist() == [[8, 9, 10, 11], [12, 13, 14, 15]]
    assert th.equal(chosen.probs, probs[:, 0])


@pytest.mark.parametrize("seed", range(5))
def test_uniform_fractions_give_the_loss_of_qrdqn(seed):
    th.manual_seed(seed)
    quantiles, values = 2 * th.randn(5, 7), 2 * th.randn(5, 3)
    taus = ((th.arange(7) + 0.5) / 7).expand(5, 7)
    ours = quantile_loss(quantiles, taus, Atoms(values, th.full((5, 3), 1 / 3)), kappa=1).sum(1).mean()
    th.testing.assert_close(ours, quantile_huber_loss(quantiles, values))


@pytest.mark.parametrize("tau", [0.05, 0.3, 0.62, 0.97])
@pytest.mark.parametrize("seed", range(3))
def test_the_minimiser_is_the_weighted_quantile(tau, seed):
    th.manual_seed(seed)
    values, probs = th.randn(9), th.randn(9).softmax(0)
    losses = quantile_loss(values[:, None], th.full((9, 1), tau), Atoms(values.expand(9, 9), probs.expand(9, 9)), 0)
    assert values[losses.argmin()] == np.quantile(values.numpy(), tau, weights=probs.numpy(), method="inverted_cdf")


def test_gradients_reach_only_what_they_should():
    quantiles, taus, values, probs = (th.rand(2, 3, requires_grad=True) for _ in range(4))
    quantile_loss(quantiles, taus, Atoms(values, probs), 1).sum().backward()
    assert [x.grad is not None for x in (quantiles, taus, values, probs)] == [True, False, False, False]

    boundaries, at_midpoints, at_boundaries = (th.rand(2, n, requires_grad=True) for n in (3, 4, 3))
    fraction_loss(boundaries, at_midpoints, at_boundaries).sum().backward()
    assert th.equal(boundaries.grad, fraction_gradient(at_midpoints, at_boundaries))
    assert at_midpoints.grad is None and at_boundaries.grad is None


def test_fraction_gradient_by_hand_sorts_crossed_values():
    # Both rows sort to 0, 1, 3, 4, 9: (2·1 − 0 − 3, 2·4 − 3 − 9).
    gradient = fraction_gradient(th.tensor([[0.0, 3, 9], [4, 0, 3]]), th.tensor([[1.0, 4], [9, 1]]))
    assert gradient.tolist() == [[-1, -4], [-1, -4]]


@pytest.mark.parametrize("inverse_cdf", [lambda u: 10 * u**6, lambda u: -np.log(1.01 - u), lambda u: (u - 0.4) ** 3])
@pytest.mark.parametrize("seed", range(3))
def test_proposition_1_is_the_derivative_of_w1(inverse_cdf, seed):
    def w1(taus):
        def interval(low, high):
            middle = (low + high) / 2
            return integrate.quad(lambda u: abs(inverse_cdf(u) - inverse_cdf(middle)), low, high, points=[middle])[0]

        return sum(map(interval, taus[:-1], taus[1:]))

    taus = np.append(0, np.random.default_rng(seed).dirichlet(np.full(5, 3)).cumsum())
    numerical = [(w1(taus + step) - w1(taus - step)) / 2e-5 for step in 1e-5 * np.eye(6)[1:-1]]
    at_midpoints, at_boundaries = (th.tensor(inverse_cdf(x))[None] for x in ((taus[1:] + taus[:-1]) / 2, taus[1:-1]))
    assert fraction_gradient(at_midpoints, at_boundaries)[0].tolist() == pytest.approx(numerical, abs=1e-6)


@pytest.mark.parametrize("reward_scale", [1e-3, 1, 1e3])
def test_mean_loss_has_the_same_gradient_at_every_scale(reward_scale):
    quantiles = th.rand(2, 3, requires_grad=True)
    loss = mean_loss(quantiles, reward_scale * th.tensor([1.0, -3]), th.tensor(2.0 * reward_scale))
    loss.sum().backward()
    assert (loss.sum(1) / reward_scale).tolist() == pytest.approx([3 * 1 / 4, 3 * 9 / 4])
    th.testing.assert_close(quantiles.grad, th.tensor([[-0.5] * 3, [1.5] * 3]))


def test_mean_loss_without_any_error_is_zero():
    assert mean_loss(th.ones(2, 3), th.zeros(2), th.zeros(())).sum() == 0


def test_entropy_by_hand():
    assert entropy(th.tensor([[0.5, 0.25, 0.25], [1, 0, 0]])).tolist() == pytest.approx([1.5 * np.log(2), 0])


def test_tail_weights_by_hand():
    assert tail_weights(th.tensor([0, 0.5, 0.9])).tolist() == pytest.approx([51, 1, 1.02 / 0.38])


@pytest.mark.parametrize("seed", range(3))
def test_kappa_0_is_the_limit_of_the_huber_loss(seed):
    th.manual_seed(seed)
    quantiles, taus = th.randn(5, 7, requires_grad=True), th.rand(5, 7)
    target = Atoms(th.randn(5, 3), th.randn(5, 3).softmax(1))
    exact, near = (quantile_loss(quantiles, taus, target, kappa) for kappa in (0, 1e-7))
    th.testing.assert_close(exact, near)
    th.testing.assert_close(*(th.autograd.grad(loss.sum(), quantiles) for loss in (exact, near)))


def test_projection_by_hand():
    # −7 is clipped to the first point, 2 is on a point, and 2.5 is a quarter of the way from 2 to 4.
    projected = project(Atoms(th.tensor([[-7, 2, 2.5]]), th.tensor([[0.1, 0.5, 0.4]])), th.tensor([-2.0, 0, 2, 4]))
    assert projected[0].tolist() == pytest.approx([0.1, 0, 0.8, 0.1])


@pytest.mark.parametrize("seed", range(5))
def test_projection_keeps_mass_and_the_mean_of_the_clipped_atoms(seed):
    th.manual_seed(seed)
    support, target = th.linspace(-3, 5, 11), Atoms(3 * th.randn(6, 7), th.randn(6, 7).softmax(1))
    projected = project(target, support)
    assert projected.min() >= 0
    th.testing.assert_close(projected.sum(1), th.ones(6))
    th.testing.assert_close(projected @ support, Atoms(target.values.clamp(-3, 5), target.probs).mean())
