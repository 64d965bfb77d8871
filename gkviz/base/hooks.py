"""The one place where layers reach upward, so that a result can run, show and save itself."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, Self

_imported = cache(importlib.import_module)


def _late(module: str, name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(_imported(module), name)(*args, **kwargs)

    return call


call = _late("gkviz.tracing.graph_calls", "call_graph")
edit = _late("gkviz.tracing.editing", "edit")
run = _late("gkviz.runtime.interpreter", "run")
examples = _late("gkviz.runtime.examples", "Examples")
run_plan = _late("gkviz.runtime.runner", "run_plan")
kernel_source = _late("gkviz.runtime.listing", "kernel_source")
progress_bar = _late("gkviz.widgets.progress_bar", "progress_bar")
display = _late("gkviz.widgets.explore", "display")
shown = _late("gkviz.widgets.explore", "shown")
explore = _late("gkviz.widgets.explore", "explore")
to_graphviz = _late("gkviz.views.digraph", "to_graphviz")
save = _late("gkviz.saved.writer", "save")
reduce = _late("gkviz.saved.pickling", "reduce")


class Explorable:
    """A result that shows itself as the last expression of a cell."""

    __slots__ = ()

    def _ipython_display_(self) -> None:
        display(self)

    def _display_(self) -> Any:
        """The same for marimo, which displays what this gives."""
        return shown(self)


class Immutable:
    """A frozen dataclass that is or holds nodes. It is its own copy, and pickles as one whole."""

    __slots__ = ()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce(self)
