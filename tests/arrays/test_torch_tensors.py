"""PyTorch's tensors are accepted wherever arrays are."""

import numpy as np
import pytest
import torch

import gkviz as gk

X = torch.arange(6.0).reshape(2, 3)
TENSORS = {
    "requires_grad": torch.nn.Parameter(X),
    "bfloat16": X.bfloat16().T,
    "0-d bfloat16": X.bfloat16()[1, 1],
    "conjugate": (X * 1j).conj(),
    "negated": (X * 1j).conj().imag,
    "strided": X.T[::2],
}


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_traces_runs_and_computes_at_once(name):
    x = TENSORS[name]
    graph = gk.trace(lambda x: x + x, x)
    captured = gk.trace(lambda y: x + y, x)
    for result in (graph(x), gk.fuse(graph)(x), captured(x), gk.add(x, x)):
        assert f"torch.{result.dtype}" == str(x.dtype)
        np.testing.assert_array_equal(result.astype(complex), (x + x).tolist())


def test_tensors_serve_as_indices_and_in_lists():
    rows = torch.tensor([1, 0])
    np.testing.assert_array_equal(gk.trace(lambda x: x[rows], X)(X), X[rows])
    np.testing.assert_array_equal(gk.stack([TENSORS["requires_grad"], X]), torch.stack([X, X]))


def test_a_meta_tensor_is_a_spec():
    graph = gk.trace(lambda x: x.sum(0), X.to("meta"))
    np.testing.assert_array_equal(graph(X), [3, 5, 7])
    with pytest.raises(gk.GkvizError, match="meta device has no data"):
        graph(X.to("meta"))


def test_a_sparse_tensor_is_refused():
    with pytest.raises(gk.GkvizError, match="to_dense"):
        gk.exp(X.to_sparse())
