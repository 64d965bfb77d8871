import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table
from tests.ops.numpy_checks import refusals

X = normal(3, 4)

CASES = [
    Case("zeros", lambda: gk.zeros((2, 3)), lambda: torch.zeros(2, 3), []),
    Case("ones", lambda: gk.ones(3, "int8"), lambda: torch.ones(3, dtype=torch.int8), []),
    Case("full", lambda: gk.full((2,), 1.5), lambda: torch.full((2,), 1.5), []),
    Case("full", lambda: gk.full((), 7), lambda: torch.full((), 7), [], label="int"),
    Case("zeros_like", gk.zeros_like, torch.zeros_like, [X], scalar=True),
    Case("ones_like", gk.ones_like, torch.ones_like, [X], scalar=True),
    Case("full_like", lambda x: gk.full_like(x, 2.5), lambda x: torch.full_like(x, 2.5), [X]),
    *(
        Case("arange", lambda a=a: gk.arange(*a), lambda a=a: torch.arange(*a), [], label=str(a))
        for a in [(5,), (2, 9, 3), (5, 0, -2), (0, 1, 0.3), (1.5, 4)]
    ),
    Case(
        "arange",
        lambda x: gk.arange(1, x.shape[1], 2),
        lambda x: torch.arange(1, x.shape[1], 2),
        [X],
        unknown_rank=False,
        label="to-a-size",
    ),
]

test_op = table(CASES)


test_bad_input = refusals(
    X,
    [
        (lambda x: gk.full(2, 300, "int8"), "300 does not fit in int8"),
        (lambda x: gk.full(2, np.nan, "int64"), "nan does not fit"),
        (lambda x: gk.full_like(x, 1j), "1j does not fit"),
        (lambda x: gk.zeros((2, -1)), "negative"),
        (lambda x: gk.arange(0, 5, 0), "step not 0"),
    ],
)
