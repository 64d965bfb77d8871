"""Applying an op: promote its operands, infer its results, and record a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import DTypeError, TraceError
from gkviz.ir.active import current_builder
from gkviz.ir.builder import Builder
from gkviz.ir.emit import emit
from gkviz.ir.op import Kind, Op
from gkviz.ir.promotion import Claim, Strength, promote
from gkviz.ir.records import Origin, Role, Value
from gkviz.ir.registry import OPS
from gkviz.ir.symbolic import Formula
from gkviz.tracing.literals import as_compared, comparison_dtype, is_huge, require_holds
from gkviz.tracing.tensor import Tensor, as_tensor, is_number, number_dtype, value_of


def apply(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Record `op` on tensors, arrays or numbers, and return its result as tensors."""
    builder = current_builder()
    values = [_lift(builder, op, operand, operands) for operand in operands]
    note = _promote(builder, op, operands, values) if op.promotion else ""
    attrs = {name: _freeze(name, attr) for name, attr in attrs.items()}
    try:
        node, structure = emit(builder, op, values, attrs, note)
    except AttributeError:  # a body that does not check for None itself has tripped over one
        _require_operands(op, values)
        raise
    return structure.build(Tensor(value, builder) for value in node.outputs)


def as_operand(value: Value | None) -> Any:
    """A node's operand as a body or a rule receives it."""
    if value is None:
        return None
    return value.data if value.weak else Tensor(value)


def convert(x: Tensor, dtype: DType, why: str) -> Tensor:
    """`x.astype(dtype)`, with `why` as the explanation of the result's dtype."""
    if x.dtype == dtype:
        return x
    node, _ = emit(current_builder(), OPS["cast"], [value_of(x)], {"dtype": dtype}, why)
    return Tensor(node.outputs[0])


def _lift(builder: Builder, op: Op, operand: Any, every: Sequence[Any]) -> Value | None:
    """An operand as a value. `every` holds all the operands of the call."""
    if isinstance(operand, Tensor):
        return value_of(operand)
    if operand is None:
        if op.kind is not Kind.COMPOSITE:
            raise DTypeError("an operand is None", "Pass an array, a number or a traced value.")
        return None
    if (
        is_huge(operand)
        and op.promotion
        and op.promotion.compares
        and not all(map(is_number, every))
    ):
        return builder.literal(operand, dtypes.INT64)  # as in NumPy, an array compares with any int
    if is_number(operand):
        number = operand.item() if isinstance(operand, np.generic) else operand
        return builder.literal(number, number_dtype(operand), weak=op.kind is Kind.COMPOSITE)
    if not op.builtin and isinstance(operand, str | tuple):
        remedy = "Make it an attribute by declaring it after a `*`: def f(x, *, axis)."
        raise TraceError(f"{operand!r} is not a tensor", remedy)
    return value_of(as_tensor(operand))


def _require_operands(op: Op, values: Sequence[Value | None]) -> None:
    """Only an operand whose annotation allows `None` may be left out."""
    for parameter, value in zip(op.signature.parameters.values(), values, strict=False):
        if value is None and parameter.annotation == "Tensor":
            problem = f"the operand {parameter.name} is None"
            raise DTypeError(problem, "Pass an array, a number or a traced value.")


def _freeze(name: str, attr: Any) -> Any:
    if isinstance(attr, list | tuple):
        return tuple(_freeze(name, item) for item in attr)
    if isinstance(attr, Tensor | np.ndarray):
        raise TraceError(
            f"{name} is an attribute, so it must be a plain Python value, not an array",
            "Pass a number. Floats given to gk.trace by position are traced; give it by keyword.",
        )
    return attr.item() if isinstance(attr, np.generic) else attr


def _promote(builder: Builder, op: Op, operands: Sequence[Any], values: list[Any]) -> str:
    """Convert `values` in place to the dtype that `op` computes in, and say why it is that one."""
    assert op.promotion is not None
    positions = op.promoted_positions(operands)
    if not positions:
        raise DTypeError("it needs an operand", "Pass an array, a number or a traced value.")
    claims = tuple(_claim(operands[i], values[i]) for i in positions)
    promotion = op.promotion
    if all(is_number(operand) or operand is None for operand in operands):
        # With no tensor to yield to, numbers keep Python's precision.
        claims = tuple(Claim(claim.dtype, Strength.ZERO_DIM) for claim in claims)
        if promotion.lifts_to == dtypes.FLOAT32:
            promotion = replace(promotion, lifts_to=dtypes.FLOAT64)
    common, note = promote(op.name, promotion, claims)
    dtype = common
    if promotion.compares:
        numbers = [values[i].data for i in positions if values[i].is_literal]
        dtype = comparison_dtype(common, numbers)
    if dtype != common:
        note = f"A number may lie outside the range of {common}, so they are compared in {dtype}."
    for i in positions:
        value, may_wrap = values[i], i < promotion.wraps
        if value.is_literal:
            if not (may_wrap or promotion.compares):
                require_holds(dtype, value.data)
            number = as_compared(value.data, common) if promotion.compares else value.data
            values[i] = builder.literal(number, dtype)
        elif value.dtype != dtype:
            if value.is_constant and value.type.sizes == () and not may_wrap:
                require_holds(dtype, value.data.item())  # a 0-d array is as weak as a number
            with builder.stamping(origin=builder.origin or Origin(None, "trace", Role.PROMOTION)):
                why = f"Converted for {op.name}. {note}"
                cast, _ = emit(builder, OPS["cast"], [value], {"dtype": dtype}, why)
            values[i] = cast.outputs[0]
    return f"{op.name} gives bool. {note}" if promotion.compares else note


def _claim(operand: Any, value: Value) -> Claim:
    if not isinstance(operand, Tensor) and value.is_literal:
        numpy = isinstance(operand, np.generic) or (
            isinstance(operand, Formula) and operand.is_numpys
        )
        return Claim(value.dtype, Strength.NUMPY_SCALAR if numpy else Strength.PYTHON_SCALAR)
    return Claim(value.dtype, Strength.ZERO_DIM if value.type.sizes == () else Strength.DIMENSIONED)
