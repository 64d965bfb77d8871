"""Checked access to the JSON of a manifest, which may hold anything at all."""

from __future__ import annotations

from typing import Any, TypeVar

T = TypeVar("T")


class Malformed(ValueError):
    """A record is not as the format says. The reader adds which file and record it is."""


def expect(thing: Any, kind: type[T]) -> T:
    if not isinstance(thing, kind) or (kind is int and isinstance(thing, bool)):
        raise Malformed(f"expected {kind.__name__} but found {type(thing).__name__}")
    return thing


class Fields:
    """One JSON object. `made` holds what the records before it stand for."""

    def __init__(self, fields: Any, made: list[Any]) -> None:
        self._fields = expect(fields, dict)
        self._made = made

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            raise Malformed(f"it has no field {name!r}")
        return self._fields[name]

    def get(self, name: str, kind: type[T]) -> T:
        return expect(self[name], kind)

    def optional(self, name: str, kind: type[T]) -> T:
        """A field that is left out when it is empty, zero or false."""
        return self.get(name, kind) if name in self else kind()

    def each(self, name: str, kind: type[T]) -> tuple[T, ...]:
        return tuple(expect(item, kind) for item in self.optional(name, list))

    def names(self, name: str) -> dict[str, str]:
        return {key: expect(item, str) for key, item in self.optional(name, dict).items()}

    def objects(self, name: str) -> list[Fields]:
        return [self.inner(item) for item in self.optional(name, list)]

    def inner(self, fields: Any) -> Fields:
        return Fields(fields, self._made)

    def resolve(self, index: Any, kind: type[T]) -> T:
        """Records refer only to earlier ones, so a file cannot hold a cycle."""
        if not 0 <= expect(index, int) < len(self._made):
            raise Malformed(f"it refers to record {index}, which does not come before it")
        return expect(self._made[index], kind)

    def ref(self, name: str, kind: type[T]) -> T:
        return self.resolve(self[name], kind)

    def optional_ref(self, name: str, kind: type[T]) -> T | None:
        return self.ref(name, kind) if name in self else None

    def refs(self, name: str, kind: type[T]) -> tuple[T, ...]:
        return tuple(self.resolve(index, kind) for index in self.optional(name, list))
