import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table

X = normal(3, 4)


def from_own_elements(mode, widths):
    def oracle(x):
        return x.ravel()[np.pad(np.arange(x.numel()).reshape(x.shape), widths, mode)]

    return Case("pad", lambda x: np.pad(x, widths, mode), oracle, [X], empty=False, label=mode)


CASES = [
    Case(
        "pad",
        lambda x: gk.pad(x, ((0, 1), (2, 3)), constant_values=1.5),
        lambda x: torch.nn.functional.pad(x, (2, 3, 0, 1), value=1.5),
        [X],
    ),
    *(from_own_elements(mode, ((1, 2), (9, 0))) for mode in ["edge"]),
]

test_op = table(CASES)
