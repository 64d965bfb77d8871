"""Shorthand for the tables of ops that are named and called as in `torch.nn.functional`."""

import numpy as np
import torch.nn.functional as F

import gkviz as gk
from tests.ops.harness import Case, assert_all_stages, gradients_of, to_torch


def like_torch(name, inputs, *args, checks=None, **kwargs):
    """A case that passes the same arguments to gkviz and PyTorch. Arrays among them are fixed."""

    def fn(*xs):
        return getattr(gk, name)(*xs, *args, **kwargs)

    def oracle(*xs):
        fixed = {k: to_torch(v) if isinstance(v, np.ndarray) else v for k, v in kwargs.items()}
        return getattr(F, name)(*xs, *args, **fixed)

    shown = [k if isinstance(v, np.ndarray) else f"{k}={v}" for k, v in kwargs.items()]
    label = "-".join([f"{inputs[0].ndim}d", *map(str, args), *shown]).replace(" ", "")
    return Case(name, fn, oracle, inputs, label=label, **(checks or {}))


def assert_value(fn, x, want, tolerance=1e-9):
    assert_all_stages(gk.trace(fn, x), [x], np.asarray(want, x.dtype), tolerance)


def assert_gradient(fn, x, want, tolerance=1e-9):
    """The gradient of the sum of `fn(x)`, op by op and fused."""
    step = gk.grad(gk.trace(lambda x: gk.sum(fn(x)), x))
    assert_all_stages(step, [x], np.asarray(want, x.dtype), tolerance, gradients_of)
