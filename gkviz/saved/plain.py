"""Attributes, sizes and types, to JSON and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from gkviz.arrays import dtypes
from gkviz.errors import GkvizError
from gkviz.files.formats import MAX_NESTING
from gkviz.ir import sizes
from gkviz.ir.op import cache_key
from gkviz.ir.parameters import Unread
from gkviz.ir.sizes import Atom, Polynomial, Size
from gkviz.ir.symbolic import Formula, Symbolic
from gkviz.ir.types import TensorType, as_device
from gkviz.saved.described import Described
from gkviz.saved.fields import Fields, Malformed, expect

_DTYPES = {str(dtype): dtype for dtype in dtypes.CATEGORIES}
_FUNCTIONS = {
    name: ufunc.nin
    for name, ufunc in vars(np).items()
    if isinstance(ufunc, np.ufunc) and "d" * ufunc.nin + "->d" in ufunc.types
}
# Sizes are built from earlier ones, so a few records could describe one that fills the memory.
_MOST_CHARACTERS, _MOST_TERMS = 10_000, 1000


class Table:
    """The records written so far, with those for plain data."""

    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []
        self.arrays: dict[str, Callable[[], np.ndarray]] = {}
        self.written: dict[Hashable, int] = {}
        self._held: list[Any] = []

    def add(self, key: Hashable, record: str, /, **fields: Any) -> int:
        """Append a record for what `key` stands for."""
        self.written[key] = len(self.records)
        self.records.append({"record": record, **fields})
        return self.written[key]

    def data(self, thing: Any, *, describe: bool = False, depth: int = 0) -> Any:
        """`thing` as JSON. With `describe`, an object of any other class is stored as text."""
        check_depth(depth)

        def each(items: Any) -> list[Any]:
            return [self.data(item, describe=describe, depth=depth + 1) for item in items]

        match thing:
            case None | bool() | int() | str():
                return thing
            case np.generic() if thing.dtype in dtypes.CATEGORIES:
                return {"scalar": each([thing.dtype, thing.item()])}
            case float():
                is_negative_nan = math.isnan(thing) and math.copysign(1, thing) < 0
                return {"float": "-nan" if is_negative_nan else repr(float(thing))}
            case complex():
                return {"complex": each([thing.real, thing.imag])}
            case tuple():
                return each(thing)
            case list():
                return {"list": each(thing)}
            case Mapping():
                return {"dict": each(thing.items())}
            case slice() | range():
                return {type(thing).__name__: each([thing.start, thing.stop, thing.step])}
            case bytes():
                return {"bytes": thing.hex()}
            case np.dtype() if thing in dtypes.CATEGORIES:
                return {"dtype": str(thing)}
            case Symbolic():
                return {"ref": self.symbolic(thing)}
            case TensorType():
                return {"ref": self.type(thing)}
            case np.ndarray() if thing.dtype in dtypes.CATEGORIES:
                return {"ref": self.array(thing, TensorType(thing.shape, thing.dtype))}
        if thing is ...:
            return {"ellipsis": None}
        if describe or isinstance(thing, Described):
            return {"described": Described.of(thing).text}
        if isinstance(thing, type) or type(thing).__module__ == "torch":  # np.float32 as an option
            return self.data(dtypes.as_dtype(thing))
        raise GkvizError(f"a file cannot hold the {type(thing).__name__} {thing!r}")

    def type(self, type: TensorType) -> int:
        if type not in self.written:
            shape = self.data(type.sizes)
            self.add(type, "type", shape=shape, dtype=str(type.dtype), device=type.device)
        return self.written[type]

    def array(self, held: np.ndarray | Unread, type: TensorType) -> int:
        key = ("array", id(held))  # tied weights are stored once
        if key not in self.written:
            self._held.append(held)  # so that its id stays in use
            member = f"arrays/{len(self.arrays)}"
            self.arrays[member] = lambda: _fetched(held, type)
            self.add(key, "array", type=self.type(type), member=member)
        return self.written[key]

    def symbolic(self, number: Symbolic) -> int:
        key = ("symbolic", _symbolic_key(number))
        if key in self.written:
            return self.written[key]
        if isinstance(number, Formula):
            arguments = self.data(number.arguments)
            return self.add(key, "formula", function=number.function, arguments=arguments)
        assert isinstance(number, Polynomial)
        if number.atom:
            return self._atom(number.atom)
        terms = [[factor, *map(self._atom, atoms)] for atoms, factor in number.terms.items()]
        return self.add(key, "size", form="sum", terms=terms)

    def _atom(self, atom: Atom) -> int:
        if atom in self.written:
            return self.written[atom]
        if atom.kind != "name":
            return self.add(atom, "size", form=atom.kind, of=self.data(atom.parts))
        if sizes.is_unknown_name(atom.text):
            return self.add(atom, "size", form="unknown")
        return self.add(atom, "size", form="name", name=atom.text)


def _symbolic_key(number: Any) -> Any:
    if isinstance(number, Formula):
        return number.function, *map(_symbolic_key, number.arguments)
    return cache_key(number)


def _fetched(held: np.ndarray | Unread, type: TensorType) -> np.ndarray:
    array = held.peek() if isinstance(held, Unread) else held
    if (array.shape, array.dtype) != (type.sizes, type.dtype):
        raise GkvizError(f"an array of {type} turned out to be {array.dtype}{list(array.shape)}")
    return array


def check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise GkvizError(f"containers are nested more than {MAX_NESTING} deep")


def read_data(record: Fields, json: Any, depth: int = 0) -> Any:
    """The inverse of `Table.data`."""
    check_depth(depth)
    if json is None or isinstance(json, int | str):
        return json
    if isinstance(json, list):
        return tuple(read_data(record, item, depth + 1) for item in json)
    if len(expect(json, dict)) != 1:
        raise Malformed("a tagged value has one field")
    ((tag, content),) = json.items()
    match tag:
        case "ref":
            made = record.resolve(content, object)
            if not isinstance(made, int | Symbolic | TensorType | Unread):
                raise Malformed(f"record {content} is not a size, a formula, a type or an array")
            return made.array if isinstance(made, Unread) else made
        case "float":
            return float(expect(content, str))
        case "dtype":
            return _dtype(content)
        case "bytes":
            return bytes.fromhex(content)
        case "ellipsis":
            return ...
        case "described":
            return Described(expect(content, str))
    items = read_data(record, expect(content, list), depth)
    match tag:
        case "list":
            return list(items)
        case "dict":
            return dict(items)
        case "complex":
            return complex(*(expect(part, float) for part in items))
        case "slice":
            return slice(*items)
        case "range":
            return range(*items)
        case "scalar":
            return np.asarray(items[1], expect(items[0], np.dtype))[()]
    raise Malformed(f"{tag!r} is not a kind of value")


def read_type(record: Fields) -> TensorType:
    shape = read_data(record, record["shape"])
    if shape is not None:
        shape = tuple(map(as_size, expect(shape, tuple)))
        if any(isinstance(size, int) and size < 0 for size in shape):
            raise Malformed("a size is negative")
    return TensorType(shape, _dtype(record["dtype"]), as_device(record.get("device", str)))


def read_size(record: Fields) -> Size:
    form = record.get("form", str)
    if form == "unknown":
        return sizes.unknown_size()  # a new one, so that it equals none that this process has
    if form == "name":
        name = record.get("name", str)
        if not name or sizes.is_unknown_name(name):
            raise Malformed(f"{name!r} is not the name of a size")
        return sizes.symbol(name)
    if form == "sum":
        terms = record.each("terms", list)
        if len(terms) > _MOST_TERMS or any(len(term) > MAX_NESTING for term in terms):
            raise Malformed("a size has too many terms")
        return _bounded(sum(_term(record, *term) for term in terms))
    if form not in sizes.FUNCTIONS:
        raise Malformed(f"{form!r} is not a form of size")
    return _bounded(sizes.FUNCTIONS[form](*map(as_size, read_data(record, record.get("of", list)))))


def _term(record: Fields, coefficient: Any, *factors: Any) -> Size:
    # A min that an earlier release could not simplify may come out as a number or a sum.
    parts = [as_size(record.resolve(factor, object)) for factor in factors]
    if math.prod(len(part.terms) for part in parts if isinstance(part, Polynomial)) > _MOST_TERMS:
        raise Malformed("a size has too many terms")
    return sizes.product([expect(coefficient, int), *parts])


def read_formula(record: Fields) -> Formula:
    function, arguments = record.get("function", str), read_data(record, record["arguments"])
    numeric = all(isinstance(a, int | float | np.number | Symbolic) for a in arguments)
    if _FUNCTIONS.get(function) != len(arguments) or not numeric:
        raise Malformed(f"{function!r} is not a function of these numbers")
    return _bounded(Formula(function, arguments))


def as_size(thing: Any) -> Size:
    if not isinstance(thing, Polynomial) and abs(expect(thing, int)) >= 2**64:
        raise Malformed("a size does not fit in 64 bits")
    return thing


def _bounded(number: Any) -> Any:
    if len(getattr(number, "text", None) or repr(number)) > _MOST_CHARACTERS:
        raise Malformed("a size is too long a formula")
    return number


def _dtype(name: Any) -> dtypes.DType:
    if expect(name, str) not in _DTYPES:
        raise Malformed(f"{name!r} is not a dtype")
    return _DTYPES[name]
