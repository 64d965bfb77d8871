"""Ops and functions by name. `gkviz.ops` fills these tables as it is imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, WeakValueDictionary

from gkviz.errors import GkvizError, did_you_mean

if TYPE_CHECKING:
    from gkviz.ir.op import Op

OPS: dict[str, Op] = {}  # the built-in ops that a node can be
FUNCTIONS: dict[str, Callable[..., Any]] = {}  # what users call: native and foreign names
PUBLIC: set[str] = set()  # those of the functions that are also `gk.<name>`
USER_OPS: WeakValueDictionary[str, Op] = WeakValueDictionary()
OTHER_COMPOSITES: WeakSet[Op] = WeakSet()  # all that are not built in: imported and loaded ones too


def op(name: str) -> Callable[..., Any]:
    """Any op as a callable, by its own name or a foreign one such as `aten::softmax`."""
    for table in (FUNCTIONS, OPS, USER_OPS):
        if isinstance(name, str) and name in table:
            return table[name]
    known = {*FUNCTIONS, *OPS, *USER_OPS}
    raise GkvizError(f"there is no op called {name!r}", did_you_mean(str(name), sorted(known)))
