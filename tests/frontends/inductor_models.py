"""Two small modules, each compiled once for all the tests that look at it."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import nn

import gkviz as gk

X = torch.randn(4, 12, 16, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x):
        h = F.gelu(self.up(self.norm(x)))
        unused = h.cos()  # noqa: F841
        y = x + self.down(F.dropout(h, training=False))
        out = y.tanh()
        return out


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(16, 16)

    def forward(self, x):
        h = x.sin()
        if h.sum() > -1e9:
            g = h.exp()
        return self.fc(g)


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.inner = nn.Linear(16, 16), Branching()

    def forward(self, x):
        return self.inner(self.first(x))


@cache
def block_plan():
    return gk.from_inductor(Block(), X, backward=True)


@cache
def broken_plan():
    return gk.from_inductor(Broken(), X, backward=True)
