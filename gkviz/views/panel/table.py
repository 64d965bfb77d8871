"""A table, as data that the front end sorts and filters, and as a drawing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gkviz.errors import counted
from gkviz.views import text
from gkviz.views.markup import join, tag
from gkviz.views.picture.svg import Pane

ROWS_DRAWN = 200
_ROW_HEIGHT, _GAP, _LONGEST = 20, 22, 90


class Amount(NamedTuple):
    """A cell that sorts by its number, and has a bar of that length."""

    text: str
    number: float


class Row(NamedTuple):
    selects: tuple[str, ...]
    cells: Sequence[str | Amount]
    flag: str = ""  # a word on why this row stands out
    is_fault: bool = False
    steps: Sequence[int | None] = ()  # for each cell, that until which a figure has it faint


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Row]
    noun: str  # what a row is
    flagged: str = ""  # the label of the switch that shows flagged rows alone

    def as_json(self) -> dict[str, Any]:
        """Rows refer to their texts by position, since a large graph repeats a few many times."""
        words: dict[str, int] = {}

        def packed(cell: str | Amount) -> Any:
            if isinstance(cell, Amount):
                return [packed(cell.text), cell.number]
            return words.setdefault(cell, len(words))

        rows = [
            [list(map(packed, row.selects)), list(map(packed, row.cells)), row.flag, row.is_fault]
            for row in self.rows
        ]
        about = {"columns": self.columns, "noun": self.noun, "flagged": self.flagged}
        return {**about, "rows": rows, "words": list(words)}

    def drawn(self, depths: Sequence[int] = ()) -> Pane:
        """`depths` indent the first cell of each row."""
        lines = [
            [*(cell.text if isinstance(cell, Amount) else cell for cell in row.cells), row.flag]
            for row in self.rows[:ROWS_DRAWN]
        ]
        lines = [[cell and text.shorten(cell, _LONGEST) for cell in line] for line in lines]
        lines.insert(0, [*(column.upper() for column in self.columns), ""])
        steps = [{}, *(dict(enumerate(row.steps)) for row in self.rows[:ROWS_DRAWN])]
        cells, left, indents = [], 0.0, {y: 12 * depth for y, depth in enumerate(depths, 1)}
        for index, column in enumerate(zip(*lines, strict=True)):
            style = "gk-cell gk-flagged" if index == len(self.columns) else "gk-cell"
            cells += [
                tag(
                    "text",
                    cell,
                    x=left + indents.get(y, 0),
                    y=_ROW_HEIGHT * y + 14,
                    class_=style if y else "gk-heading",
                    data_step=steps[y].get(index),
                )
                for y, cell in enumerate(column)
                if cell
            ]
            left += max(text.width(cell, 12) for cell in column) + _GAP
            left, indents = left + max(indents.values(), default=0), {}
        height = _ROW_HEIGHT * len(lines)
        if (hidden := len(self.rows) - ROWS_DRAWN) > 0:
            more = f"and {counted(hidden, f'more {self.noun}')}"
            cells.append(tag("text", more, y=height + 14, class_="gk-caption"))
            height += _ROW_HEIGHT
        return Pane("", join(cells), left, height)
