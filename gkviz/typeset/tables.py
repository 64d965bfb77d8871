"""Printing a tape as a table of text, and as a LaTeX `tabular`."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from gkviz.typeset.expressions import Line, Number
from gkviz.typeset.latex import as_latex, escaped
from gkviz.typeset.rows import Row
from gkviz.typeset.sheet import Sheet
from gkviz.typeset.text import as_text

_WIDEST = 48  # characters: a longer formula pushes its own figures aside, and not the others
_GAP = 3
_NUMBER = re.compile(r"(-?(?:[0-9.]+(?:e[-+][0-9]+)?|inf))")

Cells = list[str]


def as_text_table(sheet: Sheet) -> str:
    """Lines come in the order in which they run, so each follows from those above it."""

    def cells(line: Line, figures: Cells, remark: str = "") -> Cells:
        formula = "  ".join([as_text(line), *_comment(remark)])
        return [formula, *[sheet.shape(line)] * sheet.has_arrays, *figures]

    def heading(title: str, columns: Cells) -> Cells:
        return [title, *["shape"] * sheet.has_arrays, *columns]

    def primal(row: Row) -> list[Cells]:
        return [cells(line, sheet.value(line), row.remark) for line in row.primal]

    def derivative(row: Row) -> list[Cells]:
        return [cells(line, sheet.derivatives(line)) for line in row.derivative]

    first = heading("forward", ["value"][: len(sheet.sweeps)])
    columns = [as_text(column) if column else "value" for column in sheet.headings]
    table: list[Cells | str] = []
    if sheet.is_reverse:
        table.append(first)
        for scope, row in with_headings(sheet.rows):
            table += [*_comment(scope), *primal(row)]
        table += ["", heading("backward", columns)]
        given = [row for row in sheet.rows if row.primal and not row.nodes]
        swept = [row for row in reversed(sheet.rows) if row.derivative and row not in given]
        for scope, row in with_headings([*swept, *given]):
            table += [*_comment(scope), *derivative(row)]
        left = {0}
    else:
        table.append([*first, "tangent", *columns])
        for scope, row in with_headings(sheet.rows):
            sides = zip_longest(primal(row), row.derivative, fillvalue=None)
            table += _comment(scope)
            table += (
                [*(ours or [""] * len(first)), *([as_text(d), *sheet.derivatives(d)] if d else [])]
                for ours, d in sides
            )
        left = {0, len(first)}
    notes = [textwrap.fill(note, 100) for note in sheet.notes]
    return "\n".join([sheet.title, "", *_aligned(table, left), *[""] * bool(notes), *notes])


def with_headings(rows: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    """Each row after its scope, if that differs from the last one's."""
    scope = ""
    for row in rows:
        is_new = bool(row.nodes) and row.scope != scope
        yield (row.scope or "top level") if is_new else "", row
        scope = row.scope if row.nodes else scope


def _comment(text: str) -> list[str]:
    return [f"# {text}"] if text else []


def _aligned(table: Sequence[Cells | str], left: set[int]) -> Iterator[str]:
    columns = zip_longest(*(row for row in table if isinstance(row, list)), fillvalue="")
    widths = [max(w for w in map(_width, column) if w <= _WIDEST) for column in columns]
    for row in table:
        if isinstance(row, str):
            yield row
            continue
        text, start = "", 0
        for i, (cell, width) in enumerate(zip(row, widths, strict=False)):
            place = start if i in left else start + width - _width(cell)
            text += " " * max(place - _width(text), _GAP * bool(i and cell)) + cell
            start += width + _GAP
        yield text.rstrip()


def _width(text: str) -> int:
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(1 + (unicodedata.east_asian_width(character) == "W") for character in spacing)


def as_latex_table(sheet: Sheet) -> str:
    """The two sides stand next to each other, as they do in a notebook."""
    first = [
        "Forward $\\downarrow$",
        *["shape"] * sheet.has_arrays,
        *["value"][: len(sheet.sweeps)],
    ]
    second = ["Backward $\\uparrow$" if sheet.is_reverse else "Tangent $\\downarrow$"]
    second += [f"${as_latex(column)}$" if column else "value" for column in sheet.headings]
    layout = f"l{'r' * (len(first) - 1)}|l{'r' * (len(second) - 1)}"

    def across(text: str) -> list[str]:
        width = len(first) + len(second)
        return [rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {text}}} \\"] if text else []

    def formula(line: Line) -> str:
        return rf"$\displaystyle {as_latex(line)}$"

    lines = [rf"\begin{{tabular}}{{{layout}}}", " & ".join([*first, *second]) + r" \\ \hline"]
    for scope, row in with_headings(sheet.rows):
        lines += across(escaped(scope))
        for ours, theirs in zip_longest(row.primal, row.derivative):
            cells = [""] * len(first)
            if ours:
                figures = [*[sheet.shape(ours)] * sheet.has_arrays, *sheet.value(ours)]
                cells = [formula(ours), *map(_latex_figure, figures)]
            if theirs:
                cells += [formula(theirs), *map(_latex_figure, sheet.derivatives(theirs))]
            cells += [""] * (len(first) + len(second) - len(cells))
            # A fraction is taller than a line, and would touch its neighbours.
            strut = r"\rule[-2.4ex]{0pt}{6.2ex}" * any(r"\frac" in cell for cell in cells)
            lines.append(strut + " & ".join(cells) + r" \\")
        lines += across(escaped(row.remark))
    lines.append(r"\hline")
    for part in (part for note in sheet.notes for part in textwrap.wrap(note, 80)):
        lines += across(escaped(part))
    body = "\n".join([*lines, r"\end{tabular}"])
    return f"{{\\renewcommand{{\\arraystretch}}{{1.3}}%\n{body}}}\n"


def _latex_figure(text: str) -> str:
    parts = enumerate(_NUMBER.split(text))
    return "".join(f"${as_latex(Number(x))}$" if i % 2 else escaped(x) for i, x in parts)
