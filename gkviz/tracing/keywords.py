"""Reading those of NumPy's and PyTorch's keywords that gkviz spells otherwise, or lacks."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from gkviz.errors import GkvizError
from gkviz.ir.op import cache_key

_SYNONYMS = {"dim": "axis", "keepdim": "keepdims"}
# What they call the first operand, which here is `x` or `arrays`.
_FIRST_OPERAND = {"input", "tensor", "a", "A", "m", "v", "arr", "ary", "array", "val", "tup"}
# Their options that gkviz lacks, each with the values that ask for what gkviz does anyway.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    # How a result is held in memory.
    "copy": (None, True),
    "inplace": (False,),
    "like": (None,),
    "order": (None, "C", "K"),
    "out": (None,),
    "overwrite_input": (False,),
    "sparse": (False,),
    "subok": (False, True),
    # The rest, at their defaults.
    "antialias": (False,),
    "casting": ("same_kind",),
    "device": (None,),
    "dtype": (None,),
    "max_norm": (None,),
    "norm_type": (2.0,),
    "reduce": (None,),
    "scale_grad_by_freq": (False,),
    "size_average": (None,),
    "where": (True,),
}


def respelt(
    parameters: Mapping[str, inspect.Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """A call's keyword arguments, as a function with these `parameters` spells them."""
    synonyms = _SYNONYMS
    first = next(iter(parameters), None)
    if not args and first in ("x", "arrays"):
        synonyms = synonyms | dict.fromkeys(_FIRST_OPERAND, first)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    result = dict(kwargs)
    for keyword in kwargs.keys() - parameters.keys():
        name = synonyms.get(keyword, "")
        if name in parameters:
            if name in result:
                raise GkvizError(f"{keyword} and {name} mean the same", "Give only one of them.")
            result[name] = result.pop(keyword)
        elif _is_neutral(keyword, kwargs[keyword]) and not takes_any:
            del result[keyword]
    return result


def _is_neutral(keyword: str, given: Any) -> bool:
    return keyword in _NEUTRAL and cache_key(given) in map(cache_key, _NEUTRAL[keyword])
