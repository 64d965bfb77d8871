import torch

import gkviz as gk
from tests.ops.harness import Case, assert_all_stages, gradients_of, integers, normal, table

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


def test_batches_that_broadcast_only_at_run_time():
    specs = gk.spec(("N", 2, 3), "float64"), gk.spec(("M", 3, 4), "float64")
    graph = gk.grad(gk.trace(lambda a, b: gk.sum(a @ b), *specs))
    for n, m in [(5, 1), (1, 5), (5, 5)]:
        arrays = normal(n, 2, 3), normal(m, 3, 4)
        a, b = (torch.tensor(x, requires_grad=True) for x in arrays)
        want = torch.autograd.grad((a @ b).sum(), (a, b))
        assert_all_stages(graph, arrays, want, pick=gradients_of)
