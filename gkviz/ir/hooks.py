"""The one place where the bottom layer reaches upward, so that a graph can run and show itself."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def _late(module: str, name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*args, **kwargs)

    return call


run = _late("gkviz.runtime.interpreter", "run")
display = _late("gkviz.widgets.explorer", "display")
to_graphviz = _late("gkviz.views.digraph", "to_graphviz")
