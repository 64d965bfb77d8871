"""Printing a tape as an HTML table, with its formulas in MathML."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import zip_longest

from gkviz.typeset import mathml
from gkviz.typeset.expressions import Expression, Line
from gkviz.typeset.rows import Row
from gkviz.typeset.sheet import Sheet
from gkviz.typeset.tables import with_headings
from gkviz.typeset.text import as_text

# Gives those of a row's `tbody` for the side `None`, or of its "primal" or "derivative" cells.
Attributes = Callable[[Row, str | None], Mapping[str, str]]

CSS = files("gkviz.typeset").joinpath("typeset.css").read_text("utf-8")


def page(sheet: Sheet) -> str:
    """What a notebook shows. The classes keep MathJax from reading a `$` in a name."""
    classes = "gk-tape-page tex2jax_ignore mathjax_ignore"
    return _tag("div", _tag("style", CSS), table(sheet), attributes={"class": classes})


def table(sheet: Sheet, attributes: Attributes = lambda row, side: {}) -> str:
    first = [_tag("th", "FORWARD ↓", classes="gk-formula")]
    first += [_tag("th", "shape", classes="gk-shape")] * sheet.has_arrays
    first += [_tag("th", "value", classes="gk-number")] * bool(sheet.sweeps)
    title = "BACKWARD ↑" if sheet.is_reverse else "TANGENT ↓"
    second = [_tag("th", title, classes="gk-formula gk-derivative")]
    second += [_tag("th", _math(x) if x else "value", classes="gk-number") for x in sheet.headings]
    parts = [_tag("caption", "<br/>".join(map(escape, sheet.notes)))] * bool(sheet.notes)
    parts.append(_tag("thead", _tag("tr", *first, *second)))
    for scope, row in with_headings(sheet.rows):
        if scope:
            span = {"colspan": str(len(first) + len(second))}
            cell = _tag("td", escape(scope), classes="gk-remark", attributes=span)
            parts.append(_tag("tbody", _tag("tr", cell), classes="gk-scope"))
        parts.append(_row(sheet, row, attributes))
    return _tag("table", *parts, classes=f"gk-tape gk-{sheet.mode}-mode")


def _row(sheet: Sheet, row: Row, attributes: Attributes) -> str:
    """The program's line stands beside all the lines of its derivative."""

    def cells(side: str, contents: Sequence[tuple[str, str]], **more: str) -> str:
        own = {**attributes(row, side), **more}
        return "".join(
            _tag("td", x, classes=f"gk-{side} {kind}", attributes=own) for kind, x in contents
        )

    def numbers(figures: Sequence[str], kind: str = "") -> list[tuple[str, str]]:
        return [(f"gk-number{kind}", _tag("span", escape(figure))) for figure in figures]

    def primal(line: Line | None) -> str:
        remark = _tag("div", escape(row.remark), classes="gk-remark") * bool(row.remark)
        contents = [("gk-formula", _math(line) + remark if line else "")]
        contents += [("gk-shape", escape(sheet.shape(line)) if line else "")] * sheet.has_arrays
        contents += numbers(sheet.value(line) if line else [""][: len(sheet.sweeps)])
        return cells("primal", contents, rowspan=str(max(len(row.derivative), 1)))

    def derivative(line: Line | None) -> str:
        is_total = sheet.is_reverse and bool(row.primal) and not row.nodes
        figures = sheet.derivatives(line) if line else [""] * len(sheet.sweeps)
        formula = "gk-formula", _math(line) if line else ""
        return cells("derivative", [formula, *numbers(figures, " gk-total" * is_total)])

    beside = list(map(derivative, row.derivative)) or [derivative(None)]
    sides = [primal(next(iter(row.primal), None))], beside
    lines = (_tag("tr", *pair) for pair in zip_longest(*sides, fillvalue=""))
    return _tag("tbody", *lines, attributes=attributes(row, None))


def _math(formula: Expression | Line) -> str:
    """An untrusted notebook drops MathML's tags, which would run `a` over `b` together as `ab`.

    It drops the style sheet too, so what shows there is the formula as text.
    """
    hidden = {"style": "display: none"}  # in marimo, no rule can outweigh the `hidden` attribute
    typeset = _tag("span", mathml.as_mathml(formula), classes="gk-typeset", attributes=hidden)
    return typeset + _tag("tt", escape(as_text(formula)), classes="gk-as-text")


def _tag(
    name: str, *children: str, classes: str = "", attributes: Mapping[str, str] | None = None
) -> str:
    """An element. Its children are markup already."""
    every = dict(attributes or {})
    if classes:
        every["class"] = f"{classes} {every.get('class', '')}".strip()
    written = "".join(f' {key}="{escape(value)}"' for key, value in every.items())
    return f"<{name}{written}>{''.join(children)}</{name}>"
