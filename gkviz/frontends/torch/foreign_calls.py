"""What a foreign call to PyTorch does when it runs: one op, or autograd's gradient of a call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gkviz.arrays import dtypes
from gkviz.arrays.torch_tensors import torch_array
from gkviz.base.trees import Tree, flatten
from gkviz.errors import GkvizError

# How an op takes an operand: as a tensor whose axes lie in memory in this order, or as a number.
Layout = tuple[int, ...] | None


class TorchCall(ABC):
    """A `LibraryCall`, written as a function of tensors so that autograd can follow it."""

    library = "PyTorch"

    @abstractmethod
    def on_tensors(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]: ...

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        # Whatever mode the caller is in, the graph has its dtypes and may ask for gradients.
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            return list(map(torch_array, self.on_tensors(list(map(tensor_of, arrays)))))

    def vjp(self, results: tuple[int, ...], wrt: tuple[int, ...]) -> TorchCall:
        return GradientCall(self, results, wrt)


@dataclass(frozen=True, eq=False)
class OpCall(TorchCall):
    op: Callable[..., Any]
    arguments: Tree  # `(args, kwargs)`, with a leaf for each operand
    layouts: tuple[Layout, ...]
    results: tuple[int, ...]  # which of the things that the op returns are wanted
    is_random: bool  # if so, a key comes after the operands

    def on_tensors(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        args, kwargs = self.arguments.build(map(_argument, tensors, self.layouts))
        with _seeded(int(tensors[-1].numpy()) if self.is_random else None):
            returned = leaves(self.op(*args, **kwargs))
        return [_result(returned[i]) for i in self.results]


@dataclass(frozen=True, eq=False)
class GradientCall(TorchCall):
    """It runs `forward` again, since only arrays pass from one node to another."""

    forward: TorchCall
    results: tuple[int, ...]
    wrt: tuple[int, ...]

    def on_tensors(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        seeds, operands = tensors[: len(self.results)], tensors[len(self.results) :]
        is_differentiated = torch.is_grad_enabled()  # by the `GradientCall` of this one
        variables = [operands[i].requires_grad_() for i in self.wrt]
        with torch.enable_grad():
            every = self.forward.on_tensors(operands)
        pairs = [(every[i], g) for i, g in zip(self.results, seeds, strict=True)]
        pairs = [(y, g) for y, g in pairs if y.requires_grad]
        if not pairs:
            return list(map(torch.zeros_like, variables))
        ys, gs = zip(*pairs, strict=True)
        gradients = torch.autograd.grad(
            ys, variables, gs, create_graph=is_differentiated, materialize_grads=True
        )
        return [g.to_dense() for g in gradients]

    def vjp(self, results: tuple[int, ...], wrt: tuple[int, ...]) -> TorchCall:
        is_for_seeds = max(wrt) < len(self.results)
        return (TangentCall if is_for_seeds else GradientCall)(self, results, wrt)


@dataclass(frozen=True, eq=False)
class TangentCall(GradientCall):
    """The gradient of a gradient for its seeds, which is a tangent of the op's results.

    A gradient is linear in its seeds, so any will do. It gets ones, as `logcumsumexp`'s takes their
    logarithm. Where PyTorch cannot differentiate it, as for `cdist`, the seed that is 1 at one
    element gives that element of the tangent.
    """

    forward: GradientCall

    def on_tensors(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        start, end = len(self.results), len(self.results) + len(self.forward.results)
        given, operands = tensors[:start], tensors[end:]
        zeros = list(map(torch.zeros_like, tensors[start:end]))
        with suppress(RuntimeError):
            tangents = super().on_tensors([*given, *map(torch.ones_like, zeros), *operands])
            if any(t.any() for t in tangents):  # a backward that leaves autograd gives zeros
                return tangents

        def element(position: int, index: tuple[int, ...], unit: complex) -> torch.Tensor:
            seeds = [zero.clone() for zero in zeros]
            seeds[position][index] = unit
            row = self.forward.on_tensors([*seeds, *operands])
            terms = [
                (row[i].conj() * t).real.sum() for i, t in zip(self.results, given, strict=True)
            ]
            return unit * torch.stack(terms).sum()

        tangents = [zeros[position].clone() for position in self.wrt]
        for position, tangent in zip(self.wrt, tangents, strict=True):
            units = (1, 1j) if tangent.is_complex() else (1,)
            for index in np.ndindex(tangent.shape) if any(t.any() for t in given) else ():
                tangent[index] = sum(element(position, index, unit) for unit in units)
        return tangents


def leaves(returned: Any) -> list[Any]:
    return flatten(returned, lambda part: not isinstance(part, tuple | list))[0]


def tensor_of(array: np.ndarray) -> torch.Tensor:
    """A copy, as some ops write to their operands and do not say so."""
    array = np.array(array, order="C")
    if array.dtype == dtypes.BFLOAT16 or array.dtype in dtypes.FLOAT8S:  # unknown to `from_numpy`
        bits = torch.from_numpy(array.view(f"uint{8 * array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def _argument(tensor: torch.Tensor, layout: Layout) -> Any:
    if layout is None:
        return tensor.item()
    if layout == tuple(range(tensor.ndim)):
        return tensor
    return tensor.permute(layout).contiguous().permute(np.argsort(layout).tolist())


def _result(returned: Any) -> torch.Tensor:
    return returned if torch.is_tensor(returned) else torch.from_numpy(np.array(returned))


@contextmanager
def _seeded(key: int | None) -> Iterator[None]:
    """Lend PyTorch's one generator to an op, and give it back to the user as it was."""
    generator = torch.default_generator
    state = generator.get_state()
    try:
        if key is not None:
            generator.manual_seed(key)
        yield
        if key is None and not torch.equal(state, generator.get_state()):
            raise GkvizError(
                "it draws random numbers but does not say so, and no key could repeat them",
                "Define the op with tags=[torch.Tag.nondeterministic_seeded].",
            )
    finally:
        generator.set_state(state)
