"""Every pointwise gradient against mpmath, over the whole range of each float dtype."""

import functools

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gkviz as gk
from gkviz.arrays import dtypes
from gkviz.ir.registry import OPS
from tests.ops.harness import to_torch
from tests.ops.slopes import SLOPES, TEXTBOOK, bell, mp

DTYPES = ("float16", "bfloat16", "float32", "float64")
NATIVE = [name for name in SLOPES if "::" not in name]
ULPS = 8  # the relative error allowed, in units of the dtype's epsilon
FADED = 2**12  # a fading slope may be lost below this many times the smallest normal number


@functools.cache
def points(dtype, operands):
    """From the smallest subnormal number to the largest, and densely where exponentials end."""
    limits, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    smallest, largest, eps = map(float, (limits.smallest_subnormal, limits.max, limits.eps))
    spread = 2 ** np.linspace(np.log2(smallest), np.log2(largest) - 0.01, 25)
    tails = np.geomspace(0.01, 1.2 * np.log(largest), 30)
    gaps = np.geomspace(eps / 2, 0.1, 5)
    sizes = [*spread, largest, *tails, *(1 - gaps), *(1 + gaps), 1, 3 - 2 * eps, 1 / eps / 3]
    x = np.array([0, *sizes, *np.negative(sizes)]).astype(dtype)
    if operands == 1:
        return [x]
    alike = (x.astype(float) * rng.uniform(-1, 1, x.size)).astype(dtype)
    ends = np.resize([0, 1], x.size).astype(dtype)
    return [np.concatenate([x, x, x]), np.concatenate([rng.permutation(x), alike, ends])]


def evaluated(slopes, *operands):
    try:
        found = slopes.of(*operands)
    except ZeroDivisionError:
        found = None
    found = found if isinstance(found, tuple) else [found] * len(operands)
    return [np.nan if s is None or isinstance(s, mp.mpc) else float(s) for s in found]


@functools.cache
def truth(slopes, dtype, operands):
    """The slopes, an operand a row; and how far they move with the last bit of the operands."""
    eps = float(ml_dtypes.finfo(dtypes.compute_dtype(np.dtype(dtype))).eps)
    places = [list(map(mp.mpf, place)) for place in np.array(points(dtype, operands), float).T]
    want = np.array([evaluated(slopes, *place) for place in places]).T
    doubt = np.zeros_like(want)
    for i in range(operands if slopes.sensitive else 0):
        # The step has a limit, or else no slope of a periodic function would be wrong far out.
        moved = ([*p[:i], p[i] + eps * min(abs(p[i]), 256), *p[i + 1 :]] for p in places)
        doubt += np.nan_to_num(abs(np.array([evaluated(slopes, *p) for p in moved]).T - want))
    return want, doubt


def upstream(dtype):
    """Gradients from above: 1, and powers of 2 toward both ends of the range."""
    top = ml_dtypes.finfo(dtype).maxexp - 6
    return 2.0 ** np.array([0, top // 2, top, -top // 2, -top])[:, None]


def operands_of(name):
    parameters = OPS[name.split()[0]].signature.parameters.values()
    return dict.fromkeys(p.name for p in parameters if p.kind < p.KEYWORD_ONLY).keys()


def call(name, options, *tensors):
    """The op's first result, with `tensors` for the operands that `options` does not give."""
    free = [operand for operand in operands_of(name) if operand not in options]
    given = options | dict(zip(free, tensors, strict=True))
    if "bias" in given:
        given["bias"] = gk.full_like(tensors[0], given["bias"])
    result = OPS[name.split()[0]](**given)
    return result[0] if isinstance(result, tuple) else result


def arity(name, slopes):
    return len(operands_of(name) - slopes.options.keys())


def gradients(name, slopes, dtype):
    """The result and the gradients at each point and for each upstream gradient, in two ways."""
    g, *operands = np.broadcast_arrays(
        upstream(dtype).astype(dtype), *points(dtype, arity(name, slopes))
    )
    operands, g = [x.flatten() for x in operands], g.flatten()
    backward = gk.vjp(gk.trace(lambda *x: call(name, slopes.options, *x), *operands))
    for way, runnable in (("op by op", backward), ("fused", gk.fuse(backward))):
        y, found = runnable(*operands, g)
        y, *found = (
            x.astype(float).reshape(len(upstream(dtype)), -1) for x in (y, *found.values())
        )
        yield way, y, np.array(found)


def mistakes(name, slopes, dtype, absolute=0.0):
    """A line for each of the first few gradients that are wrong."""
    limits = ml_dtypes.finfo(dtype)
    eps, tiny, largest = map(float, (limits.eps, limits.tiny, limits.max))
    operands = points(dtype, arity(name, slopes))
    slope, doubt = (x[:, None] for x in truth(slopes, dtype, len(operands)))
    g = upstream(dtype)
    lost = tiny
    if slopes.fading:
        lost = max(tiny, FADED * float(np.finfo(dtypes.compute_dtype(np.dtype(dtype))).tiny))
    want = g * slope
    allowed = ULPS * eps * abs(want) + g * (ULPS * doubt + absolute) + eps * tiny * ULPS
    allowed += np.where(abs(slope) < lost, g * lost, 0)
    for way, y, got in gradients(name, slopes, dtype):
        checked = (abs(slope) < largest / 2) & (abs(want) < largest / 2)
        if slopes.reads_result:
            checked &= (tiny <= abs(y)) & (abs(y) <= largest)
        checked[:, 1:] &= slopes.scaled
        assert checked[:, 0].sum() > 20
        for i, row, column in np.argwhere(checked & ~(abs(got - want) <= allowed))[:3]:
            at = ", ".join(f"{float(x[column]):.9g}" for x in operands)
            yield (
                f"{way}, {dtype}, operand {i} at ({at}) with g = {g[row, 0]:.3g}: "
                f"{got[i, row, column]:.9g}, not {want[i, row, column]:.9g}"
            )


@pytest.mark.parametrize("name", SLOPES)
def test_a_slope_has_a_small_relative_error_everywhere(name):
    slopes = SLOPES[name]
    is_twin = name.startswith("mindspore::") and slopes in map(SLOPES.get, NATIVE)
    tried = ["float32"] if is_twin else DTYPES  # a twin is its native op under another name
    with np.errstate(all="ignore"):
        found = [line for dtype in tried for line in mistakes(name, slopes, dtype)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_textbook_rule_has_a_small_absolute_error(name):
    with np.errstate(all="ignore"):
        for dtype in DTYPES:
            eps = float(ml_dtypes.finfo(dtype).eps)
            assert list(mistakes(name, TEXTBOOK[name], dtype, absolute=3 * eps)) == []
            assert list(mistakes(name, TEXTBOOK[name], dtype))  # or else the docs are out of date


def slope_of(fn):
    """The slope of a pointwise function of one operand, as a function that can be traced."""

    def slope(x):
        backward = gk.vjp(gk.trace(lambda x: fn(x), gk.spec(x.shape, x.dtype)))
        return backward(x, gk.ones_like(x))[1]["x"]

    return slope


@pytest.mark.parametrize(
    ("fn", "x", "want"),
    [
        (lambda t: gk.arcsinh(gk.exp(t)), 50, 1),
        (lambda t: gk.arctan2(gk.exp(t), 1e26), 60, 1 / (mp.exp(60) / 1e26 + 1e26 / mp.exp(60))),
        (lambda t: 1e30 * gk.expm1(t), -70, 1e30 * mp.exp(-70)),
        (lambda t: gk.glu(gk.concatenate([gk.ones_like(t), t])), 30, bell(30)),
        (slope_of(gk.arcsin), 1e-10, 1e-10),
        (slope_of(gk.arctanh), 1e-10, 2e-10),
        (slope_of(gk.arcsinh), 1e-10, -1e-10),
        (slope_of(gk.expm1), -50, mp.exp(-50)),
        (slope_of(gk.sinc), 0, -(mp.pi**2) / 3),
        (slope_of(lambda t: gk.logaddexp(t, 0)), 0, 0.25),
        (slope_of(lambda t: gk.logaddexp(t, 0)), 30, bell(30)),
        (slope_of(lambda t: gk.arctan2(t, t)), 0, 0),
    ],
)
def test_chains_and_second_derivatives(fn, x, want):
    x = np.array([x], "float32")
    graph = gk.trace(slope_of(fn), x)
    for runnable in (graph, gk.fuse(graph)):
        np.testing.assert_allclose(runnable(x), float(want), rtol=2e-6)


EDGES = np.array([0.0, -0.0, 1, -1, 2, -2, 3, -3, np.nan])
IN_PYTORCH = {
    **{name: getattr(torch, name) for name in ("arccos", "arcsin", "arcsinh", "arctanh", "expm1")},
    **{name: getattr(torch, name) for name in ("log2", "log10", "logit", "reciprocal", "rsqrt")},
    **{name: getattr(F, name) for name in ("gelu", "logsigmoid", "mish", "silu", "softplus")},
    **{name: getattr(torch, name) for name in ("arctan2", "fmod", "logaddexp", "sinc")},
    "softsign": F.softsign,
}


@pytest.mark.parametrize("name", IN_PYTORCH)
def test_zeros_poles_and_nan_are_as_in_pytorch(name):
    operands = np.meshgrid(*[EDGES] * len(operands_of(name)))
    tensors = [to_torch(x).requires_grad_() for x in operands]
    # One by one: at -0.0, PyTorch's vector code for `logit` disagrees with its scalar code.
    each = map(IN_PYTORCH[name], *(x.flatten() for x in tensors))
    want = torch.autograd.grad(sum(each), tensors)
    _, got = gk.vjp(gk.trace(gk.op(name), *operands))(*operands, np.ones_like(operands[0]))
    np.testing.assert_allclose(list(got.values()), want, atol=1e-15)
