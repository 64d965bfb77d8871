"""The types that DynamicGRUV2 and DynamicGRUV2Grad take and give.

A layout spells a shape in letters: T steps, B sequences, I features, H hidden units, G = 3*H gate
columns, and P, the width of `y`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import DType
from gkviz.errors import DTypeError, ShapeError
from gkviz.ir.shapes import require_at_most, require_shape
from gkviz.ir.sizes import Size, is_unknown
from gkviz.ir.types import TensorType

Types = Mapping[str, TensorType]  # of the operands that were given, by name
Sizes = dict[str, Size]  # by letter

# In the order in which they are trusted: an operand that disagrees with an earlier one is blamed.
LAYOUTS = {
    "x": "TBI",
    "weight_hidden": "HG",
    "weight_input": "IG",
    **dict.fromkeys(("init_h", "dh"), "BH"),
    **dict.fromkeys(("h", "dy", "update", "reset", "new", "hidden_new"), "TBH"),
    "y": "TBP",
    **dict.fromkeys(("bias_input", "bias_hidden"), "G"),
    "seq_length": "B",
}
_WORDS = {"T": "steps", "B": "batch", "I": "input_size", "H": "hidden_size", "G": "3*hidden_size"}

FORWARD_OPERANDS = (
    *("x", "weight_input", "weight_hidden"),
    *("bias_input", "bias_hidden", "seq_length", "init_h"),
)
GRAD_OPERANDS = (
    *("x", "weight_input", "weight_hidden", "y", "init_h", "h", "dy", "dh"),
    *("update", "reset", "new", "hidden_new", "seq_length", "mask"),
)


def forward_types(*operands: TensorType | None, num_proj: int, **_: Any) -> tuple[TensorType, ...]:
    """The types of y, output_h, update, reset, new and hidden_new."""
    types = _given(FORWARD_OPERANDS, operands, required=3)
    sizes = checked_sizes(types, num_proj)
    decides = next(name for name in ("bias_input", "bias_hidden", "init_h", "x") if name in types)
    return tuple(_type(layout, sizes, types[decides].dtype) for layout in ["TBP", *["TBH"] * 5])


def grad_types(*operands: TensorType | None, num_proj: int, **_: Any) -> tuple[TensorType, ...]:
    """The types of dw_input, dw_hidden, db_input, db_hidden, dx and dh_prev."""
    types = _given(GRAD_OPERANDS, operands, required=12)
    for name in ("h", "dy", "dh", "update", "reset", "new", "hidden_new"):
        if types[name].dtype != types["y"].dtype:
            raise DTypeError(
                f"{name} is {types[name].dtype}, but y is {types['y'].dtype}",
                "Give y, h, dy, dh, update, reset, new and hidden_new one dtype.",
            )
    sizes = checked_sizes(types, num_proj)
    layouts = ("IG", "HG", "G", "G", "TBI", "BH")
    like = ("weight_input", "weight_hidden", "init_h", "init_h", "x", "init_h")
    return tuple(_type(lay, sizes, types[n].dtype) for lay, n in zip(layouts, like, strict=True))


def _given(names: Sequence[str], operands: Sequence[TensorType | None], required: int) -> Types:
    types = {name: type for name, type in zip(names, operands, strict=True) if type is not None}
    for name in names[:required]:
        if name not in types:
            raise DTypeError(f"{name} is None", f"Only {', '.join(names[required:])} may be None.")
    for name, type in types.items():
        counts = name == "seq_length" and dtypes.is_integer(type.dtype)
        if type.dtype not in (dtypes.FLOAT16, dtypes.FLOAT32) and not counts:
            also = "an integer type, " if name == "seq_length" else ""
            raise DTypeError(
                f"{name} must be {also}float16 or float32, not {type.dtype}",
                "Convert it with .astype('float32'). gk.gru takes every float type.",
            )
    return types


def checked_sizes(types: Types, num_proj: int) -> Sizes:
    """Each size that some operand tells, once all the operands are required to agree on it."""
    shapes = {n: types[n].dims for n in LAYOUTS if n in types and types[n].sizes is not None}
    sizes: Sizes = {}
    for name, shape in shapes.items():
        if len(shape) != len(LAYOUTS[name]):
            wanted = ", ".join(_WORDS.get(letter, "hidden_size") for letter in LAYOUTS[name])
            problem = f"{name} must have rank {len(LAYOUTS[name])}, not {len(shape)}"
            raise ShapeError(problem, f"Give {name} the shape [{wanted}].")
        for letter, size in zip(LAYOUTS[name], shape, strict=True):
            if letter not in sizes or (is_unknown(sizes[letter]) and not is_unknown(size)):
                sizes[letter] = size
    if isinstance(sizes.get("G"), int) and ("H" not in sizes or is_unknown(sizes["H"])):
        sizes["H"] = sizes["G"] // 3
    if "H" in sizes:
        sizes |= {"G": 3 * sizes["H"], "P": _width_of_y(sizes["H"], num_proj)}
    for name, shape in shapes.items():
        require_shape(shape, tuple(sizes[letter] for letter in LAYOUTS[name]), name)
    return sizes


def _width_of_y(hidden: Size, num_proj: int) -> Size:
    if num_proj <= 0:
        return hidden
    if isinstance(hidden, int):
        return min(hidden, num_proj)
    remedy = "Trace with a number for the hidden size, so that the smaller of the two is known."
    require_at_most(num_proj, hidden, "num_proj exceeds the hidden size", remedy)
    return num_proj


def _type(layout: str, sizes: Sizes, dtype: DType) -> TensorType:
    """A result has no shape until the call if one of its sizes is in no operand of known rank."""
    known = set(layout) <= sizes.keys()
    return TensorType(tuple(sizes[letter] for letter in layout) if known else None, dtype)
