"""A public op has the name and the parameters of NumPy's or torch.nn.functional's function."""

import inspect
import re

import numpy as np
import pytest
import torch.nn.functional as F

import gkviz as gk
from gkviz import ops
from gkviz.ir.registry import FUNCTIONS
from gkviz.tracing.keywords import respelt

OUR_OWN = {"erf", "gru", "lgamma", "logsumexp", "lstm", "rand", "randn", "rsqrt", "topk"}
OUR_OWN |= {"stop_gradient", "cond", "scan", "while_loop"}
OUR_KEYWORDS = {"batch_dims", "data_format", "descending", "dropout_key", "key"}
ALSO_OURS = {"avg_pool1d": {"divisor_override"}, "pad": {"constant_values"}}
OTHER_DEFAULTS = {
    *((name, "axis") for name in ("softmax", "log_softmax", "softmin")),
    *((name, "dtype") for name in ("eye", "tri")),
}
SHARED = [name for name in ops.__all__ if name not in OUR_OWN]


def their_signature(name):
    if hasattr(np, name):
        return inspect.signature(getattr(np, name))
    function = getattr(F, f"_{name}" if "max_pool" in name else name)  # behind a dispatcher
    if inspect.isfunction(function):
        return inspect.signature(function)
    declared = re.search(r"\((.*?)\)\s*->", function.__doc__, re.S)[1]  # written in C++
    return inspect.signature(eval(f"lambda {' '.join(declared.split())}: None"))


def positional(signature):
    return [p for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]


def is_exotic(name, parameter):
    """Options that are refused even at their defaults."""
    of_ufunc = {"divmod": "out", "matmul": "keepdims", "vecdot": "keepdims"}.get(name)
    return (
        parameter.name in ("_stacklevel", "signature", "axes", of_ufunc) or parameter.default == "K"
    )


def test_the_public_names_are_theirs():
    assert {n for n in ops.__all__ if not hasattr(np, n) and not hasattr(F, n)} == OUR_OWN
    assert all(hasattr(np.linalg, name) for name in gk.linalg.__all__)


def test_the_other_names_are_reached_through_gk_op():
    hidden = [name for name in FUNCTIONS if name not in ops.__all__ and name in dir(gk)]
    assert sorted(hidden) == ["diff", "trace"]  # the toolkit's own
    with pytest.raises(gk.GkvizError, match=r"gk.op\('erfc'\)\(x\)"):
        gk.trace(lambda x: x.erfc(), gk.spec(3))


@pytest.mark.parametrize("name", SHARED)
def test_parameters(name):
    ours, theirs = inspect.signature(getattr(gk, name)), their_signature(name)

    def spelt(keyword):
        return next(iter(respelt(ours.parameters, (), {keyword: object()})))

    # NumPy counts the equation among the operands, and takes a dtype where it does not declare one.
    if name not in ("einsum", "arange"):
        assert len(positional(ours)) <= len(positional(theirs))
    for mine, other in zip(positional(ours), positional(theirs), strict=False):
        assert other.kind is other.POSITIONAL_ONLY or spelt(other.name) == mine.name

    known = {spelt(keyword) for keyword in theirs.parameters} | ALSO_OURS.get(name, set())
    keywords = {p.name for p in ours.parameters.values() if p.kind is p.KEYWORD_ONLY}
    assert keywords - known <= OUR_KEYWORDS

    for other in theirs.parameters.values():
        if other.default is other.empty or other.default is np._NoValue:
            continue
        if mine := ours.parameters.get(spelt(other.name)):
            required = mine.default is mine.empty and name == "where"
            assert mine.default == other.default or (name, mine.name) in OTHER_DEFAULTS or required
        elif not is_exotic(name, other):
            assert respelt(ours.parameters, (), {other.name: other.default}) == {}


def test_an_argument_is_never_taken_for_another():
    x = np.full((1, 1, 2), 0.5)
    for call in (
        lambda: gk.kl_div(x, x, "sum"),
        lambda: gk.take(x, [0], 2, 1),
        lambda: gk.interpolate(x, 4, None, "nearest", None, None, "NHWC"),
    ):
        with pytest.raises(gk.GkvizError, match="positional arguments"):
            call()


def test_their_keywords_work_in_a_call():
    x = np.arange(6.0).reshape(3, 2)
    assert gk.arange(stop=3).tolist() == np.arange(stop=3).tolist()
    assert gk.one_hot(tensor=np.array([1]), num_classes=2).tolist() == [[0, 1]]
    assert gk.embedding(np.array([2]), x, max_norm=None, sparse=False).tolist() == [[4, 5]]
    assert gk.trace(lambda x: np.add(x, 1, where=True, dtype=None), x)(x).sum() == 21
    with pytest.raises(gk.GkvizError, match="max_norm"):
        gk.embedding(np.array([2]), x, max_norm=1.0)


def test_arange_counts_down_from_an_unsigned_scalar():
    assert gk.arange(np.uint8(5), np.uint8(2), -1).tolist() == list(range(5, 2, -1))


@pytest.mark.parametrize("name", ["scan", "while_loop"])
def test_loops_take_what_jaxs_do(name):
    from jax import lax

    ours, theirs = (positional(inspect.signature(getattr(lib, name))) for lib in (gk, lax))
    assert [p.default for p in ours] == [p.default for p in theirs[: len(ours)]]
