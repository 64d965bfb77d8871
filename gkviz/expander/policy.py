"""Which composites may be expanded, and the rule that says so."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

from gkviz.errors import GkvizError, did_you_mean
from gkviz.ir.op import Kind
from gkviz.ir.records import Node
from gkviz.ir.registry import OPS, USER_OPS
from gkviz.ir.types import size_names

_TABLES = ("gkviz",)
_TARGETS = ("cpu", "gpu", "ascend")


class Rule(StrEnum):
    """What settled a decision."""

    ONLY = "only"
    DISABLE = "disable"
    ENABLE = "enable"
    TABLE = "table"
    DYNAMIC_RANK = "dynamic rank"
    DYNAMIC_SHAPE = "dynamic shape"


@dataclass(frozen=True)
class Decision:
    """Whether one composite node was expanded, and why."""

    node: Node
    expanded: bool
    rule: Rule
    reason: str

    def __str__(self) -> str:
        return f"{self.node.name}: {'expanded' if self.expanded else 'kept whole'}. {self.reason}"


@dataclass(frozen=True)
class Policy:
    """What may be expanded. `only` beats `disable`, which beats `enable`, which beats the table."""

    table: str = "gkviz"
    target: str = "cpu"
    level: int | None = None
    enable: Iterable[str] = ()
    disable: Iterable[str] = ()
    only: Iterable[str] = ()
    dynamic_shapes: bool | None = None

    def __post_init__(self) -> None:
        _check("table", self.table, _TABLES)
        _check("target", self.target, _TARGETS)
        for option in ("enable", "disable", "only"):
            given = getattr(self, option)
            names = (given,) if isinstance(given, str) else tuple(given)
            for name in names:
                _check("composite op", name, _composites())
            object.__setattr__(self, option, names)

    @property
    def ops(self) -> list[str]:
        """The names of the ops that this policy expands."""
        return [name for name in _composites() if self._listed(name)[0]]

    def decide(self, node: Node) -> Decision:
        """Whether to expand a composite node."""
        allowed, rule, reason = self._listed(node.op, node.definition.whole)
        if allowed and node.has_unknown_rank:
            reason = "A rank is unknown until the graph is called."
            return Decision(node, False, Rule.DYNAMIC_RANK, reason)
        types = tuple(value.type for value in (*node.inputs, *node.outputs))
        if allowed and self.dynamic_shapes is False and size_names(types):
            reason = "Its sizes are symbolic, and the policy has dynamic_shapes=False."
            return Decision(node, False, Rule.DYNAMIC_SHAPE, reason)
        return Decision(node, allowed, rule, reason)

    def _listed(self, name: str, whole: str = "") -> tuple[bool, Rule, str]:
        if self.only:
            listed = name in self.only
            return listed, Rule.ONLY, f"{name} is {'in' if listed else 'not in'} the only list."
        if name in self.disable:
            return False, Rule.DISABLE, f"{name} is in the disable list."
        if name in self.enable:
            return True, Rule.ENABLE, f"{name} is in the enable list."
        if whole := whole or (OPS[name].whole if name in OPS else ""):
            return False, Rule.TABLE, f"The gkviz table keeps {name} whole: {whole}."
        return True, Rule.TABLE, f"The gkviz table expands {name}, so that its parts can fuse."


def _composites() -> list[str]:
    names = [name for name, op in {**USER_OPS, **OPS}.items() if op.kind is Kind.COMPOSITE]
    return sorted({*names, *(f"{n}_grad" for n in names if ({**USER_OPS, **OPS})[n].rule is None)})


def _check(what: str, name: object, known: Collection[str]) -> None:
    if name not in known:
        raise GkvizError(f"there is no {what} called {name!r}", did_you_mean(str(name), known))
