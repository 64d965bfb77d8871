"""Short forms of long size names, for the types in boxes: `B` for `batch_size`."""

from __future__ import annotations

import itertools
import re
from weakref import WeakKeyDictionary

from gkviz.ir.graph import Graph
from gkviz.views.text import shorten

_LONGEST = 6  # characters of a name that stays as it is

_forms: WeakKeyDictionary[Graph, dict[str, str]] = WeakKeyDictionary()


def short_forms(graph: Graph) -> dict[str, str]:
    """Its initial, or else those of its words, or else a number too: whichever is free."""
    if graph not in _forms:
        forms, taken = {}, set(graph.size_names)
        for name in graph.size_names:
            if len(name) > _LONGEST and name.isidentifier() and name[0].isalpha():
                taken.update(graph.defined_sizes)
                initials = "".join(word[:1] for word in name.split("_")).upper()
                numbered = (f"{initials[0]}{n}" for n in itertools.count(2))
                choices = itertools.chain([initials[0], initials], numbered)
                forms[name] = next(form for form in choices if form not in taken)
                taken.add(forms[name])
        _forms[graph] = forms
    return _forms[graph]


def with_short_sizes(graph: Graph, text: str) -> str:
    """`text` is a type or a shape."""
    dtype, bracket, sizes = text.partition("[")
    if forms := short_forms(graph):
        sizes = re.sub(r"\w+", lambda word: forms.get(word[0], word[0]), sizes)
    return dtype + bracket + sizes


def key_to_sizes(graph: Graph) -> str:
    return ", ".join(f"{form} = {shorten(name)}" for name, form in short_forms(graph).items())
