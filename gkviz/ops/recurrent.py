"""Recurrent layers, with PyTorch's weight layout and gate order: one layer, one direction."""

from __future__ import annotations

from typing import Any

from gkviz.errors import ShapeError
from gkviz.ir.promotion import INT_TO_FLOAT
from gkviz.ir.shapes import require_shape
from gkviz.ir.sizes import Shape
from gkviz.ops.creation import zeros
from gkviz.ops.recurrences import after, final, gru_scan, lstm_scan
from gkviz.ops.views import expand_dims, squeeze, swapaxes
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor

__all__ = ["gru", "lstm"]


def _fitted(operand: Tensor | None, shape: Shape, name: str, like: Tensor) -> Tensor:
    """An operand in the shape that it must have, or zeros if it was left out."""
    if operand is None:
        return zeros(shape, like.dtype)
    require_shape(operand.shape, shape, name)
    return operand.reshape(shape)


def _prepared(
    gates: int, x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None, batch_first: bool
) -> tuple[Tensor, Tensor]:
    """The input's share of the gates of all steps, [T, B, G*H], and the state's weight [H, G*H]."""
    if x is None or x.ndim not in (2, 3):
        raise ShapeError(
            "x must have 2 or 3 axes",
            "Give [time, features], [time, batch, features], or [batch, time, features] with "
            "batch_first=True.",
        )
    if w_ih is None or w_hh is None or w_hh.ndim != 2:
        raise ShapeError(
            "w_ih and w_hh must be matrices",
            f"As in PyTorch, they are [{gates}*hidden, features] and [{gates}*hidden, hidden].",
        )
    hidden = w_hh.shape[1]
    weight = _fitted(w_hh, (gates * hidden, hidden), "w_hh", x).T
    inputs = _time_first(x, batch_first) @ _fitted(w_ih, (gates * hidden, x.shape[-1]), "w_ih", x).T
    if b_ih is not None:
        inputs = inputs + _fitted(b_ih, (gates * hidden,), "b_ih", x)
    return inputs, weight


def _time_first(x: Tensor, batch_first: bool) -> Tensor:
    """`x` as [T, B, I]. One sequence on its own is a batch of one."""
    if x.ndim == 2:
        return expand_dims(x, 1)
    return swapaxes(x, 0, 1) if batch_first else x


def _initial(state: Tensor | None, name: str, x: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
    """A state as [B, H]. It may come with PyTorch's leading axis for its one layer."""
    shape = (inputs.shape[1], weight.shape[0])
    layers = (1,) if state is not None and state.ndim == x.ndim else ()
    batch = shape[:1] if x.ndim == 3 else ()
    return _fitted(state, (*layers, *batch, shape[1]), name, inputs).reshape(shape)


def _last(states: Tensor, initial: Tensor | None, x: Tensor) -> Tensor:
    """The final state, shaped like the initial one so that it can start the next call."""
    if initial is not None:
        return final(states).reshape(initial.shape)
    return squeeze(final(states), 0) if x.ndim == 2 else final(states)


def _outputs(states: Tensor, x: Tensor, batch_first: bool) -> Tensor:
    """Every step's state, laid out like `x`."""
    if x.ndim == 2:
        return squeeze(after(states), 1)
    return swapaxes(after(states), 0, 1) if batch_first else after(states)


@composite(promote=INT_TO_FLOAT.real)
def gru(
    x: Tensor,
    h0: Tensor | None,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor]:
    """A gated recurrent unit over `x` [T, B, I]. Returns every step's state, and the last.

    `h0` is [B, H], [1, B, H] or `None` for zeros. The weights are those of `torch.nn.GRU`.
    For one sequence, leave B out of `x` and `h0`.
    """
    inputs, weight = _prepared(3, x, w_ih, w_hh, b_ih, batch_first)
    bias = _fitted(b_hh, weight.shape[1:], "b_hh", x)
    h = gru_scan(inputs, _initial(h0, "h0", x, inputs, weight), weight, bias)
    return _outputs(h, x, batch_first), _last(h, h0, x)


@composite(promote=INT_TO_FLOAT.real)
def _lstm(
    x: Tensor,
    h0: Tensor | None,
    c0: Tensor | None,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """A long short-term memory: every step's `h`, the last `h` and the last `c`."""
    inputs, weight = _prepared(4, x, w_ih, w_hh, b_ih, batch_first)
    if b_hh is not None:
        inputs = inputs + _fitted(b_hh, weight.shape[1:], "b_hh", x)
    start = _initial(h0, "h0", x, inputs, weight), _initial(c0, "c0", x, inputs, weight)
    h, c = lstm_scan(inputs, *start, weight)
    return _outputs(h, x, batch_first), _last(h, h0, x), _last(c, c0, x)


@function
def lstm(
    x: Any,
    state: Any,
    w_ih: Any,
    w_hh: Any,
    b_ih: Any = None,
    b_hh: Any = None,
    batch_first: bool = False,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """A long short-term memory over `x` [T, B, I]. Returns `y, (h_n, c_n)`.

    `state` is `(h0, c0)`, each [B, H] or [1, B, H], or `None` for zeros. The weights are those of
    `torch.nn.LSTM`. For one sequence, leave B out of `x` and the state.
    """
    state = (None, None) if state is None else state
    if not isinstance(state, tuple | list) or len(state) != 2:
        raise ShapeError("an LSTM's state is a pair", "Pass (h0, c0), or None for zeros.")
    y, h_n, c_n = _lstm(x, *state, w_ih, w_hh, b_ih, b_hh, batch_first=batch_first)
    return y, (h_n, c_n)


publish(globals())
