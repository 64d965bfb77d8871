"""The private interfaces that gkviz uses are all listed, and are all there."""

import pkgutil
from pathlib import Path

import pytest

import gkviz as gk
from tests.versions.private import ATTRIBUTES, NAMES
from tests.versions.uses import private_uses

IMPORTABLE = " ".join(NAMES.values()).split()


@pytest.mark.parametrize("name", IMPORTABLE)
def test_a_private_name_is_there(name):
    owner, _, last = name.rpartition(".")
    assert hasattr(pkgutil.resolve_name(owner), last)


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_private_attribute_is_there(name):
    assert hasattr(ATTRIBUTES[name](), name)


def test_the_source_uses_those_that_are_listed_and_no_other():
    listed = {*IMPORTABLE, *(f".{name}" for name in ATTRIBUTES)}
    uses = private_uses(path.read_text("utf-8") for path in Path(gk.__file__).parent.rglob("*.py"))
    entries = {next((n for n in listed if f"{use}.".startswith(f"{n}.")), use) for use in uses}
    assert entries == listed


@pytest.mark.parametrize(
    ("source", "uses"),
    [
        ("from numpy._core import umath", {"numpy._core.umath"}),
        ("import llvmlite.binding as llvm; llvm.ffi._lib", {"llvmlite.binding.ffi._lib"}),
        ("from scipy import special; getattr(special, '_ufuncs')", {"scipy.special._ufuncs"}),
        ("shell.compile._filename_map", {"._filename_map"}),
        ("class A(Widget):\n def f(self): self._own = self._send(self._own)", {"._send"}),
        ("import sys; sys._getframe().f_code; pair._replace(a=1); x.__name__", set()),
    ],
)
def test_the_search_finds_each_kind_of_use(source, uses):
    assert private_uses([source]) == uses
