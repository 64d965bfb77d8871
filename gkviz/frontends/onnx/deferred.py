"""ONNX ops that cannot be converted until the graph is called, as one node each.

That is so when an operand decides a shape, as a list of axes does, or when a rank is unknown.
The node's results have unknown rank, and its body is the op's ordinary converter.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from gkviz.errors import ModelError
from gkviz.frontends.onnx.converters import CONVERTERS, Call
from gkviz.frontends.onnx.known import Operand, sizes_array, to_tensor
from gkviz.ir.apply import emit
from gkviz.ir.builder import current_builder
from gkviz.ir.dtypes import DType
from gkviz.ir.op import Kind, Op
from gkviz.ir.sizes import Polynomial
from gkviz.ir.tensor import Tensor, type_of, value_of
from gkviz.ir.types import TensorType


def deferred_op(
    name: str,
    opset: int,
    arity: int,
    decisive: tuple[int, ...],
    dtypes: tuple[DType, ...],
    arrays: tuple[tuple[str, np.ndarray], ...],
) -> Op:
    """The ONNX op `name` with results of these `dtypes`. `arrays` are its tensor attributes.

    An operand past `arity` is there only to make the node wait for the sizes that it holds.
    """
    if name not in CONVERTERS:
        raise ModelError(f"this gkviz cannot compute the ONNX op {name}", "Upgrade gkviz.")

    def body(*operands: Any, **attrs: Any) -> tuple[Tensor, ...]:
        call = Call(name, opset, {**attrs, **dict(arrays)}, len(dtypes))
        return tuple(map(to_tensor, call.convert(operands[:arity])))

    def unranked(*operands: Any, **attrs: Any) -> tuple[TensorType, ...]:
        return tuple(TensorType(None, dtype) for dtype in dtypes)

    op = Op(name, Kind.COMPOSITE, inspect.signature(body), unranked, body=body)
    op.decisive = tuple(decisive)
    op.recipe = ("onnx", name, opset, arity, decisive, dtypes, arrays)
    op.__doc__ = f"ONNX's {name}. Its shapes are found when the graph is called."
    return op


def defer(call: Call, operands: Sequence[Operand], dtypes: Sequence[DType]) -> list[Tensor]:
    """Record `call` as one node."""
    tensors = [None if x is None else to_tensor(x) for x in operands]
    shapes = [type_of(x).sizes for x in tensors if x is not None]
    decisive = call.decisive(operands)
    if not decisive and None not in shapes:  # it needs a number for a named size
        sizes = (size for shape in shapes for size in shape or () if isinstance(size, Polynomial))
        decisive = (len(tensors),)
        tensors.append(to_tensor(sizes_array(list(dict.fromkeys(sizes)))))
    arrays = {name: attr for name, attr in call.attrs.items() if isinstance(attr, np.ndarray)}
    plain = {name: attr for name, attr in call.attrs.items() if name not in arrays}
    op = deferred_op(
        call.op, call.opset, len(operands), decisive, tuple(dtypes), tuple(arrays.items())
    )
    values = [None if x is None else value_of(x) for x in tensors]
    node, _ = emit(current_builder(), op, values, plain, "ONNX's type rule for the op gives it.")
    return [Tensor(value) for value in node.outputs]
