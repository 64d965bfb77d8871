import numpy as np
import torch

import gkviz as gk
from tests.ops.harness import Case, normal, table

X = normal(2, 3, 4)

CASES = [
    Case("reshape", lambda x: x.reshape(-1, 12), lambda x: x.reshape(-1, 12), [X]),
    Case(
        "reshape", lambda x: gk.reshape(x, (-1, 2)), lambda x: x.reshape(-1, 2), [X], label="pairs"
    ),
    Case("ravel", gk.ravel, torch.ravel, [X], scalar=True),
    Case("transpose", lambda x: x.T, lambda x: x.permute(2, 1, 0), [X]),
    Case("transpose", lambda x: np.transpose(x, (1, -1, 0)), lambda x: x.permute(1, 2, 0), [X]),
    Case("swapaxes", lambda x: gk.swapaxes(x, 0, -1), lambda x: x.swapaxes(0, -1), [X]),
    Case("matrix_transpose", lambda x: x.mT, lambda x: x.mT, [X]),
    Case("moveaxis", lambda x: gk.moveaxis(x, 0, -1), lambda x: x.movedim(0, -1), [X]),
    Case("expand_dims", lambda x: gk.expand_dims(x, (0, -1)), lambda x: x[None, ..., None], [X]),
    Case("squeeze", gk.squeeze, torch.squeeze, [normal(3, 1, 2, 1)]),
    Case("squeeze", lambda x: gk.squeeze(x, 1), lambda x: x.squeeze(1), [normal(3, 1, 1)]),
    Case(
        "broadcast_to",
        lambda x: gk.broadcast_to(x, (2, 3, 5)),
        lambda x: x.expand(2, 3, 5),
        [normal(3, 1)],
        empty=False,
    ),
    Case("stop_gradient", lambda x: x * gk.stop_gradient(x), lambda x: x * x.detach(), [X]),
]

test_op = table(CASES)
