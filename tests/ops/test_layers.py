import numpy as np
import torch
import torch.nn.functional as F

import gkviz as gk
from tests.ops.harness import Case, normal, table

X = normal(2, 3, 4)

CASES = [
    Case("relu", gk.relu, F.relu, [np.round(X)], scalar=True),
    Case("sigmoid", gk.sigmoid, torch.sigmoid, [X], scalar=True),
    Case("gelu", gk.gelu, F.gelu, [X], scalar=True),
    Case(
        "gelu",
        lambda x: gk.gelu(x, approximate="tanh"),
        lambda x: F.gelu(x, approximate="tanh"),
        [X],
        label="tanh",
    ),
    Case("softmax", gk.softmax, lambda x: F.softmax(x, -1), [X], scalar=True),
    Case("softmax", lambda x: gk.softmax(x, dim=0), lambda x: F.softmax(x, 0), [X], label="dim"),
    Case("log_softmax", lambda x: gk.log_softmax(x, 1), lambda x: F.log_softmax(x, 1), [X]),
    Case(
        "layer_norm",
        lambda x, w, b: gk.layer_norm(x, (4,), w, b),
        lambda x, w, b: F.layer_norm(x, (4,), w, b),
        [X, normal(4), normal(4, seed=1)],
    ),
    Case(
        "layer_norm",
        lambda x: gk.layer_norm(x, (3, 4), eps=0.1),
        lambda x: F.layer_norm(x, (3, 4), eps=0.1),
        [X],
        label="bare",
    ),
    Case("linear", gk.linear, F.linear, [X, normal(5, 4), normal(5)]),
    Case("linear", gk.linear, F.linear, [normal(4), normal(5, 4)], label="vector"),
]

test_op = table(CASES)
