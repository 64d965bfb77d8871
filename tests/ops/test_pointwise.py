import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table, uniform


def pointwise(name, oracle, *inputs, **options):
    return Case(name, gk.op(name), oracle, list(inputs), scalar=True, **options)


X, Y, POSITIVE = normal(3, 4), normal(4, seed=1), uniform(3, 4)
INTS, OTHER_INTS = integers(3, 4, low=-5, high=6), integers(4, low=-3, high=4, seed=1)
TIED = np.round(X), np.round(Y)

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
]

test_op = table(CASES)
