"""Loops over time, as primitives so that the number of steps may stay symbolic.

Each gives all T + 1 states, the initial one first. A state is S arrays of shape [B, H]: a GRU
has `h`, an LSTM `h` and `c`. A step forms G gates from `h @ weight`, and then updates each of the
H units on its own. To first order it is therefore a small matrix per unit, its `slopes`
[S, S + G, T, B, H]: the derivatives of the unit's new state by its old state and by its gates.

`adjoint_scan` carries gradients back through those matrices and `tangent_scan` carries changes
forward. Each is the other's gradient, which gives gradients of every order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gkviz.ir.op import Kind
from gkviz.ir.types import TensorType
from gkviz.ops.activations import sigmoid
from gkviz.ops.creation import zeros_like
from gkviz.ops.elementary import tanh
from gkviz.ops.matrix_product import as_rows
from gkviz.ops.reductions import sum
from gkviz.ops.slicing import concatenate, narrow, stack
from gkviz.tracing.define import primitive
from gkviz.tracing.tensor import Tensor


def before(states: Tensor, axis: int = 0) -> Tensor:
    """The state that each step starts from."""
    return narrow(states, axis, 0, states.shape[axis] - 1)


def after(states: Tensor, axis: int = 0) -> Tensor:
    """The state that each step ends with."""
    return narrow(states, axis, 1, states.shape[axis] - 1)


def final(states: Tensor) -> Tensor:
    """The state after the last step, which is the initial one if there are no steps."""
    return narrow(states, 0, states.shape[0] - 1, 1).reshape(states.shape[1:])


def blocks(x: Tensor, count: int) -> list[Tensor]:
    """The gates that lie side by side along the last axis of `x`."""
    size = x.shape[-1] // count
    return [narrow(x, x.ndim - 1, block * size, size) for block in range(count)]


def joined(gates: Sequence[Tensor]) -> Tensor:
    return concatenate(gates, axis=-1)


def weight_gradient(x: Tensor, g: Tensor) -> Tensor:
    """The gradient for `w` of `x @ w`, where one `w` serves every step and every sequence."""
    return as_rows(x).T @ as_rows(g)


def _carry_forward(xp: Any, changes: Any, slopes: Any, weight: Any) -> Any:
    total = changes.copy()
    for t in range(slopes.shape[2]):
        gates = xp.split(total[0, t] @ weight, slopes.shape[1] - len(total), axis=-1)
        causes = xp.stack([*total[:, t], *gates])
        total[:, t + 1] += (slopes[:, :, t] * causes).sum(axis=1)
    return total


def _carry_back(xp: Any, gradients: Any, slopes: Any, weight: Any) -> Any:
    total, parts = gradients.copy(), len(gradients)
    for t in reversed(range(slopes.shape[2])):
        causes = (slopes[:, :, t] * total[:, t + 1, None]).sum(axis=0)
        total[:, t] += causes[:parts]
        total[0, t] += xp.concatenate(list(causes[parts:]), axis=-1) @ weight.T
    return total


@primitive(Kind.LIBRARY, _carry_forward)
def tangent_scan(changes: TensorType, slopes: TensorType, weight: TensorType) -> TensorType:
    """The total change of each state: its own, plus what the earlier ones pass on to it."""
    return changes


@primitive(Kind.LIBRARY, _carry_back)
def adjoint_scan(gradients: TensorType, slopes: TensorType, weight: TensorType) -> TensorType:
    """The total gradient of each state: its own, plus what the later ones pass back to it."""
    return gradients


@tangent_scan.gradient
def _(g: Tensor, y: Tensor, changes: Tensor, slopes: Tensor, weight: Tensor) -> Any:
    adjoints = adjoint_scan(g, slopes, weight)
    return adjoints, *_step_gradients(y, adjoints, slopes, weight)


@adjoint_scan.gradient
def _(g: Tensor, y: Tensor, gradients: Tensor, slopes: Tensor, weight: Tensor) -> Any:
    tangents = tangent_scan(g, slopes, weight)
    return tangents, *_step_gradients(tangents, y, slopes, weight)


def _step_gradients(tangents: Tensor, adjoints: Tensor, slopes: Tensor, weight: Tensor) -> Any:
    """The gradients for `slopes` and `weight`, from what enters each step and what leaves it."""
    entering, leaving = before(tangents, 1), after(adjoints, 1)[:, None]
    parts, gates = len(slopes), len(slopes[0]) - len(slopes)
    causes = stack([*entering, *blocks(entering[0] @ weight, gates)])
    gate_gradients = sum(slopes[:, parts:] * leaving, axis=0)
    return leaving * causes, weight_gradient(entering[0], joined(list(gate_gradients)))


def _logistic(xp: Any, x: Any) -> Any:
    return 1 / (1 + xp.exp(-x))


def _run_gru(xp: Any, inputs: Any, h0: Any, weight: Any, bias: Any) -> Any:
    states = [h0]
    for step in inputs:
        x_r, x_z, x_n = xp.split(step, 3, axis=-1)
        h_r, h_z, h_n = xp.split(states[-1] @ weight + bias, 3, axis=-1)
        reset, update = _logistic(xp, x_r + h_r), _logistic(xp, x_z + h_z)
        states.append((1 - update) * xp.tanh(x_n + reset * h_n) + update * states[-1])
    return xp.stack(states)


@primitive(Kind.LIBRARY, _run_gru)
def gru_scan(
    inputs: TensorType, h0: TensorType, weight: TensorType, bias: TensorType
) -> TensorType:
    """A GRU's states [T + 1, B, H], from its input's share of the reset, update and new gates."""
    return h0.with_shape((inputs.dims[0] + 1, *h0.dims))


class GruGates(NamedTuple):
    update: Tensor
    reset: Tensor
    new: Tensor
    hidden_new: Tensor  # the state's share of the new gate, before the reset gate scales it


def gru_gates(inputs: Tensor, h_prev: Tensor, weight: Tensor, bias: Tensor) -> GruGates:
    """The gates of every step. Once the states are known, these need no loop."""
    x_r, x_z, x_n = blocks(inputs, 3)
    h_r, h_z, h_n = blocks(h_prev @ weight + bias, 3)
    reset = sigmoid(x_r + h_r)
    return GruGates(sigmoid(x_z + h_z), reset, tanh(x_n + reset * h_n), h_n)


def gru_backward(
    g: Tensor, h_prev: Tensor, gates: GruGates, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """From the gradient of all states: those of the input's share, the state's share, and h0."""
    z, r, n, q = gates
    by_new = (1 - z) * (1 - n * n)
    by_update = (h_prev - n) * z * (1 - z)
    by_reset = by_new * q * r * (1 - r)
    slopes = stack([z, by_reset, by_update, by_new * r])
    total = adjoint_scan(g[None], slopes[None], weight)[0]
    dh = after(total)
    dr, dz, dn = dh * by_reset, dh * by_update, dh * by_new
    return joined([dr, dz, dn]), joined([dr, dz, dn * r]), total[0]


@gru_scan.gradient
def _(g: Tensor, y: Tensor, inputs: Tensor, h0: Tensor, weight: Tensor, bias: Tensor) -> Any:
    h_prev = before(y)
    gates = gru_gates(inputs, h_prev, weight, bias)
    d_inputs, d_hidden, dh0 = gru_backward(g, h_prev, gates, weight)
    return d_inputs, dh0, weight_gradient(h_prev, d_hidden), d_hidden


def _run_lstm(xp: Any, inputs: Any, h0: Any, c0: Any, weight: Any) -> Any:
    hs, cs = [h0], [c0]
    for step in inputs:
        i, f, n, o = xp.split(step + hs[-1] @ weight, 4, axis=-1)
        cs.append(_logistic(xp, f) * cs[-1] + _logistic(xp, i) * xp.tanh(n))
        hs.append(_logistic(xp, o) * xp.tanh(cs[-1]))
    return xp.stack(hs), xp.stack(cs)


@primitive(Kind.LIBRARY, _run_lstm)
def lstm_scan(
    inputs: TensorType, h0: TensorType, c0: TensorType, weight: TensorType
) -> tuple[TensorType, TensorType]:
    """An LSTM's `h` and `c`, from its input's share of the input, forget, new and output gates."""
    states = h0.with_shape((inputs.dims[0] + 1, *h0.dims))
    return states, states


@lstm_scan.gradient
def _(g: Any, y: Any, inputs: Tensor, h0: Tensor, c0: Tensor, weight: Tensor) -> Any:
    h, c = y
    h_prev = before(h)
    i, f, n, o = blocks(inputs + h_prev @ weight, 4)
    i, f, n, o = sigmoid(i), sigmoid(f), tanh(n), sigmoid(o)
    squashed, zero = tanh(after(c)), zeros_like(f)
    # The slopes of the new c and h: by the old h and c, then by each gate.
    of_c = [zero, f, n * i * (1 - i), before(c) * f * (1 - f), i * (1 - n * n), zero]
    through_c = o * (1 - squashed * squashed)
    of_h = [zero, *(through_c * slope for slope in of_c[1:5]), squashed * o * (1 - o)]
    direct = stack([zeros_like(h) if part is None else part for part in g])
    dh, dc = adjoint_scan(direct, stack([stack(of_h), stack(of_c)]), weight)
    dh_next, dc_next = after(dh), after(dc)
    d_cell = dc_next + dh_next * through_c
    d_gates = joined([*(d_cell * slope for slope in of_c[2:5]), dh_next * of_h[5]])
    return d_gates, dh[0], dc[0], weight_gradient(h_prev, d_gates)
