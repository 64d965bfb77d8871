"""The tape: a program's Wengert list in either mode, with the values of one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gkviz.arrays import dtypes
from gkviz.base.public import public
from gkviz.base.trees import flat_tuple
from gkviz.debug.frames import Frame
from gkviz.errors import GkvizError, GradientError, counted, listing
from gkviz.gradient.joint import Names, targets_of, vjp
from gkviz.gradient.usual import has_loss, usual_wrt
from gkviz.ir.control import is_control
from gkviz.ir.graph import Graph
from gkviz.ir.printer import printable
from gkviz.ir.records import FORWARD, Value
from gkviz.ir.replay import with_sizes
from gkviz.runtime.arguments import read_key
from gkviz.runtime.interpreter import prepare, running
from gkviz.typeset import html, tables
from gkviz.typeset.cells import MOST_NUMBERS, Figure, figures_of
from gkviz.typeset.derivatives import Adjoints, Lines
from gkviz.typeset.expressions import Accent, Apply, Expression, Line, Number, Symbol
from gkviz.typeset.folding import Piece, fitted
from gkviz.typeset.idioms import indexed, statements
from gkviz.typeset.rows import Row, rows_of
from gkviz.typeset.sheet import Sheet, held_by
from gkviz.typeset.sweeps import Sweep, sweeps_from
from gkviz.typeset.symbols import Symbols

MOST_ROWS = 48


@public("to_latex")
class Tape(Sheet):
    """A Wengert list. It displays as a typeset table, and prints as text."""

    def to_latex(self) -> str:
        """The table as a `tabular`, which needs no package."""
        return tables.as_latex_table(self)

    def __repr__(self) -> str:
        return tables.as_text_table(self)

    def _repr_html_(self) -> str:
        return html.page(self)
