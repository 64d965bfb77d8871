from dataclasses import replace

import numpy as np
import pytest
import torch

import gkviz as gk
from tests.ops.harness import (
    Case,
    assert_all_stages,
    assert_matches,
    check_first_order,
    check_second_order,
    normal,
    table,
    to_numpy,
    to_torch,
    torch_vjp,
)
from tests.ops.test_recurrent import torch_gru

GRU, GRAD = gk.op("mindspore::DynamicGRUV2"), gk.op("mindspore::DynamicGRUV2Grad")
T, B, FEATURES, H = 5, 2, 7, 3
GATES = ("update", "reset", "new", "hidden_new")
FORWARD = {
    "x": (T, B, FEATURES),
    "weight_input": (FEATURES, 3 * H),
    "weight_hidden": (H, 3 * H),
    "bias_input": (3 * H,),
    "bias_hidden": (3 * H,),
    "seq_length": (B,),
    "init_h": (B, H),
}
BACKWARD = {
    **{name: FORWARD[name] for name in ("x", "weight_input", "weight_hidden", "init_h")},
    **dict.fromkeys(("y", "h", "dy", *GATES), (T, B, H)),
    "dh": (B, H),
    "seq_length": (B,),
}
EVERY_OPERAND = [
    pytest.param(op, shapes, name, id=f"{op.name}-{name}")
    for op, shapes in [(GRU, FORWARD), (GRAD, BACKWARD)]
    for name in shapes
]


def single(*shape, seed=0):
    return (0.5 * normal(*shape, seed=seed)).astype("float32")


INPUTS = [single(*s, seed=i) for i, (n, s) in enumerate(FORWARD.items()) if n != "seq_length"]
DY, DH = single(T, B, H), single(B, H, seed=9)
LENGTHS = np.array([T, 2], "int32")


def forward(x, wi, wh, bi, bh, h0, lengths=None, **options):
    return GRU(x, wi, wh, bi, bh, lengths, h0, **options)


def backward(x, wi, wh, bi, bh, h0, dy, dh, lengths=None, **options):
    y, h, *gates = forward(x, wi, wh, bi, bh, h0, lengths, **options)
    return GRAD(x, wi, wh, y, h0, h, dy, dh, *gates, lengths, **options)


def as_pytorch(w, gate_order):
    """A weight or a bias in PyTorch's layout."""
    first, second, new = w.chunk(3, -1)
    return torch.cat([first, second, new] if gate_order == "rzh" else [second, first, new], -1).t()


def torch_forward(x, wi, wh, bi, bh, h0, lengths=(T, T), gate_order="rzh"):
    """The states come from torch.nn.GRU, one sequence at a time, and the gates from the states."""
    wi, wh, bi, bh = (as_pytorch(w, gate_order) for w in (wi, wh, bi, bh))
    rows = []
    for b, length in enumerate(lengths):
        y, last = torch_gru(x[:length, b, None], h0[b, None], wi, wh, bi, bh)
        rows.append(torch.cat([y, last.expand(T - length, 1, H)]))
    h = torch.cat(rows, 1)
    x_r, x_z, x_n = (x @ wi.T + bi).chunk(3, -1)
    h_r, h_z, h_n = (torch.cat([h0[None], h[:-1]]) @ wh.T + bh).chunk(3, -1)
    z, r = (x_z + h_z).sigmoid(), (x_r + h_r).sigmoid()
    running = (torch.arange(T)[:, None] < torch.tensor(lengths))[..., None]
    rest = [gate.where(running, 0) for gate in (r, (x_n + r * h_n).tanh(), h_n)]
    return h.where(running, 0), h, z.where(running, 1), *rest


def torch_backward(*operands, **options):
    *inputs, dy, dh = (x if x.requires_grad else x.clone().requires_grad_() for x in operands)
    y, h, *_ = torch_forward(*inputs, **options)
    dx, *weights, dh0 = torch.autograd.grad([y, h[-1]], inputs, [dy, dh], create_graph=True)
    return *weights, dx, dh0


def case(op, label, extra=(), **options):
    """Both ops take only float16 and float32, and PyTorch no sequence of no steps."""
    ours, theirs = (forward, torch_forward) if op is GRU else (backward, torch_backward)
    return Case(
        op.name,
        lambda *x: ours(*x, **options),
        lambda *x: theirs(*x, **options),
        [*INPUTS, *extra],
        empty=False,
        gradient=2 if op is GRU else 1,  # which is the second order already
        label=label,
    )


RUNNABLE = [
    case(GRU, "rzh"),
    case(GRU, "zrh-lengths", gate_order="zrh", lengths=LENGTHS),
    case(GRAD, "rzh", [DY, DH]),
    replace(
        case(GRAD, "zrh-lengths", [DY, DH], gate_order="zrh", lengths=LENGTHS),
        symbolic=False,
        unknown_rank=False,
    ),
]
REFUSED = Case(GRU.name, lambda *x: forward(*x, cell_clip=1.0), None, INPUTS)
CASES = [*RUNNABLE, REFUSED]

test_op = table(RUNNABLE)


def specs(shapes, dtype="float32", **changes):
    return {name: gk.spec(shape, dtype) for name, shape in shapes.items()} | changes


def traced(op, operands, **options):
    return gk.trace(lambda **given: op(**given, **options), **operands)


def types(graph):
    return [str(value.type) for value in graph.outputs]


@pytest.mark.parametrize("weights", ["float16", "float32"])
def test_half_precision(weights):
    inputs = [x.astype(weights if i in (1, 2) else "float16") for i, x in enumerate(INPUTS)]
    inputs += [DY.astype("float16"), DH.astype("float16")]
    wide = [to_torch(x).double() for x in inputs]
    want = [to_numpy(y).astype("float16") for y in torch_forward(*wide[:6])]
    assert_all_stages(gk.trace(forward, *inputs[:6]), inputs[:6], want)
    dtypes = [weights, weights, *["float16"] * 4]
    want = [to_numpy(g).astype(t) for g, t in zip(torch_backward(*wide), dtypes, strict=True)]
    assert_all_stages(gk.trace(backward, *inputs), inputs, want, 4e-3)


@pytest.mark.parametrize("output", range(6))
def test_each_output_alone_has_its_gradient(output):
    alone = Case("", lambda *x: forward(*x)[output], lambda *x: torch_forward(*x)[output], INPUTS)
    check_first_order(alone)


def test_optional_inputs_are_zeros():
    def theirs(x, wi, wh):
        return torch_forward(x, wi, wh, *(torch.zeros(x.shape) for x in INPUTS[3:]))[0]

    bare = Case("", lambda x, wi, wh: GRU(x, wi, wh)[0], theirs, INPUTS[:3])
    check_first_order(bare)
    check_second_order(bare)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "uint64", "float16", "float32"])
def test_lengths_may_be_integers_or_floats(dtype):
    want = torch_forward(*map(to_torch, INPUTS), LENGTHS)
    assert_matches(forward(*INPUTS, LENGTHS.astype(dtype)), want)


def test_no_steps_pass_the_gradient_straight_back():
    *weights, dx, dh_prev = backward(INPUTS[0][:0], *INPUTS[1:], DY[:0], DH)
    assert dx.shape == (0, B, FEATURES)
    assert not any(g.any() for g in weights)
    assert_matches(dh_prev, DH)


def test_the_gradient_is_one_grad_node_for_any_number_of_steps():
    graph = gk.trace(lambda *x: gk.sum(forward(*x)[0]), gk.spec(("T", "B", FEATURES)), *INPUTS[1:])
    step = gk.grad(graph)
    (node,) = (node for node in step.nodes if node.op == GRAD.name)
    assert (node.stage, str(node.outputs[4].shape[0])) == ("backward", "T")
    for steps in (1, T):
        inputs = [INPUTS[0][:steps], *INPUTS[1:]]
        x, *weights, h0 = tensors = [to_torch(x).requires_grad_() for x in inputs]
        loss = torch_gru(x, h0, *(w.t() for w in weights))[0].sum()
        want = torch_vjp([loss], [np.array(1, "float32")], tensors)
        assert_matches(list(step(*inputs)[1].values()), want)


def test_forward_dtypes_follow_the_first_bias_or_state_given():
    operands = specs(FORWARD, "float16")
    for name in ("bias_input", "bias_hidden", "init_h"):
        wide = operands | {name: gk.spec(FORWARD[name])}
        assert types(traced(GRU, wide)) == ["float32[5, 2, 3]"] * 6
        del operands[name]
    assert types(traced(GRU, operands)) == ["float16[5, 2, 3]"] * 6


@pytest.mark.parametrize(
    ("name", "wide"),
    [("weight_input", [0]), ("weight_hidden", [1]), ("init_h", [2, 3, 5]), ("x", [4])],
)
def test_gradient_dtypes(name, wide):
    graph = traced(GRAD, specs(BACKWARD, "float16", **{name: gk.spec(BACKWARD[name])}))
    assert [i for i, value in enumerate(graph.outputs) if value.dtype == "float32"] == wide


@pytest.mark.parametrize(("op", "shapes", "name"), EVERY_OPERAND)
def test_a_wrong_rank_size_or_dtype_names_its_operand(op, shapes, name):
    shape = shapes[name]
    faults = {
        f": {name} must have rank {len(shape)}": gk.spec((*shape, 1)),
        f": {name} must be .*float16 or float32, not float64": gk.spec(shape, "float64"),
    }
    if name != "x":  # the others are measured against it
        faults[f"axis {len(shape) - 1} of {name}: 11 is not"] = gk.spec((*shape[:-1], 11))
    for message, wrong in faults.items():
        with pytest.raises(gk.GkvizError, match=message):
            traced(op, specs(shapes, **{name: wrong}))


@pytest.mark.parametrize("name", ["h", "dy", "dh", *GATES])
def test_the_saved_values_share_one_dtype(name):
    with pytest.raises(gk.GkvizError, match=f": {name} is float16, but y is float32"):
        traced(GRAD, specs(BACKWARD, **{name: gk.spec(BACKWARD[name], "float16")}))


def test_missing_operands_and_a_mask_of_integers_are_refused():
    with pytest.raises(gk.GkvizError, match="dh is None"):
        traced(GRAD, specs(BACKWARD, dh=None))
    with pytest.raises(gk.GkvizError, match="hidden_new"):
        GRAD(*[DY] * 11)
    with pytest.raises(gk.GkvizError, match="mask must be float16 or float32"):
        traced(GRAD, specs(BACKWARD, mask=gk.spec((T, B, H), "int32")))


@pytest.mark.parametrize(("num_proj", "width"), [(2, 2), (9, H)])
def test_num_proj_narrows_y_alone(num_proj, width):
    graph = traced(GRU, specs(FORWARD), num_proj=num_proj)
    assert [value.shape for value in graph.outputs] == [(T, B, width), *[(T, B, H)] * 5]
    assert gk.vjp(graph)["x_grad"].shape == FORWARD["x"]
    traced(GRAD, specs(BACKWARD, y=gk.spec((T, B, width))), num_proj=num_proj)
    with pytest.raises(gk.GkvizError, match="axis 2 of y"):
        traced(GRAD, specs(BACKWARD, y=gk.spec((T, B, width + 1))), num_proj=num_proj)


def test_symbolic_sizes_survive_and_are_checked_when_called():
    letters = {T: "T", B: "B", FEATURES: "I", H: "H", 3 * H: None}
    named = {name: [letters[size] for size in shape] for name, shape in BACKWARD.items()}
    graph = traced(GRAD, specs(named))
    shapes = ["I, 3*H", "H, 3*H", "3*H", "3*H", "T, B, I", "B, H"]
    assert types(graph) == [f"float32[{shape}]" for shape in shapes]
    arrays = {name: single(*shape) for name, shape in BACKWARD.items()}
    with pytest.raises(gk.GkvizError, match="axis 1 of weight_input"):
        graph(**arrays | {"weight_input": single(FEATURES, 8)})


@pytest.mark.parametrize("unknown", ["sizes", "rank"])
@pytest.mark.parametrize("name", ["x", "weight_hidden", "y", "dh"])
def test_what_one_operand_leaves_open_the_others_tell(name, unknown):
    vague = gk.spec([None] * len(BACKWARD[name]) if unknown == "sizes" else None)
    graph = traced(GRAD, specs(BACKWARD, **{name: vague}))
    assert types(graph) == types(traced(GRAD, specs(BACKWARD)))
    arrays = {name: single(*shape) for name, shape in BACKWARD.items()}
    assert_matches(graph(**arrays), GRAD(**arrays))
    with pytest.raises(gk.GkvizError, match="axis 0 of new"):
        traced(GRAD, specs(BACKWARD, **{name: vague, "new": gk.spec((9, B, H))}))


def test_all_ranks_may_be_unknown():
    graph = traced(GRAD, dict.fromkeys(BACKWARD, gk.spec(None)))
    arrays = {name: single(*shape) for name, shape in BACKWARD.items()}
    assert_matches(graph(**arrays), GRAD(**arrays))
    with pytest.raises(gk.GkvizError, match="x must have rank 3"):
        graph(**arrays | {"x": single(T, B)})


@pytest.mark.parametrize(
    "option",
    [
        {"cell_depth": 2},
        {"keep_prob": 0.5},
        {"cell_clip": 1.0},
        {"num_proj": H},
        {"time_major": False},
        {"reset_after": False},
    ],
    ids=str,
)
@pytest.mark.parametrize(("op", "shapes"), [(GRU, FORWARD), (GRAD, BACKWARD)])
def test_an_option_of_unknown_effect_has_types_but_does_not_run(op, shapes, option):
    graph = traced(op, specs(shapes), **option)
    assert types(graph) == types(traced(op, specs(shapes)))
    for runnable in (graph, gk.fuse(graph)):
        with pytest.raises(gk.GkvizError, match=f"cannot be run with {next(iter(option))}="):
            runnable(**{name: single(*shape) for name, shape in shapes.items()})


def test_a_mask_and_the_gradient_of_a_refused_op_do_not_run():
    with pytest.raises(gk.GkvizError, match="cannot be run with a mask"):
        GRAD(**{name: single(*shape) for name, shape in BACKWARD.items()}, mask=DY)
    with pytest.raises(gk.GkvizError, match="cannot be run with cell_clip"):
        check_first_order(replace(REFUSED, oracle=torch_forward))


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("direction", "BIDIRECTIONAL"),
        ("activation", "relu"),
        ("gate_order", "hzr"),
        ("num_proj", -1),
        ("num_proj", 1.5),
        ("is_training", "yes"),
    ],
)
def test_an_invalid_option_is_refused_at_once(name, wrong):
    with pytest.raises(gk.GkvizError, match=f"{name}={wrong!r}"):
        traced(GRU, specs(FORWARD), **{name: wrong})
