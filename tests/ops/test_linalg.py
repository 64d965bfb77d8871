import torch

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table

SHAPES = [
    ((3, 4), (4, 5)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (6, 4, 5)),
    ((4,), (4,)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
]

CASES = [
    *(
        Case("matmul", gk.matmul, torch.matmul, [normal(*a), normal(*b, seed=1)], label=f"{a}@{b}")
        for a, b in SHAPES
    ),
    Case("matmul", gk.matmul, torch.matmul, [integers(3, 4), integers(4, 2)], label="ints"),
]

test_op = table(CASES)
