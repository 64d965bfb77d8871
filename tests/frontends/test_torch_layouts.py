"""What depends on strides or on a storage offset is as in PyTorch, or refuses to run."""

import pytest
import torch
from torch import nn

import gkviz as gk
from tests.frontends.torch_checks import Calls, assert_close, check

LAYOUTS = {
    "contiguous": lambda memory: memory[:12].view(3, 4),
    "transposed": lambda memory: memory[:12].view(4, 3).T,
    "shifted": lambda memory: memory[2:14].view(3, 4),
    "sliced": lambda memory: memory.view(3, 8)[:, 1:5],
}


def example(layout):
    return LAYOUTS[layout](torch.randn(24, generator=torch.Generator().manual_seed(0)))


def reads(x):
    return [
        x.as_strided((2, 3), (1, 1)),
        x.as_strided((2,), (1,), 2),
        x.as_strided((2, 3, 2), (*x.stride(), x.stride(1))),
        torch.as_strided_scatter(x.detach(), x[0, :2].detach() + 1, (2,), (2,)),
        x.T.as_strided((3,), (1,)),
        x.sin().as_strided((2, 2), (5, 2), 1),
        x.contiguous().as_strided((4,), (1,)),
        x * x.stride(0) + x.is_contiguous(),
    ]


def writes(x):
    flat, window = x.sin(), x.cos()
    flat.reshape(-1).mul_(2)  # a copy, unless the layout allows a view
    window.as_strided((2,), (3,), 1).add_(1)
    return flat, window


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("function", [reads, writes])
def test_an_example_keeps_its_layout(function, layout):
    check(Calls(function), example(layout).requires_grad_(), fused=layout == "transposed")


class Stored(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(example("transposed"))
        self.register_buffer("b", example("sliced"))

    def forward(self, x):
        y = x.as_strided((3,), (1,), 4) + x.sin()[1:].as_strided((3,), (1,), 5)
        return self.w.as_strided((3,), (2,), 1) * self.b.as_strided((3,), (1,), 10) + y


def test_stored_tensors_keep_their_layout_and_a_file_keeps_all_layouts(tmp_path):
    module, x = Stored(), example("shifted")
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "stored.pt2")
    for graph in (gk.from_torch(module, x), gk.load(tmp_path / "stored.pt2")):
        assert_close(graph(x), module(x))


def test_a_transposed_example_of_any_size():
    module = Calls(lambda x: x.as_strided((x.shape[1], 2), (x.shape[0], 1)))
    graph = gk.from_torch(
        module, example("transposed"), dynamic_shapes=[{1: torch.export.Dim("N")}]
    )
    check(module, torch.randn(7, 3).T, graph=graph, fused=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:].as_strided((2,), (1,), 0),
        lambda x: x[:1].as_strided((6,), (1,)),
        lambda x: x[:, :2].as_strided((3,), (1,)),
    ],
)
def test_memory_outside_the_operand_is_refused(function):
    graph = gk.from_torch(Calls(function), example("contiguous"))
    with pytest.raises(gk.GkvizError, match="as_strided"):
        graph(example("contiguous"))


def test_inductor_sees_the_offset_too():
    x = example("shifted")
    plan = gk.from_inductor(lambda x: x.as_strided((3,), (2,), 4).sin(), x)
    assert_close(plan.graph(x), x.as_strided((3,), (2,), 4).sin())
