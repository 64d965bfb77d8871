"""Programs with writes, guards, foreign calls, frozen parameters and checkpoints."""

from dataclasses import dataclass

import numpy as np

import gkviz as gk
from gkviz.base.trees import LEAF
from gkviz.ir.builder import Builder
from gkviz.ir.graph import finish
from gkviz.ir.types import TensorType
from gkviz.tracing.foreign import foreign_call
from gkviz.tracing.tensor import Tensor, type_of, value_of


def hinge(w, x, y):
    rows = np.arange(len(y))
    scores = x @ w
    margins = np.maximum(0, scores - scores[rows, y][:, None] + 1)
    margins[rows, y] = 0
    loss = margins.mean()
    if loss > 1:
        loss = np.log(loss)
    return loss


def hinge_arrays():
    rng = np.random.default_rng(0)
    return rng.normal(size=(4, 3)), rng.normal(size=(5, 4)), np.array([0, 1, 2, 1, 0])


def relax(u):
    u = u.copy()
    change = 1.0
    while change > 1e-3:
        new = 0.5 * (u[:-2] + u[2:])
        change = np.abs(new - u[1:-1]).max()
        u[1:-1] = new
    peak = int(np.argmax(u))
    return u[peak] + u.sum()


ROD = np.array([0.0, 3, 1, 4, 1, 5])


def sweeps(u):
    """How many `relax` makes, counted by NumPy."""
    count, before = 0, np.inf
    while np.abs(u - before).max() > 1e-3:
        count, before, u = count + 1, u, np.r_[u[0], 0.5 * (u[:-2] + u[2:]), u[-1]]
    return count


@dataclass(frozen=True)
class Cube:
    """A library with one op. It may lack gradients, get them wrong, or not do float64."""

    library: str = "Cubes"
    slope: float | None = 3.0
    float64: str = "works"  # or "fails", or "rounds"
    is_gradient: bool = False

    def __call__(self, *arrays):
        if self.float64 == "fails" and arrays[0].dtype == np.float64:
            raise TypeError("not implemented for Double")
        *g, x = (a.astype("float32") if self.float64 == "rounds" else a for a in arrays)
        return [g[0] * self.slope * x**2 if self.is_gradient else x**3]

    def vjp(self, results, wrt):
        return self.slope and Cube(self.library, self.slope, self.float64, is_gradient=True)


def foreign(x, call=Cube(), name="cube"):
    node = foreign_call(name, call, [value_of(x)], [type_of(x)], "gkviz has no such op.")
    return Tensor(node.outputs[0])


def cubed(call=Cube()):
    def model(x):
        h = gk.tanh(x)
        y = foreign(h, call) * h
        return y.sum()

    return gk.trace(model, X)


X = np.float32([[0.5, -1, 2], [1.5, 0.25, -0.75]])


def two_layers(*frozen):
    """`first` and `second` are its parameters, and its first layer is checkpointed."""
    with Builder("two_layers") as builder:
        x = Tensor(builder.input("x", TensorType(X.shape, X.dtype)))
        weight = np.linspace(-1, 1, 9, dtype="float32").reshape(3, 3)
        first, second = (
            Tensor(
                builder.parameter(name, TensorType((3, 3), X.dtype), weight, frozen=name in frozen)
            )
            for name in ("first", "second")
        )
        with gk.scope("block"):
            h = gk.sin(gk.tanh(gk.exp(x @ first)))
        builder.recompute_since(0, [value_of(h)])
        return finish(builder, [value_of(gk.sum(gk.cos(h @ second) ** 2))], LEAF)
