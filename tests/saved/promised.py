"""The names that saved files may hold. Running this adds new ones to the list, and drops none."""

import json
from pathlib import Path

import gkviz  # noqa: F401
from gkviz.arrays.dtypes import CATEGORIES
from gkviz.expander.decision import Rule
from gkviz.frontends.onnx.converters import CONVERTERS
from gkviz.ir.constraints import Relation
from gkviz.ir.records import Role
from gkviz.ir.registry import FUNCTIONS, OPS

LIST = Path(__file__).with_name("version_1") / "names.json"


def spelt(p):
    """`x` for an operand and `*axis` for an attribute, with `=` after it if it is optional."""
    mark = {p.KEYWORD_ONLY: "*", p.VAR_KEYWORD: "**", p.VAR_POSITIONAL: "..."}.get(p.kind, "")
    return mark + p.name + ("" if p.default is p.empty else "=")


def current():
    names = {name: list(map(spelt, op.signature.parameters.values())) for name, op in OPS.items()}
    words = [f"dtype {dtype}" for dtype in CATEGORIES] + [f"role {role}" for role in Role]
    words += [f"rule {rule}" for rule in Rule] + [f"relation {r.name}" for r in Relation]
    words += [f"function {name}" for name in FUNCTIONS if name not in OPS]
    words += [f"onnx {name}" for name in CONVERTERS]
    return names | {word: [] for word in words}


def kept():
    return json.loads(LIST.read_text()) if LIST.exists() else {}


def still_fits(then, now):
    """Whether a node that was saved for the parameters `then` means the same to `now`."""
    if now is None:
        return False
    old, new = ([name.rstrip("=") for name in names] for names in (then, now))
    operands = [name for name in old if not name.startswith("*")]
    added_are_optional = all(name in old or name.endswith("=") for name in now)
    return new[: len(operands)] == operands and set(old) <= set(new) and added_are_optional


if __name__ == "__main__":
    names = sorted((current() | kept()).items())
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in names)
    LIST.write_text(f"{{\n{lines}\n}}\n")
