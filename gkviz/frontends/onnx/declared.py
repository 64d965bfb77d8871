"""ONNX's types as gkviz's, and back again for ONNX's own inference."""

from __future__ import annotations

import ast
import operator
import re
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from gkviz.errors import ShapeError
from gkviz.frontends.onnx.converters import UnsupportedError
from gkviz.frontends.onnx.provenance import is_from_torch_export
from gkviz.frontends.onnx.stand_ins import PACKED, stand_in_dtype
from gkviz.frontends.onnx.tensors import element_dtype, element_name
from gkviz.ir.sizes import Size, is_unknown, is_unknown_name, symbol, unknown_size
from gkviz.ir.types import TensorType, size_names

_OPERATOR = re.compile(r"(//|[-+*()])")
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_NAMELESS = re.compile(r"\s*(|\?|\*|None|-?\d+)\s*")  # what exporters write for "any size"
_MOST_TOKENS = 40


@dataclass(frozen=True)
class Declared:
    """A value's type. For one that gkviz lacks, `lacked` says what it is and `type` stands in."""

    type: TensorType
    proto: onnx.TypeProto
    lacked: str = ""

    @property
    def is_packed(self) -> bool:
        return bool(self.lacked) and self.type.dtype == PACKED

    @property
    def held(self) -> TensorType:
        """The type of the value in the graph. How many bytes a packed one has is not known."""
        return self.type.with_shape(None) if self.is_packed else self.type

    @property
    def note(self) -> str:
        held = "its bytes stand" if self.is_packed else f"{self.type.dtype} stands"
        return f"It is {self.lacked}, which gkviz does not have; {held} in."


class Types:
    """Reads the types of one model, in which a dimension's name is the same size throughout."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        names = {str(d.dim_param) for info in graph.input for d in info.type.tensor_type.shape.dim}
        self._given = {name for name in names if not _NAMELESS.fullmatch(name)}
        # torch.export derives an input's `past + 1`. People type it, and then pass other sizes.
        self._labels = set() if is_from_torch_export(graph) else self._given
        self._written: dict[str, Size] = {}

    def read(self, proto: onnx.TypeProto) -> Declared | None:
        """The type, if it says at least what the elements are."""
        kind = proto.WhichOneof("value")
        if kind not in (None, "tensor_type"):
            what = str(kind).removesuffix("_type").replace("_", " ")
            return Declared(TensorType(None, PACKED), proto, f"an ONNX {what}")
        tensor = proto.tensor_type
        if not tensor.elem_type:
            return None
        sizes = tuple(map(self._size, tensor.shape.dim)) if tensor.HasField("shape") else None
        try:
            return Declared(TensorType(sizes, element_dtype(tensor.elem_type)), proto)
        except UnsupportedError:
            what = f"a tensor of {element_name(tensor.elem_type)}"
            return Declared(TensorType(sizes, stand_in_dtype(tensor.elem_type)), proto, what)

    def write(self, type: TensorType) -> onnx.TypeProto:
        def dimension(size: Size) -> int | str:
            if isinstance(size, int):
                return size
            name = f"gkviz:{size.text!r}"
            self._written[name] = size
            return name

        shape = None if type.sizes is None else list(map(dimension, type.sizes))
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type.dtype), shape)

    def best(self, declared: Declared | None, inferred: Declared | None) -> Declared | None:
        """What the file declares, with the gaps filled by inference."""
        if declared is None or inferred is None or declared.lacked or inferred.type.sizes is None:
            return declared or inferred
        said, found = declared.type.sizes, inferred.type.sizes
        if said is not None and len(said) != len(found):
            return declared
        sizes = [
            b if is_unknown(a) or (self._is_settled(b) and not self._is_settled(a)) else a
            for a, b in zip(said or found, found, strict=True)
        ]
        return Declared(declared.type.with_shape(sizes), declared.proto)

    def is_known(self, size: Size) -> bool:
        """Whether an inferred size follows from the inputs', or is one that inference was told."""
        return self._is_settled(size) or size in self._written.values()

    def _is_settled(self, size: Size) -> bool:
        return size_names(size) <= self._given

    def _size(self, dimension: Any) -> Size:
        if dimension.HasField("dim_value"):
            return dimension.dim_value if dimension.dim_value >= 0 else unknown_size()
        name = str(dimension.dim_param)
        if name in self._written:
            return self._written[name]
        if _NAMELESS.fullmatch(name) or is_unknown_name(name):
            return unknown_size()
        try:
            return symbol(name) if name in self._labels else self._formula(name)
        except (KeyError, ShapeError, SyntaxError):
            return symbol(name)

    def _formula(self, text: str) -> Size:
        """A name such as `past + 1` as arithmetic, provided that the inputs have a size `past`."""
        tokens = [token.strip() for token in _OPERATOR.split(text) if token.strip()]
        if not 1 < len(tokens) <= _MOST_TOKENS:
            raise KeyError(text)
        # Names may hold spaces, so Python's parser sees a number in the place of each term.
        terms = [t for t in tokens if not _OPERATOR.fullmatch(t)]
        if not all(t in self._given or (t.isdecimal() and len(t) < 20) for t in terms):
            raise KeyError(text)

        def size_of(tree: ast.expr) -> Size:
            if isinstance(tree, ast.Constant) and isinstance(tree.value, int):
                term = terms[tree.value]
                return int(term) if term.isdecimal() else symbol(term)
            if not isinstance(tree, ast.BinOp):
                raise KeyError(text)
            return _ARITHMETIC[type(tree.op)](size_of(tree.left), size_of(tree.right))

        numbered = " ".join(str(terms.index(t)) if t in terms else t for t in tokens)
        return size_of(ast.parse(numbered, mode="eval").body)
