import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table

X = normal(2, 3, 4)
TIED = np.round(X)

CASES = [
    Case("argmax", lambda x: x.argmax(-1), lambda x: x.argmax(-1), [TIED]),
    Case("argmax", np.argmax, torch.argmax, [TIED], empty=False, scalar=True, label="flat"),
    Case("argmax", lambda x: x.argmax(1), lambda x: x.byte().argmax(1), [X > 0], label="bools"),
    Case("argmin", lambda x: gk.argmin(x, 1, keepdims=True), lambda x: x.argmin(1, True), [TIED]),
    Case("max_with_index", lambda x: gk.op("max_with_index")(x, 1), lambda x: x.max(1), [TIED]),
    Case(
        "min_with_index",
        lambda x: gk.op("min_with_index")(x, -1, keepdims=True),
        lambda x: x.min(-1, True),
        [TIED],
    ),
]

test_op = table(CASES)
