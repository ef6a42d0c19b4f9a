import numpy as np
import pytest
import scipy.stats

import minijax
from minijax.scipy import stats

OUTSIDE = np.float32([-3, -1e-3, 1.5, 9])


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("uniform", ()),
        ("expon", ()),
        ("beta", (2, 3)),
        ("gamma", (2.5,)),
        ("chi2", (3,)),
        ("pareto", (2,)),
        ("truncnorm", (0, 2)),
    ],
)
def test_values_outside_the_support(name, shapes):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    for method in ours.__all__:
        actual, expected = (getattr(each, method)(OUTSIDE, *shapes) for each in (ours, theirs))
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7, err_msg=method)


def test_counts_outside_the_support():
    k = np.float32([-1, 0, 2, 9])
    for name, shapes in {
        "binom": (5, 0.3),
        "betabinom": (5, 2, 3),
        "geom": (0.3,),
        "poisson": (0,),
    }.items():
        actual, expected = (getattr(m, name).logpmf(k, *shapes) for m in (stats, scipy.stats))
        np.testing.assert_allclose(actual, expected, rtol=1e-5, err_msg=name)


def test_far_tails_keep_their_digits():
    for name, method, args in [
        ("norm", "logcdf", (-40.0,)),
        ("norm", "isf", (1e-30,)),
        ("cauchy", "sf", (1e20,)),
        ("cauchy", "ppf", (1e-20,)),
        ("gumbel_r", "logsf", (50.0,)),
        ("truncnorm", "logpdf", (30.5, 30.0, np.inf)),
    ]:
        actual, expected = (getattr(getattr(m, name), method)(*args) for m in (stats, scipy.stats))
        np.testing.assert_allclose(actual, expected, rtol=1e-5, err_msg=f"{name}.{method}")


def test_an_infinite_bound_leaves_the_gradient_finite():
    slope = minijax.grad(lambda loc: stats.truncnorm.logpdf(1.0, -loc, np.inf, loc))(0.5)
    norm = scipy.stats.norm
    np.testing.assert_allclose(slope, 0.5 - norm.pdf(0.5) / norm.cdf(0.5), atol=1e-6)


def test_multivariate_normal_broadcasts_points_against_covariances():
    rng = np.random.default_rng(0)
    x, mean = rng.standard_normal((4, 1, 2)), rng.standard_normal((3, 2))
    cov = np.array([[[1 + k, 0.5], [0.5, 1]] for k in range(3)])
    expected = [scipy.stats.multivariate_normal.logpdf(x[:, 0], *each) for each in zip(mean, cov)]
    np.testing.assert_allclose(stats.multivariate_normal.logpdf(x, mean, cov).T, expected, 1e-5)


def test_kernel_density_integrals_and_samples():
    data = np.random.default_rng(0).standard_normal(20)
    ours, theirs = (
        [
            (kde := m.gaussian_kde(data)).integrate_box_1d(-1, 0.5),
            kde.integrate_gaussian(np.ones(1), np.eye(1)),
            kde.integrate_kde(m.gaussian_kde(data[:7] + 1, 0.5)),
        ]
        for m in (stats, scipy.stats)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    kde = stats.gaussian_kde(data)
    samples = minijax.jit(lambda kde: kde.resample(minijax.random.key(0), (4000,)))(kde)
    assert samples.shape == (1, 4000)
    np.testing.assert_allclose(np.mean((samples > -1) & (samples < 0.5)), theirs[0], atol=0.03)
