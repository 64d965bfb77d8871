import numpy as np
import pytest

import gkviz as gk


@pytest.mark.parametrize("fn", [np.linalg.inv, np.linalg.cholesky])
def test_a_failed_factorization_is_an_error_and_not_garbage(cupy, fn):
    graph = gk.trace(fn, gk.spec((2, 2), "float64"))
    with pytest.raises(gk.GkvizError, match="the matrix is"):
        graph(cupy.asarray(np.ones((2, 2))))
