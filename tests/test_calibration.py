"""A quick part of tests/benchmarks/calibration.py."""

import numpy as np
import pytest

from docs.examples.cliff import train
from sb3_fqf import FQF
from sb3_fqf.risk import CVaR
from tests.chains import GRID, LENGTH, START, best_uniform_w1, best_w1, errors, train_on_chain


@pytest.mark.parametrize(("law", "scale", "updates"), [("uniform", 0.1, 6000), ("10 with probability 0.1", 1, 2500)])
def test_the_default_loss_learns_the_law(law, scale, updates):
    w1, mean_error = errors(*train_on_chain(FQF, law, scale, updates, seed=1))
    assert w1 < 0.1 and mean_error < 0.05


def test_a_certain_return_has_no_false_tails_after_many_bootstraps():
    model = train(CVaR(0.25), seed=1)
    # From the top left cell the safe route is certain: seven steps and the goal.
    z = model.predict_distribution(0)[1]
    assert z.quantile([0.01, 0.99]) == pytest.approx(3, abs=1)
    assert model.predict(6, deterministic=True)[0] == 0  # at the fork it goes up


def test_the_papers_loss_shrinks_a_narrow_law():
    model, truth = train_on_chain(FQF, "uniform", updates=1000, kappa=1, seed=1, policy_kwargs={"n_quantiles": 8})
    assert model.predict_distribution(START).std().max() < 0.5 * truth.std()


def test_learned_fractions_beat_the_best_uniform_ones():
    model, truth = train_on_chain(FQF, "10·u⁶", seed=1, policy_kwargs={"n_quantiles": 8})
    assert model.predict_distribution(START).wasserstein(truth).max() < 0.75 * best_uniform_w1(truth, 8)


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_fractions_move_and_do_not_collapse_at_100_times_their_rate(scale):
    model, _ = train_on_chain(FQF, "10·u⁶", scale, updates=300, fraction_lr_scale=20, seed=1)
    assert 1.5 / 32 < model.predict_distribution(np.eye(LENGTH)).probs.max() < 0.4


def test_the_reference_distances_on_a_law_where_they_are_known():
    # On U(0, 1), N equal intervals are best, and each costs 1/4N².
    assert best_w1(GRID, 8) == pytest.approx(1 / 32, rel=1e-3) == best_uniform_w1(GRID, 8)
