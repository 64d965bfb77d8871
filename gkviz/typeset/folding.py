"""Fitting a long program into few rows: a scope that has no room becomes one row."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from gkviz.ir.records import Node

_FEWEST_ROWS = 8  # in which it is worth showing the two ends of a long stretch


@dataclass(frozen=True)
class Piece:
    """What one row shows: a statement, or a fold of several."""

    statements: Sequence[Sequence[Node]]
    scope: tuple[str, ...]  # the one that the row is in
    name: str = ""  # a fold's: that of its scope, if it is one

    @property
    def nodes(self) -> list[Node]:
        return [node for statement in self.statements for node in statement]

    @property
    def is_fold(self) -> bool:
        return len(self.statements) > 1


def fitted(statements: Sequence[Sequence[Node]], rows: int) -> list[Piece]:
    """Scopes are opened in order while there is room, so a model shows its first block in full."""
    return _opened(statements, (), rows, len(statements))


def _opened(
    statements: Sequence[Sequence[Node]], scope: tuple[str, ...], rows: int, total: int
) -> list[Piece]:
    """The inside of a scope, in at most `rows` rows. Nothing if it is better left as one."""
    pieces = _children(statements, scope)
    if len(pieces) > rows:
        if rows < _FEWEST_ROWS or 2 * len(statements) <= total:
            return []
        pieces = _without_middle(pieces, scope, rows)
    spare, shown = rows - len(pieces), []
    for piece in pieces:
        inner = (
            _opened(piece.statements, (*scope, piece.name), spare + 1, total) if piece.name else []
        )
        shown += inner or [piece]
        spare -= max(len(inner) - 1, 0)
    return shown


def _children(statements: Sequence[Sequence[Node]], scope: tuple[str, ...]) -> list[Piece]:
    pieces, depth = [], len(scope)
    for step, group in itertools.groupby(statements, lambda run: run[-1].scope[depth : depth + 1]):
        runs = list(group)
        if step and len(runs) > 1:
            pieces.append(Piece(runs, scope, step[0]))
        else:
            pieces += (Piece([run], run[-1].scope) for run in runs)
    return pieces


def _without_middle(pieces: Sequence[Piece], scope: tuple[str, ...], rows: int) -> list[Piece]:
    """If there are scopes among them, half of the room is kept for opening those."""
    each_end = (rows - 1) // (4 if any(piece.is_fold for piece in pieces) else 2)
    middle = [run for piece in pieces[each_end:-each_end] for run in piece.statements]
    return [*pieces[:each_end], Piece(middle, scope), *pieces[-each_end:]]
