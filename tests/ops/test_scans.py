import numpy as np

import gkviz as gk
from tests.ops.harness import Case, integers, normal, table

X = normal(2, 3, 4)

CASES = [
    Case("cumsum", lambda x: x.cumsum(1), lambda x: x.cumsum(1), [X]),
    Case("cumsum", np.cumsum, lambda x: x.ravel().cumsum(0), [X], scalar=True, label="flat"),
    Case("cumsum", gk.cumsum, lambda x: x.cumsum(0), [integers(5).astype("int8")], label="ints"),
]

test_op = table(CASES)
