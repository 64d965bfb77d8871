import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table, uniform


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
        lambda x: gk.polygamma(2, x),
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
    pointwise("conj", torch.conj, Z),
    pointwise("real", torch.real, Z),
    pointwise("imag", torch.imag, Z),
    pointwise("abs", torch.abs, Z, label="complex"),
    pointwise("complex", torch.complex, X, Y, dtypes=()),  # the result's dtype is not the operands'
]

test_op = table(CASES)
