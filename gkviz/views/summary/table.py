"""The table of modules, as HTML and as a drawing."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from gkviz.cost.wording import count_text, shortened, size_text
from gkviz.ir.estimate import Estimate
from gkviz.views.costs import number_at
from gkviz.views.markup import Markup, separated, tag
from gkviz.views.panel import table
from gkviz.views.picture.svg import Pane
from gkviz.views.summary.rows import Row

COLUMNS = ("Name", "Class", "Result", "Parameters", "FLOPs", "Activations", "Saved")
_BAR = 44  # pixels, for all of the graph's FLOPs


def cells(row: Row, short: Mapping[str, str]) -> list[str]:
    """A zero is left blank. `short` has the short forms of sizes' names."""
    cost = row.cost
    counts = [count_text(n) if n != 0 else "" for n in (cost.parameters, cost.flops)]
    sizes = [size_text(n) if n != 0 else "" for n in (cost.activation_bytes, cost.saved_bytes)]
    result, parameters, *rest = (shortened(text, short) for text in (row.result, *counts, *sizes))
    parameters = f"tied to {row.tied_to}" if row.tied_to else parameters
    return [row.name, row.kind, result, parameters, *rest]


def as_html(rows: Sequence[Row], short: Mapping[str, str], estimate: Estimate) -> Markup:
    """The first row is the whole graph's. A formula's bar is at the estimate's sizes."""
    total = number_at(rows[0].cost.flops, estimate) or 1
    lines = (
        _line(row, cells(row, short), number_at(row.cost.flops, estimate) / total) for row in rows
    )
    head = tag("tr", (tag("th", column, scope="col") for column in COLUMNS))
    return tag("table", tag("thead", head), tag("tbody", lines), class_="gk-modules")


def _line(row: Row, texts: list[str], share: float) -> Markup:
    opener = row.toggles and tag(
        "button",
        "▾" if row.is_open else "▸",
        data_toggles=row.toggles,
        aria_expanded=str(row.is_open).lower(),
        aria_label=f"Open or fold {row.selects or row.name}",
    )
    named = {"title": row.selects or row.name, "aria_label": row.selects or None}
    name = tag("button" if row.selects else "span", row.name, class_="gk-name", **named)
    indent = f"padding-left: {14 * row.depth + 16 * (not opener and row.depth > 0)}px"
    _, kind, result, *figures = texts
    parameters, flops, activations, saved = map(_terms, figures)
    bar = flops and tag("i", style=f"width: {max(_BAR * share, 1):.0f}px")
    return tag(
        "tr",
        tag("th", tag("div", opener, name, style=indent), scope="row"),
        (tag("td", tag("div", text), title=text) for text in (kind, result)),
        (tag("td", cell) for cell in (parameters, [bar, flops], activations, saved)),
        data_row=row.key,
        data_selects=[row.selects] if row.selects else None,
        data_toggles=None if row.selects else row.toggles or None,
    )


def _terms(formula: str) -> Markup:
    """A long formula may wrap before a sign, and nowhere else."""
    return separated((term and tag("span", term) for term in re.split(" (?=[-+] )", formula)), " ")


def drawn(rows: Sequence[Row], short: Mapping[str, str]) -> Pane:
    lines = [table.Row((), cells(row, short)) for row in rows]
    return table.Table(COLUMNS, lines, "row").drawn([row.depth for row in rows])
