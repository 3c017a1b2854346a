import numpy as np
import pytest
from scipy import stats

from sb3_fqf import ReturnDistribution

Z = ReturnDistribution([4, -2, 1], [0.25, 0.25, 0.5])


def random_distribution(rng, *shape):
    return ReturnDistribution(rng.normal(size=shape).round(1), rng.random(shape))  # rounding makes ties


def test_statistics_by_hand():
    assert (Z.values.tolist(), Z.probs.tolist()) == ([-2, 1, 4], [0.25, 0.5, 0.25])
    assert (Z.mean(), Z.std()) == (1, np.sqrt(4.5))
    assert Z.quantile([0, 0.25, 0.26, 0.75, 0.76, 1]).tolist() == [-2, -2, 1, 1, 4, 4]
    assert Z.cdf([-np.inf, -2, 0.9, 1, 4, np.inf]).tolist() == [0, 0.25, 0.25, 0.75, 1, 1]
    assert [Z.cvar(alpha) for alpha in (0.1, 0.5, 1)] == [-2, -0.5, 1]
    # |F⁻¹ − G⁻¹| is 2, 1, 1, 2 on the four quarters.
    assert [Z.wasserstein([0, 2], p) for p in (1, 2)] == pytest.approx([1.5, np.sqrt(2.5)])


def test_a_quantile_at_an_atoms_end_is_that_atom():
    assert ReturnDistribution(np.arange(10)).quantile(np.arange(1, 11) / 10).tolist() == list(range(10))


@pytest.mark.parametrize("seed", range(5))
def test_every_statistic_matches_numpy_and_scipy(seed):
    rng = np.random.default_rng(seed)
    z, other, samples = random_distribution(rng, 2, 3, 7), random_distribution(rng, 3, 5), rng.normal(size=99)
    taus, xs = rng.random(4), rng.normal(size=4).round(1)
    for i, j in np.ndindex(2, 3):
        values, probs = z.values[i, j], z.probs[i, j]
        fine = np.quantile(values, (np.arange(50_000) + 0.5) / 50_000, weights=probs, method="inverted_cdf")
        assert z.std()[i, j] == pytest.approx(np.sqrt(np.cov(values, aweights=probs, ddof=0)))
        assert np.array_equal(z.quantile(taus)[i, j], np.quantile(values, taus, weights=probs, method="inverted_cdf"))
        assert z.cdf(xs)[i, j] == pytest.approx([probs[values <= x].sum() for x in xs])
        assert z.cvar(0.2)[i, j] == pytest.approx(fine[:10_000].mean(), abs=1e-3)
        assert z.wasserstein(samples)[i, j] == pytest.approx(stats.wasserstein_distance(values, samples, probs))
        assert z.wasserstein(other)[i, j] == pytest.approx(
            stats.wasserstein_distance(values, other.values[j], probs, other.probs[j])
        )


@pytest.mark.parametrize("p", [1, 2, 3.5, 50])
def test_wasserstein_between_equally_many_samples_pairs_them_in_order(p):
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    expected = np.mean(np.abs(np.sort(first) - np.sort(second)) ** p) ** (1 / p)
    assert ReturnDistribution(first).wasserstein(second, p) == pytest.approx(expected)
    assert ReturnDistribution(first).wasserstein(np.repeat(first, 7), p) == 0


def test_indexing_never_touches_the_atoms():
    z = random_distribution(np.random.default_rng(0), 2, 3, 4)
    assert (z[0].shape, z[..., 1].shape, z[1, 2].shape, z[[0, 1], [2, 0]].shape) == ((3,), (2,), (), (2,))
    assert z[..., 1].mean() == pytest.approx(z.mean()[:, 1])
    assert z.quantile(0.5).shape == z.cdf(0).shape == (2, 3)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("values", lambda: ReturnDistribution([])),
        ("values", lambda: Z.wasserstein([np.nan])),
        ("probs", lambda: ReturnDistribution([1, 2], [-1, 2])),
        ("probs", lambda: ReturnDistribution([1, 2], [0, 0])),
        ("tau", lambda: Z.quantile(5)),
        ("x", lambda: Z.cdf(np.nan)),
        ("alpha", lambda: Z.cvar(0)),
        ("p", lambda: Z.wasserstein(Z, 0.5)),
    ],
)
def test_bad_arguments_are_named(name, call):
    with pytest.raises(ValueError, match=f"`{name}` must"):
        call()
