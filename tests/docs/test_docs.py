import re

import nbformat
import pytest

from tests.docs.notebooks import NOTEBOOKS, execute
from tests.docs.tables import PAGES, refreshed
from tests.models import minilm_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_its_links_lead_somewhere_and_its_examples_run(
    page, tmp_path, monkeypatch
):
    text = page.read_text(encoding="utf-8")
    assert refreshed(text) == text, "run `make docs`"
    links = re.findall(r"\]\((?!http)([\w./-]+\.(?:md|png))", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for example in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(compile(example, page.name, "exec"), scope)


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return [
        output.data["image/svg+xml"]
        for output in outputs
        if "image/svg+xml" in output.get("data", {})
    ]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_runs_and_is_stored_with_its_pictures(path):
    minilm_path()  # skips if the tour's model is out of reach
    assert len(pictures(execute(path))) == len(pictures(nbformat.read(path, 4))) > 0
