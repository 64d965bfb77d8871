import re
import sys
from types import ModuleType

import pytest

from tests.docs.tables import PAGES, refreshed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_its_links_lead_somewhere_and_its_examples_run(
    page, tmp_path, monkeypatch
):
    text = page.read_text(encoding="utf-8")
    assert refreshed(text) == text, "run `make docs`"
    links = re.findall(r"\]\((?!http)([\w./-]+\.(?:md|png))", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    monkeypatch.chdir(tmp_path)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)  # torch.cond imports a function's module
    for i, example in enumerate(re.findall(r"```python\n(.*?)```", text, re.S)):
        (file := tmp_path / f"{page.stem}_{i}.py").write_text(example, encoding="utf-8")
        exec(compile(example, file, "exec"), vars(module))
