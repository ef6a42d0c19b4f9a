import numpy as np
import scipy.stats

from minijax.scipy import stats
from tests.operations.table import Row, integers, normal, uniform

COVARIANCE = np.float32([[2, 0.5], [0.5, 1]])
SCALE = uniform(0.8, 2)
LOC = uniform(-0.2, 0.2)


def both(name, function, *inputs, **options):
    def calling(module):
        return lambda *args: function(module, *args)

    return Row(name, calling(stats), calling(scipy.stats), inputs, **options)


def family(name, *inputs, fixed=(), skip=()):
    """Every function of a distribution, at points between 0 and 1 if it has a quantile function."""
    methods = [method for method in getattr(stats, name).__all__ if method not in skip]

    def function(module, x, *rest):
        return [getattr(getattr(module, name), method)(x, *fixed, *rest) for method in methods]

    return both(name, function, *inputs, dtype=np.float32)


def spread(offset):
    return offset[:, None] * offset[None, :] + COVARIANCE


POINTS = uniform(0.25, 0.55, 3)
COUNTS = integers(1, 7, 4)
CHANCE = uniform(0.2, 0.8)
LOCATED = ["norm", "uniform", "cauchy", "expon", "gumbel_l", "gumbel_r", "laplace", "logistic"]

ROWS = [
    *(family(name, POINTS, LOC, SCALE) for name in LOCATED),
    *(
        family(name, uniform(0.3, 6, 3), uniform(1, 4), LOC, SCALE)
        for name in ("gamma", "chi2", "t")
    ),
    family("beta", POINTS, LOC, SCALE, fixed=(2.0, 0.7)),
    family("pareto", POINTS, uniform(1, 3), uniform(-4, -3), SCALE),
    family("truncnorm", POINTS, uniform(-2, -1), uniform(1, 2), LOC, SCALE),
    family("gennorm", normal(3), uniform(1, 3)),
    family("vonmises", normal(3), uniform(1, 30)),
    family("wrapcauchy", uniform(0.1, 6, 3), CHANCE),
    family("bernoulli", integers(0, 2, 4), CHANCE, skip=["ppf"]),
    family("betabinom", COUNTS, SCALE, SCALE, fixed=(8,)),
    family("binom", COUNTS, CHANCE, fixed=(8,)),
    family("nbinom", COUNTS, uniform(1, 5), CHANCE),
    family("geom", COUNTS, CHANCE),
    family("poisson", COUNTS, uniform(1, 5), skip=["entropy"]),
    both("bernoulli.ppf", lambda m, q: m.bernoulli.ppf(q, 0.3), uniform(0.01, 1, 6)),
    both("poisson.entropy", lambda m, mu: m.poisson.entropy(mu), np.float32([0.3, 8, 150])),
    both(
        "dirichlet",
        lambda m, alpha: m.dirichlet.logpdf(np.array([[0.25, 0.5], [0.5, 0.125]]), alpha),
        uniform(0.5, 3, 3),
    ),
    both(
        "multinomial",
        lambda m, x: m.multinomial.pmf(x, 6, np.array([0.25, 0.25, 0.5])),
        np.int32([[1, 2, 3], [6, 0, 0], [1, 1, 1]]),
    ),
    both(
        "multivariate_normal",
        lambda m, x, mean, offset: m.multivariate_normal.logpdf(x, mean, spread(offset)),
        normal(3, 4, 2),
        normal(2),
        normal(2),
    ),
    both("sem", lambda m, x: (m.sem(x), m.sem(x, -1, 0), m.sem(x, None)), normal(4, 3)),
    both(
        "mode",
        lambda m, x: (*m.mode(x), *m.mode(x, None), *m.mode(x, -1, keepdims=True)),
        integers(0, 3, 5, 4),
    ),
    both(
        "rankdata",
        lambda m, x: [m.rankdata(x), *(m.rankdata(x, way, axis=0) for way in ("dense", "max"))],
        integers(0, 3, 5, 2),
    ),
    both(
        "gaussian_kde",
        lambda m, data, x: m.gaussian_kde(data, "silverman", np.arange(1.0, 7)).logpdf(x),
        normal(2, 6),
        normal(2, 3),
        tolerance=1e-4,
    ),
]
