import numpy as np
import pytest
import scipy.special as sp
import torch
from scipy.stats import norm

import gkviz as gk
from tests.ops.harness import Case, normal, table, uniform
from tests.ops.numpy_checks import refusals
from tests.ops.scientific import assert_as_written, line, lines
from tests.ops.slopes import SPECIAL, mp

X, POSITIVE, OTHER = normal(2, 3), uniform(2, 3), uniform(3, seed=1)
CHANCES = uniform(2, 3, low=0.05, high=0.95)
EDGES = np.array([0.0, 1, -1, 0.5, -2, np.inf, np.nan])
METHODS = ("pdf", "logpdf", "cdf", "logcdf", "sf", "ppf")


def ufuncs(names, *inputs):
    return [line(name, getattr(sp, name), *inputs) for name in names.split()]


def of_normal(name):
    return line(f"scipy.stats.norm.{name}", lambda *x: getattr(norm, name)(*x), CHANCES, X, OTHER)


def gamma_series(a, x):
    """PyTorch's own `gammainc` has no gradient with respect to `a`."""
    return sum(torch.exp((a + k) * x.log() - x - torch.lgamma(a + k + 1)) for k in range(30))


CASES = [
    Case("log_ndtr", sp.log_ndtr, torch.special.log_ndtr, [X], non_finite=False, gradient=1),
    Case("gammainc", sp.gammainc, gamma_series, [POSITIVE, OTHER], non_finite=False, gradient=1),
    *ufuncs("erfcx gamma log_expit i0 i1 i0e i1e j0 j1", X),
    *ufuncs("loggamma entr y0 y1 k0 k1 k0e k1e", POSITIVE),
    *ufuncs("erfinv erfcinv ndtri", CHANCES),
    *ufuncs("beta betaln gammaincc xlog1py rel_entr", POSITIVE, OTHER),
    *(
        line(n, lambda x, n=n: getattr(sp, n)(2.5, x), OTHER)
        for n in ["jv", "yv", "iv", "kv", "ive", "kve"]
    ),
    line("scipy.special.kl_div", sp.kl_div, POSITIVE, OTHER),
    line("scipy.special.logsumexp", lambda x: sp.logsumexp(x, 1, keepdims=True), X),
    line("scipy.special.softmax", lambda x: [sp.softmax(x), sp.softmax(x, 0)], X),
    line("scipy.special.log_softmax", lambda x: [sp.log_softmax(x), sp.log_softmax(x, 1)], X),
    line("scipy.special.multigammaln", lambda x: sp.multigammaln(x + 1, 3), POSITIVE),
    line("scipy.special.factorial", lambda n: sp.factorial(n), np.arange(-1, 40, 8)),
    line("scipy.special.polygamma", lambda x: sp.polygamma(1, x), POSITIVE),
    *map(of_normal, METHODS),
]
PROGRAMS = {
    "weights": (lambda x, b: sp.logsumexp(x, b=b), X, POSITIVE),
    "weights of any sign": (lambda x, b: sp.logsumexp(x, 0, b, return_sign=True), X, normal(3)),
    "np.i0": (np.i0, X),
    "Bessel at 0": (lambda x: (sp.j0(x), sp.j1(x), sp.i0(x), sp.i1(x)), np.zeros(1)),
    "log_ndtr in both tails": (sp.log_ndtr, np.array([-50.0, 0, 50])),
}

test_op = table(CASES)
test_values_and_two_derivatives = lines(CASES, PROGRAMS)


def ndtri(p):
    return mp.sqrt(2) * mp.erfinv(2 * p - 1)


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


GAMMA_POINTS = [(0.01, 1e-5), (0.01, 3), (0.7, 1.6), (1, 2), (5, 0.01), (5, 40), (300, 310)]
# Each function in mpmath, and where its slopes are compared.
TRUTHS = {
    "beta": (mp.beta, [(0.01, 3), (20, 0.5), (30, 40)]),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), [(0.01, 3), (500, 0.5), (300, 400)]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [-5, 0, 2, 50]),
    "erfinv": (mp.erfinv, [-0.999999, 0, 0.3]),
    "gamma": (mp.gamma, [-3.5, 1e-3, 1, 100]),
    "gammainc": (lower_gamma, GAMMA_POINTS),
    "gammaincc": (lambda a, x: 1 - lower_gamma(a, x), GAMMA_POINTS[1:3]),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-2, 0.1, 500]),
    "j1": (lambda x: mp.besselj(1, x), [0, -2, 100]),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [-1000, -5, 0, 8]),
    "ndtri": (ndtri, [1e-20, 0.5, 0.99]),
}


@pytest.mark.parametrize("name", sorted(SPECIAL - {"bessel"} | {"i0e", "j1"}))
def test_slopes_against_mpmath(name):
    truth, points = TRUTHS[name]
    points = np.array(points, float).reshape(len(points), -1)
    orders = np.eye(points.shape[1], dtype=int).tolist()
    want = [[float(mp.diff(truth, tuple(p), order)) for p in points] for order in orders]
    got = gk.grad(gk.trace(lambda *x: getattr(sp, name)(*x).sum(), *points.T))(*points.T)[1]
    np.testing.assert_allclose(list(got.values()), want, rtol=1e-10)


def test_edges_are_scipys():
    def fn(x, y):
        finite = np.where(np.isinf(x), 3, x)  # what SciPy makes of inf / inf depends on its version
        return sp.entr(x), sp.xlog1py(x, y), sp.rel_entr(finite, y), sp.kl_div(finite, finite.T)

    assert_as_written(fn, *np.meshgrid(EDGES, EDGES), order=0)
    masked = np.array([1e4, 1, 2]), np.array([0.0, 1, 2])
    assert_as_written(lambda x, b: sp.logsumexp(x, b=b), *masked, order=0)


def test_integers_are_computed_in_float64():
    assert_as_written(lambda n: (sp.gamma(n), sp.logsumexp(n), norm.cdf(n)), np.arange(1, 60))


def test_the_distribution_is_left_as_it_was():
    before = dict(vars(norm))
    gk.trace(lambda x: norm.cdf(x), X)
    assert vars(norm) == before


test_bad_input = refusals(
    X,
    [
        (lambda x: sp.jv(x, x), "must be a constant"),
        (lambda x: norm(0, 1).pdf(x), "test_special_functions.py, line"),
        (lambda x: sp.gamma(x * 1j), "not complex"),
        (lambda x: sp.betainc(1, 2, x), "betainc is not supported"),
    ],
)
