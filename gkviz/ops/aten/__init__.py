"""PyTorch's ops, reached as `gk.op("aten::name")`. Each name only emits native ops."""

from gkviz.ops.aten import conversions, layers, norms, pointwise, reductions, views

__all__ = ["conversions", "layers", "norms", "pointwise", "reductions", "views"]
