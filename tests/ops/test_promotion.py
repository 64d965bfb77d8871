"""Result dtypes against PyTorch's and NumPy's, the notes that explain them, and devices."""

import itertools
import re
import warnings

import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.arrays.dtypes import CATEGORIES, FLOAT8S
from gkviz.ir.builder import Builder
from gkviz.tracing.tensor import Tensor, value_of
from tests.ops.harness import assert_all_stages

DTYPES = [str(dtype) for dtype in CATEGORIES]
FLOAT8 = [str(dtype) for dtype in FLOAT8S]
ARITHMETIC = [dtype for dtype in DTYPES if dtype not in FLOAT8]
TENSORS = [gk.spec(shape, dtype) for shape in [(2,), ()] for dtype in DTYPES]
SCALARS = [
    True,
    2,
    2.0,
    2j,
    np.True_,
    np.uint8(2),
    np.int64(2),
    np.float16(2),
    np.float64(2),
    np.complex128(2),
]
PAIRS = [*itertools.product(TENSORS, TENSORS + SCALARS), *itertools.product(SCALARS, TENSORS)]


def is_spec(operand):
    return hasattr(operand, "sizes")


def result(function, *operands):
    """The value that gkviz infers, or `None` if it refuses the dtypes."""
    with Builder("promotion") as builder:
        traced = [Tensor(builder.input("x", x)) if is_spec(x) else x for x in operands]
        try:
            return value_of(function(*traced))
        except gk.GkvizError as error:
            assert type(error).__name__ == "DTypeError", error
            return None


def in_torch(function, *operands):
    """The name of the dtype that PyTorch gives, or `None` if it refuses."""

    def converted(x):
        if is_spec(x):
            return torch.ones(x.sizes, dtype=getattr(torch, str(x.dtype)))
        return x.item() if isinstance(x, np.generic) else x

    try:
        with warnings.catch_warnings(action="ignore"):
            got = function(*map(converted, operands))
    except RuntimeError:
        return None
    # gkviz has no complex type with half-precision parts.
    name = str(getattr(got, "dtype", got)).removeprefix("torch.")
    return "complex64" if name.endswith("complex32") else name


def dtype_of(value):
    return value and str(value.dtype)


def kind(name):
    return CATEGORIES[np.dtype(name)].name


def lifted(common):
    return "float32" if kind(common) in ("BOOL", "INTEGER") else common


# What each family makes of the operands' common dtype. PyTorch lacks kernels for some dtypes that
# it promotes, so the rules are spelt out here, and checked against it wherever it has an answer.
FAMILIES = {
    "add": (torch.add, lambda common: common),
    "subtract": (torch.sub, lambda common: None if common == "bool" else common),
    "divide": (torch.div, lifted),
    "remainder": (torch.remainder, lambda c: c if kind(c) in ("INTEGER", "FLOAT") else None),
    "bitwise_and": (torch.bitwise_and, lambda c: c if kind(c) in ("BOOL", "INTEGER") else None),
    "left_shift": (torch.bitwise_left_shift, lambda c: c if kind(c) == "INTEGER" else None),
}


@pytest.fixture(scope="module")
def common():
    return [in_torch(torch.result_type, *pair) for pair in PAIRS]


@pytest.mark.parametrize("name", FAMILIES)
def test_binary_families(name, common):
    oracle, rule = FAMILIES[name]
    for pair, met in zip(PAIRS, common, strict=True):
        want = None if met is None or met in FLOAT8 else rule(met)
        assert dtype_of(result(gk.op(name), *pair)) == want, pair
        if met not in FLOAT8 and is_spec(pair[0]):
            assert in_torch(oracle, *pair) in (want, None), pair


def test_comparisons_and_where(common):
    for pair, met in zip(PAIRS, common, strict=True):
        assert dtype_of(result(gk.equal, *pair)) == (met and "bool"), pair
        ordered = met and kind(met) != "COMPLEX"
        assert dtype_of(result(gk.less, *pair)) == ("bool" if ordered else None), pair
        assert dtype_of(result(gk.where, gk.spec(2, "bool"), *pair)) == met, pair


UNARY = (
    "abs neg floor frac exp erf reciprocal sigmoid relu gelu bitwise_not isnan isposinf sum mean"
)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_families(name):
    for dtype in ARITHMETIC:
        # PyTorch has few kernels for the wide unsigned types, so a signed one speaks for each.
        stand_in = dtype[1:] if dtype in ("uint16", "uint32", "uint64") else dtype
        want = in_torch(getattr(torch.ops.aten, name), gk.spec(2, stand_in))
        want = dtype if want == stand_in and name != "sum" else want
        assert dtype_of(result(gk.op(f"aten::{name}"), gk.spec(2, dtype))) == want, dtype


def in_numpy(function, *operands):
    if any(is_spec(x) and str(x.dtype) in ("bfloat16", *FLOAT8) for x in operands):
        return None
    try:
        return str(
            function(*(np.ones(x.sizes, x.dtype) if is_spec(x) else x for x in operands)).dtype
        )
    except TypeError:
        return None


def assert_note_is_true(name, *operands):
    value = result(gk.op(name), *operands)
    if value is not None:
        numpy = in_numpy(getattr(np, name), *operands)
        claimed = re.findall(r"NumPy would give (\w+)", value.note)
        assert claimed == ([] if numpy in (None, str(value.dtype)) else [numpy]), (
            operands,
            value.note,
        )
        assert str(value.dtype) in value.note and "\n" not in value.note


@pytest.mark.parametrize("name", ["add", "divide"])
def test_a_note_says_when_numpy_differs(name):
    for pair in PAIRS:
        assert_note_is_true(name, *pair)


@pytest.mark.parametrize(
    "name", ["exp", "abs", "rint", "square", "reciprocal", "sum", "mean", "var", "cumsum"]
)
def test_a_note_says_when_numpy_differs_for_one_operand(name):
    for dtype in ARITHMETIC:
        assert_note_is_true(name, gk.spec(2, dtype))


F16, F32, I32 = (gk.spec(2, dtype) for dtype in ("float16", "float32", "int32"))


@pytest.mark.parametrize(
    ("function", "operands", "words"),
    [
        (gk.add, (F32, F32), "no promotion"),
        (gk.add, (F16, F32), "the wider one wins"),
        (gk.add, (F16, I32), "the higher kind wins"),
        (gk.add, (F16, gk.spec(2, "bfloat16")), "smallest dtype that holds"),
        (gk.add, (F16, gk.spec((), "float64")), "0-d operand does not widen"),
        (gk.add, (I32, 0.5), "its kind but not its width"),
        (gk.divide, (F32, np.sqrt(2)), "takes the tensor's dtype. NumPy would give float64"),
        (gk.less, (F16, F32), "gives bool"),
        (gk.exp, (I32,), "exp computes int32 in float32"),
        (gk.abs, (gk.spec(2, "complex64"),), "real numbers"),
        (gk.astype, (F16, "int8"), "from float16 to int8"),
    ],
)
def test_a_note_gives_the_reason(function, operands, words):
    assert words in result(function, *operands).note


def test_notes_last_through_every_pass():
    def model(x, n):
        return gk.sum(gk.softmax(x * n) * (x > 0)), gk.op("aten::max")(x, 0)

    graph = gk.trace(model, gk.spec("N", "float16"), gk.spec("N", "int64"))
    assert [v.note for v in graph.bind(N=2).values.values()] == [
        v.note for v in graph.values.values()
    ]
    for stage in (graph, gk.grad(graph), gk.fuse(gk.grad(graph)).graph):
        for node in stage.nodes:
            assert all(str(value.dtype) in value.note for value in node.outputs), node


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_wide_unsigned_types_work_among_themselves(dtype):
    def f(x):
        return (x * 3 + x) // 2 % 7, x >> 1, x > -1, np.maximum(x, 4), np.clip(x, -1, 5), x**2

    x = np.array([0, 3, 200], dtype)
    assert_all_stages(gk.trace(f, x), [x], f(x))


def comparisons(x, n):
    return x == n, x != n, x < n, x <= n, x > n, x >= n, n == x, np.less(n, x)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_an_integer_tensor_compares_with_any_int_as_in_numpy(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    x = np.array([low, low + 1, 0, high - 1, high], dtype)
    numbers = [low - 1, low, high, high + 1, high + 2, 10**30, -(10**30), np.uint64(2**63)]

    def f(x):
        return [comparisons(x, n) for n in numbers]

    assert_all_stages(gk.trace(f, x), [x], f(x))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_float_tensor_compares_with_a_huge_int_as_in_numpy(dtype):
    x = np.array([0, 2.0**70, 2.0**71, np.inf, np.nan], dtype)
    assert_all_stages(gk.trace(comparisons, x, 2**70), [x], comparisons(x, 2**70))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint64"])
def test_a_symbolic_size_does_not_wrap_around_in_a_comparison(dtype):
    def f(x):
        return x == x.shape[0], x < x.shape[0], x > -x.shape[0]

    x = np.arange(300).astype(dtype)
    assert_all_stages(gk.trace(f, gk.spec("N", dtype)), [x], f(x))


def test_a_symbolic_size_does_not_wrap_around_when_it_is_selected():
    graph = gk.trace(lambda x: np.minimum(x, x.shape[0]), gk.spec("N", "uint8"))
    x = np.uint8([1, 200, 2])
    assert_all_stages(graph, [x], np.minimum(x, 3))
    with pytest.raises(gk.GkvizError, match="N is outside the range of uint8"):
        graph(np.zeros(300, "uint8"))


def test_a_number_out_of_range_is_compared_as_it_is():
    assert gk.isclose(np.uint8([250, 255]), 256, atol=1).tolist() == [False, True]
    assert gk.greater(np.array([0, 2**64 - 1], "uint64"), -1).tolist() == [True, True]
    assert gk.equal(np.array([44], "uint8"), 300).tolist() == [False]


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_can_be_moved_and_compared_but_not_added(dtype):
    def f(x):
        return x.T, x[1:, ::-1].reshape(-1), np.concatenate([x, x]), np.where(x == 2, x, x.T)

    x = np.array([[1, 2], [0.5, -3]], dtype)
    assert_all_stages(gk.trace(f, x), [x], f(x))
    with pytest.raises(gk.GkvizError, match="storage"):
        gk.add(x, x)


def test_every_dtype_casts_to_every_other():
    for source, target in itertools.product(DTYPES, DTYPES):
        converted = gk.astype(np.array([0, 1]).astype(source), target)
        assert converted.dtype == target and converted.tolist() == [0, 1]


@pytest.mark.parametrize(
    "function", [gk.add, gk.matmul, gk.logical_and, lambda a, b: gk.stack([a, b])]
)
@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_mixed_devices_are_an_error(function, other):
    with pytest.raises(gk.GkvizError, match="different devices"):
        gk.trace(function, gk.spec(2, device="cuda"), gk.spec(2, device=other))


def test_cpu_scalars_and_constants_follow_the_other_operand():
    graph = gk.trace(lambda x, s: (s * x + np.ones(2), s + 1), gk.spec(2, device="cuda:0"), 0.5)
    assert [value.device for value in graph.outputs] == ["cuda", "cpu"]
