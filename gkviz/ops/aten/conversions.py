"""ATen's changes of dtype and device, and the TorchScript ops that settle a dtype."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import CATEGORIES, DType
from gkviz.errors import DTypeError, GkvizError
from gkviz.ops.aten.dispatch import converter, converters
from gkviz.ops.conversions import to_device
from gkviz.tracing.apply import convert
from gkviz.tracing.tensor import Tensor, as_tensor, value_of


def require_strided(layout: Any) -> None:
    if layout is not None and str(layout) not in ("0", "strided", "torch.strided"):
        raise GkvizError(f"layout={layout} is not supported", "Tensors are dense: leave it out.")


def gradient_in(gradient: Tensor, dtype: DType) -> Tensor:
    return convert(gradient, dtype, f"A gradient has the dtype of its input, here {dtype}.")


def _to(x: Tensor, dtype: DType | None, device: str | None) -> Tensor:
    """All that `to` can change. Its other options are about memory, which a value has none of."""
    return to_device(x if dtype is None else x.astype(dtype), device or x.device)


TENSOR_OPTIONS = (
    "ScalarType? dtype=None, Any layout=None, Device? device=None, bool? pin_memory=None"
)
_COPYING = "bool non_blocking=False, bool copy=False, Any memory_format=None"

converters(
    {
        f"to(Tensor self, ScalarType? dtype=None, {_COPYING})": (
            lambda x, dtype, *_: _to(x, dtype, None)
        ),
        f"to(Tensor self, Device? device, ScalarType? dtype=None, {_COPYING})": (
            lambda x, device, dtype, *_: _to(x, dtype, device)
        ),
        "to(Tensor self, bool non_blocking, bool copy=False)": lambda x, *_: x,
        f"to(Tensor self, Tensor other, {_COPYING})": (
            lambda x, other, *_: _to(x, other.dtype, other.device)
        ),
    }
)


@converter(
    f"to(Tensor self, {TENSOR_OPTIONS}, {_COPYING})",
    f"_to_copy(Tensor self, {TENSOR_OPTIONS}, bool non_blocking=False, Any memory_format=None)",
)
def _(x: Tensor, dtype: DType | None, layout: Any, device: str | None, *_: Any) -> Tensor:
    require_strided(layout)
    return _to(x, dtype, device)


@converter("type_as(Tensor self, Tensor other)")
def _(self: Tensor, other: Tensor) -> Tensor:
    converted = convert(self, other.dtype, f"type_as takes {other.dtype} from its second operand.")
    # A constant has no device of its own to impose.
    return converted if value_of(other).is_constant else to_device(converted, other.device)


@converter(
    "_autocast_to_reduced_precision(Tensor self, bool cuda_enabled, bool cpu_enabled, "
    "ScalarType cuda_dtype, ScalarType cpu_dtype)"
)
def _(x: Tensor, on_cuda: bool, on_cpu: bool, cuda_dtype: DType, cpu_dtype: DType) -> Tensor:
    enabled, dtype = (on_cpu, cpu_dtype) if x.device == "cpu" else (on_cuda, cuda_dtype)
    if not enabled or x.dtype != dtypes.FLOAT32:
        return x
    return convert(x, dtype, f"Autocast on {x.device} narrows float32 to {dtype}.")


@converter("_autocast_to_full_precision(Tensor self, bool cuda_enabled, bool cpu_enabled)")
def _(self: Tensor, cuda_enabled: bool, cpu_enabled: bool) -> Tensor:
    enabled = cpu_enabled if self.device == "cpu" else cuda_enabled
    if not enabled or self.dtype not in dtypes.HALVES:
        return self
    why = f"Autocast on {self.device} widens {self.dtype} to float32."
    return convert(self, dtypes.FLOAT32, why)


@converter("prim::add_optional(Tensor input, Operand? bias)")
def _(input: Tensor, bias: Any) -> Tensor:
    if bias is None:
        return input
    total = input + bias
    if CATEGORIES[total.dtype] > CATEGORIES[input.dtype]:
        problem = f"the sum is {total.dtype}, which the input's {input.dtype} cannot hold"
        raise DTypeError(problem, "Convert the input with .astype(), or use aten::add.")
    why = f"add_optional stands for an in-place add, so it keeps its input's {input.dtype}."
    return convert(total, input.dtype, why)


@converter("prim::Constant(Any value)")
def _(value: Any) -> Any:
    # As in TorchScript, a number or a list is not a tensor, so it can serve as another's argument.
    return (
        as_tensor(value) if hasattr(value, "__array__") and not isinstance(value, type) else value
    )
