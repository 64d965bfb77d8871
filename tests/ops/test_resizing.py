"""Where rounding decides what `interpolate` gives. Its cases are in test_pooling.py."""

import numpy as np
import pytest
import torch

import gkviz as gk


def by_torch(x, **options):
    return torch.nn.functional.interpolate(torch.tensor(x), **options).numpy()


@pytest.mark.parametrize("factor", [0.3, 0.7, 1.15, 1.3, 2.05])
def test_a_named_size_is_scaled_as_pytorch_does_or_refused(factor):
    def resized(x):
        return gk.interpolate(x, scale_factor=factor, mode="linear")

    graph = gk.trace(resized, gk.spec((1, 1, "N")))
    for n in (4, 10, 60, 90, 100):
        x = np.float32(np.random.default_rng(n).normal(size=(1, 1, n)))
        want = by_torch(x, scale_factor=factor, mode="linear")
        np.testing.assert_allclose(resized(x), want, atol=1e-4, strict=True)
        for runnable in (graph, gk.fuse(graph)):
            if want.size == n * round(factor * 100) // 100:
                np.testing.assert_allclose(runnable(x), want, atol=1e-4, strict=True)
            else:
                with pytest.raises(gk.GkvizError, match=r"(?s)rounds to another size.*size="):
                    runnable(x)
