"""An op's parameters in ATen's notation, and the reading of a call's arguments against them.

In `Tensor self, Ints? dim=None, *, Any key=None` each parameter has a kind, which `_READERS`
defines. A `?` also lets it be None, and those after the `*` go by keyword only.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import BoundArguments, Parameter, Signature
from numbers import Integral, Real
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import DTypeError, GkvizError
from gkviz.ir.shapes import as_size, as_tuple
from gkviz.ir.sizes import Polynomial, Shape
from gkviz.ir.types import as_device
from gkviz.tracing.define import Function
from gkviz.tracing.tensor import Tensor, as_tensor, is_number, type_of

# The numbers that stand for dtypes in TorchScript graphs.
_SCALAR_TYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}


class Mismatch(Exception):
    """An argument is not of the kind that an overload takes."""


def _expect(fits: bool) -> None:
    if not fits:
        raise Mismatch


def _is_int(thing: Any) -> bool:
    return isinstance(thing, Integral) and not isinstance(thing, bool)


def _is_array(thing: Any) -> bool:
    return hasattr(thing, "__array__") and not isinstance(thing, np.generic | type)


def _operand(thing: Any) -> Any:
    _expect(is_number(thing) or _is_array(thing) or isinstance(thing, list | tuple))
    return thing if is_number(thing) else as_tensor(thing)


def _tensor(thing: Any) -> Tensor:
    return as_tensor(_operand(thing))


def _scalar(thing: Any) -> Any:
    scalar = _operand(thing)
    _expect(is_number(scalar) or type_of(scalar).sizes == ())
    return scalar


def as_floats(thing: Any) -> Tensor:
    """A tensor for an op that, unlike its native counterpart, does not convert integers."""
    tensor = _tensor(thing)
    if not dtypes.is_inexact(tensor.dtype):
        problem = f"it takes floating-point values, not {tensor.dtype}, as in PyTorch"
        raise DTypeError(problem, "Convert with .astype('float32').")
    return tensor


def _ints(thing: Any) -> Shape:
    items = as_tuple(thing)
    _expect(all(_is_int(item) or isinstance(item, Polynomial) for item in items))
    return tuple(map(as_size, items))


def _sizes(thing: Any) -> Shape:
    _expect(isinstance(thing, list | tuple | np.ndarray))
    return _ints(thing)


def _is_bool(thing: Any) -> bool:
    return isinstance(thing, Integral | np.bool_) and thing in (0, 1)


def _mask(thing: Any) -> tuple[bool, ...]:
    items = as_tuple(thing)
    _expect(len(items) == 3 and all(map(_is_bool, items)))
    return tuple(map(bool, items))


def _is_device(thing: Any) -> bool:
    named = isinstance(thing, str) and thing.startswith(("cpu", "cuda"))
    return named or type(thing).__name__ == "device"


def _scalar_type(thing: Any) -> DType:
    _expect(not (thing is None or _is_array(thing) or _is_device(thing) or isinstance(thing, bool)))
    return dtypes.as_dtype(_SCALAR_TYPES.get(thing, thing) if _is_int(thing) else thing)


def _checked(test: Callable[[Any], bool], read: Function = lambda thing: thing) -> Function:
    def reader(thing: Any) -> Any:
        _expect(test(thing))
        return read(thing)

    return reader


_READERS: dict[str, Function] = {
    "Any": lambda thing: thing,
    "bool": _checked(_is_bool, bool),
    "int": _checked(_is_int, int),
    "float": _checked(lambda thing: isinstance(thing, Real), float),
    "str": _checked(lambda thing: isinstance(thing, str)),
    "Device": _checked(_is_device, as_device),
    "Floats": as_floats,  # a tensor that is not bool or integer
    "Ints": _ints,  # one int or size, or a list of them
    "Mask": _mask,  # three bools
    "Operand": _operand,  # a tensor, or a number that stays weak
    "Scalar": _scalar,  # a number or a 0-d tensor
    "ScalarType": _scalar_type,
    "Sizes": _sizes,  # a list of ints or sizes
    "Tensor": _tensor,
}


class Schema:
    """The parameters of one overload of an op."""

    def __init__(self, text: str) -> None:
        self.text, self.signature = text, Signature(list(_parse(text)))

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> BoundArguments:
        """A call's arguments, each read as its kind, and the defaults of the rest."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Mismatch(error) from None
        for name, thing in bound.arguments.items():
            bound.arguments[name] = _read(self.signature.parameters[name], thing)
        bound.apply_defaults()
        return bound


def _parse(text: str) -> Iterator[Parameter]:
    passed: Any = Parameter.POSITIONAL_OR_KEYWORD
    for parameter in text.split(", "):
        if parameter == "*":
            passed = Parameter.KEYWORD_ONLY
            continue
        declared, _, given = parameter.partition("=")
        kind, name = declared.split()
        default = ast.literal_eval(given) if given else Parameter.empty
        yield Parameter(name, passed, default=default, annotation=kind)


def _read(parameter: Parameter, thing: Any) -> Any:
    name, kind = parameter.name, parameter.annotation
    if thing is None and kind.endswith("?"):
        return None
    if kind == "float" and isinstance(thing, Tensor):
        problem = f"{name} is fixed into the graph, so it must be a Python number"
        raise GkvizError(problem, "Floats given to gk.trace by position are traced; use a keyword.")
    try:
        return _READERS[kind.removesuffix("?")](thing)
    except Mismatch:
        shown = "an array" if _is_array(thing) else repr(thing)
        wanted = kind.replace("?", " | None")
        raise Mismatch(f"{name} must be of the kind {wanted}, not {shown}") from None
