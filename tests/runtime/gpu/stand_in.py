"""A strict stand-in for CuPy that computes with NumPy.

It has only the names, keywords and ufunc dtypes of the real, installed CuPy, which it asks on every
use. Its arrays are no NumPy arrays, and neither mix with them nor turn into them unasked. Where
CuPy is known to give other results than NumPy, so does this.
"""

import functools
import inspect
import math
import operator
import re
from types import ModuleType, SimpleNamespace

import cupy as real
import cupyx
import ml_dtypes
import numpy as np

from tests.runtime.gpu.stand_in_memory import Memory, Pointer, array_at, pool

transfers = []  # ("to_gpu" or "to_host", bytes). The host waits for each of the second kind.

# CuPy's C for the ufuncs that differ from NumPy's, which a test checks, and the same in Python.
SHORT_CUTS = {
    ("floor_divide", "f"): ("out0 = _floor_divide(in0, in1)", lambda a, b: np.floor(a / b)),
    ("remainder", "f"): (
        "out0 = in0 - _floor_divide(in0, in1) * in1",
        lambda a, b: a - np.floor(a / b) * b,
    ),
    ("fmod", "iu"): (
        "out0 = in1 == 0 ? 0 : fmod((double)in0, (double)in1)",
        lambda a, b: np.where(b == 0, 0, np.fmod(a * 1.0, b * 1.0)).astype(np.result_type(a, b)),
    ),
    ("left_shift", "iu"): ("out0 = in0 << in1", lambda a, b: a << _defined_shift(a, b)),
    ("right_shift", "iu"): ("out0 = in0 >> in1", lambda a, b: a >> _defined_shift(a, b)),
}
_ATOMIC = ("int32", "int64", "uint32", "uint64", "float16", "float32", "float64")
_WAITING = ("nonzero", "unique")  # for the size of their results
_FROM_NOTHING = ("arange", "full", "promote_types", "zeros")


def _defined_shift(a, b):
    assert np.all((b >= 0) & (b < 8 * a.itemsize)), "C does not define this shift"
    return b


@functools.cache
def _signature(function):
    try:
        return inspect.signature(function)
    except ValueError:  # compiled code has it in the first line of its docstring
        listed = re.search(r"\((.*)\)", function.__doc__.strip().splitlines()[0])[1]
        untyped = re.sub(r"(^|, )\w+ (?=\w)|: [^,=]+", r"\1", listed)
        return inspect.signature(eval(f"lambda {untyped}: None"))


def require_call(function, *args, **kwargs):
    """Raise unless the real function takes these arguments."""
    _signature(function).bind(*args, **kwargs)


def _inner(thing):
    if isinstance(thing, np.ndarray):
        raise TypeError(f"Unsupported type {type(thing)}")
    if isinstance(thing, tuple | list):
        return type(thing)(map(_inner, thing))
    return thing.memory if isinstance(thing, ndarray) else thing


def _outer(result, operands=()):
    if isinstance(result, tuple | list):
        kind = list if isinstance(result, list) else tuple  # CuPy has no named tuples
        return kind(_outer(part, operands) for part in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for operand in operands:
        if isinstance(operand, ndarray) and result is operand.memory:
            return operand
        if isinstance(operand, ndarray) and np.may_share_memory(result, operand.memory):
            base = operand if operand.base is None else operand.base
            return holding(result, operand.data.mem, base)
    return holding(np.asarray(result))  # what NumPy gives as a scalar is 0-d


def _through(function, args, kwargs):
    with np.errstate(all="ignore"):
        return _outer(function(*_inner(args), **{k: _inner(v) for k, v in kwargs.items()}), args)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, shape, dtype, memptr, strides):
        self._hold(array_at(memptr.ptr, shape, dtype, strides), memptr.mem, None)

    def _hold(self, memory, mem, base):
        real._core._scalar.get_typename(memory.dtype)  # raises for a dtype that CuPy lacks
        data = Pointer(mem or Memory(memory), memory.__array_interface__["data"][0])
        layout = {name: getattr(memory, name) for name in ("shape", "dtype", "strides")}
        vars(self).update(layout, memory=memory, base=base, data=data)

    def __getattr__(self, name):
        theirs = getattr(real.ndarray, name)
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(theirs):
            return _outer(getattr(self.memory, name), [self])

        def method(*args, **kwargs):
            require_call(theirs, self, *args, **kwargs)
            return _through(getattr(np.ndarray, name), (self, *args), kwargs)

        return method

    def __setattr__(self, name, value):
        assert name in ("real", "imag")
        setattr(self.memory, name, _inner(value))

    @property
    def device(self):
        return SimpleNamespace(id=self.data.device_id)

    @property
    def flags(self):
        names = [name for name in dir(real._core.flags.Flags) if name.endswith("_contiguous")]
        return SimpleNamespace(**{name: getattr(self.memory.flags, name) for name in names})

    def get(self):
        require_call(real.ndarray.get, self)
        transfers.append(("to_host", self.nbytes))
        return self.memory.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def _wrapped(self, index):
        """With integer arrays taken modulo their axes, as CuPy takes them."""
        parts = _inner(index if isinstance(index, tuple) else (index,))
        if not any(isinstance(part, np.ndarray) for part in parts):
            return parts if any(part is ... for part in parts) else (*parts, ...)
        pairs = zip(parts, self.shape, strict=False)
        return tuple(i % max(size, 1) if isinstance(i, np.ndarray) else i for i, size in pairs)

    def __getitem__(self, index):
        return _outer(self.memory[self._wrapped(index)], [self])

    def __setitem__(self, index, value):
        self.memory[self._wrapped(index)] = _inner(value)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __iadd__(self, other):
        self.memory[...] = (self + other).memory
        return self

    def __ior__(self, other):
        self.memory[...] = (self | other).memory
        return self

    def __matmul__(self, other):
        return _through(operator.matmul, (self, other), {})


def holding(memory, mem=None, base=None):
    """A stand-in's array with the elements of this NumPy array."""
    array = object.__new__(ndarray)
    array._hold(memory, mem, base)
    return array


class Ufunc:
    def __init__(self, theirs, ours):
        self.theirs, self.ours = theirs, ours

    def __call__(self, *args):
        operands = _inner(args)
        assert len(args) == self.theirs.nin
        dtype = np.result_type(*operands)
        loops = zip(self.theirs.types, self.theirs._ops.ops, strict=True)
        fitting = (op for types, op in loops if np.can_cast(dtype, _loop_dtype(types[0])))
        if getattr(next(fitting, None), "routine", None) is None:
            raise TypeError(f"Wrong type ({dtype}) of arguments for {self.theirs.name}")
        for (name, kinds), (_, short_cut) in SHORT_CUTS.items():
            if self.ours is getattr(np, name) and dtype.kind in kinds:
                return _through(short_cut, args, {})
        return _through(self.ours, args, {})

    def at(self, array, index, updates):
        require_call(type(self.theirs).at, self, array, index, updates)
        if array.dtype.name not in _ATOMIC:
            raise TypeError(f"cupy.add.at only supports {', '.join(_ATOMIC)}")
        self.ours.at(array.memory, array._wrapped(index), _inner(updates))


def _loop_dtype(letter):
    return {"E": ml_dtypes.bfloat16, "V": bool}.get(letter, letter)


def _add_operators():
    names = {"sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
    names |= {"lshift": "left_shift", "rshift": "right_shift", "neg": "negative"}
    names |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
    names |= {"eq": "equal", "ne": "not_equal", "add": "add", "invert": "invert"}
    names |= {name: f"bitwise_{name}" for name in ("and", "or", "xor")}
    for short, name in (names | {"mod": "remainder", "floordiv": "floor_divide"}).items():
        ufunc = Ufunc(getattr(real, name), getattr(np, name))
        setattr(ndarray, f"__{short}__", lambda *args, f=ufunc: f(*args))
        setattr(ndarray, f"__r{short}__", lambda a, b, f=ufunc: f(b, a))


_add_operators()


class Mirror(ModuleType):
    """The names that the real module has, computed as `ours` does unless they are in `own`."""

    def __init__(self, theirs, ours=None, **own):
        super().__init__(theirs.__name__)
        self._theirs, self._ours = theirs, ours
        for name, thing in own.items():
            assert hasattr(theirs, name), f"{theirs.__name__} has no {name}"
            setattr(self, name, thing)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        theirs, ours = getattr(self._theirs, name), getattr(self._ours, name)
        if theirs is ours:  # such as the scalar types
            return ours
        if isinstance(theirs, real.ufunc):
            return Ufunc(theirs, ours)

        def function(*args, **kwargs):
            if name not in ("broadcast", "matmul"):  # these two declare no signature
                require_call(theirs, *args, **kwargs)
            first = args[0][0] if isinstance(args[0], tuple | list) and args[0] else args[0]
            if name not in _FROM_NOTHING and not isinstance(first, ndarray):
                raise TypeError(f"{name} needs a CuPy array, not a {type(first).__name__}")
            transfers.extend([("to_host", 8)] * (name in _WAITING))
            return _through(ours, args, kwargs)

        return function


def asarray(thing, *args, **kwargs):
    require_call(real.asarray, thing, *args, **kwargs)
    if isinstance(thing, ndarray):
        return thing
    kwargs.pop("blocking", None)
    array = holding(np.array(thing, *args, **kwargs))
    if array.shape == () and array.memory == 0:
        array.memory[...] = 0  # CuPy fills a 0-d array, and with zero bytes if it equals 0
    transfers.append(("to_gpu", array.nbytes))
    return array


def argsort(x, axis, kind):
    """CuPy's radix sort, for one axis, goes by the bits: a negative NaN comes first."""
    require_call(real.argsort, x, axis, kind=kind)
    real.ndarray._check_kind_sort(kind)
    keys = x.memory
    if keys.ndim == 1 and keys.dtype.kind == "f":
        keys = np.where(np.isnan(keys) & np.signbit(keys), -np.inf, keys)
    return holding(np.argsort(keys, axis, kind=kind))


def solve(a, b):
    """CuPy's does not broadcast a batch."""
    require_call(real.linalg.solve, a, b)
    assert b.ndim == 1 or a.shape[:-1] == b.shape[:-1]
    return _unchecked(np.linalg.solve, a, b)


def cholesky(a):
    require_call(real.linalg.cholesky, a)
    return _unchecked(np.linalg.cholesky, a)


def _unchecked(function, *arrays):
    """A failure in cuSOLVER gives garbage, and an error only if that is asked for."""
    try:
        return _through(function, arrays, {})
    except np.linalg.LinAlgError:
        if cupyx.geterr()["linalg"] == "raise":
            raise
        return empty(arrays[-1].shape, arrays[-1].dtype)


def empty(shape, dtype):
    require_call(real.empty, shape, dtype)
    mem = pool.take(math.prod(shape) * np.dtype(dtype).itemsize)
    return holding(np.ndarray(shape, dtype, mem.held), mem)


def as_strided(x, shape, strides):
    """CuPy's has no base."""
    require_call(real.lib.stride_tricks.as_strided, x, shape, strides)
    return holding(np.lib.stride_tricks.as_strided(x.memory, shape, strides), x.data.mem)


def from_dlpack(array):
    require_call(real.from_dlpack, array)
    return holding(np.from_dlpack(array))
