"""Matching the names in policies and tables to ops: `GeLU`, `mindspore::GeLU` and `gelu`."""

from __future__ import annotations

import difflib
from functools import cache

from gkviz.errors import GkvizError, did_you_mean
from gkviz.expander.tables import COUNTERPARTS, PREFIX, SYNONYMS, TABLES
from gkviz.ir.op import Kind, Op
from gkviz.ir.registry import FUNCTIONS, OPS, OTHER_COMPOSITES, USER_OPS

_ROW_NAMES = frozenset({row.op for rows in TABLES.values() for row in rows} | COUNTERPARTS.keys())


def composites() -> dict[str, Op]:
    """The built-in composites and the user's, by name."""
    return {name: op for name, op in [*USER_OPS.items(), *OPS.items()] if op.kind is Kind.COMPOSITE}


def short(name: str) -> str:
    """A name as the tables spell it."""
    name = name.removeprefix(PREFIX)
    return SYNONYMS.get(name, name)


@cache
def mindspore_names(name: str) -> tuple[str, ...]:
    """The MindSpore ops that a name stands for, or the name itself if MindSpore has none."""
    return tuple(row for row, natives in COUNTERPARTS.items() if name in natives) or (short(name),)


def rows_governing(op: Op) -> tuple[str, ...]:
    """The names under which a table could hold `op`. A user's op is in none, whatever its name."""
    return mindspore_names(op.name) if op.builtin else ()


def covers(listed: str, name: str) -> bool:
    """Whether `listed`, from a policy, names the op called `name`.

    `gelu` covers `GeLU` and `Gelu`, and each of those covers `gelu`, but not the other.
    """
    listed, name = short(listed), short(name)
    return listed == name or name in mindspore_names(listed) or listed in mindspore_names(name)


def require_known(name: object, option: str) -> None:
    """Raise unless a policy's list can mean something by `name`."""
    natives = [native for names in COUNTERPARTS.values() for native in names]
    known = {*map(short, composites()), *_ROW_NAMES, *natives}
    known.update(op.name for op in OTHER_COMPOSITES)
    if isinstance(name, Op):
        raise GkvizError(f"{option} takes names, not the op {name.name}", f"Write {name.name!r}.")
    if not isinstance(name, str):
        raise GkvizError(f"{option} takes names, not {name!r}", f"Write {option}=['gelu'].")
    if name.startswith(PREFIX):
        known = {n for n in known if n in _ROW_NAMES or PREFIX + n in OPS}
    # A derivative that is derived from a composite is an op that only gk.grad or gk.jvp makes.
    stem = short(name)
    while stem not in known and stem.endswith(("_grad", "_tangent", "_jvp")):
        stem = stem.rpartition("_")[0]
    if stem in known:
        return
    if name in OPS or name in FUNCTIONS:
        raise GkvizError(
            f"{option} names {name!r}, which is not a composite op, so nothing expands it",
            "Name the op of one of the nodes in gk.expand(graph).decisions.",
        )
    problem = f"{option} names {name!r}, but there is no composite op of that name"
    hint = did_you_mean(short(name), sorted(known))
    if not hint.startswith("Did"):  # the first few of some hundred names would be no help
        (nearest,) = difflib.get_close_matches(short(name), known, n=1, cutoff=0)
        hint = f"Did you mean {nearest!r}? gk.Policy().ops lists the ops that expand."
    raise GkvizError(problem, hint)
