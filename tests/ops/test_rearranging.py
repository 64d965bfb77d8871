import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table

X = normal(2, 3, 4)

CASES = [
    Case("flip", lambda x: np.flip(x, (0, -1)), lambda x: x.flip(0, -1), [X]),
    Case("tile", lambda x: np.tile(x, (2, 3)), lambda x: x.tile(2, 3), [X]),
    Case("tile", lambda x: gk.tile(x, (2, 1, 0, 2)), lambda x: x.tile(2, 1, 0, 2), [X], label="4"),
    Case("repeat", lambda x: x.repeat(2, 1), lambda x: x.repeat_interleave(2, 1), [X]),
    Case(
        "repeat",
        lambda x: np.repeat(x, [2, 0, 1], axis=1),
        lambda x: x.repeat_interleave(torch.tensor([2, 0, 1]), 1),
        [X],
        label="counts",
    ),
]

test_op = table(CASES)
