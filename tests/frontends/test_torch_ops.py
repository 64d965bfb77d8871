"""Ordinary layers, losses and tensor functions import whole, and match PyTorch with gradients."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gkviz as gk
from tests.frontends.torch_checks import Calls, check

torch.manual_seed(0)
ROWS = torch.tensor([2, 0, 2])
COLUMNS = torch.tensor([[1, 1, 0, 1], [3, 0, 2, 0], [0, 1, 2, 3]])
BAGS = torch.tensor([0, 0, 2])
CAUSAL = nn.Transformer.generate_square_subsequent_mask(4)


class Side(nn.ModuleList):
    """Layers side by side, since one export of many is quicker than many of one."""

    def forward(self, *x):
        return [layer(*x) for layer in self]


def written(x):
    y = x.clone()
    y[1:, ::2] = x[:2, 1::2]
    y[0] += 1
    y[:, 1:3].mul_(x[:, :2])
    y[y > 1] = 0.5
    y[ROWS] = x
    y.diagonal().zero_()
    return y


ACTIVATIONS = """
    CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU
    ReLU6 RReLU SELU SiLU Softplus Softshrink Softsign Tanhshrink AlphaDropout
"""
PAIR_LOSSES = "MSELoss L1Loss HuberLoss SmoothL1Loss BCEWithLogitsLoss PoissonNLLLoss"

# Each row is layers, or a function, and the shapes of the inputs.
# fmt: off
CASES = {
    "activations": ([getattr(nn, name)().eval() for name in ACTIVATIONS.split()], (3, 4)),
    "norms": ([
        nn.BatchNorm2d(4), nn.BatchNorm2d(4).eval(), nn.GroupNorm(2, 4), nn.LayerNorm([5, 6]),
        nn.InstanceNorm2d(4, affine=True, track_running_stats=True), nn.RMSNorm(6),
        nn.LocalResponseNorm(2), nn.utils.parametrizations.weight_norm(nn.Linear(6, 2)),
    ], (2, 4, 5, 6)),
    "windows": ([
        nn.Conv2d(4, 2, 3, padding=1, groups=2, padding_mode="circular"),
        nn.Conv2d(4, 2, 2, padding="same"), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True), nn.AvgPool3d(2),
        nn.AdaptiveAvgPool2d((3, 4)), nn.AdaptiveMaxPool2d((3, 4), return_indices=True),
        nn.Sequential(nn.Unfold(2), nn.Fold((5, 6), 2)),
    ], (2, 4, 5, 6)),
    "resizing": ([
        nn.Upsample(scale_factor=1.5), nn.Upsample((7, 3), mode="bilinear", align_corners=True),
        nn.Upsample(scale_factor=2, mode="bicubic"), nn.ChannelShuffle(2),
        nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(2)), nn.ReflectionPad2d((1, 2, -1, 0)),
        nn.ReplicationPad2d(1), nn.ConstantPad2d((1, -2, 0, 1), 3.0),
    ], (2, 4, 5, 6)),
    "recurrences": ([
        nn.RNN(3, 2), nn.LSTM(3, 4, proj_size=2), nn.GRU(3, 2, bias=False), nn.GRUCell(3, 2),
        nn.LSTMCell(3, 2),
    ], (2, 3)),
    "pairs": ([
        *(getattr(nn, name)() for name in PAIR_LOSSES.split()), nn.Bilinear(4, 4, 2),
        nn.CosineSimilarity(), nn.PairwiseDistance(),
        nn.KLDivLoss(reduction="sum", log_target=True),
    ], (3, 4), (3, 4)),
    "classes": (lambda x: [
        F.cross_entropy(x, ROWS, ignore_index=0, label_smoothing=0.1), F.one_hot(ROWS, 4),
        F.nll_loss(x, ROWS, reduction="none"), F.multi_margin_loss(x, ROWS),
        F.embedding(ROWS, x, padding_idx=0), F.gaussian_nll_loss(x, 2 * x, x.exp()),
        *(F.embedding_bag(ROWS, x, BAGS, mode=mode) for mode in ("sum", "mean", "max")),
    ], (3, 4)),
    "reading": (lambda x: [
        x[ROWS, 1:], x[..., None, -1], x.gather(1, COLUMNS[:2]), x.index_select(0, ROWS),
        x.flip(0),
        x.roll(1, 1), x.tril(), x.unfold(1, 2, 2), x.chunk(3, 1), x.unbind(), x.repeat(2, 1, 2),
        x.repeat_interleave(2, 0), x.masked_fill(x > 0, -2), x.as_strided((2, 2), (1, 3), 1),
    ], (3, 4)),
    "writing": (lambda x: [
        written(x), x.scatter(1, COLUMNS, x), x.scatter(1, COLUMNS[:2], 7),
        x.scatter_add(1, COLUMNS, x),
        x.scatter_reduce(1, COLUMNS, 2 * x, "amax"), x.index_add(0, ROWS, x, alpha=2),
        x.scatter_reduce(1, COLUMNS, x, "mean", include_self=False), x.masked_scatter(x > 0, x),
    ], (3, 4)),
    "reductions": (lambda x: [
        x.var(0), torch.std_mean(x, 1), x.norm(), x.logsumexp(1), x.prod(0),
        x.cumsum(1), x.argmin(),
        x.sort(descending=True), x.topk(2), x.median(), x.median(1), x.cummax(1), (x > 0).any(0),
        torch.cdist(x, 2 * x), F.pdist(x), torch.einsum("ij,kj->ik", x, x), F.normalize(x),
        torch.addmm(x[:, 0], x, x.T, beta=2), torch.bucketize(x, torch.tensor([-1.0, 0.0])),
    ], (3, 4)),
    "numbers": (lambda x: [
        x * x[0, 0].item(), x.double().floor_divide(0.3).long(), torch.linspace(0, 1, 4) * x,
        x.clamp(min=0.1).pow(1.5), x.new_full((2,), 3), torch.arange(1, 7, 2),
        torch.view_as_real(torch.view_as_complex(x.view(3, 2, 2)) * torch.polar(x * x, x)[:, :2]),
    ], (3, 4)),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_a_family(name):
    torch.manual_seed(0)
    layers, *shapes = CASES[name]
    module = Calls(layers) if callable(layers) else Side(layers)
    check(module, *(torch.randn(shape, requires_grad=True) for shape in shapes), fused=False)


def test_a_transformer_with_a_causal_mask():
    torch.manual_seed(0)
    module = nn.Transformer(4, 2, 1, 1, 8, dropout=0, batch_first=True)
    check(module, torch.randn(2, 3, 4), torch.randn(2, 4, 4), tgt_mask=CAUSAL, fused=False)


def test_images_of_any_size():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 3, 3, 2), nn.MaxPool2d(2), nn.Upsample(scale_factor=2.0)]
    module = Side([nn.Sequential(*layers), nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d((1, 3))])
    graph = gk.from_torch(module, gk.spec(("B", 2, "H", "W")))
    check(module, torch.randn(1, 2, 11, 14), graph=graph, fused=False)


def test_on_a_bound_clamp_has_the_gradient_of_the_installed_pytorch():
    def clamps(x, low):
        numbers = x.clamp(-1, 1), x.clamp(min=0), x.clip(max=1), x.clamp_min(0), x.clamp(1, -1)
        return *numbers, x.clamp(low), x.clamp_max(low), x.clamp(low, low + 1)

    x, low = torch.arange(-2.0, 3), torch.zeros(5)
    check(Calls(clamps), x.requires_grad_(), low.requires_grad_())
