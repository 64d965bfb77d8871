"""RNN, GRU and LSTM: the native layers where they fit, and else one step after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gkviz import ops
from gkviz.frontends.onnx.converters.define import UnsupportedError, choose, converts
from gkviz.ir.shapes import require_equal
from gkviz.tracing.tensor import Tensor

State = tuple[Tensor, ...]
# From a direction's number, its steps and its first state to its outputs and its last state.
Layer = Callable[[int, Tensor, State, Tensor | None], tuple[Tensor, State]]

_ACTIVATIONS = {"relu": ops.relu, "sigmoid": ops.sigmoid, "tanh": ops.tanh}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _run(
    layer: Layer,
    x: Tensor,
    r: Tensor,
    initial: Sequence[Tensor | None],
    lengths: Tensor | None,
    direction: str,
    layout: int,
) -> tuple[Tensor, ...]:
    """Run `layer` in each direction, and lay the results out as ONNX does."""
    directions = choose("direction", direction, _BACKWARD)
    require_equal(r.shape[0], len(directions), "the number of directions")
    x = x.swapaxes(0, 1) if layout else x
    steps, batch, _ = x.shape
    active = None if lengths is None else (ops.arange(steps)[:, None] < lengths)[..., None]
    outputs, finals = [], []
    for d, backward in enumerate(directions):
        state = tuple(
            ops.zeros((batch, r.shape[2]), x.dtype) if s is None else s[:, d] if layout else s[d]
            for s in initial
        )
        if backward:
            y, state = layer(d, x[::-1], state, None if active is None else active[::-1])
        else:
            y, state = layer(d, x, state, active)
        outputs.append(y[::-1] if backward else y)
        finals.append(state)
    y = ops.stack(outputs, 1)
    states = (ops.stack(parts, int(bool(layout))) for parts in zip(*finals, strict=True))
    return y.transpose(2, 0, 1, 3) if layout else y, *states


def _unrolled(
    cell: Callable[..., State], inputs: Tensor, state: State, active: Tensor | None
) -> tuple[Tensor, State]:
    """Past the end of its sequence, an item keeps its state and gives zeros."""
    outputs = []
    for t in range(int(inputs.shape[0])):
        new = cell(inputs[t], *state)
        if active is None:
            state = new
        else:
            state = tuple(ops.where(active[t], a, b) for a, b in zip(new, state, strict=True))
        outputs.append(new[0] if active is None else ops.where(active[t], new[0], 0))
    return ops.stack(outputs), state


def _functions(
    names: Sequence[str], defaults: list[str], d: int, clip: float | None
) -> tuple[list[Any], bool]:
    """One direction's activations, and whether they are the usual ones."""
    own = [name.lower() for name in names[d * len(defaults) :][: len(defaults)]] or defaults
    functions = [choose("activations", name, _ACTIVATIONS) for name in own]
    if clip is None:
        return functions, own == defaults
    return [lambda x, f=f: f(ops.clip(x, -clip, clip)) for f in functions], False


def _biases(b: Tensor | None, d: int, w: Tensor) -> list[Tensor]:
    return [ops.zeros(w.shape[1], w.dtype)] * 2 if b is None else ops.split(b[d], 2)


def _reordered(weights: Sequence[Tensor], order: Sequence[int]) -> list[Tensor]:
    """Weights with their gates in PyTorch's order."""
    gates = (ops.split(weight, len(order)) for weight in weights)
    return [ops.concatenate([parts[i] for i in order]) for parts in gates]


@converts("RNN")
def _rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h0: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> Any:
    def layer(d: int, x: Tensor, state: State, active: Tensor | None) -> Any:
        (f,), _ = _functions(activations, ["tanh"], d, clip)
        (b_x, b_h), weight = _biases(b, d, w), r[d]
        inputs = ops.linear(x, w[d], b_x + b_h)
        return _unrolled(lambda x, h: (f(x + ops.linear(h, weight)),), inputs, state, active)

    return _run(layer, x, r, [h0], lengths, direction, layout)


@converts("GRU")
def _gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h0: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> Any:
    def layer(d: int, x: Tensor, state: State, active: Tensor | None) -> Any:
        (f, g), usual = _functions(activations, ["sigmoid", "tanh"], d, clip)
        b_x, b_h = _biases(b, d, w)
        if usual and linear_before_reset and active is None:
            y, h = ops.gru(x, *state, *_reordered([w[d], r[d], b_x, b_h], (1, 0, 2)))
            return y, (h,)
        update, reset, fresh = zip(ops.split(r[d], 3), ops.split(b_h, 3), strict=True)

        def cell(x: Tensor, h: Tensor) -> State:
            x_update, x_reset, x_fresh = ops.split(x, 3, -1)
            z, keep = f(x_update + ops.linear(h, *update)), f(x_reset + ops.linear(h, *reset))
            if linear_before_reset:
                return ((1 - z) * g(x_fresh + keep * ops.linear(h, *fresh)) + z * h,)
            return ((1 - z) * g(x_fresh + ops.linear(keep * h, *fresh)) + z * h,)

        return _unrolled(cell, ops.linear(x, w[d], b_x), state, active)

    return _run(layer, x, r, [h0], lengths, direction, layout)


@converts("LSTM")
def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
) -> Any:
    if input_forget or clip is not None:
        raise UnsupportedError("ONNX gives no formula for an LSTM's input_forget or clip")

    def layer(d: int, x: Tensor, state: State, active: Tensor | None) -> Any:
        (f, g, squash), usual = _functions(activations, ["sigmoid", "tanh", "tanh"], d, None)
        (b_x, b_h), weight = _biases(b, d, w), r[d]
        if usual and peepholes is None and active is None:
            return ops.lstm(x, state, *_reordered([w[d], weight, b_x, b_h], (0, 2, 3, 1)))
        p_in, p_out, p_forget = (0, 0, 0) if peepholes is None else ops.split(peepholes[d], 3)

        def cell(x: Tensor, h: Tensor, c: Tensor) -> State:
            enter, out, forget, fresh = ops.split(x + ops.linear(h, weight), 4, -1)
            c = f(forget + p_forget * c) * c + f(enter + p_in * c) * g(fresh)
            return f(out + p_out * c) * squash(c), c

        return _unrolled(cell, ops.linear(x, w[d], b_x + b_h), state, active)

    return _run(layer, x, r, [h0, c0], lengths, direction, layout)
