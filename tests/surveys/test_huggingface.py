"""A slice of the Hugging Face survey, and proof that the survey can tell a wrong gradient."""

import pytest

from gkviz import ops
from gkviz.frontends.torch.converters import registry
from tests.surveys import huggingface


@pytest.mark.parametrize("name", ["mixtral", "colpali", "audio-spectrogram-transformer"])
def test_an_architecture_matches(name):
    result = huggingface.examine(name)
    assert result["verdict"] == "match", result["why"]


def test_a_wrong_gradient_is_found(monkeypatch):
    find = registry._find

    def cutting(op):
        return (lambda x: ops.stop_gradient(ops.tanh(x))) if "tanh" in str(op) else find(op)

    monkeypatch.setattr(registry, "_find", cutting)
    result = huggingface.examine("vit")
    assert result["verdict"] == "wrong" and not result["why"].startswith("output")
