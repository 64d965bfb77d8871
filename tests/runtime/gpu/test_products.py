"""Products by cuBLAS: any layout, and half types as they are."""

import itertools

import numpy as np
import pytest

import gkviz as gk
from gkviz.arrays.dtypes import as_dtype

LAYOUTS = [
    lambda x: x,
    lambda x: x.T.copy().T,
    lambda x: x[..., ::-1].copy()[..., ::-1],
    lambda x: x[::-1].copy()[::-1],
    lambda x: x.repeat(2, -1)[..., ::2],
    lambda x: x.repeat(2, 0)[::2],
    lambda x: x.swapaxes(-1, -2).copy().swapaxes(-1, -2) if x.ndim > 1 else x,
]
SHAPES = [
    ((5,), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 4, 5), (5,)),
    ((4, 1), (1, 3)),
    ((1, 5), (5, 1)),
    ((2, 4, 5), (5, 3)),
    ((4, 5), (2, 5, 3)),
    ((2, 3, 4, 5), (2, 3, 5, 6)),
    ((2, 1, 4, 5), (1, 3, 5, 6)),
    ((2, 4, 0), (2, 0, 3)),
]


def small_integers(shape, dtype, seed):
    """Every dtype holds their products and sums exactly."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(as_dtype(dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_every_shape_in_every_layout(cupy, dtype):
    for shapes in SHAPES:
        a, b = (small_integers(shape, dtype, seed) for seed, shape in enumerate(shapes))
        graph, want = gk.trace(gk.matmul, a, b), a.astype(int) @ b.astype(int)
        plan = gk.fuse(graph)
        for first, second in itertools.pairwise([*LAYOUTS, LAYOUTS[0]]):
            args = first(cupy.asarray(a)), second(cupy.asarray(b))
            for got in (graph(*args), plan(*args), plan(*args)):
                assert got.dtype == a.dtype
                np.testing.assert_array_equal(got.get().astype(int), want, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_product_is_summed_in_float32(cupy, dtype):
    a = cupy.asarray(np.full((2, 3, 40_000), 0.125, as_dtype(dtype)))
    got = gk.matmul(a, a.swapaxes(1, 2)).get()
    assert (got == np.array(625.0).astype(got.dtype)).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_transposed_batch_of_a_half_type_is_not_copied(stand_in, launched, monkeypatch, dtype):
    a = stand_in.asarray(small_integers((2, 4, 5), dtype, 0))
    graph, seen = gk.trace(lambda a: a @ a.mT, a), []
    gemm = stand_in.cuda.cublas.gemmStridedBatchedEx

    def watched(*args):
        seen.extend([args[7], args[11]])
        gemm(*args)

    monkeypatch.setattr(stand_in.cuda.cublas, "gemmStridedBatchedEx", watched)
    graph(a), gk.fuse(graph)(a)
    assert launched == [("gemm", (2, 4, 4, 5), dtype)] * 2 and seen == [a.data.ptr] * 4


def test_a_gpu_with_no_bfloat16_multiplies_in_float32(stand_in, launched, monkeypatch):
    monkeypatch.setattr(stand_in.cuda.Device, "compute_capability", "75")
    a = small_integers((3, 3), "bfloat16", 0)
    got = gk.fuse(gk.trace(gk.matmul, a, a))(a, a, backend="cupy").get()
    assert not launched and got.dtype == a.dtype and (got == a.astype(int) @ a.astype(int)).all()
