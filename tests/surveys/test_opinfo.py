"""A slice of the OpInfo survey, and proof that the survey can tell a wrong op."""

import pytest

from gkviz import ops
from gkviz.frontends.torch.converters import registry

NATIVE = ("scatter_reduce.prod", "index_reduce.amax", "nn.functional.dropout", "empty_like")
FOREIGN = ("linalg.eig", "fft.hfft", "special.bessel_j0", "multinomial", "_segment_reduce.lengths")


@pytest.fixture(scope="module")
def judge():
    from tests.surveys import opinfo  # loading the table takes seconds, so not on collection

    return opinfo.judge


@pytest.mark.parametrize("name", [*NATIVE, *FOREIGN])
def test_an_op_matches(judge, name):
    outcome = judge(name, 2)
    assert outcome["verdict"] == ("native" if name in NATIVE else "foreign"), outcome["cause"]


@pytest.mark.parametrize(
    ("name", "converter", "cause"),
    [
        ("sin", ops.cos, "result 0 has"),
        ("sin", lambda x: ops.stop_gradient(ops.sin(x)), "the gradient of input 0 has"),
        ("randn_like", lambda x, **_: ops.rand_like(x), "another distribution"),
    ],
)
def test_a_wrong_op_is_found(judge, monkeypatch, name, converter, cause):
    monkeypatch.setattr(registry, "_find", lambda op: converter)
    outcome = judge(name, 1)
    assert outcome["verdict"] == "wrong" and cause in outcome["cause"]
