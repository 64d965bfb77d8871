import numpy as np
import pytest
import scipy.special
import torch

import gkviz as gk
from tests.ops.harness import Case, assert_matches, integers, normal, table, uniform


def pointwise(name, oracle, *inputs, **options):
    return Case(name, gk.op(name), oracle, list(inputs), scalar=True, **options)


X, Y, POSITIVE = normal(3, 4), normal(4, seed=1), uniform(3, 4)
INTS, OTHER_INTS = integers(3, 4, low=-5, high=6), integers(4, low=-3, high=4, seed=1)
TIED = np.round(X), np.round(Y)
UNIT, SHIFTS = uniform(3, 4, low=-0.9, high=0.9), np.array([0, 3, 64, -1])
Z, W = X + 1j * normal(3, 4, seed=2), Y + 1j * normal(4, seed=3)
SPOILED = np.array([1.5, np.nan, np.inf, -np.inf])

CASES = [
    pointwise("add", torch.add, X, Y),
    pointwise("add", torch.add, normal(3, 1), normal(1, 4), label="both-broadcast"),
    pointwise("add", torch.add, X, INTS, label="mixed"),
    pointwise("subtract", torch.sub, X, Y),
    pointwise("multiply", torch.mul, X, Y),
    pointwise("divide", torch.div, X, uniform(4)),
    pointwise("divide", torch.div, INTS, OTHER_INTS, label="ints"),
    pointwise("negative", torch.neg, X),
    pointwise("abs", torch.abs, TIED[0]),
    pointwise("sign", torch.sign, TIED[0]),
    pointwise("maximum", torch.maximum, *TIED),
    pointwise("minimum", torch.minimum, *TIED),
    pointwise("power", torch.pow, POSITIVE, Y),
    pointwise("power", torch.pow, INTS, OTHER_INTS, label="ints"),
    *(
        Case("power", lambda x, p=p: x**p, lambda x, p=p: x**p, [POSITIVE], label=str(p))
        for p in (0, 1, 2, 3, -1.5)
    ),
    Case("power", lambda x: 2**x, lambda x: 2**x, [X], label="number-base"),
    Case("astype", lambda x: gk.astype(x, "float32"), lambda x: x.float(), [X], tolerance=1e-6),
    pointwise("exp", torch.exp, X),
    pointwise("exp", torch.exp, INTS, label="ints", tolerance=1e-6),
    pointwise("log", torch.log, POSITIVE),
    pointwise("log1p", torch.log1p, POSITIVE),
    pointwise("sqrt", torch.sqrt, POSITIVE),
    pointwise("rsqrt", torch.rsqrt, POSITIVE),
    pointwise("sin", torch.sin, X),
    pointwise("cos", torch.cos, X),
    pointwise("tanh", torch.tanh, X),
    pointwise("erf", torch.erf, X),
    pointwise("equal", torch.eq, *TIED),
    pointwise("not_equal", torch.ne, *TIED),
    pointwise("less", torch.lt, *TIED),
    pointwise("less_equal", torch.le, *TIED),
    pointwise("greater", torch.gt, *TIED),
    pointwise("greater_equal", torch.ge, *TIED),
    pointwise("isnan", torch.isnan, X),
    pointwise("bitwise_and", torch.bitwise_and, INTS, OTHER_INTS),
    pointwise("bitwise_or", torch.bitwise_or, INTS, OTHER_INTS),
    pointwise("bitwise_xor", torch.bitwise_xor, X > 0, Y > 0),
    pointwise("invert", torch.bitwise_not, INTS),
    pointwise("where", torch.where, X > 0, X, Y),
    pointwise("square", torch.square, X),
    pointwise("square", torch.square, X > 0, label="bool"),
    pointwise("reciprocal", torch.reciprocal, POSITIVE),
    pointwise("positive", torch.positive, X),
    pointwise("copy", torch.clone, X),
    pointwise("clip", torch.clamp, TIED[0], TIED[1] - 1, np.array([1.0, -3.0, 0.0, 2.0])),
    Case("clip", lambda x: np.clip(x, -1, 1), lambda x: x.clamp(-1, 1), [TIED[0]], label="numbers"),
    Case("clip", lambda x, b: np.clip(x, b, None), torch.clamp_min, list(TIED), label="low"),
    Case("clip", lambda x, b: gk.clip(x, max=b), torch.clamp_max, list(TIED), label="high"),
    *(
        pointwise(name, getattr(torch, name.replace("rint", "round")), x, label=str(x.dtype))
        for name in ("floor", "ceil", "trunc", "rint", "round")
        for x in (np.round(4 * X) / 2, INTS + 2**60)
    ),
    *(
        Case(
            "round",
            lambda x, d=d: gk.round(x, d),
            lambda x, d=d: x.round(decimals=d),
            [40 * X],
            label=str(d),
        )
        for d in (1, -1)
    ),
    pointwise("floor_divide", torch.floor_divide, X, Y, gradient=0),  # PyTorch has no rule
    pointwise("remainder", torch.remainder, X, Y),
    pointwise("fmod", torch.fmod, X, Y),
    *(
        pointwise(name, getattr(torch, name), INTS, np.array([3, -2, 1, -4]), label="ints")
        for name in ("floor_divide", "remainder", "fmod")
    ),
    *(
        pointwise(name, getattr(torch, name), X)
        for name in ("expm1", "exp2", "sinh", "cosh", "arctan", "arcsinh", "erfc")
    ),
    *(
        pointwise(name, getattr(torch, name), UNIT)
        for name in ("tan", "arcsin", "arccos", "arctanh")
    ),
    pointwise("arccosh", torch.arccosh, POSITIVE + 1),
    pointwise("log2", torch.log2, POSITIVE),
    pointwise("log10", torch.log10, POSITIVE),
    pointwise("logaddexp", torch.logaddexp, *TIED),
    pointwise("arctan2", torch.arctan2, X, Y),
    pointwise("hypot", torch.hypot, X, Y),
    # PyTorch's trigamma is good to about eight digits.
    pointwise("lgamma", torch.lgamma, 3 * UNIT, tolerance=1e-7),
    pointwise("digamma", torch.digamma, POSITIVE, tolerance=1e-7),
    Case(
        "polygamma",
        lambda x: gk.op("polygamma")(2, x),
        lambda x: torch.polygamma(2, x),
        [POSITIVE],
        non_finite=False,
    ),  # PyTorch gives NaN at inf, where the limit is 0
    *(
        pointwise(name, getattr(torch, name), SPOILED)
        for name in ("isinf", "isfinite", "isposinf", "isneginf", "isreal")
    ),
    pointwise("isreal", torch.isreal, np.array([1, 1j]), label="complex"),
    pointwise("isclose", torch.isclose, TIED[0] + 1e-6, TIED[1]),
    Case(
        "isclose",
        lambda a, b: np.isclose(a, b, 0.5, equal_nan=True),
        lambda a, b: torch.isclose(a, b, 0.5, equal_nan=True),
        [SPOILED[:, None], SPOILED + 1],
        label="options",
    ),
    *(
        pointwise(f"logical_{name}", getattr(torch, f"logical_{name}"), TIED[0], OTHER_INTS)
        for name in ("and", "or", "xor")
    ),
    pointwise("logical_not", torch.logical_not, TIED[0]),
    pointwise("left_shift", torch.bitwise_left_shift, INTS, SHIFTS),
    pointwise("right_shift", torch.bitwise_right_shift, INTS, SHIFTS),
    Case(
        "nan_to_num",
        lambda x: gk.nan_to_num(x, nan=2.0, posinf=3.0, neginf=-4.0),
        lambda x: torch.nan_to_num(x, 2.0, 3.0, -4.0),
        [SPOILED],
    ),
    *(pointwise(name, getattr(torch, name), X) for name in ("deg2rad", "rad2deg", "signbit")),
    pointwise("sinc", torch.sinc, np.array([-2.5, -0.07, 0.002, 0.4]), tolerance=1e-8),
    pointwise("fabs", torch.abs, X),
    pointwise("cbrt", lambda x: x.sign() * x.abs() ** (1 / 3), X),
    pointwise("angle", torch.angle, Z),
    *(pointwise(name, getattr(torch, name), *TIED) for name in ("fmax", "fmin")),
    pointwise("copysign", torch.copysign, X, TIED[1]),
    pointwise(
        "heaviside",
        lambda x, h: torch.where(x.isnan(), x, torch.where(x == 0, h, x.sign().relu())),
        TIED[0],
        Y,
    ),
    pointwise("logit", torch.logit, POSITIVE / 2.5),
    pointwise("xlogy", torch.xlogy, X, uniform(4)),
    pointwise("divmod", lambda a, b: (a.div(b, rounding_mode="floor"), a % b), X, Y),
    pointwise("conj", torch.conj, Z),
    pointwise("real", torch.real, Z),
    pointwise("imag", torch.imag, Z),
    pointwise("abs", torch.abs, Z, label="complex"),
    pointwise("complex", torch.complex, X, Y, dtypes=()),  # the result's dtype is not the operands'
]

test_op = table(CASES)


def run_both_ways(graph, *inputs):
    return graph(*inputs), gk.fuse(graph)(*inputs)


NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("function", "point", "want"),
    [
        (lambda x: gk.maximum(x, 0), [[0]], [[0.5]]),
        (gk.abs, [[0]], [[0]]),
        (lambda x: gk.clip(x, 0, 1), [[-1, 0, 0.5, 1, 2]], [[0, 1, 1, 1, 0]]),
        (lambda x: x**0.0, [[0]], [[0]]),
        (lambda x: x**1.875, [[0]], [[0]]),
        (gk.power, [[0], [1]], [[1], [0]]),
        (gk.arctan2, [[0], [0]], [[0], [0]]),
        (gk.logaddexp, [[1e8, -INF], [1e8, 0]], [[0.5, 0], [0.5, 1]]),
        (gk.sinc, [[0]], [[0]]),
        (gk.op("xlogy"), [[0], [0]], [[0], [0]]),
        (lambda x: gk.where(x > 0, gk.sqrt(x), 0), [[0, 4, -1]], [[NAN, 0.25, NAN]]),
    ],
)
def test_gradients_at_awkward_points(function, point, want):
    inputs = [np.float32(x) for x in point]
    step = gk.grad(gk.trace(lambda *x: gk.sum(function(*x)), *inputs))
    for _, grads in run_both_ways(step, *inputs):
        assert_matches(list(grads.values()), [np.float32(g) for g in want])


@pytest.mark.parametrize(
    ("function", "inputs", "want"),
    [
        (lambda x: x / np.sqrt(2), [np.float32([2])], np.float32([np.sqrt(2)])),
        (gk.logaddexp, [np.float32([1000, -INF, INF])] * 2, np.float32([1000.6931, -INF, INF])),
        (gk.hypot, [np.float32([3e30]), np.float32([4e30])], np.float32([5e30])),
        (gk.nan_to_num, [np.float16([NAN, INF, -INF])], np.float16([0, 65504, -65504])),
        (gk.floor_divide, [np.int8([5, -128]), np.int8([0, -1])], np.int8([0, -128])),
        (gk.power, [np.int8([2, -1, -1]), np.int8([-128, -128, -3])], np.int8([0, 1, -1])),
        (lambda x: gk.round(x, -1), [np.int32([15, 25, -26])], np.int32([20, 20, -30])),
        (lambda x: gk.clip(x, -1, 300), [np.uint8([0, 255])], np.uint8([0, 255])),
    ],
)
def test_values_at_the_extremes(function, inputs, want):
    for got in run_both_ways(gk.trace(function, *inputs), *inputs):
        assert_matches(got, want)


@pytest.mark.parametrize(
    "function",
    [
        np.asin,
        np.atanh,
        np.absolute,
        np.fix,
        np.around,
        np.conjugate,
        np.isposinf,
        np.nan_to_num,
        np.radians,
        scipy.special.gammaln,
        scipy.special.digamma,
        scipy.special.erfc,
        scipy.special.logit,
        lambda x: np.pow(x, 2) + np.true_divide(1, x) + np.mod(x, 0.3) + np.atan2(x, 2),
        lambda x: x.clip(min=0.6).round(1) + np.clip(x, None, 0.7) + (+x).copy() // 0.3,
        lambda x: np.bitwise_left_shift(np.bitwise_not(x > 0.7).astype("int32"), 2),
        lambda x: divmod(x, 0.3) + divmod(2, x),
    ],
)
def test_numpy_and_scipy_spellings_trace(function):
    x = POSITIVE / 2.5
    assert_matches(gk.trace(function, x)(x), function(x))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gk.clip(X, 0, min=1), "given twice"),
        (lambda: gk.clip(np.int8([1]), 200), "200 is outside"),
        (lambda: gk.maximum(np.int8([1]), 300), "300 is outside"),
        (lambda: gk.where(X > 0, -1, np.uint8([1])), "-1 is outside"),
        (lambda: gk.round(X, 0.5), "number of places"),
        (lambda: gk.nan_to_num(X, 0.0), "by keyword"),
        (lambda: gk.isclose(X, X, -1), "negative"),
        (lambda: gk.op("polygamma")(-1, X), "order of a derivative"),
        (lambda: gk.left_shift(X, 1), "integer values"),
        (lambda: gk.positive(X > 0), "not bool"),
        (lambda: gk.floor(Z), "not complex128"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(gk.GkvizError, match=words):
        call()
