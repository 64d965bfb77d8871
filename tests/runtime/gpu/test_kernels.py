"""Each way of dealing out a kernel, and each scalar form, against the interpreter on NumPy."""

import numpy as np
import pytest

import gkviz as gk
from tests.models import transformer_loss, transformer_params
from tests.ops.harness import normal
from tests.programs import SMALL_SHAPES
from tests.runtime.gpu.checks import announce, check, check_all, on_gpu, random_calls
from tests.runtime.test_kernels import (
    AXES,
    DTYPES,
    FLOATS,
    assert_same_edges,
    awkward_numbers,
    edge_numbers,
    edges,
    every_op,
)


def traced(*calls):
    return [(gk.trace(fn, *args), args) for fn, *args in calls]


def test_every_scalar_form_on_awkward_numbers(cupy):
    numbers = map(awkward_numbers, DTYPES)
    check_all(cupy, traced(*((every_op, x[:, None], x) for x in numbers)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_signed_zeros_infinities_and_nan_are_as_op_by_op(cupy, dtype):
    x = edge_numbers(dtype, denormal=dtype == "float64")  # CuPy flushes float32's
    graph = gk.trace(edges, x)
    plan = gk.fuse(graph)
    announce(plan, [x])
    assert_same_edges(on_gpu(cupy, plan, [x]), graph(x))


def test_division_is_exact_where_cupy_is_not(cupy):
    def divide(a, b):
        return a // b, a % b, gk.fmod(a, b)

    floats = np.array([1.0, 1e17, -5.0]), np.array([0.1, 3.0, np.inf])
    integers = np.array([2**62 + 1, -(2**62) - 1]), np.array([2, 2])
    for a, b in (floats, integers):
        graph = gk.trace(divide, a, b)
        for runnable in (graph, gk.fuse(graph)):
            np.testing.assert_array_equal(
                on_gpu(cupy, runnable, [a, b]), [a // b, a % b, np.fmod(a, b)]
            )


def test_every_cast(cupy):
    def casts(x):
        return [x.astype(target) for target in DTYPES]

    # Beyond an integer's range the result depends on the hardware.
    in_range = np.array([0, -0.0, 0.75, 1, 2.5, 99.9, 127])
    numbers = [awkward_numbers(dtype) for dtype in DTYPES]
    numbers = [in_range.astype(x.dtype) if x.dtype.name in FLOATS else x for x in numbers]
    check_all(cupy, traced(*((casts, x) for x in numbers)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_each_op_rounds_to_its_own_dtype_and_nothing_is_contracted(cupy, dtype):
    a, b, c = (normal(999, seed=seed).astype(gk.spec((), dtype).dtype) for seed in range(3))
    plan = gk.fuse(gk.trace(lambda a, b, c: (a * b + c) / b - a, a, b, c))
    assert on_gpu(cupy, plan, [a, b, c])[0].tobytes() == ((a * b + c) / b - a).tobytes()


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 33, 1), (37, 2, 515), (2, 0, 3)])
def test_reductions_along_any_axes_alone_together_and_broadcast_back(cupy, shape):
    x = normal(*shape)
    reductions = [gk.sum, gk.max] if x.size else [gk.sum]
    functions = [lambda x: [f(x, axes) for f in reductions for axes in AXES]]
    for axes in AXES:
        functions += [
            lambda x, axes=axes: gk.sum(x * x, axes),
            lambda x, axes=axes: [x - f(x * x, axes, keepdims=True) for f in reductions],
        ]
    check_all(cupy, traced(*((fn, x) for fn in functions)))


def test_reductions_in_every_dtype(cupy):
    def model(x, small):
        pairs = [(gk.max, x), (gk.min, x), (gk.sum, small), (gk.prod, small)]
        return [f(operand, axis) for f, operand in pairs for axis in (0, 1, None)]

    calls = []
    for x in (np.resize(awkward_numbers(dtype)[::-1], (5, 19)) for dtype in DTYPES):
        small = (np.arange(95).reshape(5, 19) % 17 == 0).astype(x.dtype) + np.ones((), x.dtype)
        calls.append((model, x, small))
    check_all(cupy, traced(*calls))


def layer_norm_step(rows, columns):
    x, w = normal(rows, columns), normal(columns)
    graph = gk.trace(lambda x, w, b: gk.layer_norm(x, (columns,), w, b), x, w, w)
    return gk.vjp(graph), (x, w, w + 1, normal(rows, columns, seed=1))


def test_rows_of_every_length_with_column_sums(cupy):
    shapes = [(70, 2), (37, 13), (41, 32), (19, 500), (9, 513), (2, 2100), (2, 17000)]
    plans = check_all(cupy, [layer_norm_step(*shape) for shape in shapes])
    backward = [plan.kernels[-1].source("cuda") for plan in plans]
    assert ["across_block<" in text for text in backward] == [False] * 4 + [True] * 3
    assert ["_acc[" in text for text in backward] == [True] * 6 + [False]


@pytest.mark.parametrize("axis", [0, 1, None])
def test_long_sums_take_two_launches_keep_their_precision_and_never_vary(cupy, axis):
    x = normal(*((150_000, 3) if axis == 0 else (3, 150_000))).astype("float32") + 1
    plan = gk.fuse(gk.trace(lambda x: x.sum(axis), x))
    (first,), (second,) = (on_gpu(cupy, plan, [x]) for _ in range(2))
    np.testing.assert_allclose(first, x.astype("float64").sum(axis), rtol=1e-6)
    assert first.tobytes() == second.tobytes()
    source = plan.kernels[0].source("cuda")
    assert "kernel_0_launch_2" in source and "atomic" not in source


def test_a_shared_row_with_results_per_element_per_row_and_in_all(cupy):
    def model(x, scale):
        doubled = scale * 2
        y = x * doubled
        return doubled, y, y.sum(1), y.max(), doubled.sum()

    check(cupy, model, normal(3, 70_001), normal(3, 1))
    check(cupy, model, normal(70_001, 3).T, normal(3, 1))


def test_a_loop_that_goes_round_more_than_once(cupy):
    check(cupy, lambda x, b: x * 2 + b, normal(601, 1003), normal(1003))


def test_moving_elements(cupy):
    def model(x, rows):
        return [
            gk.exp(x)[::-2, 3:30:4] * 2,
            gk.pad(x[:, ::3], ((1, 2), (17, 3)), constant_values=-1.5) + 1,
            gk.concatenate([x, x[:, :3] * 2, x[::-1]], 1).sum(1),
            gk.softmax(x[rows] + x[:3, None]),
            x[:, rows] * gk.arange(2),
            gk.tanh(x).T.reshape(15, 14) - 1,
            gk.dropout(x, 0.3),
        ]

    check(cupy, model, normal(6, 35), np.array([[5, -6], [0, -1], [2, 2]]))


def test_operands_are_read_in_place_whatever_their_strides(cupy):
    x = normal(12, 70)
    plan = gk.fuse(gk.trace(lambda x: gk.softmax(x) + x.sum(0), gk.spec(("R", "C"), "float64")))
    views = [lambda x: x.T, lambda x: x[::-2, 3::5], lambda x: x[:0], lambda x: x[:1, :1]]
    for view in views:
        got = plan(view(cupy.asarray(x)))
        np.testing.assert_allclose(got.get(), plan.original(view(x)), rtol=1e-12)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("bad", [6, -7, 2**40])
def test_an_index_out_of_range_is_the_same_error_as_on_numpy(cupy, fused, bad):
    x, rows = normal(6, 3), np.array([0, bad, 1])
    graph = gk.trace(lambda x, rows: gk.exp(x[rows]).sum(1), x, rows)
    with pytest.raises(gk.GkvizError, match=f"index {bad} is out of range for axis 0, of size 6"):
        on_gpu(cupy, gk.fuse(graph) if fused else graph, [x, rows])


def test_the_transformer_step(cupy):
    args = transformer_params(), normal(3, 7, 16).astype("float32")
    check_all(cupy, [(gk.grad(gk.trace(transformer_loss, *args)), args)], 1e-4)


def test_random_graphs(cupy):
    check_all(cupy, random_calls(120, SMALL_SHAPES), 1e-8)


def test_addresses_beyond_32_bits(cupy):
    far = cupy.zeros((2**31 + 2,), "uint8")[1 :: 2**30]
    far[...] = cupy.asarray(np.array([3, 5, 7], "uint8"))
    doubled = gk.fuse(gk.trace(lambda x: (x * 2, x.max()), far))
    assert [result.get().tolist() for result in doubled(far)] == [[6, 10, 14], 7]
    for size, counter in ((2**20, "int"), (2**31, "int64_t")):
        source = gk.fuse(gk.trace(gk.exp, gk.spec(size))).kernels[0].source("cuda")
        assert f"for ({counter} n = " in source


def test_the_sign_of_zero_reaches_the_gpu(cupy):
    def model(x, zero):
        made = gk.full(2, -0.0), gk.pad(x, 1, constant_values=-0.0)[0], x * -0.0, zero
        return [gk.signbit(y) for y in made]

    args = np.ones(3), np.array(-0.0)
    graph = gk.trace(model, *args)
    for runnable in (graph, gk.fuse(graph)):
        assert all(signs.get().all() for signs in runnable(*args, backend="cupy"))


def test_every_nan_sorts_last(cupy):
    x = np.array([1, -np.nan, -2, np.nan, 0])
    assert gk.argsort(cupy.asarray(x)).get().tolist() == [2, 4, 0, 1, 3]


def test_names_never_become_code(cupy):
    names = ["a::b", "*/ int", '"q"', "层", "n" * 500, "\n#error", "a\\", "NAN", "expf", "MAX"]
    names += ["threadIdx", "class", "row", "column", "lane", "team", "Sum", "across_warp", "n"]
    names += ["cudaHostAllocMapped", "int64_t", "half", "kernel_0", "__syncthreads", "this"]
    names += ["Pack", "load", "store", "slot", "step", "turn", "x_pack", "x_row", "x"]
    arrays = {name: normal(5, 4, seed=seed) / 9 for seed, name in enumerate(names)}
    graph = gk.trace(lambda **named: gk.softmax(sum(named.values())), **arrays)
    check_all(cupy, [(graph, list(arrays.values()))])
