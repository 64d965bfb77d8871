"""MindSpore's ops against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gkviz as gk
from tests.ops.harness import Case, assert_all_stages, integers, normal, table, to_torch, uniform

X, Y, G = (normal(2, 3, seed=seed) for seed in range(3))
CUBE, POSITIVE, KEY = normal(2, 3, 4), uniform(2, 3), gk.key(7)


def ms(name):
    return gk.op(f"mindspore::{name}")


def case(name, oracle, inputs, *args, attrs=None, **options):
    """A row for the op called on `inputs`, then `args`, then `attrs` by keyword."""
    op = ms(name)
    return Case(
        f"mindspore::{name}", lambda *x: op(*x, *args, **(attrs or {})), oracle, inputs, **options
    )


def pullback(forward):
    """The gradient op of `forward`, taking `(dy, x)`, as PyTorch's autograd finds it."""
    return lambda dy, *x: torch.func.vjp(forward, *x)[1](dy)


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def fast_gelu(x):
    return x * torch.sigmoid(1.702 * x)


def logistic_loss(x, t):
    return F.binary_cross_entropy_with_logits(x, t, reduction="none")


def statistics(x):
    mean = x.mean((1, 2), keepdim=True)
    return mean, (x - mean).square().mean((1, 2), keepdim=True)


def layer_norm(x, gamma, beta):
    y = F.layer_norm(x, x.shape[1:], eps=1e-7) * gamma + beta
    return y, *statistics(x)


def layer_norm_grad(x, dy, gamma):
    _, mean, variance = ms("LayerNorm")(x, gamma, gamma, 1, 2)
    return ms("LayerNormGrad")(x, dy, variance, mean, gamma, begin_params_axis=2)


def layer_norm_grad_oracle(x, dy, gamma):
    def forward(x, gamma, beta):  # written out, as this takes its third derivative
        mean, variance = statistics(x)
        return (x - mean) / (variance + 1e-7).sqrt() * gamma + beta

    return pullback(forward)(dy, x, gamma, gamma)


def torch_step(optimizer, w, g, state, **options):
    """The weight and the state after one step of one of PyTorch's optimizers."""
    w = w.clone()
    w.grad = g
    optimizer = optimizer([w], **options)
    optimizer.state[w] = {name: value.clone() for name, value in state.items()}
    optimizer.step()
    return w, *(optimizer.state[w][name] for name in state if name != "step")


def moments(m, v, g):
    return torch.lerp(m, g, 0.1), torch.lerp(v, g**2, 0.01)


def adam(w, m, v, g, nesterov=False):
    m, v = moments(m, v, g)
    direction = torch.lerp(m, g, 0.1) if nesterov else m
    return w - 0.1 * (1 - 0.9801) ** 0.5 / (1 - 0.81) * direction / (v.sqrt() + 0.01), m, v


def adam_w(w, m, v, g):
    m, v = moments(m, v, g)
    return w * (1 - 0.1 * 0.2) - 0.1 * m / (v.sqrt() + 0.01), m, v


def lamb(w, m, v, g):
    m, v = moments(m, v, g)
    return m / (1 - 0.9**3) / ((v / (1 - 0.99**3)).sqrt() + 0.01) + 0.2 * w, v, m


def step(name, call, oracle, label=""):
    op = ms(name)
    inputs = [X, Y, POSITIVE, G]
    options = {"label": label, "non_finite": False}  # the oracles group the terms otherwise
    return Case(f"mindspore::{name}", lambda *x: call(op, *x), oracle, inputs, **options)


MASK = ms("Dropout")(X, 0.6, key=KEY)[1]
STRIDED_MASKS = {"begin_mask": 8, "ellipsis_mask": 2, "new_axis_mask": 4, "shrink_axis_mask": 1}

CASES = [
    case("GeLU", tanh_gelu, [X], scalar=True),
    case("Gelu", tanh_gelu, [X]),
    case("GeLUGrad", lambda dy, x, y: pullback(tanh_gelu)(dy, x), [G, X, Y]),
    case("FastGeLU", fast_gelu, [X], scalar=True),
    case("FastGelu", fast_gelu, [X]),
    # Autograd adds the product rule's two terms, which for an infinite dy is inf - inf.
    case("FastGeLUGrad", pullback(fast_gelu), [G, X], non_finite=False),
    case("FastGeluGrad", pullback(fast_gelu), [G, X], non_finite=False),
    case("SiLU", F.silu, [X]),
    case("SiLUGrad", pullback(F.silu), [G, X]),
    case("ReLU", F.relu, [np.round(X)], scalar=True),
    case("Relu", F.relu, [np.round(X)]),
    case("ReLU", F.relu, [integers(4, low=-2)], label="int"),
    case("ReluGrad", pullback(F.relu), [G, np.round(X)]),
    case(
        "ReluGrad", lambda g, x: g.where(x > 0, 0), [integers(4), integers(4, seed=1)], label="int"
    ),
    case("Sigmoid", torch.sigmoid, [X]),
    case("SigmoidGrad", lambda y, dy: torch.ops.aten.sigmoid_backward(dy, y), [X, G]),
    case("TanhGrad", lambda y, dy: torch.ops.aten.tanh_backward(dy, y), [X, G]),
    case("SqrtGrad", lambda y, dy: pullback(torch.sqrt)(dy, y**2), [POSITIVE, G], non_finite=False),
    case("RsqrtGrad", lambda y, dy: -dy * y**3 / 2, [POSITIVE, G]),
    case("Softplus", F.softplus, [X]),
    case("SoftplusGrad", pullback(F.softplus), [G, X]),
    case("Softmax", lambda x: x.softmax(0), [X], 0),
    case("LogSoftmax", lambda x: x.log_softmax(-1), [X]),
    case("LogSoftmaxGrad", lambda y, g: torch._log_softmax_backward_data(g, y, 1, y.dtype), [X, G]),
    case(
        "SoftmaxGradExt",
        lambda dy, y, scale: torch._softmax_backward_data(dy, y, 1, y.dtype) * scale,
        [G, POSITIVE, uniform(1)],
        attrs={"axis": -1},
    ),
    case("Abs", torch.abs, [X]),
    case("Add", torch.add, [X, normal(3)]),
    case("Sub", torch.sub, [X, normal(3)]),
    case("Mul", torch.mul, [X, normal(3)]),
    case("Div", torch.div, [X, uniform(3)]),
    case("RealDiv", torch.div, [X, uniform(3)]),
    case("AddN", lambda *x: torch.stack(x).sum(0), [X, Y, G], scalar=True),
    case("FusedMulAdd", lambda a, b, c: torch.addcmul(c, a, b), [X, Y, normal(3)]),
    case("Square", torch.square, [X]),
    case("SquaredDifference", lambda x, y: (x - y) ** 2, [X, normal(3)]),
    case("Erfc", torch.erfc, [X]),
    case(
        "MaximumGrad",
        lambda x, y, g: pullback(torch.maximum)(g, x, y),
        [np.round(X), np.round(X[0]), G],
    ),
    case(
        "MinimumGrad",
        lambda x, y, g: (x * 0, pullback(torch.minimum)(g, x, y)[1]),
        [np.round(X), np.round(X[0]), G],
        attrs={"grad_x": False},
        non_finite=False,  # the oracle's zeros would be NaN
    ),
    case(
        "ClipByNorm",
        lambda x, c: x * c / x.norm(dim=1, keepdim=True).clamp(min=c),
        [X * [[0.1], [3]], np.array([1.0])],
        attrs={"axis": 1},
        dtypes=("float32",),
    ),
    case(
        "ClipByNormNoDivSum",
        lambda a, b, c, d: torch.maximum(torch.where(a > b, a.abs().sqrt(), a), d),
        [X, np.zeros((2, 3)), np.ones((2, 3)), Y],
    ),
    case("ReduceMean", torch.mean, [X], scalar=True),
    case("ReduceMean", lambda x: x.mean((0, 2), True), [CUBE], [0, -1], True, label="axes"),
    case("ArgMaxWithValue", lambda x: x.max(1)[::-1], [np.round(X)], 1),
    case("ArgMinWithValue", lambda x: x.min(0, True)[::-1], [np.round(X)], 0, True, empty=False),
    case("EqualCount", lambda x, y: (x == y).sum()[None], [integers(9), integers(9, seed=1)]),
    case("SquareSumAll", lambda x, y: (x.square().sum(), y.square().sum()), [X, Y]),
    case("CumSum", lambda x: x.cumsum(1), [X], 1),
    case(
        "CumSum",
        lambda x: F.pad(x, (0, 0, 0, 1))[1:].flip(0).cumsum(0).flip(0),
        [normal(4, 3)],
        *(0, True, True),
        label="exclusive-reverse",
    ),
    case("MatMul", lambda a, b: a @ b.T, [X, normal(4, 3)], attrs={"transpose_b": True}),
    case("MatMul", torch.matmul, [normal(2, 1), normal(1, 3)], label="outer"),
    case("BatchMatMul", lambda a, b: a.mT @ b, [CUBE, normal(2, 3, 5)], True),
    case("BiasAdd", lambda x, b: x + b[:, None], [CUBE, normal(3)]),
    case("BiasAdd", torch.add, [CUBE, normal(4)], "NHWC", label="NHWC"),
    case("BiasAddGrad", lambda dy: dy.sum((0, 2)), [CUBE]),
    case("BiasAddGrad", lambda dy: dy.sum((0, 1)), [CUBE], "NHWC", label="NHWC"),
    case(
        "LayerNorm",
        layer_norm,
        [CUBE, normal(4), normal(4, seed=1)],
        attrs={"begin_params_axis": -1},
        dtypes=("float32",),  # a half type's statistics are float32
    ),
    Case(
        "mindspore::LayerNormGrad",
        layer_norm_grad,
        layer_norm_grad_oracle,
        [CUBE, normal(2, 3, 4, seed=1), normal(4)],
    ),
    case(
        "SoftmaxCrossEntropyWithLogits",
        lambda x, t: (F.cross_entropy(x, t, reduction="none"), x.softmax(1) - t),
        [X, POSITIVE],
    ),
    case("SigmoidCrossEntropyWithLogits", logistic_loss, [X, POSITIVE / 2], non_finite=False),
    case(
        "SigmoidCrossEntropyWithLogitsGrad",
        lambda x, t, dy: pullback(lambda x: F.softplus(x) - x * t)(dy, x),
        [X, POSITIVE / 2, G],
    ),
    case(
        "Dropout",
        lambda x: (x * to_torch(MASK) / 0.6, to_torch(MASK)),
        [X],
        attrs={"keep_prob": 0.6, "key": KEY},
        empty=False,  # the oracle's mask has a shape
    ),
    case("DropoutGrad", lambda dy, mask: dy * mask / 0.6, [G, MASK], 0.6),
    Case(  # its distribution is tested below
        "mindspore::StandardNormal",
        lambda x: ms("StandardNormal")(x.shape, key=KEY),
        lambda x: to_torch(gk.randn(x.shape, key=KEY)),
        [integers(2, 3)],
        unknown_rank=False,
    ),
    case("AssignAdd", torch.add, [X, Y], scalar=True),
    step(
        "ApplyMomentum",
        lambda op, w, a, v, g: op(w, a, 0.1, g, 0.9, use_nesterov=True, gradient_scale=0.5),
        lambda w, a, v, g: (w - 0.1 * (0.95 * g + 0.81 * a), 0.9 * a + 0.5 * g),
    ),
    step("Adam", lambda op, w, m, v, g: op(w, m, v, 0.81, 0.9801, 0.1, 0.9, 0.99, 0.01, g), adam),
    step(
        "Adam",
        lambda op, w, m, v, g: op(w, m, v, 0.81, 0.9801, 0.1, 0.9, 0.99, 0.01, g, False, True),
        lambda *x: adam(*x, nesterov=True),
        label="nesterov",
    ),
    step(
        "AdamWeightDecay", lambda op, w, m, v, g: op(w, m, v, 0.1, 0.9, 0.99, 0.01, 0.2, g), adam_w
    ),
    step(
        "AdamApplyOneWithDecay",
        lambda op, w, m, v, g: op(g, v, m, w, 0.1, 0.9, 0.1, 0.99, 0.01, 0.2, 0.01),
        lambda *x: adam_w(*x)[::-1],
    ),
    step(
        "LambApplyOptimizerAssign",
        lambda op, w, m, v, g: op(g, v, m, w, 0.9, 0.1, 0.99, 0.01, 0.01, 3, 1, 0.2),
        lamb,
    ),
    step(
        "LambApplyWeightAssign",
        lambda op, w, m, v, g: op(v, m, 0.1, g, w),
        lambda w, m, v, g: w - 0.1 * torch.where(m > 0, v / m, 1) * g,
    ),
    case("IdentityMath", torch.clone, [X], scalar=True),
    case("ExpandDims", lambda x: x.unsqueeze(-1), [X], -1, scalar=True),
    case("Squeeze", torch.squeeze, [normal(2, 1, 3, 1)]),
    case("Squeeze", lambda x: x.squeeze(1), [normal(2, 1, 3, 1)], 1, label="axis"),
    case("Transpose", lambda x: x.permute(2, 0, 1), [CUBE], (-1, 0, 1)),
    case("BroadcastTo", lambda x: x.expand(5, -1, 4), [normal(2, 1)], (5, -1, 4)),
    case("Tile", lambda x: x.tile(2, 1, 3), [X], (2, 1, 3)),
    case("Tile", lambda x: x.tile(4), [normal(2, 1)], (4,), label="broadcast"),
    case("Slice", lambda x: x[:, 1:3, 1:], [CUBE], (0, 1, 1), (-1, 2, -1)),
    case("StridedSlice", lambda x: x[:, 1:3], [CUBE], (0, 1), (0, 3), (1, 1), 0, 1),
    case(
        "StridedSlice",
        lambda x: x[1, ..., None, :3:2],
        [CUBE],
        *((1, 0, 0, 2), (2, 0, 0, 3), (1, 1, 1, 2)),
        attrs=STRIDED_MASKS,
        empty=False,
        label="masks",
    ),
    case("OnesLike", torch.ones_like, [X], scalar=True),
    case("ZerosLike", torch.zeros_like, [X], scalar=True),
    Case(
        "mindspore::FillV2", lambda v: ms("FillV2")((2, 3), v), lambda v: v.expand(2, 3), [normal()]
    ),
    Case(
        "mindspore::OneHot",
        lambda i, on, off: ms("OneHot")(i, 4, on, off, axis=0),
        lambda i, on, off: torch.where(F.one_hot(i + 1, 6)[..., 1:5].movedim(-1, 0) == 1, on, off),
        [integers(2, 5, low=-1, high=5), np.array(2.0), np.array(-1.0)],
    ),
]

test_op = table(CASES)


def test_adam_is_pytorchs_where_epsilon_is_zero():
    state = {"step": torch.tensor(1.0), "exp_avg": to_torch(Y), "exp_avg_sq": to_torch(POSITIVE)}
    options = {"lr": 0.1, "betas": (0.9, 0.99), "eps": 0}
    want = torch_step(torch.optim.Adam, to_torch(X), to_torch(G), state, **options)
    graph = gk.trace(ms("Adam"), X, Y, POSITIVE, 0.81, 0.9801, 0.1, 0.9, 0.99, 0.0, G)
    assert_all_stages(graph, [X, Y, POSITIVE, 0.81, 0.9801, 0.1, 0.9, 0.99, 0.0, G], want)


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_is_pytorchs(nesterov):
    state, options = {"momentum_buffer": to_torch(Y)}, {"momentum": 0.9, "nesterov": nesterov}
    want = torch_step(torch.optim.SGD, to_torch(X), to_torch(G), state, lr=0.1, **options)
    got = ms("ApplyMomentum")(X, Y, 0.1, G, 0.9, use_nesterov=nesterov)
    np.testing.assert_allclose(got, want)


def test_a_half_step_keeps_a_small_epsilon():
    zero = np.zeros(2, "float16")
    w, _, _ = ms("AdamWeightDecay")(zero + 1, zero, zero, 0.1, 0.9, 0.99, 1e-8, 0.0, zero)
    assert w.dtype == np.float16 and w.tolist() == [1, 1]


def test_half_types_keep_their_norms_in_float32():
    x, one = np.float16([[300, -300]]), np.ones(2, "float16")
    y, mean, variance = ms("LayerNorm")(x, one, one * 0)
    assert (y.dtype, y.tolist()) == (np.float16, [[1, -1]])
    assert (mean.dtype, variance.dtype, variance.item()) == (np.float32, np.float32, 90000)
    assert ms("ClipByNorm")(x, 1.0).dtype == np.float32


def test_a_zero_norm_is_safe_in_both_directions():
    graph = gk.grad(gk.trace(lambda x: ms("ClipByNorm")(x, 2.0).sum(), np.zeros(3)))
    total, gradients = graph(np.zeros(3))
    assert total == 0 and gradients["x"].tolist() == [1, 1, 1]


def test_cross_entropy_has_no_floor():
    inputs = [np.float32([[20, 0, -5]]), np.float32([[0, 1, 0]])]
    graph = gk.trace(lambda x, t: ms("SoftmaxCrossEntropyWithLogits")(x, t)[0], *inputs)
    assert_all_stages(graph, inputs, np.float32([20]))


def test_gradients_are_mindspores_gradient_ops():
    def model(x, b):
        y = ms("LayerNorm")(ms("GeLU")(ms("BiasAdd")(x, b)), b, b)[0]
        return ms("Dropout")(ms("ReLU")(y))[0].sum()

    backward = {n.op for n in gk.grad(gk.trace(model, X, X[0])).nodes if n.stage == "backward"}
    names = ["BiasAddGrad", "GeLUGrad", "LayerNormGrad", "ReluGrad", "DropoutGrad"]
    assert backward >= {f"mindspore::{name}" for name in names}


def test_standard_normal():
    samples = ms("StandardNormal")(np.array([200, 100]), key=KEY)
    assert (samples.dtype, samples.shape) == (np.float32, (200, 100))
    assert abs(samples.mean()) < 0.03 and abs(samples.std() - 1) < 0.03
    assert abs((abs(samples) < 1).mean() - 0.6827) < 0.02


def test_dropout_keeps_its_share():
    y, mask = ms("Dropout")(np.ones(20000, "float32"), keep_prob=0.8, key=KEY)
    assert set(mask) == {0, 1} and abs(mask.mean() - 0.8) < 0.02
    np.testing.assert_allclose(y, mask / 0.8)


def test_keys_and_seeds_choose_the_numbers():
    def draw(*seeds, key=KEY):
        return tuple(ms("StandardNormal")((4,), *seeds, key=key))

    assert draw(1, 2) == draw(1, 2)
    assert len({draw(), draw(1, 2), draw(2, 1), draw(0, 1), draw(1, 2, key=gk.key(8))}) == 5
    graph = gk.trace(lambda: [ms("StandardNormal")((4,)) for _ in range(2)])
    first, second = graph(key=KEY)
    assert (first != second).all()
    # The draws are the same; a kernel's logarithm may round the other way.
    np.testing.assert_allclose(gk.fuse(graph)(key=KEY), [first, second], rtol=1e-6)


def test_other_ways_to_give_arguments():
    np.testing.assert_array_equal(ms("AddN")([X, Y]), X + Y)
    np.testing.assert_array_equal(ms("Identity")(x=X), X)
    np.testing.assert_array_equal(ms("Tile")(X, multiples=[np.array(2), np.int64(1)]), [*X, *X])
    assert ms("FillV2")((2,), 1.5).dtype == np.float32
    assert ms("FillV2")(shape=[2], value=np.int8(1)).dtype == np.int8
    assert ms("OneHot")(np.array([1]), 2, 1.0, 0.0).dtype == np.float32
    assert ms("CumSum")(np.int32([1, 2]), 0).dtype == np.int32
    graph = gk.trace(lambda x: ms("FillV2")((x.shape[0], 2), 1.0), gk.spec(("B",)))
    assert graph(np.zeros(3, "float32")).shape == (3, 2)


def test_a_traced_axis_is_refused():
    with pytest.raises(gk.GkvizError, match=r"mindspore::Tile.*multiples must be known"):
        gk.trace(ms("Tile"), X, np.array([1, 2]))


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("AddN", (X, X[0]), "input 1 has 1 axes"),
        ("AddN", (), "needs an operand"),
        ("AssignAdd", (X[0], X), "more axes"),
        ("AssignAdd", (integers(3), X[0]), "cannot hold"),
        ("Adam", (X, X, X[0], *[0.5] * 6, X), "v has 1 axes"),
        ("ApplyMomentum", (integers(3), X[0], 0.1, X[0], 0.9), "must be a float"),
        ("BiasAdd", (X, X[0], "nhwc"), "Did you mean 'NHWC'"),
        ("BiasAdd", (X, normal(2)), "the bias"),
        ("BiasAddGrad", (X[0],), "channel axis"),
        ("BroadcastTo", (X, (-1, 2, 3)), "new axis"),
        ("ClipByNorm", (X * 1j, 1.0), "real values"),
        ("Dropout", (X, 0), "keep_prob=0"),
        ("Dropout", (X, 0.5, -1), "not a seed"),
        ("EqualCount", (X, X.astype("float32")), "float64 but y is float32"),
        ("FillV2", ((2,), X), "value has 2 axes"),
        ("GeLU", (None,), "None"),
        ("GeLUGrad", (X, X), "missing a required argument"),
        ("LayerNorm", (X, X, X[0]), "gamma"),
        ("LayerNormGrad", (X, X, X, X, X[0]), "variance"),
        ("MatMul", (CUBE, CUBE), "BatchMatMul"),
        ("MatMul", (normal(2, 1), X), "contracted axis"),
        ("MaximumGrad", (X, X, X[0]), "g has 1 axes"),
        ("OneHot", (X, 3, 1.0, 0.0), "must be integers"),
        ("Slice", (X, (0, 2), (1, 2)), "within axis 1"),
        ("Slice", (X, (0,), (1,)), "2 entries"),
        ("SoftmaxCrossEntropyWithLogits", (CUBE, CUBE), "exactly 2 axes"),
        ("SoftmaxGradExt", (X, X, 1.0), "axis"),
        ("Squeeze", (X, 0), "cannot be dropped"),
        ("StridedSlice", (X, (0,), (1, 1), (1,)), "differ in length"),
        ("Tile", (X, (-1, 1)), "negative"),
    ],
)
def test_bad_input(name, args, message):
    with pytest.raises(gk.GkvizError, match=message) as caught:
        ms(name)(*args)
    assert f"mindspore::{name}" in str(caught.value)


@pytest.mark.parametrize("name", ["Sigmoid", "Tanh", "Sqrt", "Rsqrt"])
def test_a_gradient_op_conjugates_as_pytorch_does(name):
    z, dy = X + 1j * Y, G - 1j * X
    y, pull = torch.func.vjp(getattr(torch, name.lower()), to_torch(z))
    want = pull(to_torch(dy))[0].resolve_conj().numpy()
    np.testing.assert_allclose(ms(f"{name}Grad")(y.numpy(), dy), want, rtol=1e-5)
    if name == "Sigmoid":
        _, grads = gk.vjp(gk.trace(ms(name), z))(z, dy)
        np.testing.assert_allclose(grads["x"], want, rtol=1e-5)
