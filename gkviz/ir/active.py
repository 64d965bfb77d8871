"""The builder in which ops record themselves now, if there is one."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from gkviz.errors import TraceError

if TYPE_CHECKING:
    from gkviz.ir.builder import Builder

ACTIVE: ContextVar[Builder | None] = ContextVar("builder", default=None)


def active_builder() -> Builder | None:
    return ACTIVE.get()


def current_builder() -> Builder:
    builder = ACTIVE.get()
    if builder is None:
        raise TraceError(
            "a traced value was used after its trace ended",
            "Return it from the traced function, and call the graph to get its array.",
        )
    return builder
