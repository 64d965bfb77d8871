"""PyTorch's branches and loops import as regions, and match plain Python under autograd."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import _higher_order_ops as higher
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves, tree_map

import gkviz as gk
from gkviz.ir.control import all_nodes, is_control
from tests.frontends.torch_checks import assert_close, check, reloaded


def while_loop(test, body, carries):
    while test(*carries):
        carries = body(*carries)
    return carries


def scan(f, carry, xs, dim=0, reverse=False):
    order, ys = range(tree_leaves(xs)[0].shape[dim]), {}
    for i in reversed(order) if reverse else order:
        carry, ys[i] = f(carry, tree_map(lambda x, i=i: x.select(dim, i), xs))
    return carry, tree_map(lambda *rows: torch.stack(rows, dim), *(ys[i] for i in order))


PLAIN = SimpleNamespace(
    cond=lambda pred, true, false, operands: (true if pred else false)(*operands),
    while_loop=while_loop,
    scan=scan,
    map=lambda f, xs, *more: scan(lambda _, x: (None, f(x, *more)), None, xs)[1],
)


class Model(nn.Module):
    """A program on PyTorch's control flow, or on the Python that it stands for."""

    def __init__(self, program, plain=False):
        super().__init__()
        torch.manual_seed(0)
        self.cell = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
        self.register_buffer("shift", torch.tensor([0.5, -1.0, 2.0]))
        self.program, self.plain = program, plain

    def forward(self, x):
        return self.program(PLAIN if self.plain else higher, self, x)


def branch(flow, m, x):
    outer = x.exp()

    def taken(a):
        hidden = m.cell(a)
        return hidden * torch.tensor([1.0, 2.0, 3.0])

    chosen = flow.cond(x.sum() > 0, taken, lambda a: a * outer + m.shift, (x,))
    return chosen.sin()


def branch_on_sizes(flow, m, x):
    n = x.shape[0]
    y = flow.cond(n == 5, lambda: m.cell(x), lambda: x * n, ())
    y = flow.cond(torch.sym_not(n > 4) | (n % 7 == 0), lambda a: a.sin(), lambda a: a + 1, (y,))
    return flow.cond(True, lambda a: 2 * a, lambda a: 3 * a, (y,))


def unlike_branches(flow, m, x):
    result = flow.cond(
        (x[:1, 0] > 0).int(),
        lambda a: {"rows": torch.cat([a, m.cell(a)]), "k": 2},
        lambda a: {"rows": a[a[:, 1] > 0], "k": 3},
        (x,),
    )
    return result["rows"].exp() * result["k"] / (result["rows"].shape[0] + 1)


def counted_loop(flow, m, x):
    def body(i, state):
        torch._check(i >= 0)
        rows = state["rows"].clone()
        rows[i] = h = m.cell(state["h"] + x[i]) * (i / 4)
        return i + 1, {"h": h, "rows": rows, "total": state["total"] + i * h.sum()}

    first = {"h": m.shift.clone(), "rows": torch.zeros_like(x), "total": x.sum()}
    steps, last = flow.while_loop(lambda i, _: i < x.shape[0], body, (0, first))
    return last["h"] / steps, last["rows"], last["total"]


def loop_on_data(flow, m, x):
    return flow.while_loop(
        lambda i, h: h.abs().sum() < 12,
        lambda i, h: (i + 1, 1.5 * h + 0.1 * m.cell(h)),
        (torch.tensor(0), x),
    )


def recurrence(flow, m, x):
    def step(carry, item):
        h = m.cell(carry["h"] + item[0] * item[1])
        return {"h": h, "peak": carry["peak"].maximum(h.max())}, (h.sin(), h.sum())

    return flow.scan(step, {"h": m.shift.clone(), "peak": x.mean()}, (x, x.cos()))


def backward_along_columns(flow, m, x):
    def step(h, column):
        return m.cell(h * column), h + column

    return flow.scan(step, m.shift.clone(), x.T, dim=1, reverse=True)


def nothing_stacked(flow, m, x):
    return flow.scan(lambda h, row: (m.cell(h + row), []), m.shift.clone(), x)[0]


def mapped(flow, m, x):
    return flow.map(lambda row, k: m.cell(row) * k + row[row > 0].sum(), x, x.sum(0))


def nested(flow, m, x):
    def grown(h):
        test, body = (lambda h: h.abs().sum() < 4), (lambda h: (2 * h + 0.1 * m.cell(h),))
        return flow.while_loop(test, body, (h,))[0] * 0.5

    def summed(h):
        return flow.scan(lambda c, row: (m.cell(c * row), c.clone()), h, x)[1].mean(0)

    def step(h, row):
        h = flow.cond(row.sum() > 0, grown, summed, (h + row,))
        return h, h * m.shift

    return flow.scan(step, m.shift.clone(), x)


def frozen_inside(flow, m, x):
    def step(h, row):
        with torch.no_grad():
            scale = h.abs().max() + row.exp()
        return m.cell(h / scale + row.detach()).clone().mul_(2), h * row

    return flow.scan(step, m.shift.clone(), x)


PROGRAMS = {
    branch: ["cond"],
    branch_on_sizes: ["cond", "cond"],
    unlike_branches: ["cond"],
    counted_loop: ["while_loop"],
    loop_on_data: ["while_loop"],
    recurrence: ["scan"],
    backward_along_columns: ["scan"],
    nothing_stacked: ["scan"],
    mapped: ["scan"],
    nested: ["scan", "cond", "while_loop", "scan"],
    frozen_inside: ["scan"],
}
ROWS = torch.randn(7, 3, generator=torch.Generator().manual_seed(0))
# They take each branch, and `loop_on_data` from none to several trips.
INPUTS = [x.clone().requires_grad_() for x in (ROWS, -ROWS[:5], ROWS[:2].abs() / 9, -ROWS[:6])]


def exported(program):
    sizes = [{0: Dim.DYNAMIC}]
    with torch.no_grad():  # PyTorch cannot differentiate all of them
        return torch.export.export(Model(program), (ROWS,), dynamic_shapes=sizes)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_values_and_gradients(program, tmp_path):
    graph = gk.from_torch(Model(program), gk.spec(("T", 3)))
    assert [node.op for node in all_nodes(graph) if is_control(node)] == PROGRAMS[program]
    for x in INPUTS:
        check(Model(program, plain=True), x, graph=graph)
    check(Model(program, plain=True), INPUTS[0], graph=reloaded(graph, tmp_path), fused=False)


@pytest.mark.parametrize("program", [nested, unlike_branches, backward_along_columns])
def test_a_file(program, tmp_path):
    torch.export.save(exported(program), tmp_path / "model.pt2")
    graph = gk.load(tmp_path / "model.pt2")
    for x in INPUTS[:2]:
        check(Model(program, plain=True), x, graph=graph, fused=False)


def test_a_reversed_scan_is_one_node_of_a_symbolic_length():
    graph = gk.from_torch(Model(backward_along_columns), gk.spec(("T", 3)))
    (node,) = (node for node in graph.nodes if node.op != "transpose")
    assert (node.op, node.attrs["reverse"], node.attrs["length"]) == ("scan", True, "T")
    assert_close(graph(ROWS[:1])[1], Model(backward_along_columns, plain=True)(ROWS[:1])[1])


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Sequential(nn.Linear(3, 3), nn.Tanh())

    def forward(self, x):
        outer = x.exp()

        def taken(a):
            hidden = self.cell(a)
            return hidden * outer

        chosen = torch.cond(x.sum() > 0, taken, lambda a: a + 1, (x,))
        return chosen.sin()


@pytest.mark.parametrize("strict", [False, True], ids=["module", "strict export"])
def test_inner_nodes_keep_their_names_scopes_and_lines(strict):
    module = nn.Sequential(Gate())
    graph = gk.from_torch(
        torch.export.export(module, (ROWS,), strict=True) if strict else module, ROWS
    )
    true, _ = graph.producers[graph["chosen"]].regions
    node = true.producers[true["hidden"]]
    assert (node.op, node.scope, true.nodes[-1].scope) == ("tanh", ("0", "cell", "1"), ("0",))
    assert (node.source.file, node.source.text) == (__file__, "hidden = self.cell(a)")
    assert {"outer", "0.cell.0.weight"} <= {value.name for value in true.inputs}


def test_inner_nodes_with_no_record_belong_to_the_call_around_them():
    graph = gk.from_torch(torch.export.export(nn.Sequential(Gate()), (ROWS,)))
    outer = graph.producers[graph["chosen"]]
    for region in outer.regions:
        assert {(n.scope, n.source) for n in region.nodes} == {(("0",), outer.source)}
        assert "chosen" not in region


def test_a_carried_int_computes_as_a_python_number():
    def program(flow, m, x):
        def body(i, fine, narrow, count):
            k = abs(i - 2) + max(i, 1) * min(i, 3) + i // 2 + math.floor(i / 3)
            narrow = flow.cond(i % 2 == 0, lambda: narrow * (i / 4), lambda: narrow + 0.5**i, ())
            return i + 1, fine + i / 3, narrow, count + k

        first = 0, x.double(), x.sum(), torch.tensor(1, dtype=torch.int32)
        return flow.while_loop(lambda i, *_: i < 5, body, first)[1:]

    fine, narrow, count = gk.from_torch(Model(program), ROWS)(ROWS)
    wanted = Model(program, plain=True)(ROWS)
    assert_close(fine, wanted[0], 1e-13)
    assert_close(narrow, wanted[1])
    assert_close(count, wanted[2])
