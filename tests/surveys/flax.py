"""Flax models, and JAX programs as people write them, against JAX in values and gradients.

Each is compared op by op and fused, and again after saving and loading. None may need a foreign
call. Run: python -m tests.surveys.flax [name ...]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import lax
from jax.experimental.ode import odeint

import gkviz as gk
from tests.frontends.jax.checks import assert_close, check, every_node

RNG = np.random.default_rng(0)


def floats(*shape, scale=1):
    return np.asarray(RNG.normal(size=shape) * scale, "float32")


TOKENS, LABELS = RNG.integers(0, 11, (2, 6), "int32"), np.int32([2, 0])
IMAGES, SERIES, LENGTHS = floats(2, 8, 8, 3), floats(2, 5, 3), np.int32([5, 3])


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, mask):
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=mask)
        hidden = nn.gelu(nn.Dense(16)(nn.RMSNorm()(x)))
        return x + nn.Dropout(0.1, deterministic=True)(nn.Dense(8)(hidden)), None


class Transformer(nn.Module):
    layers: int = 2
    is_scanned: bool = False

    @nn.compact
    def __call__(self, tokens):
        embed, mask = nn.Embed(11, 8), nn.make_causal_mask(tokens)
        x = embed(tokens) + nn.Embed(16, 8)(jnp.arange(tokens.shape[1]))
        if self.is_scanned:
            stacked = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
            blocks = nn.scan(nn.remat(Block), **stacked, in_axes=nn.broadcast, length=self.layers)
            x, _ = blocks()(x, mask)
        for _ in range(0 if self.is_scanned else self.layers):
            x, _ = Block()(x, mask)
        logits = embed.attend(nn.LayerNorm()(x))
        return optax.softmax_cross_entropy_with_integer_labels(logits, jnp.roll(tokens, -1, 1))


class ConvNet(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = nn.relu(nn.BatchNorm(use_running_average=False)(nn.Conv(4, (3, 3))(images)))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        x = x + nn.silu(nn.GroupNorm(2)(nn.Conv(4, (3, 3), feature_group_count=4)(x)))
        return nn.log_softmax(nn.Dense(3)(nn.avg_pool(x, (2, 2), (2, 2)).mean((1, 2))))


class UNet(nn.Module):
    @nn.compact
    def __call__(self, images):
        skip = nn.leaky_relu(nn.Conv(4, (3, 3), kernel_dilation=2, padding="CIRCULAR")(images))
        low = nn.PReLU()(nn.InstanceNorm()(nn.Conv(6, (3, 3), 2)(skip)))
        up = nn.ConvTranspose(4, (3, 3), (2, 2))(low)
        resized = jax.image.resize(low, (2, 8, 8, 6), "bilinear")
        return nn.sigmoid(nn.Conv(1, (1, 1))(jnp.concatenate([skip, up, resized], -1)))


class Recurrent(nn.Module):
    @nn.compact
    def __call__(self, series, lengths):
        both = nn.Bidirectional(nn.RNN(nn.GRUCell(4)), nn.RNN(nn.OptimizedLSTMCell(4)))
        x = both(series, seq_lengths=lengths)
        (_, h), _ = nn.RNN(nn.LSTMCell(4), return_carry=True)(x, seq_lengths=lengths)
        return nn.Dense(2)(h)


def linen(model, *inputs):
    """Random numbers in every variable, since a bias of 0 or a scale of 1 would hide mistakes."""
    shapes = jax.eval_shape(model.init, jax.random.key(0), *inputs)
    variables = jax.tree.map(lambda struct: floats(*struct.shape, scale=0.5), shapes)
    return partial(model.apply, mutable=["batch_stats"]), variables, *inputs


class NnxTransformer(nnx.Module):
    def __init__(self, rngs):
        self.embed, self.norm = nnx.Embed(11, 8, rngs=rngs), nnx.LayerNorm(8, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)
        self.mlp = nnx.Sequential(
            nnx.Linear(8, 16, rngs=rngs), nnx.gelu, nnx.Linear(16, 8, rngs=rngs)
        )

    def __call__(self, tokens):
        x = self.embed(tokens)
        x += self.attention(self.norm(x), mask=nnx.make_causal_mask(tokens))
        return self.embed.attend(x + self.mlp(x))


class NnxConvNet(nnx.Module):
    def __init__(self, rngs):
        self.conv, self.norm = nnx.Conv(3, 4, (3, 3), rngs=rngs), nnx.BatchNorm(4, rngs=rngs)
        self.head = nnx.Linear(64, 3, rngs=rngs)

    def __call__(self, images):
        x = nnx.max_pool(nnx.relu(self.norm(self.conv(images))), (2, 2), (2, 2))
        return self.head(x.reshape(len(x), -1))


def nnx_recurrent(rngs):
    return nnx.RNN(nnx.LSTMCell(3, 4, rngs=rngs), rngs=False)


def with_state(make, *inputs, **options):
    definition, state = nnx.split(nnx.eval_shape(lambda: make(nnx.Rngs(0))))
    state = jax.tree.map(lambda struct: floats(*struct.shape, scale=0.5), state)
    return lambda state, *x: nnx.merge(definition, state, copy=True)(*x, **options), state, *inputs


def training_step():
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-2, eps=1e-3))

    def loss(params, x, labels):
        for w, b in params[:-1]:
            x = jnp.tanh(x @ w + b)
        logits = x @ params[-1][0] + params[-1][1]
        return -jnp.mean(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, 3))

    @jax.jit
    def step(params, state, x, labels):
        value, grads = jax.value_and_grad(loss)(params, x, labels)
        updates, state = optimizer.update(grads, state, params)
        return value, optax.apply_updates(params, updates), state

    params = [(floats(4, 5), floats(5)), (floats(5, 3), floats(3))]
    return step, params, optimizer.init(params), floats(2, 4), LABELS


def pendulum(state, time, damping):
    angle, speed = state
    return jnp.array([speed, -damping * speed - jnp.sin(angle)])


def runge_kutta(start, damping):
    def step(y, t, dt=0.1):
        k1 = pendulum(y, t, damping)
        k2 = pendulum(y + dt / 2 * k1, t, damping)
        k3 = pendulum(y + dt / 2 * k2, t, damping)
        k4 = pendulum(y + dt * k3, t, damping)
        return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

    return lax.scan(step, start, jnp.linspace(0, 1, 11))[1]


def adaptive_solver(start, damping):
    return odeint(pendulum, start, jnp.linspace(0, 1, 3), damping, rtol=1e-6, atol=1e-6)


def attention(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / jnp.sqrt(q.shape[-1])
    scores = jnp.where(jnp.tril(jnp.ones(scores.shape[-2:], bool)), scores, -jnp.inf)
    by_hand = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)
    return by_hand, jax.nn.dot_product_attention(q, k, v, is_causal=True)


def svm_loss(w, x, labels):
    scores, rows = x @ w, jnp.arange(len(x))
    margins = jnp.maximum(0, scores - scores[rows, labels][:, None] + 1)
    return margins.at[rows, labels].set(0).sum(1).mean()


def heat(u):
    def step(_, u):
        flow = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        return u.at[1:-1, 1:-1].add(0.2 * flow).at[0].set(1.0)

    return lax.fori_loop(0, 5, step, u)


def experts(router, weights, x):
    gates, chosen = lax.top_k(x @ router, 2)
    outputs = jax.vmap(lambda token, own: token @ weights[own])(x, chosen)
    return jnp.einsum("tk,tkd->td", jax.nn.softmax(gates), outputs), jnp.bincount(
        chosen.ravel(), length=4
    )


DAMPING = np.array(0.3, "float32")
MODELS = {
    "linen transformer": lambda: linen(Transformer(), TOKENS),
    "linen transformer, scanned with remat": lambda: linen(Transformer(is_scanned=True), TOKENS),
    "linen convolutional": lambda: linen(ConvNet(), IMAGES),
    "linen U-Net": lambda: linen(UNet(), IMAGES),
    "linen recurrent": lambda: linen(Recurrent(), SERIES, LENGTHS),
    "NNX transformer": lambda: with_state(NnxTransformer, TOKENS),
    "NNX convolutional": lambda: with_state(NnxConvNet, IMAGES),
    "NNX recurrent": lambda: with_state(nnx_recurrent, SERIES, initial_carry=(floats(2, 4),) * 2),
    "a training step with Optax": training_step,
    "Runge-Kutta with scan": lambda: (runge_kutta, floats(2), DAMPING),
    "odeint, with its adjoint rule": lambda: (adaptive_solver, floats(2), DAMPING),
    "attention with einsum": lambda: (attention, *floats(3, 2, 4, 2, 3)),
    "an SVM loss with .at[].set": lambda: (svm_loss, floats(4, 3), floats(2, 4), LABELS),
    "heat flow with .at[].add": lambda: (heat, floats(5, 6)),
    "a mixture of experts": lambda: (experts, floats(3, 4), floats(4, 3, 3), floats(5, 3)),
}


def compare(fn, *args, saved=True):
    """Raises if the function's graph differs from JAX in any way, or has a foreign call."""
    graph = check(fn, *args, fused=True)
    if saved:
        with tempfile.TemporaryDirectory() as folder:
            graph.save(path := Path(folder, "model.gkviz"))
            given = graph.name_arguments(args, {})
            assert_close(gk.grad(gk.load(path)).run(given)[1], gk.grad(graph).run(given)[1])
    return graph


def main(names):
    matches = 0
    for name in names:
        try:
            graph = compare(*MODELS[name]())
            verdict = f"matches, with {sum(1 for _ in every_node(graph))} nodes at all depths"
            matches += 1
        except Exception as error:
            verdict = f"FAILS: {type(error).__name__}: {' '.join(str(error).split())[:400]}"
        print(f"{name:40} {verdict}", flush=True)
    print(f"{matches} of {len(names)} match JAX in values and gradients, with no foreign call.")
    return matches == len(names)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or list(MODELS)))
