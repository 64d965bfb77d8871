"""Generated kernels and their C listings, against the array library and against mathematics."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings

import gkviz as gk
from gkviz.ir.op import Kind
from gkviz.ir.registry import OPS
from gkviz.ir.verify import verify
from tests.ops.harness import assert_matches, leaves, normal
from tests.programs import PROGRAMS, SHAPES, random_step
from tests.runtime.listing import run_listings

FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", *FLOATS]
KEY = gk.key(5)
POINTWISE = [op for op in OPS.values() if op.kind is Kind.POINTWISE]


def check(fn, args, folder=None, tolerance=1e-12):
    """The plan on one thread and on three, and its listings, must give what the graph does."""
    graph = gk.trace(fn, *args)
    plan, want = gk.fuse(graph), graph(*args, key=KEY)
    verify(plan.graph)
    got = plan(*args, key=KEY, threads=1)
    assert_matches(got, want, tolerance)
    for a, b in zip(leaves(got), leaves(plan(*args, key=KEY, threads=3)), strict=True):
        assert a.tobytes() == b.tobytes()
    if folder:
        assert_matches(run_listings(plan, args, folder, KEY), want, tolerance)
    return plan


def awkward_numbers(dtype):
    dtype = gk.spec((), dtype).dtype
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        numbers = {limits.min, limits.max, -7, -1, 0, 1, 2, 3, 7, 31, 64, 100}
        return np.array([n for n in sorted(numbers) if n >= limits.min], dtype)
    numbers = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -0.3, 2.5, -7.5, 3, 1e-4, 80]
    return np.array(numbers).astype(dtype)


def every_op(a, b):
    results = [a**2, a**3] if a.dtype != bool else []
    for op in (op for op in POINTWISE if op.scalar and "dtype" not in op.signature.parameters):
        operands = (a > b, a, b) if op.name == "where" else (a, b)[: len(op.signature.parameters)]
        try:
            result = op(*operands)
        except gk.GkvizError:
            continue  # it does not take this dtype
        if a.dtype.name in FLOATS or result.dtype.kind != "f" or op.name == "div":
            results.append(result)
    return results


def edge_numbers(dtype, denormal=True):
    limits = ml_dtypes.finfo(dtype)
    small = float(limits.tiny) / 3 if denormal else 1e-4
    sizes = np.array([0, small, 0.5, 1, 2, 3, float(limits.max), np.inf])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def edges(x):
    """Each scalar form; each exponent that has a form of its own; and reductions of like terms."""
    column = x[:, None]
    results = [*every_op(column, x), *(x**p for p in (-2, -1, 0, 0.5, 4, 1.5))]
    results += [x.astype(dtype) for dtype in FLOATS if dtype != x.dtype]
    results += [1 / gk.log1p(x), x + 0.0, 0 - x, x * 0, x * -0.0]
    for rows in (column, gk.broadcast_to(column, (len(x), 2))):
        results += [f(rows, 1) for f in (gk.sum, gk.prod, gk.max, gk.min)]
    return [*results, gk.sum(-column, 1, keepdims=True) * 2]


def assert_same_edges(got, want):
    """Zeros have the same sign, and the smallest numbers are held to a relative error too."""
    for number, (a, b) in enumerate(zip(got, want, strict=True)):
        limits = ml_dtypes.finfo("float32" if b.dtype == bool else b.dtype)
        a, b, which = a.astype("float64"), b.astype("float64"), f"result {number}"
        close = 8 * float(limits.eps), float(limits.smallest_subnormal)
        np.testing.assert_allclose(a, b, *close, err_msg=which)
        signs = (np.signbit(x[~np.isnan(b)]) for x in (a, b))
        np.testing.assert_array_equal(*signs, err_msg=which)


def test_only_the_pointwise_ops_that_c_lacks_have_no_scalar_form():
    lacking = "bessel beta betaln complex digamma erfcx erfinv gamma gammainc gammaincc log_ndtr"
    lacking += " ndtri polygamma"
    assert {op.name for op in POINTWISE if not op.scalar} == set(lacking.split())


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_scalar_form_on_awkward_numbers(dtype, tmp_path):
    numbers = awkward_numbers(dtype)
    check(every_op, [numbers[:, None], numbers], tmp_path)


@pytest.mark.parametrize("dtype", FLOATS)
def test_signed_zeros_denormals_infinities_and_nan_are_as_op_by_op(dtype, tmp_path):
    x = edge_numbers(dtype)
    graph = gk.trace(edges, x)
    plan = gk.fuse(graph)
    assert_same_edges(plan(x), graph(x))
    assert_same_edges(run_listings(plan, [x], tmp_path, KEY), graph(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_log1p_keeps_the_sign_of_zero(dtype):
    x = np.array([-0.0, 0.0], dtype)
    graph = gk.trace(lambda x: 1 / gk.log1p(x), x)
    assert graph(x).tolist() == gk.fuse(graph)(x).tolist() == [-math.inf, math.inf]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_cast(dtype, tmp_path):
    x = awkward_numbers(dtype)
    if dtype in FLOATS:  # beyond an integer's range the result depends on the CPU
        x = np.array([0, -0.0, 0.75, 1, 2.5, 99.9, 127]).astype(x.dtype)
    check(lambda x: [x.astype(target) for target in DTYPES], [x], tmp_path)


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "int16", "int32"])
@pytest.mark.parametrize("columns", [9, 17, 33])
def test_a_narrowed_last_element_leaves_the_next_row_alone(dtype, columns):
    x = np.ones((2, columns), "float32" if dtype == "bfloat16" else "float64")
    plan = gk.fuse(gk.trace(lambda x: (gk.softmax(x, 0) * 6).astype("int64").astype(dtype), x))
    assert plan(x).tolist() == [[3] * columns] * 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_each_op_rounds_to_its_own_dtype_and_nothing_is_contracted(dtype):
    a, b, c = (normal(999, seed=seed).astype(gk.spec((), dtype).dtype) for seed in range(3))
    got = gk.fuse(gk.trace(lambda a, b, c: (a * b + c) / b - a, a, b, c))(a, b, c)
    assert got.tobytes() == ((a * b + c) / b - a).tobytes()


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float64"])
def test_wide_numbers_narrow_to_bfloat16_in_one_rounding(dtype, tmp_path):
    power = 2 ** (30 if dtype.endswith("32") else 50 if dtype == "float64" else 62)
    step = power // 128
    near_ties = [power + step // 2 + 1, power + step // 2, power + 3 * step // 2 - 1]
    signs = [1] if dtype.startswith("u") else [1, -1]
    x = np.array([[sign * n for n in near_ties] for sign in signs], dtype)
    plan = gk.fuse(gk.trace(lambda x: x.astype("bfloat16"), x))
    want = [[sign * n for n in (power + step, power, power + step)] for sign in signs]
    assert plan(x).tolist() == run_listings(plan, [x], tmp_path, KEY).tolist() == want


def test_float64_narrows_to_float16_in_one_rounding():
    x = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 3 * 2.0**-11 - 2.0**-40, 1e300, -1e-300, np.nan])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(
            gk.fuse(gk.trace(lambda x: x.astype("float16"), x))(x), x.astype("float16")
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "exact", "low", "high"),
    [
        ("exp", np.exp, -87, 88.7),
        ("log", np.log, 1e-42, 1e38),
        ("log1p", np.log1p, -0.999, 1e30),
        ("sin", np.sin, -100, 1e38),
        ("cos", np.cos, -100, 1e38),
        ("tanh", np.tanh, -30, 30),
        ("erf", lambda x: scipy.special.erf(x.astype("float64")), -7, 7),
        ("erfc", np.vectorize(math.erfc), -7, 9.1),
    ],
)
def test_math_functions_are_within_four_units_in_the_last_place(name, exact, low, high, dtype):
    sizes = np.geomspace(1e-42, 1e38, 20001)
    x = np.concatenate([np.linspace(low, min(high, 90), 50001), sizes, -sizes]).astype(dtype)
    x = x[(x >= low) & (x <= high) & (x != 0)]
    got, want = gk.fuse(gk.trace(gk.op(name), x))(x), exact(x.astype(np.longdouble))
    assert np.max(np.abs(got - want) / np.spacing(np.abs(want).astype(dtype))) <= 4
    assert name not in ("erf", "tanh") or np.abs(got).max() == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tanh_near_1_rounds_once_as_a_gelus_tail_needs(dtype):
    x = np.linspace(2, 20, 20001, dtype=dtype)
    got, want = gk.fuse(gk.trace(gk.tanh, x))(x), np.tanh(x.astype(np.longdouble))
    assert np.abs(got - want).max() <= 0.6 * np.finfo(dtype).epsneg


def test_exp_overflows_and_underflows_cleanly_and_tanh_of_tiny_is_itself():
    x = np.array([-1e30, -200, -88, 88.8, 1e30, 1e-20], "float32")
    e, t = gk.fuse(gk.trace(lambda x: (gk.exp(x), gk.tanh(x)), x))(x)
    assert e.tolist() == [0, 0, 0, math.inf, math.inf, 1]
    assert t[-1] == x[-1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exp_is_right_up_to_both_ends_of_the_normal_numbers(dtype):
    limits = np.finfo(dtype)
    ends = np.log(np.array([[limits.tiny], [limits.max]]))
    x = ends + np.spacing(ends) * np.arange(-3, 4, dtype=dtype)
    with np.errstate(all="ignore"):
        want = np.exp(x)
    got = gk.fuse(gk.trace(gk.exp, x))(x)
    np.testing.assert_allclose(got, np.where(want < limits.tiny, 0, want), 4 * limits.eps)


AXES = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 33, 1), (37, 2, 515), (2, 0, 3)])
def test_reductions_along_any_axes_alone_and_broadcast_back(shape, tmp_path):
    x = normal(*shape)
    reductions = [gk.sum, gk.max] if x.size else [gk.sum]
    check(lambda x: [f(x, axes) for f in reductions for axes in AXES], [x], tmp_path, 1e-9)
    for axes in AXES:
        check(
            lambda x, axes=axes: [x - f(x * x, axes, keepdims=True) for f in reductions],
            [x],
            tmp_path,
            1e-9,
        )


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_in_every_dtype(dtype, tmp_path):
    x = np.resize(awkward_numbers(dtype)[::-1], (5, 19))
    small = (np.arange(95).reshape(5, 19) % 17 == 0).astype(x.dtype) + np.ones((), x.dtype)

    def model(x, small):
        pairs = [(gk.max, x), (gk.min, x), (gk.sum, small), (gk.prod, small)]
        return [f(operand, axis) for f, operand in pairs for axis in (0, 1, None)]

    check(model, [x, small], tmp_path)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_long_sums_keep_their_precision(axis):
    x = np.full((300_000, 4) if axis == 0 else (4, 300_000), 0.1, "float32")
    plan = gk.fuse(gk.trace(lambda x: x.sum(axis), x))
    mean = gk.fuse(gk.trace(lambda x: x.mean(axis), x))
    np.testing.assert_allclose(plan(x), x.astype("float64").sum(axis), rtol=1e-6)
    np.testing.assert_allclose(mean(x), x.astype("float64").mean(axis), rtol=1e-6)


def test_moving_elements(tmp_path):
    x, rows = normal(6, 35), np.array([[5, -6], [0, -1], [2, 2]])

    def model(x, rows):
        return [
            gk.exp(x)[::-2, 3:30:4] * 2,
            gk.pad(x[:, ::3], ((1, 2), (17, 3)), constant_values=-1.5) + 1,
            gk.concatenate([x, x[:, :3] * 2, x[::-1]], 1).sum(1),
            gk.softmax(x[rows] + x[:3, None]),
            x[:, rows] * gk.arange(2),
            gk.tanh(x).T.reshape(15, 14) - 1,
            gk.vjp(gk.trace(lambda x: x[::-2, 1::5], x))(x, x[:3, :7])[1]["x"],
            gk.dropout(x, 0.3),
        ]

    check(model, [x, rows], tmp_path)


def test_a_value_stored_through_a_reshape_that_fits_no_loop():
    def model(x):
        e = gk.exp(x)
        return e, e.T.reshape(15, 14) * 2, gk.sum(e.T.reshape(15, 14), 0)

    check(model, [normal(6, 35)])


def test_a_value_that_two_kernels_read_through_one_slice_is_computed_whole(tmp_path):
    def model(x):
        part = gk.exp(x)[1:]
        first = gk.sin(part[:, :2])
        return first, gk.cos(part) * (first.T @ first).sum()

    check(model, [normal(6, 35)], tmp_path)


def test_names_never_become_code(tmp_path):
    names = [
        "a::b",
        "x:0",
        "*/ int",
        "</script>",
        '"q"',
        "层",
        "n" * 500,
        "float",
        "NAN",
        "i",
        "a\\",
        "\n#error",
        "expf",
        "MAX",
    ]
    graph = gk.trace(
        lambda **named: gk.max(gk.exp(sum(named.values())), 0),
        **{name: gk.spec((name + "?", 3), "float64") for name in names[:1]},
        **{name: gk.spec(3, "float64") for name in names[1:]},
    )
    plan, args = gk.fuse(graph), (normal(2, 3), *[normal(3) / 9] * (len(names) - 1))
    assert_matches(plan(*args), graph(*args), 1e-12)
    assert_matches(run_listings(plan, args, tmp_path, KEY), graph(*args), 1e-12)
    code = [
        line for line in plan.kernels[0].source("llvm").splitlines() if not line.startswith(";")
    ]
    assert not any(name in line for line in code for name in names[:7])


def test_a_listing_reads_like_the_function():
    def model(x, b):
        h = gk.tanh(x + b)
        y = h / gk.sum(h, 1, keepdims=True)
        return y

    plan = gk.fuse(gk.trace(model, gk.spec(("B", 40)), gk.spec(40)))
    listing = plan.kernels[0].source("c")
    assert "B=32 assumed" in listing
    assert "void kernel_0(const float *x, const float *b, float *y)" in listing
    assert "float h = tanhf(x[40 * i + j] + b[j]);" in listing
    plan(np.ones((7, 40), "f"), np.ones(40, "f"))
    assert "i < 7;" in plan.kernels[0].source("c")
    assert " x float>" in plan.kernels[0].source("llvm")
    with pytest.raises(gk.GkvizError, match="'c' or 'llvm'"):
        plan.kernels[0].source("fortran")


@settings(max_examples=120)
@given(PROGRAMS, SHAPES)
def test_random_graphs_give_the_same_fused_as_op_by_op(program, shape):
    x, y = normal(*shape), normal(*shape, seed=1)
    step = random_step(program, x)
    outputs, grads = step(x, y)
    for plan in (gk.fuse(step), gk.fuse(step, merge=False))[: 1 + (len(program) < 5)]:
        verify(plan.graph)  # its nodes are in kernel order, so this rules out cycles
        got, got_grads = plan(x, y)
        assert_matches([got, *got_grads.values()], [outputs, *grads.values()], 1e-8)


@settings(max_examples=12)
@given(PROGRAMS, SHAPES)
def test_the_listings_of_random_graphs(tmp_path_factory, program, shape):
    x = normal(*shape)
    step = random_step(program, x)

    def everything(x, y):
        outputs, grads = step(x, y)
        return outputs, list(grads.values())

    check(everything, [x, normal(*shape, seed=1)], tmp_path_factory.mktemp("c"), 1e-8)


def test_a_listing_has_sizes_that_the_graph_allows():
    plan = gk.fuse(gk.trace(lambda x: gk.exp(x.reshape(-1, 3)), gk.spec("N")))
    assert "i < 33;" in plan.kernels[0].source("c")
    plan(np.ones(6, "f"))
    assert "i < 6;" in plan.kernels[0].source("c")


@pytest.mark.parametrize("columns", [2048, 2050])
def test_results_too_large_for_the_cache(columns):
    x = normal(1100, columns).astype("float32")
    check(lambda x: (x * 2, x - x.mean(1, keepdims=True), x > 0, x.astype("float64")[1:] + 1), [x])


def test_powers_agree_with_libm():
    x, p = (
        np.geomspace(1e-30, 1e30, 999).astype("float32"),
        np.linspace(-1.2, 1.2, 37).astype("float32"),
    )
    want = x[:, None].astype("float64") ** p
    got = gk.fuse(gk.trace(lambda x, p: x[:, None] ** p, x, p))(x, p)
    np.testing.assert_allclose(got, want, rtol=2e-7)
