"""The 120 op kinds of nvFuser's type propagator, each against `torch.ops.aten`."""

import ml_dtypes
import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.ir.registry import FUNCTIONS
from tests.ops.harness import (
    Case,
    assert_all_stages,
    assert_matches,
    integers,
    normal,
    table,
    to_torch,
    uniform,
)
from tests.ops.test_random import KEY, dropout_by_hand, uniform_by_hand

ATEN = """
threshold clamp abs neg ceil floor round trunc frac leaky_relu relu silu gelu softplus bitwise_not
rand_like log log10 log1p log2 lgamma exp expm1 erf erfc cos acos cosh sin asin sinh tan atan atanh
sqrt rsqrt reciprocal sigmoid tanh isfinite isinf isnan isneginf isposinf isreal atan2 gelu_backward
tanh_backward mul div min max pow remainder threshold_backward fmod lerp add sub rsub bitwise_and
__and__ bitwise_or __or__ bitwise_xor __xor__ bitwise_left_shift __lshift__ bitwise_right_shift
__rshift__ lt le gt ge ne eq where addcmul native_dropout native_dropout_backward dropout
instance_norm batch_norm layer_norm _batch_norm_impl_index_backward native_batch_norm_backward
_batch_norm_impl_index native_batch_norm native_layer_norm native_layer_norm_backward log_softmax
softmax _softmax _log_softmax_backward_data _softmax_backward_data amax amin mean sum std var
sum_to_size _grad_sum_to_size type_as to _to_copy _autocast_to_reduced_precision
_autocast_to_full_precision
"""
PRIM = """
Constant add_optional expand_copy expand_as_copy flatten_copy permute_copy reshape_copy squeeze_copy
t_copy transpose_copy unsqueeze_copy view_copy
"""
NAMES = [f"aten::{name}" for name in ATEN.split()] + [f"prim::{name}" for name in PRIM.split()]


def ours(name):
    return gk.op(f"prim::{name}" if name in PRIM.split() else f"aten::{name}")


def theirs(name):
    return getattr(torch.ops.aten, name.removesuffix("_copy") if name in PRIM.split() else name)


def calling(name, call, inputs, oracle=None, **options):
    """`call(op, *tensors)` must give the same with gkviz's op as with PyTorch's."""
    oracle = oracle or (lambda *x: call(theirs(name), *x))
    return Case(ours(name).__name__, lambda *x: call(ours(name), *x), oracle, inputs, **options)


def case(name, *args, checks=None, **kwargs):
    """The op on these arguments. Those that are arrays become the graph's inputs."""

    def call(op, *tensors):
        rest = iter(tensors)
        return op(*(next(rest) if isinstance(a, np.ndarray) else a for a in args), **kwargs)

    shown = [f"{a.dtype}" if isinstance(a, np.ndarray) else str(a) for a in args]
    label = ",".join([*shown, *(f"{key}={value}" for key, value in kwargs.items())])
    inputs = [a for a in args if isinstance(a, np.ndarray)]
    return calling(name, call, inputs, label=label, **checks or {})


X, Y, G, CUBE = normal(3, 4), normal(4, seed=1), normal(3, 4, seed=2), normal(2, 3, 4)
UNIT, TIED = uniform(3, 4, low=0.1, high=0.9), [np.round(X), np.round(Y)]
INTS, SMALL = integers(3, 4, low=-9, high=9).astype("int32"), np.array([1, 2, 3, 4], "uint8")
SPOILED = np.array([1.5, np.nan, np.inf, -np.inf])
W, B, MEAN, VAR = normal(3), normal(3, seed=1), normal(3, seed=2), uniform(3)
ALL = [True, True, True]

NO_RULE = {"gradient": 0}  # PyTorch has none
FILLED = {"empty": False}  # it needs elements, or the arguments spell out the sizes
FIXED_DTYPE = {"dtypes": (), "tolerance": 1e-6}  # the result's dtype does not follow the input's
# The statistics keep their accumulate type, and PyTorch's variance turns an infinity into NaN.
NORM = {"dtypes": ("float32",), "empty": False, "non_finite": False}


def clamp(x, low, high=np.inf):
    """With PyTorch 2.13's gradient on a bound, which `gk.op` keeps whatever is installed."""
    return torch.where(x < low, low, torch.where(x > high, high, x))


def layer_norm_backward(mask, affine=True):
    def call(op, g, x, w, b):
        forward = theirs if isinstance(x, torch.Tensor) else ours
        w, b = (w, b) if affine else (None, None)
        _, mean, rstd = forward("native_layer_norm")(x, [4], w, b, 1e-3)
        return op(g, x, [4], mean, rstd, w, b, mask)

    inputs = [normal(2, 3, 4, seed=3), CUBE, Y, Y + 1]
    return calling("native_layer_norm_backward", call, inputs, label=str(mask), gradient=1, **NORM)


def batch_norm_backward(name, train, mask):
    def call(op, g, x, w):
        is_torch = isinstance(x, torch.Tensor)
        running = [to_torch(s).to(x.dtype) if is_torch else s.astype(x.dtype) for s in (MEAN, VAR)]
        forward = (theirs if is_torch else ours)("_batch_norm_impl_index")
        _, mean, invstd, reserve, index = forward(x, w, None, *running, train, 0.1, 1e-3, False)
        rest = w, *running, mean, invstd, train, 1e-3, mask
        return op(g, x, *rest) if name.startswith("native") else op(index, x, g, *rest, reserve)

    inputs = [normal(2, 3, 4, seed=3), CUBE, W]
    return calling(name, call, inputs, label=f"{train}-{mask}", gradient=1, **NORM)


def with_running(name, training, *more, pick=slice(None), **options):
    def call(op, x, w, b):
        is_torch = isinstance(x, torch.Tensor)
        running = [to_torch(s).to(x.dtype) if is_torch else s.astype(x.dtype) for s in (MEAN, VAR)]
        result = op(x, w, b, *running, training, 0.1, 1e-3, *more)
        return result[pick] if isinstance(result, tuple) else result

    return calling(name, call, [CUBE, W, B], label=f"{training}-{pick}", **NORM | options)


ON_ANY = "abs neg ceil floor round trunc frac relu silu gelu softplus leaky_relu exp expm1 erf erfc"
ON_ANY += " cos cosh sin sinh atan sigmoid tanh"
ON_UNIT = "log log10 log1p log2 acos asin tan atanh sqrt rsqrt reciprocal"
BITWISE = "bitwise_and __and__ bitwise_or __or__ bitwise_xor __xor__"
SHIFTS = "bitwise_left_shift __lshift__ bitwise_right_shift __rshift__"

CASES = [
    *(case(name, 2 * X) for name in ON_ANY.split()),
    *(case(name, UNIT) for name in ON_UNIT.split()),
    case("lgamma", UNIT, checks={"tolerance": 1e-7}),
    *(case(f"is{what}", SPOILED) for what in ("finite", "inf", "nan", "neginf", "posinf", "real")),
    case("bitwise_not", INTS),
    case("round", 9 * X, decimals=1),
    case("threshold", X, 0.5, 7),
    case("threshold", INTS, 0.5, 2.5),
    case("leaky_relu", X, 0.25),
    case("softplus", X, 2, 1),
    case("gelu", X, approximate="tanh"),
    calling("clamp", lambda op, x: op(x, -1, 1), TIED[:1], lambda x: clamp(x, -1.0, 1.0)),
    case("clamp", INTS, max=0.5),
    case("clamp", X, -1, 1),
    case("clamp", X, Y),
    calling("clamp", lambda op, x, low: op(x, low), TIED, clamp, label="tied"),
    *(case(name, X, Y) for name in ("add", "sub", "rsub", "mul", "div", "atan2", "min", "max")),
    *(case(name, X, Y, alpha=0.3) for name in ("add", "sub", "rsub")),
    *(case(name, INTS, 2, 3) for name in ("add", "sub", "rsub")),
    case("add", X > 0, Y > 0, alpha=2),
    case("sub", SMALL, SMALL[::-1], alpha=3),
    case("div", INTS, SMALL, checks={"tolerance": 1e-6}),
    *(
        case("div", *x, rounding_mode=mode)
        for mode in ("floor", "trunc")
        for x in ([X, Y], [INTS, -2])
    ),
    case("pow", UNIT, Y),
    case("pow", 2, X),
    case("pow", INTS, 2),
    *(case(name, *x) for name in ("remainder", "fmod") for x in ([X, Y], [INTS, -4])),
    *(case(name, INTS, SMALL) for name in BITWISE.split() + SHIFTS.split()),
    *(case(name, *TIED) for name in ("lt", "le", "gt", "ge", "ne", "eq")),
    case("where", X > 0, X, Y),
    case("where", X > 0, 1.0, 2),
    case("lerp", X, Y, 0.25),
    case("lerp", X, Y, UNIT),
    case("addcmul", X, Y, UNIT, value=0.3),
    case("addcmul", INTS, SMALL, INTS, value=2.5),
    case("gelu_backward", G, X),
    case("gelu_backward", G, X, approximate="tanh"),
    case("tanh_backward", G, UNIT),
    case("threshold_backward", G, TIED[0], 1),
    *(case(name, X, 0) for name in ("softmax", "log_softmax")),
    *(case(name, INTS, -1, 7) for name in ("softmax", "log_softmax")),
    case("_softmax", X, 1, False),
    case("_softmax_backward_data", G, UNIT, 1, torch.float64, checks={"dtypes": ()}),
    case("_log_softmax_backward_data", G, -UNIT, 0, 7, checks={"dtypes": ()}),
    case("sum", INTS),
    case("sum", CUBE, [0, -1], True),
    case("sum", X, [], True),
    case("sum", X, 1, dtype=torch.float32, checks=FIXED_DTYPE),
    case("mean", X),
    case("mean", INTS, [1], keepdim=True, dtype=7),
    *(
        case(name, TIED[0], *a, checks=FILLED)
        for name in ("amax", "amin")
        for a in ([], [[1], True])
    ),
    *(
        case(name, TIED[0], *a, checks=FILLED)
        for name in ("max", "min")
        for a in ([], [1], [0, True])
    ),
    *(
        case(name, X, *a, checks=FILLED)
        for name in ("var", "std")
        for a in ([], [False], [[1], False, True])
    ),
    case("var", X, [1], correction=2, keepdim=True, checks=FILLED),
    case("std", X, dim=[0], unbiased=False, checks=FILLED),
    case("sum_to_size", CUBE, [3, 1]),
    case("sum_to_size", INTS, [1, 4]),
    case("_grad_sum_to_size", CUBE, [4]),
    case("_grad_sum_to_size", X, None),
    case("expand_copy", normal(3, 1), [2, -1, 4]),
    case("expand_as_copy", Y, X),
    case("flatten_copy", CUBE, 1),
    case("flatten_copy", X, checks={"scalar": True}),
    case("permute_copy", CUBE, [2, 0, -2]),
    case("reshape_copy", CUBE, [-1, 4]),
    case("view_copy", CUBE, [6, 4], checks=FILLED),
    *(case("squeeze_copy", normal(3, 1, 4, 1), *a) for a in ([], [0], [[1, 2]])),
    case("squeeze_copy", X, -1, checks={"scalar": True}),
    case("unsqueeze_copy", X, -1, checks={"scalar": True}),
    case("t_copy", X, checks={"scalar": True}),
    case("transpose_copy", CUBE, 0, -1, checks={"scalar": True}),
    case("type_as", INTS, X),
    case("to", X, torch.float32, checks=FIXED_DTYPE),
    case("to", INTS, X),
    case("to", INTS, "cpu", 4),
    calling("to", lambda op, x: op(op(x, "cuda") * 2, device="cpu"), [X], lambda x: x * 2),
    case("_to_copy", INTS, dtype=torch.bfloat16),
    case("_autocast_to_reduced_precision", X.astype("float32"), False, True, 5, 15),
    case("_autocast_to_full_precision", X.astype("float16"), False, True),
    calling("add_optional", lambda op, x, b: op(x, b), [X, Y], torch.add),
    calling("add_optional", lambda op, x: op(x, None), [X], torch.clone, label="absent"),
    calling(
        "Constant", lambda op, x: x * op(SMALL) * op(2), [X], lambda x: x * to_torch(SMALL) * 2
    ),
    calling("rand_like", lambda op, x: op(x, key=KEY), [X], lambda x: uniform_by_hand(x.shape)),
    calling("dropout", lambda op, x: op(x, 0.25, True, key=KEY), [X], dropout_by_hand),
    calling(
        "native_dropout",
        lambda op, x: op(x, 0.25, None, key=KEY),
        [X],
        lambda x: (dropout_by_hand(x), dropout_by_hand(torch.ones_like(x)) != 0),
    ),
    case("native_dropout", X, 0.25, False, checks=FILLED),  # PyTorch's empty mask is not bool
    case("native_dropout_backward", G, X > 0, 2.0),
    case("layer_norm", CUBE, [4], Y, Y + 1, 1e-3, checks={"non_finite": False}),
    # PyTorch passes no gradient through the statistics that it returns.
    case("native_layer_norm", CUBE, [3, 4], X, G, 1e-3, checks=NORM | NO_RULE),
    layer_norm_backward(ALL),
    layer_norm_backward([False, True, False]),
    layer_norm_backward([True, False, False], affine=False),
    *(
        with_running(name, training, False)
        for name in ("batch_norm", "instance_norm")
        for training in (True, False)
    ),
    *(with_running("native_batch_norm", training, **NO_RULE) for training in (True, False)),
    with_running("native_batch_norm", True, pick=0),
    with_running("_batch_norm_impl_index", True, False, pick=slice(4), **NO_RULE),
    batch_norm_backward("native_batch_norm_backward", True, ALL),
    batch_norm_backward("native_batch_norm_backward", False, ALL),
    batch_norm_backward("_batch_norm_impl_index_backward", True, [True, False, True]),
]

test_op = table(CASES)


def test_the_names_are_the_120_of_the_propagator():
    assert len(set(NAMES)) == 120
    assert {name for name in FUNCTIONS if name.startswith(("aten::", "prim::"))} == set(NAMES)
    assert {case.name for case in CASES} == set(NAMES)


def test_no_node_has_a_foreign_name():
    graphs = (gk.trace(case.fn, *case.inputs) for case in CASES)
    assert [node.op for graph in graphs for node in graph.nodes if "::" in node.op] == []


def inferred(name, *args, **kwargs):
    """The op's outputs, traced on the specs among `args`."""
    specs = [a for a in args if hasattr(a, "sizes")]

    def call(*tensors):
        rest = iter(tensors)
        return ours(name)(*(next(rest) if hasattr(a, "sizes") else a for a in args), **kwargs)

    graph = gk.trace(call, *specs)
    return graph.structure.build(graph.outputs)


def types(values):
    return [v if v is None or isinstance(v, int) else str(v.type) for v in values]


@pytest.mark.parametrize(
    ("dtype", "wide"), [("float16", "float32"), ("bfloat16", "float32"), ("float64", "float64")]
)
def test_statistics_have_the_accumulate_type(dtype, wide):
    x, w = gk.spec(("B", 3, 4), dtype, "cuda"), gk.spec(3, wide, "cuda")
    y, per_row, per_channel = (
        f"{t} on cuda" for t in (f"{dtype}[B, 3, 4]", f"{wide}[B, 3, 1]", f"{wide}[3]")
    )
    outputs = inferred("native_layer_norm", x, [4], None, None, 1e-5)
    assert types(outputs) == [y, per_row, per_row]
    assert ("accumulate type" in outputs[1].note) == (dtype != wide)
    for training in (True, False):
        outputs = inferred("_batch_norm_impl_index", x, w, w, w, w, training, 0.1, 1e-5, True)
        assert types(outputs) == [y, per_channel, per_channel, "uint8[0] on cuda", 0]
    outputs = inferred(
        "native_batch_norm_backward", x, x, None, None, None, w, w, True, 1e-5, [True, False, True]
    )
    assert types(outputs) == [y, None, per_channel]


def test_half_statistics_do_not_overflow():
    _, mean, rstd = ours("native_layer_norm")(np.float16([[300, -300]]), [2], None, None, 0.0)
    assert_matches([mean, rstd], [np.float32([[0]]), np.float32([[1 / 300]])])


def test_half_to_float_computes_in_float32():
    x = X.astype("float16")
    assert_matches(ours("_softmax")(x, 1, True), torch.softmax(to_torch(x).float(), 1))
    back = ours("_softmax_backward_data")(G.astype("float32"), UNIT.astype("float32"), 1, "float16")
    assert back.dtype == np.float16


@pytest.mark.parametrize("device", ["cpu", "cuda", "cuda:1"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32"])
def test_autocast_goes_by_the_device(device, dtype):
    x = gk.spec(3, dtype, device)
    for cuda, cpu in [(True, False), (False, True), (True, True), (False, False)]:
        enabled, narrow = (cpu, "bfloat16") if device == "cpu" else (cuda, "float16")
        reduced = inferred("_autocast_to_reduced_precision", x, cuda, cpu, "float16", "bfloat16")
        assert str(reduced.dtype) == (narrow if enabled and dtype == "float32" else dtype)
        full = inferred("_autocast_to_full_precision", x, cuda, cpu)
        assert str(full.dtype) == ("float32" if enabled and dtype.endswith("float16") else dtype)
        assert reduced.device == full.device == device


@pytest.mark.parametrize("code", [*range(8), 9, 10, 11, 15, *range(23, 30)])
def test_a_dtype_may_be_spelt_four_ways(code):
    dtype = torch.ops.aten.to(torch.ones(1), code).dtype
    name = str(dtype).removeprefix("torch.")
    for spelling in (code, dtype, name, np.dtype(name), np.dtype(name).type):
        assert ours("to")(UNIT, spelling).dtype == name


@pytest.mark.parametrize("layout", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_float8_constants_and_casts(layout):
    name = f"float8_{layout}"
    x = np.float32([0.3, -7, 500, -1e9, np.inf, np.nan])
    want = to_torch(x).to(getattr(torch, name)).float()
    there_and_back = gk.trace(lambda x: ours("to")(ours("to")(x, name), "float32"), x)
    np.testing.assert_array_equal(there_and_back(x), want)
    np.testing.assert_array_equal(gk.fuse(there_and_back)(x), want)
    constant = np.array([0.5, -3], getattr(ml_dtypes, name))
    graph = gk.trace(lambda x: ours("Constant")(constant), x)
    assert graph.outputs[0].dtype == name and graph(x).tolist() == [0.5, -3]


def test_add_optional_keeps_its_first_dtype():
    total = ours("add_optional")(np.float16([1, 2]), np.float64([0.5, 0.25]))
    assert_matches(total, np.float16([1.5, 2.25]))


def test_dropout_and_its_mask_agree_with_no_key():
    y, mask = gk.trace(lambda x: ours("native_dropout")(x, 0.5, True), np.ones(200))(np.ones(200))
    assert 0 < mask.sum() < 200
    np.testing.assert_array_equal(y, 2 * mask)


@pytest.mark.parametrize(("start", "end"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda:1", "cuda")])
def test_a_gradient_comes_back_across_devices(start, end):
    @gk.composite
    def moved(x):
        return ours("to")(x, torch.device(end))

    graph = gk.trace(
        lambda x: gk.sum(gk.max(moved(x * x), 1) ** 2), gk.spec(("B", 4), "float64", start)
    )
    step = gk.grad(graph).bind(B=3)
    for stage in (step, gk.expand(step)):
        assert [value.device for value in stage.outputs] == [end, start]
    x = to_torch(X).requires_grad_()
    want = torch.autograd.grad(((x * x).amax(1) ** 2).sum(), x)
    assert_all_stages(step, [X], want, pick=lambda result: result[1]["x"])


def test_squeeze_will_not_keep_a_size_that_turns_out_to_be_1():
    graph = gk.trace(lambda x: ours("squeeze_copy")(x, 0), gk.spec(("B", 4), "float64"))
    assert graph(X[:0]).shape == (0, 4)
    with pytest.raises(gk.GkvizError, match="must not be 1"):
        graph(X[:1])


def test_arguments_go_by_atens_names():
    assert_matches(ours("add")(self=X, other=Y, alpha=2), X + 2 * Y)
    assert_matches(ours("sum")(X, dim=[0], keepdim=True), X.sum(0, keepdims=True))
    assert_matches(ours("max")(X, other=Y), np.maximum(X, Y))
    assert_matches(ours("max")(X, dim=1), (X.max(1), X.argmax(1)))


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("add", (INTS, INTS, 0.5), "alpha is float"),
        ("add", (X,), "missing a required argument: 'other'"),
        ("sub", (X, X > 0), "no bool operand"),
        ("div", (X, Y, "ceil"), "'floor' or 'trunc'"),
        ("pow", (INTS, -1), "negative power"),
        ("clamp", (X,), "no bound"),
        ("where", (X, X, X), "must be bool"),
        ("mean", (INTS,), "floating-point"),
        ("softmax", (INTS, 0), "floating-point"),
        ("softmax", (X, 2), "out of range"),
        ("softmax", (X, "a"), "dim must be"),
        ("_softmax", (X, 0, True), "half_to_float needs"),
        ("max", (X, "a"), "no overload"),
        ("to", (X, 8), "not a dtype"),
        ("to", (X, "cuda:x"), "not a device"),
        ("_to_copy", (X, None, torch.sparse_coo), "layout"),
        ("add_optional", (INTS, X), "cannot hold"),
        ("sum_to_size", (X, [3]), "3"),
        ("expand_copy", (X, [-1, 3, 4]), "new ones"),
        ("flatten_copy", (CUBE, 2, 1), "comes after"),
        ("view_copy", (X, 5), "size must be"),
        ("t_copy", (CUBE,), "at most 2"),
        ("dropout", (X, 1.5, True), "probability"),
        ("native_layer_norm", (X, [3], None, None, 1e-5), "normalized_shape"),
        ("native_layer_norm_backward", (X, X, [4], W, W, None, None, [True]), "output_mask"),
        ("native_batch_norm", (CUBE, W, B, None, None, False, 0.1, 1e-5), "missing"),
        ("native_batch_norm_backward", (CUBE, CUBE, W, *[None] * 4, True, 1e-5, ALL), "save_mean"),
    ],
)
def test_bad_input(name, args, words):
    with pytest.raises(gk.GkvizError, match=words) as caught:
        ours(name)(*args)
    assert ours(name).__name__ in str(caught.value)
