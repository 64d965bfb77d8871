"""Losses, each kept whole. ATen numbers the reductions that `torch.nn.functional` names."""

from __future__ import annotations

from typing import Any

from gkviz import ops
from gkviz.ops.aten.dispatch import converter, converters
from gkviz.tracing.define import Function
from gkviz.tracing.tensor import Tensor

_REDUCTIONS = ("none", "mean", "sum")


def _loss(native: Function, *names: str) -> Function:
    """`names` are those of the arguments that follow the input and the target."""

    def convert(x: Tensor, target: Tensor, *args: Any) -> Tensor:
        options = dict(zip(names, args, strict=True))
        return native(x, target, **options | {"reduction": _REDUCTIONS[options["reduction"]]})

    return convert


_CLASSES = ("weight", "reduction", "ignore_index")

converters(
    {
        "mse_loss": _loss(ops.mse_loss, "reduction"),
        "l1_loss": _loss(ops.l1_loss, "reduction"),
        "huber_loss": _loss(ops.huber_loss, "reduction", "delta"),
        "smooth_l1_loss": _loss(ops.smooth_l1_loss, "reduction", "beta"),
        "binary_cross_entropy": _loss(ops.binary_cross_entropy, "weight", "reduction"),
        "binary_cross_entropy_with_logits": _loss(
            ops.binary_cross_entropy_with_logits, "weight", "pos_weight", "reduction"
        ),
        "nll_loss nll_loss_nd nll_loss2d": _loss(ops.nll_loss, *_CLASSES),
        "cross_entropy_loss": _loss(ops.cross_entropy, *_CLASSES, "label_smoothing"),
    }
)


@converter("kl_div")
def _(x: Tensor, target: Tensor, reduction: int, *, log_target: bool = False) -> Tensor:
    return ops.kl_div(x, target, reduction=_REDUCTIONS[reduction], log_target=log_target)
