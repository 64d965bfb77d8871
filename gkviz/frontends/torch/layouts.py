"""Giving a fresh tensor the strides and the storage offset of another."""

from __future__ import annotations

import torch


def reach(tensor: torch.Tensor) -> int:
    """How many elements of its storage there are up to the tensor's last one."""
    steps = ((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.storage_offset() + sum(steps) + 1 if tensor.numel() else 0


def laid_out_like(tensor: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    """A tensor on `memory`, which holds `reach(tensor)` elements. To PyTorch it is no view."""
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return memory.new_empty(0).set_(memory.untyped_storage(), *layout)
