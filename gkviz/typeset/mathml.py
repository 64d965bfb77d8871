"""Printing a formula as MathML Core, which browsers lay out with no script and no font of ours."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from gkviz.typeset.expressions import Accent, Expression, Line
from gkviz.typeset.notation import TRANSPOSED, Notation


def as_mathml(formula: Expression | Line) -> str:
    return f'<math class="gk-math" displaystyle="true">{_MathML().typeset(formula)}</math>'


def _element(name: str, *children: str, attributes: str = "") -> str:
    return f"<{name}{attributes and ' '}{attributes}>{''.join(children)}</{name}>"


class _MathML(Notation):
    def variable(self, name: str) -> str:
        return _element("mi", escape(name), attributes='mathvariant="normal"')

    def word(self, text: str) -> str:
        return _element("mtext", escape(text))

    def digits(self, text: str) -> str:
        return _element("mn", text)

    def operator(self, sign: str) -> str:
        separator = ' separator="true"' * (sign == ",")
        return _element("mo", escape(sign), attributes=f'class="gk-plain"{separator}')

    def sign(self, sign: str) -> str:
        return self.word("T" if sign == TRANSPOSED else sign)

    def space(self) -> str:
        return '<mspace width="0.2em"></mspace>'

    def row(self, *parts: str) -> str:
        return _element("mrow", *parts)

    def fenced(self, inner: str, fences: str = "()") -> str:
        is_tall = "<mfrac" in inner or "<mtable" in inner
        left, right = (_element("mo", x) if is_tall else self.word(x) for x in fences)
        return self.row(left, inner, right)

    def fraction(self, above: str, below: str) -> str:
        return _element("mfrac", above, below)

    def root(self, inner: str) -> str:
        return _element("msqrt", inner)

    def scripts(self, base: str, below: str = "", above: str = "") -> str:
        name = "m" + "sub" * bool(below) + "sup" * bool(above)
        return _element(name, base, below, above) if below or above else base

    def accented(self, base: str, accent: Accent, is_wide: bool) -> str:
        mark = "\N{MACRON}" if accent is Accent.BAR else "\N{DOT ABOVE}"
        attributes = f'accent="true" class="gk-with-{accent.value}"'
        return _element("mover", base, _element("mo", mark), attributes=attributes)

    def cases(self, rows: Sequence[tuple[str, str]]) -> str:
        cells = (_element("mtr", *(_element("mtd", cell) for cell in row)) for row in rows)
        return self.row(_element("mo", "{"), _element("mtable", *cells))
