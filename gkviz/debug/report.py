"""The profile that `gk.profile` returns, as data and as a table."""

from __future__ import annotations

import html
from dataclasses import dataclass

from gkviz.ir.estimate import bytes_text
from gkviz.ir.public import public

_ROWS_SHOWN = 20


@public("name seconds bytes_moved live_bytes")
@dataclass(frozen=True)
class Row:
    """One op of a graph, or one kernel of a plan."""

    name: str
    what: str
    seconds: float
    bytes_moved: int  # counted from shapes: each operand read once, each result written once
    live_bytes: int  # held while it runs, apart from the inputs and parameters


@public("seconds bytes_moved peak_bytes rows before")
@dataclass(frozen=True, repr=False)
class Profile:
    """Time, memory traffic and live memory. For a plan, `before` has one kernel per op."""

    title: str
    rows: tuple[Row, ...]  # in running order
    peak_bytes: int  # what a call needs, results included
    before: Profile | None = None

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def bytes_moved(self) -> int:
        return sum(row.bytes_moved for row in self.rows)

    def _tables(self) -> list[list[list[str]]]:
        totals = [["", "steps", "time", "moved", "peak memory"]]
        for label, each in (
            ("before fusion", self.before),
            ("after" if self.before else "total", self),
        ):
            if each:
                sizes = map(bytes_text, (each.bytes_moved, each.peak_bytes))
                totals.append([label, f"{len(each.rows):,}", time_text(each.seconds), *sizes])
        slowest = sorted(self.rows, key=lambda row: -row.seconds)
        steps = [["slowest first", "", "time", "moved", "live"]]
        for row in slowest[:_ROWS_SHOWN]:
            sizes = map(bytes_text, (row.bytes_moved, row.live_bytes))
            steps.append([row.name, row.what, time_text(row.seconds), *sizes])
        if rest := slowest[_ROWS_SHOWN:]:
            seconds, moved = sum(row.seconds for row in rest), sum(row.bytes_moved for row in rest)
            steps.append(
                [f"{len(rest):,} more", "see .rows", time_text(seconds), bytes_text(moved), ""]
            )
        return [totals, steps]

    def __repr__(self) -> str:
        lines = [self.title]
        for table in self._tables():
            widths = [max(len(row[column]) for row in table) for column in range(len(table[0]))]
            lines.append("")
            for row in table:
                cells = [
                    c.ljust(w) if i < 2 else c.rjust(w)
                    for i, (c, w) in enumerate(zip(row, widths, strict=True))
                ]
                lines.append("  ".join(cells).rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def line(row: list[str], tag: str) -> str:
            sides = ["left", "left", "right", "right", "right"]
            cells = (
                f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        def table(head: list[str], *rows: list[str]) -> str:
            body = "".join(line(row, "td") for row in rows)
            return f"<table><thead>{line(head, 'th')}</thead><tbody>{body}</tbody></table>"

        tables = (table(*rows) for rows in self._tables())
        return f"<p><b>{html.escape(self.title)}</b></p>{''.join(tables)}"


def time_text(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"
