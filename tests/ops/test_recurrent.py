import numpy as np
import pytest
import torch

import gkviz as gk
from gkviz.ops.recurrences import tangent_scan
from tests.ops.harness import Case, assert_matches, normal, table, to_torch, torch_vjp

T, B, FEATURES, H = 5, 2, 7, 3
NAMES = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")


def weights(gates):
    shapes = [(gates * H, FEATURES), (gates * H, H), (gates * H,), (gates * H,)]
    return [0.5 * normal(*shape, seed=i) for i, shape in enumerate(shapes)]


def torch_layer(kind, x, state, *weights, batch_first=False):
    layer = kind(x.shape[-1], weights[1].shape[1], bias=len(weights) > 2, batch_first=batch_first)
    return torch.func.functional_call(layer, dict(zip(NAMES, weights, strict=False)), (x, state))


def torch_gru(x, h0, *weights, **options):
    y, h = torch_layer(torch.nn.GRU, x, None if h0 is None else h0[None], *weights, **options)
    return y, h[0]


def torch_lstm(x, state, *weights, **options):
    state = state and tuple(part[None] for part in state)
    y, (h, c) = torch_layer(torch.nn.LSTM, x, state, *weights, **options)
    return y, (h[0], c[0])


def torch_tangents(changes, slopes, weight):
    states = [changes[:, 0]]
    for t in range(slopes.shape[2]):
        causes = torch.stack([*states[-1], *(states[-1][0] @ weight).split(H, -1)])
        states.append(changes[:, t + 1] + torch.einsum("scbh,cbh->sbh", slopes[:, :, t], causes))
    return torch.stack(states, 1)


X, H0, C0 = normal(T, B, FEATURES), normal(B, H), normal(B, H, seed=1)
FREE = {T, B, FEATURES}
# PyTorch refuses a sequence of no steps, so that has its own test.
CASES = [
    Case("gru", gk.gru, torch_gru, [X, H0, *weights(3)], empty=False),
    Case(
        "gru",
        lambda x, *w: gk.gru(x, None, *w, batch_first=True),
        lambda x, *w: torch_gru(x, None, *w, batch_first=True),
        [X, *weights(3)[:2]],
        symbolic=FREE,
        dtypes=(),
        gradient=1,
        label="bare",
    ),
    Case(
        "lstm",
        lambda x, h, c, *w: gk.lstm(x, (h, c), *w),
        lambda x, h, c, *w: torch_lstm(x, (h, c), *w),
        [X, H0, C0, *weights(4)],
        empty=False,
    ),
    Case(
        "lstm",
        lambda x, *w: gk.lstm(x, None, *w, batch_first=True)[1][1],
        lambda x, *w: torch_lstm(x, None, *w, batch_first=True)[1][1],
        [X, *weights(4)[:2]],
        symbolic=FREE,
        dtypes=(),
        gradient=1,
        label="bare",
    ),
    Case(
        "gru",
        lambda x, *w: gk.gru(x, None, *w, batch_first=True),
        lambda x, *w: torch_gru(x, None, *w, batch_first=True),
        [X[:, 0], *weights(3)],
        symbolic=FREE,
        dtypes=(),
        gradient=1,
        empty=False,
        label="unbatched",
    ),
    Case(
        "lstm",
        lambda x, h, c, *w: gk.lstm(x, (h, c), *w),
        lambda x, h, c, *w: torch_lstm(x, (h, c), *w),
        [X[:, 0], H0[0], C0[0], *weights(4)],
        dtypes=(),
        gradient=1,
        empty=False,
        label="unbatched",
    ),
    Case(
        "tangent_scan",
        tangent_scan,
        torch_tangents,
        [normal(2, T + 1, 4, H), 0.3 * normal(2, 5, T, 4, H), normal(H, 3 * H)],
        symbolic={4},
        dtypes=("float32",),
        empty=False,
        non_finite=False,
        unknown_rank=False,
    ),
]

test_op = table(CASES)


@pytest.mark.parametrize(
    ("ours", "theirs", "gates"), [(gk.gru, torch_gru, 3), (gk.lstm, torch_lstm, 4)]
)
def test_third_order_gradients_with_symbolic_steps(ours, theirs, gates):
    w_ih, w_hh, *_ = weights(gates)

    def loss(x, w):
        return gk.sum(ours(x, None, w_ih, w)[0] ** 2)

    def steepness(graph):
        step = gk.grad(graph, "w")
        return gk.trace(lambda x, w: gk.sum(gk.sin(step(x, w)[1]["w"])), *specs)

    specs = gk.spec(("T", B, FEATURES), "float64"), w_hh
    third = gk.grad(steepness(steepness(gk.trace(loss, *specs))), "w")
    w = to_torch(w_hh).requires_grad_()
    total = (theirs(to_torch(X), None, to_torch(w_ih), w)[0] ** 2).sum()
    for _ in range(3):
        (want,) = torch_vjp([total], [np.array(1.0)], [w])
        total = want.sin().sum()
    assert_matches(third(X, w_hh)[1]["w"], want, 1e-7)


def test_a_layer_is_one_node_whatever_the_number_of_steps():
    graph = gk.trace(gk.gru, gk.spec(("T", "B", FEATURES), "float64"), None, *weights(3))
    assert [node.op for node in gk.vjp(graph).nodes] == ["gru", "gru_grad"]
    assert [str(value.type) for value in graph.outputs] == ["float64[T, B, 3]", "float64[B, 3]"]


def test_no_steps_leave_the_state_and_its_gradient_as_they_are():
    graph = gk.trace(lambda x, h, c, *w: gk.lstm(x, (h, c), *w), X[:0], H0, C0, *weights(4))
    (y, state), grads = gk.vjp(graph)(X[:0], H0, C0, *weights(4), (None, (C0, H0)))
    assert y.shape == (0, B, H)
    assert_matches([state, grads["h"], grads["c"]], [H0, C0, C0, H0])
    assert not grads["w.1"].any()


@pytest.mark.parametrize(("x", "h0"), [(X, H0), (X[:, 0], H0[0])])
def test_a_state_keeps_pytorchs_layer_axis(x, h0):
    inputs = [x, h0[None], *weights(3)]
    assert_matches(gk.gru(*inputs), torch_layer(torch.nn.GRU, *map(to_torch, inputs)))


@pytest.mark.parametrize(
    ("position", "wrong", "message"),
    [
        (0, X[0, 0], "x must have 2 or 3 axes"),
        (0, X[:, 0], "axis 0 of h0"),
        (1, H0.T, "axis 0 of h0"),
        (1, np.stack([H0, H0]), "axis 0 of h0"),
        (2, weights(3)[0].T, "axis 0 of w_ih"),
        (3, weights(4)[1], "axis 0 of w_hh"),
        (3, None, "must be matrices"),
        (4, normal(H), "axis 0 of b_ih"),
        (5, normal(1, 3 * H), "b_hh has 2 axes"),
    ],
)
def test_a_misshapen_operand_is_named(position, wrong, message):
    inputs = [X, H0, *weights(3)]
    inputs[position] = wrong
    with pytest.raises(gk.GkvizError, match=f"gru cannot take.*{message}"):
        gk.gru(*inputs)


def test_an_lstm_needs_a_pair_of_states():
    with pytest.raises(gk.GkvizError, match="state is a pair"):
        gk.lstm(X, H0, *weights(4))
