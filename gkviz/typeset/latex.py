"""Printing a formula as LaTeX that needs no package."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from gkviz.typeset.expressions import Accent, Expression, Line
from gkviz.typeset.notation import DOT, HADAMARD, MINUS, TIMES, TRANSPOSED, Notation

_SIGNS = {MINUS: "-", DOT: r"\cdot", HADAMARD: r"\odot", TIMES: r"\times", "+=": r"\mathrel{+{=}}"}
_SIGNS |= {"≠": r"\neq", "≤": r"\leq", "≥": r"\geq", "∞": r"\infty", "…": r"\ldots"}
_SIGNS |= {"∑": r"\sum\nolimits", "∏": r"\prod\nolimits", "∂": r"\partial", "‖": r"\|"}
_SIGNS |= {"⌊": r"\lfloor", "⌋": r"\rfloor", "⌈": r"\lceil", "⌉": r"\rceil"}
_SIGNS |= {"↓": r"\downarrow", "↑": r"\uparrow", TRANSPOSED: r"\top"}
_SIGNS |= {"\N{LOGICAL AND}": r"\wedge", "\N{LOGICAL OR}": r"\vee"}

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
_GREEK += " upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_LETTERS = {
    unicodedata.lookup(
        f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.replace('mbda', 'mda')}"
    ): "\\" + {"epsilon": "varepsilon", "phi": "varphi"}.get(name, name)
    for name in _GREEK.split()
}

# In LaTeX's default font encoding, these print as other characters, or are commands.
_SPECIAL = {character: f"\\{character}" for character in "#$%&_{}"}
_SPECIAL |= {character: rf"\texttt{{\char{ord(character)}}}" for character in '\\^~"`'}
_SPECIAL |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "-": "{-}"}
_SPECIAL |= {"[": "{[}", "*": "{*}", "ß": r"{\ss}", "ø": r"{\o}", "æ": r"{\ae}", "ł": r"{\l}"}
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_DIACRITICS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))  # each with its command


def as_latex(formula: Expression | Line) -> str:
    """For math mode."""
    return _Latex().typeset(formula)


def escaped(text: str) -> str:
    """Any text, for text mode."""
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def _character(character: str) -> str:
    if character in _SPECIAL or " " <= character <= "~":
        return _SPECIAL.get(character, character)
    if symbol := _LETTERS.get(character) or _SIGNS.get(character):
        return f"${symbol}$"
    parts = re.fullmatch("([A-Za-z])(.)", unicodedata.normalize("NFD", character))
    if parts and parts[2] in _DIACRITICS:
        return f"\\{_DIACRITICS[parts[2]]}{{{parts[1]}}}"
    # XeTeX and LuaTeX take any character. pdfTeX would stop at this one, so it prints its number.
    return rf"{{\ifdefined\Umathcode {character}\else[U+{ord(character):04X}]\fi}}"


def _in_math(text: str, font: str) -> str:
    if re.fullmatch("[A-Za-z0-9]+", text):
        return rf"\math{font}{{{text}}}"
    return rf"\text{font}{{{escaped(text)}}}"


class _Latex(Notation):
    def variable(self, name: str) -> str:
        if name in _LETTERS:
            return _LETTERS[name]
        return name if re.fullmatch("[A-Za-z]", name) else _in_math(name, "it")

    def word(self, text: str) -> str:
        if re.fullmatch(f"[A-Za-z0-9 ,{TIMES}]+", text):  # unlike text, this shrinks in a script
            spaced = text.replace(", ", ",").replace(" ", r"\ ").replace(TIMES, r"{\times}")
            return rf"\mathrm{{{spaced}}}"
        return _in_math(text, "rm")

    def digits(self, text: str) -> str:
        return text

    def operator(self, sign: str) -> str:
        return _SIGNS.get(sign, sign)

    def sign(self, sign: str) -> str:
        return f"{{{self.operator(sign)}}}"

    def space(self) -> str:
        return r"\,"

    def row(self, *parts: str) -> str:
        return " ".join(parts)

    def fenced(self, inner: str, fences: str = "()") -> str:
        left, right = map(self.operator, fences)
        if r"\frac" in inner or r"\begin" in inner:
            return rf"{{\left{left} {inner} \right{right}}}"
        return f"{{{left} {inner} {right}}}" if left.startswith("\\") else f"{left}{inner}{right}"

    def fraction(self, above: str, below: str) -> str:
        return rf"\frac{{{above}}}{{{below}}}"

    def root(self, inner: str) -> str:
        return rf"\sqrt{{{inner}}}"

    def scripts(self, base: str, below: str = "", above: str = "") -> str:
        return base + (below and f"_{{{below}}}") + (above and f"^{{{above}}}")

    def accented(self, base: str, accent: Accent, is_wide: bool) -> str:
        command = "overline" if is_wide and accent is Accent.BAR else accent.value
        return rf"\{command}{{{base}}}"

    def cases(self, rows: Sequence[tuple[str, str]]) -> str:
        body = r" \\ ".join(f"{{{value}}} & {condition}" for value, condition in rows)
        return rf"\left\{{\begin{{array}}{{@{{}}ll@{{}}}} {body} \end{{array}}\right."
