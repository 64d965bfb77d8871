"""Writing products as a textbook does, without the transposes and reshapes that cancel."""

from __future__ import annotations

from gkviz.typeset.expressions import Apply, Expression
from gkviz.typeset.text import swaps_last_axes

_COLUMN, _ROW = 0, 1  # the axis along which a vector lies in a matrix


def matrix_form(formula: Apply) -> Expression | None:
    """A plainer way to write `formula`, if there is one."""
    match formula:
        case Apply(operands=(x,)) if _is_transpose(formula):
            return _transposed(x)
        case Apply(known="matmul", operands=(a, b)):
            column, row = _vector(a, _COLUMN), _vector(b, _ROW)
            return Apply("outer", (column, row)) if column and row else None
        case Apply(known="reshape", rank=1, operands=(Apply(known="matmul", rank=2) as product,)):
            a, b = product.operands
            if column := _vector(b, _COLUMN):
                return Apply("matmul", (a, column))
            if row := _vector(a, _ROW):
                return Apply("matmul", (row, b))
        case Apply(known="reshape", rank=1, operands=(Apply(known="outer", operands=(a, b)),)):
            for one, vector in (a, b), (b, a):  # as in the rule of a dot product
                if isinstance(one, Apply) and one.known == "reshape" and not one.operands[0].rank:
                    return Apply("mul", (one.operands[0], vector))
    return None


def _transposed(formula: Expression) -> Expression | None:
    """`w.T.T` is `w`, and `(x.T @ g).T` is `g.T @ x`."""
    match formula:
        case Apply(operands=(x,)) if _is_transpose(formula):
            return x
        case Apply(known="outer", operands=(a, b)):
            return Apply("outer", (b, a))
        case Apply(known="matmul", operands=(a, b)) if min(a.rank, b.rank) > 1:
            turned = tuple(_transposed(x) or Apply("transpose", (x,)) for x in (b, a))
            return Apply("matmul", turned) if _is_transpose(a) or _is_transpose(b) else None
    return None


def _vector(matrix: Expression, axis: int) -> Expression | None:
    """The vector that `matrix` is a reshape of, if that is its one column, or its one row."""
    match matrix:
        case Apply(operands=(x,)) if _is_transpose(matrix):
            return _vector(x, 1 - axis)
        case Apply(known="reshape", rank=2, operands=(x,), node=node) if node and x.rank == 1:
            return x if node.outputs[0].type.dims[1 - axis] == 1 else None
    return None


def _is_transpose(formula: Expression) -> bool:
    return (
        isinstance(formula, Apply)
        and formula.known == "transpose"
        and swaps_last_axes(formula.node)
    )
