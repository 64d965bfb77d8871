"""How the modules import each other. `make lint` checks the layers again, with import-linter."""

import ast
import graphlib
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "gkviz").rglob("*.py")
}


def imported(part):
    """What a piece of code imports when it runs, inside its functions too."""
    match part:
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            pass
        case ast.ImportFrom(module=module, names=names):
            paths = (f"{module}.{alias.name}" for alias in names)
            yield from (path if path in MODULES else module for path in paths)
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case _:
            for child in ast.iter_child_nodes(part):
                yield from imported(child)


IMPORTS = {
    name: set(imported(ast.parse(path.read_text("utf-8")))) & MODULES.keys() - {name}
    for name, path in MODULES.items()
}


def test_no_modules_import_each_other_in_a_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_imports_point_only_downward():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    depth = {name: i for i, layer in enumerate(layers) for name in layer.split(" | ")}
    crossings = {
        (user.split(".")[1], used.split(".")[1])
        for user, uses in IMPORTS.items()
        for used in uses
        if "." in user and "." in used
    }
    assert [(a, b) for a, b in crossings if a != b and depth[a] >= depth[b]] == []
