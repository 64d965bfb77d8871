import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table

X = normal(2, 3, 4)

CASES = [
    Case("eye", lambda: gk.eye(3, 4, -1), lambda: np.eye(3, 4, -1, "float32"), []),
    Case("identity", lambda: gk.identity(3, bool), lambda: np.identity(3, bool), []),
    Case("tri", lambda: gk.tri(3, k=1), lambda: np.tri(3, k=1, dtype="float32"), []),
    Case("tril", np.tril, torch.tril, [X]),
    Case("tril", lambda x: gk.tril(x, -1), lambda x: x.tril(-1), [X > 0], label="bools"),
    Case("triu", lambda x: np.triu(x, k=1), lambda x: x.triu(1), [X]),
]

test_op = table(CASES)
