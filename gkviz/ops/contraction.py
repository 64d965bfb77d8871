"""Einstein summation, lowered to diagonals, sums, transposes and matrix products."""

from __future__ import annotations

import itertools
import re
import string
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gkviz.arrays.dtypes import DType
from gkviz.errors import GkvizError, ShapeError
from gkviz.ir.promotion import COMMON
from gkviz.ir.shapes import as_tuple, broadcast_shapes, require_equal
from gkviz.ir.sizes import Size, product
from gkviz.ops.matrices import diagonal
from gkviz.ops.reductions import sum
from gkviz.ops.slicing import as_tensors
from gkviz.ops.views import broadcast_to, reshape, squeeze, transpose
from gkviz.tracing.define import composite, function, publish
from gkviz.tracing.tensor import Tensor

__all__ = ["einsum"]

Label = str | int  # a letter, or a place in `...` counted from its end: -1, -2 and so on

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@dataclass(frozen=True)
class Term:
    """A tensor with a label on each axis."""

    tensor: Tensor
    labels: Sequence[Label]

    @property
    def sizes(self) -> dict[Label, Size]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def grouped(self, groups: Sequence[Sequence[Label]]) -> Tensor:
        """The tensor with one axis per group of labels. Labels that it lacks count as size 1."""
        sizes = self.sizes
        own = [[label for label in group if label in sizes] for group in groups]
        order = [self.labels.index(label) for group in own for label in group]
        shape = [product(sizes[label] for label in group) for group in own]
        return reshape(transpose(self.tensor, order), shape)

    def summed_to(self, wanted: Collection[Label], dtype: DType | None = None) -> Term:
        """The term summed over each label that is not `wanted`."""
        axes = [i for i, label in enumerate(self.labels) if label not in wanted]
        tensor = sum(self.tensor, axes, dtype) if axes else self.tensor
        return Term(tensor, [label for label in self.labels if label in wanted])


def _labels(text: str, hidden: int) -> list[Label]:
    """The labels that `text` spells, if its `...` stands for `hidden` axes."""
    before, dots, after = text.partition("...")
    return [*before, *range(-hidden if dots else 0, 0), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Term], list[Label]]:
    """The operands as terms, and the labels of the result."""
    if not re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", equation):
        raise ShapeError(
            f"{equation!r} is not an equation",
            "Write a letter per axis and at most one `...` per operand, as in '...ij,jk->...ik'.",
        )
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        problem = f"{equation!r} is for {len(texts)} operands, not {len(operands)}"
        raise ShapeError(problem, "Give one comma-separated term per operand.")
    terms = []
    for text, x in zip(texts, operands, strict=True):
        labels = _labels(text, x.ndim - len(text.replace("...", "")))
        if len(labels) != x.ndim:
            problem = f"{text!r} does not fit an operand with {x.ndim} axes"
            raise ShapeError(problem, "Write a letter per axis, or `...` for the rest.")
        terms.append(Term(x, labels))
    uses = Counter(label for term in terms for label in term.labels)
    hidden = len([label for label in uses if isinstance(label, int)])
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if uses[letter] == 1)
    if hidden and "..." not in right:
        raise ShapeError(f"the result of {equation!r} leaves out `...`", "Add it after the `->`.")
    result = _labels(right, hidden)
    for label in result:
        if result.count(label) > 1 or label not in uses:
            problem = f"the result of {equation!r} cannot have this {label!r}"
            raise ShapeError(problem, "After the `->`, use the operands' letters, each once.")
    return terms, result


def _without_repeats(term: Term) -> Term:
    """A label that an operand has twice picks out a diagonal."""
    x, labels = term.tensor, list(term.labels)
    for label in term.labels:
        if labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            require_equal(x.shape[first], x.shape[second], f"the axes labelled {label!r} differ")
            x = diagonal(x, 0, first, second)
            labels = [*(a for i, a in enumerate(labels) if i not in (first, second)), label]
    return Term(x, labels)


def _with_one_size_per_label(terms: Sequence[Term]) -> list[Term]:
    """Broadcast. An axis of size 1 is dropped rather than stretched, which costs nothing."""
    sizes: dict[Label, Size] = {}
    for term in terms:
        for label, size in term.sizes.items():
            try:
                (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
            except ShapeError:
                name = label if isinstance(label, str) else "..."
                problem = f"{name!r} stands for both {sizes[label]} and {size}"
                raise ShapeError(problem, "Axes with one label must have one size, or 1.") from None
    fitted = []
    for term in terms:
        kept = [label for label, size in term.sizes.items() if size != 1 or sizes[label] == 1]
        dropped = [i for i, label in enumerate(term.labels) if label not in kept]
        x = broadcast_to(squeeze(term.tensor, dropped), [sizes[label] for label in kept])
        fitted.append(Term(x, kept))
    return fitted


def contract(a: Term, b: Term, wanted: Collection[Label]) -> Term:
    """The product of two terms, summed over each label that is not `wanted`."""
    dtype = a.tensor.dtype  # a product of integers keeps it, so the sums before it do too
    a, b = a.summed_to({*wanted, *b.labels}, dtype), b.summed_to({*wanted, *a.labels}, dtype)
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    inner = [label for label in a.labels if label not in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = [*batch, *rows, *columns]
    if not inner:
        return Term(a.grouped(_apart(labels)) * b.grouped(_apart(labels)), labels)
    y = a.grouped([*_apart(batch), rows, inner]) @ b.grouped([*_apart(batch), inner, columns])
    sizes = a.sizes | b.sizes
    return Term(reshape(y, [sizes[label] for label in labels]), labels)


def _apart(labels: Sequence[Label]) -> list[list[Label]]:
    return [[label] for label in labels]


def _contract_a_pair(terms: list[Term], result: Sequence[Label]) -> list[Term]:
    """Sizes may be symbolic, so the best pair is the one whose product has the fewest axes."""

    def surviving(pair: tuple[int, int]) -> set[Label]:
        others = [term.labels for i, term in enumerate(terms) if i not in pair]
        return {label for i in pair for label in terms[i].labels} & set(result).union(*others)

    pairs = itertools.combinations(range(len(terms)), 2)
    i, j = min(pairs, key=lambda pair: len(surviving(pair)))
    joined = contract(terms[i], terms[j], surviving((i, j)))
    return [joined if k == i else term for k, term in enumerate(terms) if k != j]


@composite(promote=COMMON)
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    """Multiply along axes with the same letter, and sum over the letters not in the result."""
    terms, result = _parse(equation, operands)
    terms = _with_one_size_per_label([_without_repeats(term) for term in terms])
    while len(terms) > 1:
        terms = _contract_a_pair(terms, result)
    return terms[0].summed_to(result).grouped(_apart(result))


def _spelt(sublist: Any) -> str:
    """Labels given as numbers, `[0, ..., 1]`, in letters."""
    labels = as_tuple(sublist)
    if not all(label is ... or label in range(len(_LETTERS)) for label in labels):
        remedy = "Put the equation first: gk.einsum('ij,jk->ik', a, b)."
        raise ShapeError("labels must be a string, or lists of ints from 0 to 51", remedy)
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


@function
def einsum(equation: Any, *operands: Any, optimize: bool | str = False) -> Tensor:
    """Einstein summation, as in `einsum("bij,bjk->bik", a, b)` or NumPy's form with lists.

    Operands are always contracted in pairs, by matrix products, which is what `optimize` asks for.
    """
    if optimize not in (True, False, "greedy", "optimal"):
        remedy = "To choose the order, contract two operands at a time."
        raise GkvizError(f"optimize={optimize!r} is not supported", remedy)
    if not isinstance(equation, str):
        arguments = [equation, *operands]
        result = f"->{_spelt(arguments.pop())}" if len(arguments) % 2 else ""
        equation = ",".join(map(_spelt, arguments[1::2])) + result
        operands = tuple(arguments[::2])
    return _einsum(*as_tensors(operands), equation=equation.replace(" ", ""))


publish(globals())
