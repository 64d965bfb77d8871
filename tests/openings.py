"""Well-known models by which the first picture and the summary are judged. Weights are random.

A function gives a model and its arguments; `OPENINGS` has one that gives the graph of each.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import gkviz as gk
from tests.models import minilm_path


class Bottleneck(nn.Module):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
        self.downsample = None
        if channels != 4 * width:
            projection = nn.Conv2d(channels, 4 * width, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(4 * width))

    def forward(self, x):
        out = self.bn1(self.conv1(x)).relu()
        out = self.bn2(self.conv2(out)).relu()
        out = self.bn3(self.conv3(out))
        return (out + (self.downsample(x) if self.downsample else x)).relu()


class ResNet(nn.Module):
    def __init__(self, depths=(3, 4, 6, 3)):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        channels = 64
        for stage, depth in enumerate(depths):
            width = 64 << stage
            first = Bottleneck(channels, width, 2 if stage else 1)
            rest = [Bottleneck(4 * width, width, 1) for _ in range(depth - 1)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(first, *rest))
            channels = 4 * width
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(channels, 1000)

    def forward(self, image):
        x = self.maxpool(self.relu(self.bn1(self.conv1(image))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits = self.fc(self.avgpool(x).flatten(1))
        return logits


def resnet50(device="meta"):
    with torch.device(device):
        return ResNet().eval(), torch.ones(1, 3, 224, 224)


def gpt2(device="cpu", **sizes):
    """With six blocks, as distilgpt2 has, and its cache of keys and values among the outputs.

    torch.export cannot make that cache on the meta device, which needs `use_cache=False`.
    """
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device(device):
        model = GPT2LMHeadModel(GPT2Config(**{"n_layer": 6, **sizes})).eval()
        return model, torch.zeros(1, 128, dtype=torch.long)


class DoubleConv(nn.Sequential):
    def __init__(self, channels, width):
        first, second = (nn.Conv2d(each, width, 3, padding=1) for each in (channels, width))
        super().__init__(first, nn.ReLU(), second, nn.ReLU())


class Down(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.pool, self.conv = nn.MaxPool2d(2), DoubleConv(channels, 2 * channels)

    def forward(self, x):
        return self.conv(self.pool(x))


class Up(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.up = nn.ConvTranspose2d(channels, channels // 2, 2, 2)
        self.conv = DoubleConv(channels, channels // 2)

    def forward(self, x, skip):
        return self.conv(torch.cat([skip, self.up(x)], 1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = DoubleConv(1, 64)
        self.down = nn.ModuleList(Down(64 << level) for level in range(4))
        self.up = nn.ModuleList(Up(1024 >> level) for level in range(4))
        self.head = nn.Conv2d(64, 2, 1)

    def forward(self, image):
        x, skips = self.stem(image), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up in self.up:
            x = up(x, skips.pop())
        segments = self.head(x)
        return segments


def unet(device="meta"):
    with torch.device(device):
        return UNet(), torch.ones(1, 1, 256, 256)


class Expert(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return self.down(functional.gelu(self.up(x)))


class MixtureOfExperts(nn.Module):
    """Every expert sees every token, and the router's best two are mixed."""

    def __init__(self, width=256, experts=8):
        super().__init__()
        self.norm, self.router = nn.LayerNorm(width), nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(Expert(width) for _ in range(experts))

    def forward(self, tokens):
        x = self.norm(tokens)
        scores = self.router(x)
        best, chosen = scores.topk(2)
        gates = torch.zeros_like(scores).scatter(-1, chosen, best.softmax(-1))
        answers = torch.stack([expert(x) for expert in self.experts], -1)
        mixed = (answers * gates[:, None]).sum(-1)
        return tokens + mixed


def mixture(device="meta"):
    with torch.device(device):
        return MixtureOfExperts(), torch.ones(128, 256)


def sequential(device="meta"):
    with torch.device(device):
        first = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)
        second = nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)
        head = nn.Flatten(), nn.Linear(1600, 128), nn.Tanh(), nn.Linear(128, 10)
        return nn.Sequential(*first, *second, *head).eval(), torch.ones(8, 1, 28, 28)


def rnn(x, h, Wx, Wh, b):
    states = []
    for t in range(x.shape[1]):
        h = np.tanh(x[:, t] @ Wx + h @ Wh + b)
        states.append(h)
    sequence = np.stack(states, axis=1)
    return sequence


def rnn_arguments(steps=20):
    return [gk.spec(shape) for shape in [(8, steps, 32), (8, 64), (32, 64), (64, 64), (64,)]]


def quantised_path():
    """MiniLM with weights of 8 bits, as ONNX Runtime's dynamic quantisation leaves it."""
    return minilm_path("model_quantized")


OPENINGS = {
    "resnet50": lambda: gk.from_torch(*resnet50("cpu")),
    "gpt2": lambda: gk.from_torch(*gpt2()),
    "minilm": lambda: gk.load(minilm_path()),
    "unet": lambda: gk.from_torch(*unet()),
    "mixture": lambda: gk.from_torch(*mixture()),
    "rnn": lambda: gk.trace(rnn, *rnn_arguments()),
    "quantised": lambda: gk.load(quantised_path()),
    "sequential": lambda: gk.from_torch(*sequential("cpu")),
}
