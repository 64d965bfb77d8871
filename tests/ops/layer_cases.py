"""Shorthand for the tables of ops that are named and called as in `torch.nn.functional`."""

from dataclasses import replace

import numpy as np
import torch.nn.functional as F

import gkviz as gk
from tests.ops.harness import Case, assert_all_stages, gradients_of, leaves, to_torch


def like_torch(name, inputs, *args, checks=None, **kwargs):
    """A case that passes the same arguments to gkviz and PyTorch. Arrays among them are fixed."""

    def fn(*xs, **more):
        return getattr(gk, name)(*xs, *args, **kwargs, **more)

    def oracle(*xs):
        fixed = {k: to_torch(v) if isinstance(v, np.ndarray) else v for k, v in kwargs.items()}
        return getattr(F, name)(*xs, *args, **fixed)

    shown = [k if isinstance(v, np.ndarray) else f"{k}={v}" for k, v in kwargs.items()]
    label = "-".join([f"{inputs[0].ndim}d", *map(str, args), *shown]).replace(" ", "")
    return Case(name, fn, oracle, inputs, label=label, **(checks or {}))


def channels_last(case):
    """A case from `like_torch` in NHWC, against PyTorch on the transposed images."""

    def oracle(x, *rest):
        return [y.movedim(1, -1) for y in leaves(case.oracle(x.movedim(-1, 1), *rest))]

    images, *rest = case.inputs
    return replace(
        case,
        fn=lambda *xs: case.fn(*xs, data_format="NHWC"),
        oracle=oracle,
        inputs=[np.moveaxis(images, 1, -1).copy(), *rest],
        label="NHWC",
    )


def assert_value(fn, x, want, tolerance=1e-9):
    assert_all_stages(gk.trace(fn, x), [x], np.asarray(want, x.dtype), tolerance)


def assert_gradient(fn, x, want, tolerance=1e-9):
    """The gradient of the sum of `fn(x)`, op by op and fused."""
    step = gk.grad(gk.trace(lambda x: gk.sum(fn(x)), x))
    assert_all_stages(step, [x], np.asarray(want, x.dtype), tolerance, gradients_of)
