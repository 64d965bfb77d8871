"""MindSpore's optimizer steps. Where it writes to an input, they return the new value instead.

With nothing written in place there is nothing to lock, so `use_locking` makes no difference.
"""

from __future__ import annotations

from gkviz.arrays import dtypes
from gkviz.errors import DTypeError
from gkviz.ir.shapes import require_stretches
from gkviz.ops.elementary import sqrt
from gkviz.ops.logic import where
from gkviz.ops.mindspore.define import mindspore_op, require_alike
from gkviz.tracing.tensor import Tensor

Three = tuple[Tensor, Tensor, Tensor]


def _widened(w: Tensor, *operands: Tensor) -> list[Tensor]:
    """The weight and the other operands in the dtype that its step is computed in.

    Promotion would round them to the weight's dtype first, and in float16 a usual epsilon is 0.
    """
    if not dtypes.is_float(w.dtype):
        raise DTypeError(f"the weight must be a float, not {w.dtype}", "Convert with .astype().")
    return [_fitted(x, w).astype(dtypes.compute_dtype(w.dtype)) for x in (w, *operands)]


def _fitted(x: Tensor, w: Tensor) -> Tensor:
    """`x` such that broadcasting leaves the shape of `w` alone. A scalar may have the shape [1]."""
    x = x.reshape(()) if x.ndim > w.ndim and x.size == 1 else x
    require_stretches(x.shape, w.shape)
    return x


def _in_dtypes_of(results: Three, *operands: Tensor) -> Three:
    a, b, c = (new.astype(old.dtype) for new, old in zip(results, operands, strict=True))
    return a, b, c


@mindspore_op("AssignAdd")
def _assign_add(variable: Tensor, value: Tensor) -> Tensor:
    """`variable + value`, in the shape and dtype of `variable`."""
    if dtypes.CATEGORIES[value.dtype] > dtypes.CATEGORIES[variable.dtype]:
        problem = f"a {variable.dtype} variable cannot hold a {value.dtype} sum"
        raise DTypeError(problem, "Convert one of them with .astype().")
    dtype = dtypes.compute_dtype(variable.dtype)
    return (variable.astype(dtype) + _fitted(value, variable).astype(dtype)).astype(variable.dtype)


@mindspore_op("ApplyMomentum")
def _apply_momentum(
    variable: Tensor,
    accumulation: Tensor,
    learning_rate: Tensor,
    gradient: Tensor,
    momentum: Tensor,
    *,
    use_nesterov: bool = False,
    use_locking: bool = False,
    gradient_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """A step of gradient descent with momentum: the new variable and the new accumulation."""
    require_alike(variable, accumulation=accumulation, gradient=gradient)
    w, a, lr, g, mu = _widened(variable, accumulation, learning_rate, gradient, momentum)
    g = g if gradient_scale == 1 else g * gradient_scale
    a = mu * a + g
    w = w - lr * (g + mu * a if use_nesterov else a)
    return w.astype(variable.dtype), a.astype(accumulation.dtype)


@mindspore_op("Adam")
def _adam(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    beta1_power: Tensor,
    beta2_power: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    gradient: Tensor,
    *,
    use_locking: bool = False,
    use_nesterov: bool = False,
) -> Three:
    """A step of Adam: the new `var`, `m` and `v`. The powers are the betas to the step's number."""
    require_alike(var, m=m, v=v, gradient=gradient)
    w, first, second, g = _widened(var, m, v, gradient)
    _, power1, power2, lr, beta1, beta2, epsilon = _widened(
        w, beta1_power, beta2_power, lr, beta1, beta2, epsilon
    )
    first = beta1 * first + (1 - beta1) * g
    second = beta2 * second + (1 - beta2) * (g * g)
    direction = beta1 * first + (1 - beta1) * g if use_nesterov else first
    rate = lr * sqrt(1 - power2) / (1 - power1)
    w = w - rate * direction / (sqrt(second) + epsilon)
    return _in_dtypes_of((w, first, second), var, m, v)


@mindspore_op("AdamWeightDecay")
def _adam_weight_decay(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    lr: Tensor,
    beta1: Tensor,
    beta2: Tensor,
    epsilon: Tensor,
    decay: Tensor,
    gradient: Tensor,
    *,
    use_locking: bool = False,
) -> Three:
    """A step of AdamW without its bias correction: the new `var`, `m` and `v`."""
    require_alike(var, m=m, v=v, gradient=gradient)
    w, first, second, g = _widened(var, m, v, gradient)
    _, lr, beta1, beta2, epsilon, decay = _widened(w, lr, beta1, beta2, epsilon, decay)
    first = beta1 * first + (1 - beta1) * g
    second = beta2 * second + (1 - beta2) * (g * g)
    w = w - lr * (first / (sqrt(second) + epsilon) + decay * w)
    return _in_dtypes_of((w, first, second), var, m, v)


@mindspore_op("AdamApplyOneWithDecay")
def _adam_apply_one_with_decay(
    gradient: Tensor,
    v: Tensor,
    m: Tensor,
    var: Tensor,
    lr: Tensor,
    beta1: Tensor,
    c1: Tensor,
    beta2: Tensor,
    c2: Tensor,
    decay: Tensor,
    epsilon: Tensor,
) -> Three:
    """`AdamWeightDecay` with `c1` and `c2` for `1 - beta`: the new `v`, `m` and `var`."""
    require_alike(var, m=m, v=v, gradient=gradient)
    w, first, second, g = _widened(var, m, v, gradient)
    _, lr, beta1, c1, beta2, c2, decay, epsilon = _widened(
        w, lr, beta1, c1, beta2, c2, decay, epsilon
    )
    first = beta1 * first + c1 * g
    second = beta2 * second + c2 * (g * g)
    w = w - lr * (first / (sqrt(second) + epsilon) + decay * w)
    return _in_dtypes_of((second, first, w), v, m, var)


@mindspore_op("LambApplyOptimizerAssign")
def _lamb_direction(
    gradient: Tensor,
    v: Tensor,
    m: Tensor,
    var: Tensor,
    beta1: Tensor,
    c1: Tensor,
    beta2: Tensor,
    c2: Tensor,
    epsilon: Tensor,
    steps: Tensor,
    use_decay: Tensor,
    decay: Tensor,
) -> Three:
    """The first half of a step of LAMB: the update, and the new `v` and `m`."""
    require_alike(var, m=m, v=v, gradient=gradient)
    w, first, second, g = _widened(var, m, v, gradient)
    _, beta1, c1, beta2, c2, epsilon, steps, use_decay, decay = _widened(
        w, beta1, c1, beta2, c2, epsilon, steps, use_decay, decay
    )
    first = beta1 * first + c1 * g
    second = beta2 * second + c2 * (g * g)
    update = first / (1 - beta1**steps) / (sqrt(second / (1 - beta2**steps)) + epsilon)
    return _in_dtypes_of((update + use_decay * decay * w, second, first), var, v, m)


@mindspore_op("LambApplyWeightAssign")
def _lamb_step(w_norm: Tensor, u_norm: Tensor, lr: Tensor, update: Tensor, var: Tensor) -> Tensor:
    """The second half of a step of LAMB: `var` less the update, scaled by the ratio of norms."""
    require_alike(var, update=update)
    w, w_norm, u_norm, lr, update = _widened(var, w_norm, u_norm, lr, update)
    trusted = (w_norm > 0) & (u_norm > 0)
    ratio = where(trusted, w_norm, 1) / where(trusted, u_norm, 1)
    return (w - lr * ratio * update).astype(var.dtype)
