"""Giving every value and node of a new graph a unique name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from gkviz.ir.records import Node, Value


class Namer:
    """Collects wishes for names while a graph is built, and grants them when it is finished.

    Waiting lets a chosen name win over a made-up one, and spends no names on pruned nodes.
    """

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()
        self._wishes: dict[Value | Node, str] = {}
        self._made_up: dict[Value | Node, str] = {}
        self._kept: dict[Value | Node, tuple[str, bool]] = {}
        self._aliases: list[tuple[str, Value, bool]] = []

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def claim(self, wish: str) -> str:
        """Take `wish`, or `wish_1` and so on if it is taken."""
        name = wish
        while name in self._taken:
            self._repeats[wish] += 1
            name = f"{wish}_{self._repeats[wish]}"
        self._taken.add(name)
        return name

    def label(self, value: Value) -> str:
        """What a value is called so far."""
        return value.name or self._wanted(value)[0]

    def _wanted(self, value: Value) -> tuple[str, bool]:
        if value in self._kept:
            return self._kept[value]
        if value in self._wishes:
            return self._wishes[value], True
        return self._made_up.get(value, "constant"), False

    def is_named(self, value: Value) -> bool:
        return bool(value.name) or value in self._kept or value in self._wishes

    def wish(self, thing: Value | Node, name: str, *, chosen: bool = True) -> None:
        """Ask for a name. It replaces an earlier wish of the same kind."""
        (self._wishes if chosen else self._made_up)[thing] = name

    def withdraw(self, value: Value) -> None:
        """Take back the wish for a chosen name."""
        del self._wishes[value]

    def keep(self, thing: Value | Node, name: str, *, chosen: bool = True) -> None:
        """Pass on a name from the graph being rewritten, or one got from `claim`."""
        if isinstance(thing, Value) and (thing.name or thing in self._kept):
            self.keep_alias(name, thing)
        else:
            self._kept[thing] = (name, chosen)

    def keep_alias(self, name: str, value: Value) -> None:
        """Let `value` answer to a name from the graph being rewritten, or one got from `claim`."""
        self._aliases.append((name, value, True))

    def alias(self, name: str, value: Value) -> None:
        """Let `value` answer to one more name, if that is free."""
        self._aliases.append((name, value, False))

    def grant(self, values: list[Value], nodes: Iterable[Node]) -> dict[str, str]:
        """Name what has no name yet, and return the aliases."""
        # The records are frozen, but nobody outside the builder has seen these ones yet.
        write = object.__setattr__
        for wanted in (True, False):
            for value in values:
                name, chosen = self._wanted(value)
                if not value.name and chosen == wanted:
                    write(value, "name", name if value in self._kept else self.claim(name))
                    write(value, "named", chosen)
        for node in nodes:
            if not node.name:
                name = self._kept[node][0] if node in self._kept else node.outputs[0].name
                wish = self._wishes.get(node, name)
                write(node, "name", name if wish == name else self.claim(wish))
        live = set(values)
        return {
            name: value.name
            for name, value, reserved in self._aliases
            if value in live and name != value.name and (reserved or name not in self._taken)
        }
