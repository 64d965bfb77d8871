"""Long sums keep their digits with CuPy as the array module too."""

import numpy as np
import pytest

import gkviz as gk
from tests.ops.test_long_sums import SUMS, N, assert_close, tenths
from tests.runtime.gpu.checks import on_gpu


@pytest.mark.parametrize("name", ["sum", "short axes", "cumsum", "dot", "embedding"])
def test_a_million_tenths(cupy, name):
    fn, factor = SUMS[name]
    x = tenths((N, 2))
    (got,) = on_gpu(cupy, gk.trace(fn, x), [x])
    assert_close(got, factor * float(x[0, 0]), "float32")


def test_few_rows_of_a_large_table(cupy):
    table, ids, g = tenths((10**5, 1)), np.full(10**4, -1), tenths((10**4, 1))
    _, got = on_gpu(cupy, gk.vjp(gk.trace(lambda x: x[ids], table)), [table, g])
    assert_close(got[-1], 1000, "float32")
    assert not got[:-1].any()
