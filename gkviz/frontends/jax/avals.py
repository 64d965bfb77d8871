"""Between JAX's types, the abstract values, and gkviz's: sizes, dtypes and keys."""

from __future__ import annotations

import ast
import keyword
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from gkviz.arrays.dtypes import as_dtype
from gkviz.errors import ShapeError, TraceError
from gkviz.ir.sizes import Size, larger_size, name_of_size, smaller_size, symbol
from gkviz.ir.types import TensorType

Sizes = Mapping[str, Size]  # what each of JAX's dimension variables stands for

_FUNCTIONS: dict[Any, Callable[..., Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": larger_size,
    "min": smaller_size,
}


def is_key(thing: Any) -> bool:
    """Whether an array or an aval is a typed PRNG key. A graph holds a key's data instead."""
    return hasattr(thing, "dtype") and jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key)


def to_data(x: Any) -> Any:
    return jax.random.key_data(x) if is_key(x) else x


def from_data(x: Any, aval: Any) -> Any:
    return jax.random.wrap_key_data(x, dtype=aval.dtype) if is_key(aval) else x


def stored(aval: Any) -> Any:
    """The shape and dtype of the array that a graph holds for a value of this type."""
    if not isinstance(aval, jax.core.ShapedArray | jax.ShapeDtypeStruct):
        remedy = "Use arrays, and update them with x.at[i].set(v)."
        raise TraceError(f"a graph holds only arrays, and this is a {aval}", remedy)
    struct = jax.ShapeDtypeStruct(aval.shape, aval.dtype)
    return jax.eval_shape(jax.random.key_data, struct) if is_key(aval) else struct


def type_for(aval: Any, sizes: Sizes | None = None) -> TensorType:
    array = stored(aval)
    return TensorType(with_sizes(array.shape, sizes), as_dtype(array.dtype))


def with_sizes(thing: Any, sizes: Sizes | None) -> Any:
    """A shape or a parameter in gkviz's sizes. Without `sizes`, each variable keeps its name."""
    if type(thing) in (tuple, list):
        return tuple(with_sizes(item, sizes) for item in thing)
    if jax.export.is_symbolic_dim(thing):  # its text is the only public view of its terms
        return _evaluate(ast.parse(str(thing).replace("^", "**"), mode="eval").body, sizes)
    return int(thing) if isinstance(thing, np.integer) else thing


def _evaluate(term: ast.expr, sizes: Sizes | None) -> Any:
    match term:
        case ast.Name(id=name):
            return symbol(name) if sizes is None else sizes[name]
        case ast.BinOp(left=left, op=op, right=right):
            return _FUNCTIONS[type(op)](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.UnaryOp(op=op, operand=operand):
            return _FUNCTIONS[type(op)](_evaluate(operand, sizes))
        case ast.Call(func=ast.Name(id=name), args=args):
            return _FUNCTIONS[name](*(_evaluate(arg, sizes) for arg in args))
    return ast.literal_eval(term)


class Dimensions:
    """Gives JAX a dimension variable for each symbolic size of the inputs."""

    def __init__(self) -> None:
        self._scope = jax.export.SymbolicScope()
        self.variables: dict[Size, Any] = {}

    @property
    def sizes(self) -> Sizes:
        return {str(variable): size for size, variable in self.variables.items()}

    def shape(self, type: TensorType) -> tuple[Any, ...]:
        if type.sizes is None:
            remedy = "Give gk.spec a shape; its sizes may be names or None."
            raise ShapeError("JAX cannot trace an array of unknown rank", remedy)
        return tuple(map(self._expression, type.sizes))

    def _expression(self, size: Size) -> Any:
        """JAX is told that `2*B` is even. Any harder formula is just another variable to it."""
        if isinstance(size, int):
            return size
        if any(atom.kind != "name" for monomial in size.terms for atom in monomial):
            return self._variable(size)
        return sum(
            math.prod((self._variable(symbol(atom.text)) for atom in monomial), start=coefficient)
            for monomial, coefficient in size.terms.items()
        )

    def _variable(self, size: Size) -> Any:
        if size not in self.variables:
            name = name_of_size(size)
            is_plain = name.isascii() and name.isidentifier() and not name.startswith("_")
            if not is_plain or keyword.iskeyword(name) or name in _FUNCTIONS:
                name = f"_size{len(self.variables)}"
            (self.variables[size],) = jax.export.symbolic_shape(name, scope=self._scope)
        return self.variables[size]
