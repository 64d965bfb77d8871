"""Names that no text format holds as they are."""

import xml.etree.ElementTree as ET

import graphviz
import pytest

import gkviz as gk


@pytest.mark.parametrize(
    ("name", "shown"), [("a\0b", r"a\x00b"), ("a\x1bb", r"a\x1bb"), ("a\ud800b", r"a\ud800b")]
)
def test_a_character_that_cannot_be_printed_is_spelt_out(tmp_path, name, shown):
    graph = gk.trace(lambda d: gk.composite(gk.tanh, name=name)(d[name]), {name: gk.spec(name)})
    for thing in (graph, gk.fuse(graph)):
        source = thing.to_graphviz().source
        assert f"float32[{graphviz.escape(shown)}]" in source and name not in source
    gk.explore(graph).save(tmp_path / "m.svg")
    assert ET.parse(tmp_path / "m.svg").getroot().tag.endswith("svg")
