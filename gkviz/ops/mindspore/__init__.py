"""MindSpore's ops, reached as `gk.op("mindspore::Name")`. Importing a module registers its ops."""

from gkviz.ops.mindspore import activations, arithmetic, gru, layers, optimizers, shapes  # noqa: F401
