"""ATen's changes of dtype and device, and the TorchScript ops that settle a dtype."""

from __future__ import annotations

from typing import Any

from gkviz.arrays import dtypes
from gkviz.arrays.dtypes import CATEGORIES
from gkviz.errors import DTypeError, GkvizError
from gkviz.ops.aten.schemas import Device, Operand, ScalarType, schema
from gkviz.ops.conversions import to_device
from gkviz.tracing.apply import convert
from gkviz.tracing.tensor import Tensor, as_tensor, value_of


def require_strided(layout: Any) -> None:
    if layout is not None and str(layout) not in ("0", "strided", "torch.strided"):
        raise GkvizError(f"layout={layout} is not supported", "Tensors are dense: leave it out.")


def gradient_in(gradient: Tensor, dtype: ScalarType) -> Tensor:
    return convert(gradient, dtype, f"A gradient has the dtype of its input, here {dtype}.")


def _to(x: Tensor, dtype: ScalarType | None, device: Device | None) -> Tensor:
    """All that `to` can change. Its other options are about memory, which a value has none of."""
    return to_device(x if dtype is None else x.astype(dtype), device or x.device)


@schema("aten::to")
def _(
    self: Tensor,
    dtype: ScalarType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    return _to(self, dtype, None)


@schema("aten::to")
def _(
    self: Tensor,
    device: Device | None,
    dtype: ScalarType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    return _to(self, dtype, device)


@schema("aten::to")
def _(self: Tensor, non_blocking: bool, copy: bool = False) -> Tensor:
    return self


@schema("aten::to")
def _(
    self: Tensor,
    other: Tensor,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    return _to(self, other.dtype, other.device)


@schema("aten::to")
def _(
    self: Tensor,
    dtype: ScalarType | None = None,
    layout: Any = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    require_strided(layout)
    return _to(self, dtype, device)


@schema("aten::_to_copy")
def _(
    self: Tensor,
    dtype: ScalarType | None = None,
    layout: Any = None,
    device: Device | None = None,
    pin_memory: bool | None = None,
    non_blocking: bool = False,
    memory_format: Any = None,
) -> Tensor:
    require_strided(layout)
    return _to(self, dtype, device)


@schema("aten::type_as")
def _(self: Tensor, other: Tensor) -> Tensor:
    converted = convert(self, other.dtype, f"type_as takes {other.dtype} from its second operand.")
    # A constant has no device of its own to impose.
    return converted if value_of(other).is_constant else to_device(converted, other.device)


@schema("aten::_autocast_to_reduced_precision")
def _(
    self: Tensor,
    cuda_enabled: bool,
    cpu_enabled: bool,
    cuda_dtype: ScalarType,
    cpu_dtype: ScalarType,
) -> Tensor:
    on_cpu = self.device == "cpu"
    enabled, dtype = (cpu_enabled, cpu_dtype) if on_cpu else (cuda_enabled, cuda_dtype)
    if not enabled or self.dtype != dtypes.FLOAT32:
        return self
    return convert(self, dtype, f"Autocast on {self.device} narrows float32 to {dtype}.")


@schema("aten::_autocast_to_full_precision")
def _(self: Tensor, cuda_enabled: bool, cpu_enabled: bool) -> Tensor:
    enabled = cpu_enabled if self.device == "cpu" else cuda_enabled
    if not enabled or self.dtype not in dtypes.HALVES:
        return self
    why = f"Autocast on {self.device} widens {self.dtype} to float32."
    return convert(self, dtypes.FLOAT32, why)


@schema("prim::add_optional")
def _(input: Tensor, bias: Operand | None) -> Tensor:
    if bias is None:
        return input
    total = input + bias
    if CATEGORIES[total.dtype] > CATEGORIES[input.dtype]:
        problem = f"the sum is {total.dtype}, which the input's {input.dtype} cannot hold"
        raise DTypeError(problem, "Convert the input with .astype(), or use aten::add.")
    why = f"add_optional stands for an in-place add, so it keeps its input's {input.dtype}."
    return convert(total, input.dtype, why)


@schema("prim::Constant")
def _(value: Any) -> Any:
    # As in TorchScript, a number or a list is not a tensor, so it can serve as another's argument.
    return (
        as_tensor(value) if hasattr(value, "__array__") and not isinstance(value, type) else value
    )
