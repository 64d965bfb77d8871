"""ONNX ops that cannot be converted until the graph is called, as one node each.

That is so when an operand decides a shape, as a list of axes does, or when a rank is unknown.
The node's results have unknown rank, and its body is the op's ordinary converter. What that
refuses is a foreign call, except in a graph that was loaded from a file.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from gkviz.arrays.dtypes import DType
from gkviz.errors import DTypeError
from gkviz.frontends.onnx.converters import Call, UnsupportedError
from gkviz.frontends.onnx.known import Operand, sizes_array, to_tensor
from gkviz.ir.active import current_builder
from gkviz.ir.emit import emit
from gkviz.ir.op import Kind, Op
from gkviz.ir.sizes import Polynomial
from gkviz.ir.types import TensorType
from gkviz.tracing.calls import new_op
from gkviz.tracing.tensor import Tensor, type_of, value_of

# Records a node in another way, given its operands and why the converter refused them.
Otherwise: TypeAlias = Callable[[Sequence[Any], str], list[Tensor]]


@dataclass(frozen=True, eq=False)
class OnnxCall:
    """A body that converts the ONNX op `name`. `arrays` are its tensor attributes.

    Past `arity` come a random op's key, and an operand that only makes the node wait for sizes.
    """

    maker: ClassVar[str] = "onnx"
    saved: ClassVar[tuple[str, ...]] = ("name", "opset", "arity", "dtypes", "arrays")
    name: str
    opset: int
    arity: int
    dtypes: tuple[DType, ...]  # of its results
    arrays: tuple[tuple[str, np.ndarray], ...]
    otherwise: Otherwise | None = None

    def __call__(self, *operands: Any, **attrs: Any) -> tuple[Tensor, ...]:
        call = Call(self.name, self.opset, {**attrs, **dict(self.arrays)}, len(self.dtypes))
        take_back = current_builder().checkpoint()
        try:
            return tuple(map(to_tensor, call.convert(operands[: self.arity])))
        except (DTypeError, UnsupportedError) as error:
            if self.otherwise is None:
                raise
            take_back()
            return tuple(self.otherwise(operands, error.problem))

    def _unranked(self, *operands: Any, **attrs: Any) -> tuple[TensorType, ...]:
        return tuple(TensorType(None, dtype) for dtype in self.dtypes)

    def op(self, static: tuple[int, ...]) -> Op:
        doc = f"ONNX's {self.name}. Its shapes are found when the graph is called."
        return new_op(
            self.name, Kind.COMPOSITE, doc, body=self, infer=self._unranked, static=static
        )


def defer(
    call: Call,
    operands: Sequence[Operand],
    dtypes: Sequence[DType],
    otherwise: Otherwise | None = None,
    keys: Sequence[Tensor] = (),
) -> list[Tensor]:
    """Record `call` as one node."""
    tensors = [None if x is None else to_tensor(x) for x in operands]
    shapes = [type_of(x).sizes for x in tensors if x is not None]
    tensors += keys
    static = call.static(operands)
    if not static and None not in shapes:  # it needs a number for a named size
        sizes = (size for shape in shapes for size in shape or () if isinstance(size, Polynomial))
        static = (len(tensors),)
        tensors.append(to_tensor(sizes_array(list(dict.fromkeys(sizes)))))
    arrays = {name: attr for name, attr in call.attrs.items() if isinstance(attr, np.ndarray)}
    plain = {name: attr for name, attr in call.attrs.items() if name not in arrays}
    body = OnnxCall(
        call.op, call.opset, len(operands), tuple(dtypes), tuple(arrays.items()), otherwise
    )
    op = body.op(static)
    values = [None if x is None else value_of(x) for x in tensors]
    node, _ = emit(current_builder(), op, values, plain, "ONNX's type rule for the op gives it.")
    return [Tensor(value) for value in node.outputs]
