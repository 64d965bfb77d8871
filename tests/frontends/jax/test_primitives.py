"""Each family of primitives against JAX, in values and gradients, and at the edges."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.frontends.jax.checks import check

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype("float32")


def ties(*shape):
    return RNG.integers(-1, 3, shape).astype("float32")


def ints(*values):
    return np.array(values, "int32")


def each(*functions):
    return lambda *x: [function(*x) for function in functions]


def named(module, names):
    return each(*(getattr(module, name) for name in names.split()))


X, CUBE, IMAGE = floats(4, 5), floats(3, 4, 5), ties(2, 6, 7, 4)
ODD = np.float32([0, -0.0, 0.5, -0.5, 1.5, 2.5, 0.49999997, 3e9, -3e9, np.inf, -np.inf, np.nan])
A, B = ints(7, -7, 7, -7, 5, 0, -(2**31), 3), ints(2, 2, -2, -2, 0, 0, -1, 40)
Z = (floats(3, 3) + 1j * floats(3, 3)).astype("complex64")
WILD = ints(0, 2, 2, -1, 9, -9)  # repeated, from the back, and out of range
MODES = (None, "clip", "fill")


def conv(**options):
    defaults = {"window_strides": (1, 1), "padding": "SAME"}
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    return partial(lax.conv_general_dilated, **defaults | layout | options)


def pool(operation, start, window, strides, padding="VALID", **dilations):
    return lambda x: lax.reduce_window(x, start, operation, window, strides, padding, **dilations)


def gradient_of(function, argnums=0):
    return jax.grad(lambda *x: jnp.sum(jnp.sin(function(*x))), argnums)


def updated(*methods):
    def update(method, mode, x, i, v):
        return getattr(x.at[i], method)(v, mode=mode)

    return each(*(partial(update, method, mode) for method in methods for mode in MODES[:2]))


MAX_POOL = pool(lax.max, -np.inf, (1, 3, 2, 1), (1, 2, 1, 1), "SAME")
MIN_POOL = pool(lax.min, np.inf, (2, 1, 2, 1), (1, 1, 2, 1))

CASES = {
    "elementary": (
        named(
            lax,
            "acos asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 lgamma log log1p logistic "
            "neg rsqrt sin sinh sqrt square tan tanh stop_gradient is_finite",
        ),
        np.float32([0.1, 0.4, 0.8]),
    ),
    "powers": (
        lambda x, p: (
            x**p,
            x**-2,
            x**0,
            x**3,
            x**0.5,
            2.0**p,
            x ** ints(1, 2, 3),
            jnp.acosh(x + 1),
        ),
        np.float32([0.5, 1, 2]),
        floats(3),
    ),
    "rounding": (
        each(
            named(lax, "floor ceil round sign"),
            jnp.round,
            lambda x: [x.astype(dtype) for dtype in ("int32", "uint8", "int8", "uint32", "bool")],
        ),
        ODD,
    ),
    "kinks": (
        each(
            named(jnp, "maximum minimum"),
            lambda x, y: (jnp.abs(x), jnp.clip(x, 0, 1), lax.clamp(0.0, x, y), x.max(0), y.min()),
        ),
        ties(4, 5),
        ties(4, 5),
    ),
    "a mask times infinity": (lambda x: jnp.sqrt(jnp.maximum(x, 0)), np.float32([-1, 0, 4])),
    "activations": (
        named(
            jax.nn,
            "relu relu6 gelu silu elu selu celu leaky_relu softplus log_sigmoid hard_tanh mish "
            "hard_silu soft_sign softmax log_softmax logsumexp standardize glu",
        ),
        np.float32([[0, 1, -1, 6], [3, -3, 0.3, 0]]),
    ),
    "integer division": (
        each(
            named(lax, "div rem max shift_left shift_right_logical shift_right_arithmetic"),
            named(jnp, "floor_divide remainder bitwise_xor less_equal true_divide"),
            lambda a, b: (lax.div(a.astype("uint8"), b.astype("uint8")), a // 3, ~a, abs(a), a**2),
        ),
        A,
        B,
    ),
    "float division": (named(jnp, "fmod remainder floor_divide arctan2 hypot"), X, floats(4, 5)),
    "select": (lambda i, x: lax.select_n(i, x, -x, x * x), ints(0, 1, 2, 1), floats(4)),
    "complex": (
        lambda z, x: (jnp.abs(z), z.conj() @ z, jnp.exp(z).imag, lax.complex(x, x) / z, z**x),
        Z,
        floats(3, 3),
    ),
    "shapes": (
        lambda x: (
            jnp.split(x, [1, 3], 2),
            jnp.stack(jnp.unstack(x), 1),
            jnp.concatenate([x, x[::-1, :, 1::2]], -1),
            lax.reshape(x, (20, 3), (2, 0, 1)),
            jnp.tile(x, (2, 1, 2)),
            jnp.tril(x[0]) + jnp.eye(4, 5) + jnp.diagonal(x[1]).sum(),
            lax.broadcast_in_dim(x[0], (2, 4, 3, 5), (1, 3)),
            x[:0].sum(0),
        ),
        CUBE,
    ),
    "pad": (
        lambda x, fill: (
            lax.pad(x, fill, [(1, -2, 1), (-1, 2, 2)]),
            lax.pad(x, 7.0, [(-3, 0, 2), (0, 0, 0)]),
            [jnp.pad(x, 2, mode) for mode in ("constant", "reflect", "edge", "wrap")],
        ),
        X,
        np.array(3, "float32"),
    ),
    "reductions": (
        named(jnp, "sum prod mean var std argmax argmin any all"),
        ties(3, 4),
    ),
    "running": (
        each(
            *(
                partial(getattr(lax, name), axis=1, reverse=reverse)
                for name in ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
                for reverse in (False, True)
            )
        ),
        ties(2, 5),
    ),
    "sort": (
        lambda x, y: (
            jnp.sort(x, 0),
            jnp.argsort(x, descending=True),
            lax.sort((x, y, x * y), num_keys=2),
            lax.top_k(x, 3),
        ),
        ties(3, 6),
        ties(3, 6),
    ),
    "sort with NaN": (lambda x: (jnp.argsort(x), jnp.argmax(x), lax.top_k(x[2:], 4)[1]), ODD),
    "products": (
        lambda x, c: (
            c @ x.T,
            x[0] @ x.T,
            x @ x[0],
            x[0] @ x[1],
            x[0] @ c.mT,
            c @ c.mT,
            jnp.einsum("bij,cik->ibjck", c, c),
            jnp.tensordot(c, x, ((2, 1), (1, 0))),
            lax.dot_general(x, x, (((), ()), ((1,), (1,)))),
        ),
        X,
        CUBE,
    ),
    "a product of small integers": (
        lambda a: lax.dot(a, a.T, preferred_element_type=jnp.int32),
        np.full((2, 3), 100, "int8"),
    ),
    "convolution": (
        each(
            conv(),
            conv(window_strides=(2, 1), rhs_dilation=(1, 2), padding="VALID"),
            conv(padding=((-1, 2), (0, -1)), lhs_dilation=(2, 1)),
            conv(padding=((6, 0), (1, 5)), lhs_dilation=(2, 3), rhs_dilation=(2, 1)),
            conv(padding=((1, 1), (1, 1)), lhs_dilation=(2, 2), window_strides=(1, 2)),
            conv(dimension_numbers=("NWHC", "WHIO", "CHNW")),
            lambda x, w: conv(feature_group_count=2)(x, w[:, :, :2]),
            conv(batch_group_count=2),
            lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"),
            lambda x, w: lax.conv(x[0].mT, w[0].T, (2,), "SAME"),
        ),
        IMAGE,
        floats(3, 2, 4, 6),
    ),
    "the gradient of a convolution": (
        gradient_of(conv(window_strides=(2, 2), feature_group_count=2), (0, 1)),
        floats(2, 5, 5, 4),
        floats(3, 2, 2, 6),
    ),
    "pooling": (
        each(
            MAX_POOL,
            MIN_POOL,
            pool(lax.max, -np.inf, (1, 2, 1, 1), (1, 2, 1, 1)),
            pool(lax.add, 0.0, (1, 2, 2, 1), (1, 2, 2, 1), "SAME"),
            pool(lax.add, 0.0, (2,) * 4, (1,) * 4, [(0, 1)] * 4, base_dilation=(1, 2, 1, 1)),
            pool(lax.add, 0.0, (1, 2, 1, 1), (1,) * 4, window_dilation=(1, 3, 1, 1)),
        ),
        IMAGE,
    ),
    "the gradient of pooling": (
        each(gradient_of(MAX_POOL), gradient_of(MIN_POOL)),
        floats(2, 6, 7, 4),
    ),
    "the gradient of pooling with ties": (
        lambda x: gradient_of(MAX_POOL)(lax.stop_gradient(x)),
        IMAGE,
    ),
    "pooling integers": (pool(lax.min, np.int32(2**31 - 1), (3,), (2,), "SAME"), A),
    "gather": (
        lambda x, i: (
            [x.at[i].get(mode=mode) for mode in MODES],
            x[:, i],
            x[i, :, i],
            x[i[:, None], i, 1:3],
            x[1:, i[1]],
            jnp.take(x, i, 2),
            jnp.take_along_axis(x[0], i[:4, None], 1),
            jax.vmap(lambda row, j: row[j], (1, 0), 1)(x, i[:4]),
            jnp.take(i, i),
        ),
        CUBE,
        WILD,
    ),
    "scatter": (updated("set", "add", "subtract"), X, WILD, floats(6, 5)),
    "scatter with ties": (updated("min", "max"), ties(4, 5), ints(0, 2, 2, -1), ties(4, 5)),
    "scatter of integers": (updated("multiply", "min", "max"), A, WILD, B[:6]),
    "scatter of blocks": (
        lambda x, i: (
            x.at[i, :, i].set(2.0),
            x.at[:, i, 1:3].add(x[0, 0, :2]),
            x.at[1:, ::2].set(0),
            x.at[i[:2]].multiply(x[0], unique_indices=True),
            jax.vmap(lambda row, j: row.at[j].set(row[0] * 2))(x, i[2:5]),
            jax.ops.segment_sum(x, i[:3], 2),
        ),
        CUBE,
        WILD,
    ),
    "dynamic slices": (
        lambda x, i: (
            [lax.dynamic_slice(x, (i[k], 0, i[k + 1]), (2, 4, 3)) for k in (0, 3, 4)],
            lax.dynamic_update_slice(x, x[:2, :, :2] * 2, (i[4], i[1], i[1])),
            lax.dynamic_update_slice(x, -x[:1, :2], (1, 7, 0)),
            jax.vmap(lambda j: lax.dynamic_slice_in_dim(x, j, 2, 1))(i),
            jax.vmap(lambda j: lax.dynamic_update_slice_in_dim(x, x[:, :2], j, 1))(i),
        ),
        CUBE,
        WILD,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_jaxs(name):
    check(*CASES[name])


@pytest.mark.parametrize("name", ["rounding", "integer division", "kinks", "scatter"])
def test_so_they_are_when_fused(name):
    check(*CASES[name], fused=True)
