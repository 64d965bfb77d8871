"""Short forms of long size names, for the types in boxes: `B` for `batch_size`."""

from __future__ import annotations

import re
from weakref import WeakKeyDictionary

from gkviz.cost.wording import short_names
from gkviz.ir.graph import Graph
from gkviz.views.text import shorten

_forms: WeakKeyDictionary[Graph, dict[str, str]] = WeakKeyDictionary()


def short_forms(graph: Graph) -> dict[str, str]:
    if graph not in _forms:
        _forms[graph] = short_names(graph)
    return _forms[graph]


def with_short_sizes(graph: Graph, text: str) -> str:
    """`text` is a type or a shape."""
    dtype, bracket, sizes = text.partition("[")
    if forms := short_forms(graph):
        sizes = re.sub(r"\w+", lambda word: forms.get(word[0], word[0]), sizes)
    return dtype + bracket + sizes


def key_to_sizes(graph: Graph) -> str:
    return ", ".join(f"{form} = {shorten(name)}" for name, form in short_forms(graph).items())
