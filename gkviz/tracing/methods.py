"""An ndarray's operators and methods, each as a call of the gkviz function that does the same."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from gkviz.base.source import is_ours, user_frame
from gkviz.ir.registry import FUNCTIONS


def call(
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    spelling: str = "",
    caller: FrameType | None = None,
) -> Any:
    """Call the function `name` for `caller`, or for whoever called the method that called this."""
    callee: Any = FUNCTIONS[name]
    return callee.invoke(spelling, caller or sys._getframe(2), args, kwargs)


def call_for_user(name: str, *args: Any, **kwargs: Any) -> Any:
    """The same as if the user's line had made the call, so that it writes, and takes views."""
    return call(name, args, kwargs, "", user_frame(sys._getframe()))


def _method(name: str) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return call(name, args, kwargs)

    method.__doc__ = f"The same as `gk.{name}`."
    return method


def _reflected(name: str) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        return call(name, (other, self), {})

    return method


def _part(name: str) -> property:
    def assign(self: Any, value: Any) -> None:
        call("setitem", (call(name, (self,), {}), ..., value), {})

    return property(_method(name), assign)


class Augmented(NamedTuple):
    """As `out=`, the `a` of `a += b`."""

    target: Any


def _augmented(name: str) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        # gkviz's own code never writes: its tensors may be its caller's.
        return call(
            name, (self, other), {} if is_ours(sys._getframe(1)) else {"out": Augmented(self)}
        )

    return method


def _repeats(x: Any, other: Any) -> bool:
    """Whether their product is Python's, as in `[0] * labels.max()`. An array's never is."""
    is_sequence = isinstance(other, list | tuple | str) and not is_ours(sys._getframe(2))
    return is_sequence and x.dtype.kind in "iu" and x._window is None and x._value.type.sizes == ()


def _flattened(name: str) -> Callable[..., Any]:
    return lambda self, other: call_for_user(name, self.copy(), other)


class Flat:
    """`x.flat`: the elements in row-major order, whatever the layout. What it reads is a copy."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def copy(self) -> Any:
        return call_for_user("ravel", self.base, copy=True)

    def __getitem__(self, index: Any) -> Any:
        return call_for_user("getitem", self.copy(), index)

    def __setitem__(self, index: Any, value: Any) -> None:
        places = call_for_user("getitem", call_for_user("arange", self.base.size), index)
        call_for_user("put", self.base, places, value)

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        places = np.ndindex(*map(int, self.base.shape))
        return (call_for_user("getitem", self.base, place) for place in places)

    __eq__, __ne__, __lt__ = map(_flattened, ("equal", "not_equal", "less"))
    __le__, __gt__, __ge__ = map(_flattened, ("less_equal", "greater", "greater_equal"))


class Methods:
    """Those of a `Tensor` that need to know nothing of its value or its memory."""

    T = property(_method("transpose"))
    mT = property(_method("matrix_transpose"))
    real, imag = _part("real"), _part("imag")
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("subtract"), _reflected("subtract")
    __truediv__, __rtruediv__ = _method("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __divmod__, __rdivmod__ = _method("divmod"), _reflected("divmod")
    __round__ = _method("round")
    __pow__, __rpow__ = _method("power"), _reflected("power")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _method("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _method("right_shift"), _reflected("right_shift")
    __neg__, __pos__ = _method("negative"), _method("positive")
    __abs__, __invert__ = _method("abs"), _method("invert")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")

    __iadd__, __isub__, __imul__ = map(_augmented, ("add", "subtract", "multiply"))
    __itruediv__, __ifloordiv__, __imod__ = map(_augmented, ("divide", "floor_divide", "remainder"))
    __iand__, __ior__, __ixor__ = map(_augmented, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    __ilshift__, __irshift__ = map(_augmented, ("left_shift", "right_shift"))
    __ipow__, __imatmul__ = map(_augmented, ("power", "matmul"))

    all, any = _method("all"), _method("any")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    clip, put, __copy__ = _method("clip"), _method("put"), _method("copy")
    cumprod, cumsum = _method("cumprod"), _method("cumsum")
    diagonal, dot, trace = _method("diagonal"), _method("dot"), _method("trace")
    max, min, mean = _method("max"), _method("min"), _method("mean")
    prod, sum, std, var = _method("prod"), _method("sum"), _method("std"), _method("var")
    repeat, round, take = _method("repeat"), _method("round"), _method("take")
    nonzero, ravel = _method("nonzero"), _method("ravel")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")
    argpartition, choose, searchsorted = map(_method, ("argpartition", "choose", "searchsorted"))

    def __mul__(self: Any, other: Any) -> Any:
        return other * int(self) if _repeats(self, other) else call("multiply", (self, other), {})

    def __rmul__(self: Any, other: Any) -> Any:
        return other * int(self) if _repeats(self, other) else call("multiply", (other, self), {})

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        Flat(self)[:] = value

    def compress(self, condition: Any, *args: Any, **options: Any) -> Any:
        return call("compress", (condition, self, *args), options)

    def partition(self, *args: Any, **options: Any) -> None:
        call("partition", (self, *args), {**options, "out": self})

    def conj(*args: Any, **kwargs: Any) -> Any:
        """As in NumPy, a real array is its own conjugate, and no copy."""
        return call("conj", args, kwargs) if args[0].dtype.kind == "c" else args[0]

    conjugate = conj

    def copy(*args: Any, **kwargs: Any) -> Any:
        """Unlike `np.copy`, it is row-major unless told otherwise."""
        return call("copy", args[:1], {"order": args[1] if args[1:] else "C", **kwargs})

    def flatten(*args: Any, **kwargs: Any) -> Any:
        return call("ravel", args, {**kwargs, "copy": True})

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return call("copy", (self,), {})

    def fill(self, value: Any) -> None:
        call("setitem", (self, ..., value), {})

    def sort(self, *args: Any, **options: Any) -> None:
        call("sort", (self, *args), {**options, "out": self})

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return call("reshape", (self, shape[0] if len(shape) == 1 else shape), options)

    def transpose(self, *axes: Any, **options: Any) -> Any:
        return call("transpose", (self, axes[0] if len(axes) == 1 else axes or None), options)

    def __contains__(self, item: Any) -> bool:
        return bool(call("any", (call("equal", (self, item), {}),), {}))
