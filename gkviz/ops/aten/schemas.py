"""Choosing among an ATen op's overloads, and reading the arguments of the one that fits.

An overload is a Python function, and its annotations are its schema. `_READERS` says what each
annotation accepts. The first overload that accepts all the arguments is the one that runs.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import DTypeError, GkvizError
from gkviz.ir.registry import FUNCTIONS
from gkviz.ir.shapes import as_size, as_tuple
from gkviz.ir.sizes import Polynomial, Shape
from gkviz.ir.types import as_device
from gkviz.tracing.define import Function, function
from gkviz.tracing.tensor import Tensor, as_tensor, is_number, type_of

Operand: TypeAlias = Any  # a tensor, or a number that stays weak
Scalar: TypeAlias = Any  # a number or a 0-d tensor
Floats: TypeAlias = Tensor  # a tensor that is not bool or integer
Ints: TypeAlias = Shape  # one int or size, or a list of them
Sizes: TypeAlias = Shape  # the same, but it must be a list
Mask: TypeAlias = tuple[bool, bool, bool]
ScalarType: TypeAlias = DType
Device: TypeAlias = str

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


class _Mismatch(Exception):
    """An argument is not of the kind that an overload takes."""


def _expect(fits: bool) -> None:
    if not fits:
        raise _Mismatch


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
    "None": _checked(lambda thing: thing is None),
    "bool": _checked(_is_bool, bool),
    "int": _checked(_is_int, int),
    "float": _checked(lambda thing: isinstance(thing, Real), float),
    "str": _checked(lambda thing: isinstance(thing, str)),
    "Device": _checked(_is_device, as_device),
    "Floats": as_floats,
    "Ints": _ints,
    "Mask": _mask,
    "Operand": _operand,
    "Scalar": _scalar,
    "ScalarType": _scalar_type,
    "Sizes": _sizes,
    "Tensor": _tensor,
}

_OVERLOADS: dict[str, list[tuple[Function, inspect.Signature]]] = defaultdict(list)


def schema(*names: str) -> Callable[[Function], Function]:
    """Decorator that adds an overload to each of the ops with these names."""

    def add(overload: Function) -> Function:
        for name in names:
            _OVERLOADS[name].append((overload, inspect.signature(overload)))
            FUNCTIONS[name] = _dispatcher(name)
        return overload

    return add


def _dispatcher(name: str) -> Function:
    overloads = _OVERLOADS[name]

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        problems = []
        for overload, signature in overloads:
            try:
                arguments = _read(signature, args, kwargs)
            except _Mismatch as mismatch:
                problems.append(str(mismatch))
            else:
                return overload(**arguments)
        usage = " or ".join(_usage(name, signature) for _, signature in overloads)
        problem = problems[0] if len(set(problems)) == 1 else "no overload takes these arguments"
        raise GkvizError(problem, f"It is called as {usage}.")

    dispatch.__name__ = name
    dispatch.__doc__ = "\n".join(_usage(name, signature) for _, signature in overloads)
    if len(overloads) == 1:
        dispatch.__signature__ = overloads[0][1]  # type: ignore[attr-defined]
    return function(dispatch)


def _read(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise _Mismatch(error) from None
    return {name: _read_one(signature.parameters[name], thing) for name, thing in given.items()}


def _read_one(parameter: inspect.Parameter, thing: Any) -> Any:
    for kind in parameter.annotation.split(" | "):
        try:
            return _READERS[kind](thing)
        except _Mismatch:
            continue
    if parameter.annotation == "float" and isinstance(thing, Tensor):
        problem = f"{parameter.name} is fixed into the graph, so it must be a Python number"
        raise GkvizError(problem, "Floats given to gk.trace by position are traced; use a keyword.")
    shown = "an array" if _is_array(thing) else repr(thing)
    raise _Mismatch(f"{parameter.name} must be of the kind {parameter.annotation}, not {shown}")


def _usage(name: str, signature: inspect.Signature) -> str:
    shown = (
        f"{p.annotation} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in signature.parameters.values()
    )
    return f"{name}({', '.join(shown)})"
