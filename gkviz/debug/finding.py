"""What `find_nan`, `gradcheck` and `compare` report, as data, as prose and as a table."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from gkviz.base import hooks
from gkviz.base.public import public
from gkviz.debug.site import Site
from gkviz.fusion.plan import Plan
from gkviz.ir.graph import Graph
from gkviz.ir.records import Node

Index = tuple[int, ...]
Fact = tuple[str, str]  # a label and its text

# The labels of the facts that limit a verdict.
NOT_CHECKED, MADE_UP = "Not checked", "Made-up data"
PASSED, PARTLY, FAILED = "✓", "◐", "✗"


@public("ok node index explore")
@dataclass(frozen=True, eq=False, repr=False)
class Finding(hooks.Immutable, hooks.Explorable):
    """The verdict of a check. It is true if nothing that it looked at is wrong."""

    ok: bool
    title: str
    thing: Graph | Plan  # where `site` starts; for a plan, that is in `plan.graph`
    given: Mapping[str, Any]  # the arrays that the check ran on, by name
    key: Any  # every run of the check drew from this one
    site: Site | None = None  # of the first op at fault
    index: Index | None = None  # of the element at fault
    facts: tuple[Fact, ...] = ()

    def __bool__(self) -> bool:
        return self.ok

    @property
    def node(self) -> Node | None:
        """The first op at fault, which may be inside a branch or a loop."""
        return self.site.node if self.site else None

    @property
    def caveats(self) -> list[Fact]:
        """What must be said wherever the verdict is."""
        return [fact for fact in self.facts if fact[0] in (NOT_CHECKED, MADE_UP)]

    @property
    def sign(self) -> str:
        """A tick is only for a check of everything, on the user's own arrays."""
        return FAILED if not self.ok else PARTLY if self.caveats else PASSED

    @property
    def headline(self) -> str:
        """The verdict where there is no room for the facts."""
        by_label = groupby(self.caveats, key=lambda fact: fact[0])
        caveats = (f"{label}: {'; '.join(text for _, text in facts)}." for label, facts in by_label)
        return " ".join([self.sign, self.title, *caveats])

    def with_facts(self, facts: Iterable[Fact]) -> Finding:
        return replace(self, facts=(*self.facts, *facts))

    def explore(self) -> Any:
        """The explorer, open at the node at fault."""
        return hooks.explore(self)

    def __repr__(self) -> str:
        width = max((len(label) for label, _ in self.facts), default=0) + 1
        rows = (f"  {label + ':':<{width}}  {text}" for label, text in self.facts)
        return "\n".join([self.title, *rows])

    def _repr_html_(self) -> str:
        left = 'style="text-align: left; vertical-align: top"'
        rows = "".join(
            f"<tr><th {left}>{html.escape(label)}</th><td {left}>{html.escape(text)}</td></tr>"
            for label, text in self.facts
        )
        headline = f"<p><b>{self.sign} {html.escape(self.title)}</b></p>"
        return headline + (f"<table><tbody>{rows}</tbody></table>" if rows else "")
