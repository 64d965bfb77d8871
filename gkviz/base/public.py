"""Marking which members of a class are for users. The passes share the others among themselves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


def public(members: str) -> Callable[[Class], Class]:
    """Every release keeps these members. Only they are offered by `dir` and by Tab completion."""

    def mark(cls: Any) -> Any:
        cls._public = (*getattr(cls, "_public", ()), *members.split())
        cls.__dir__ = lambda self: cls._public
        return cls

    return mark
