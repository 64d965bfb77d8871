"""Layers and losses, as in a first course on neural networks."""

import numpy as np


def svm_loss(W, X, y):
    reg = 0.05
    n = X.shape[0]
    scores = X.dot(W)
    correct = scores[np.arange(n), y].reshape(-1, 1)
    margins = np.maximum(0, scores - correct + 1)
    margins[range(n), y] = 0
    loss = margins.sum() / n
    loss += reg * np.sum(W * W)

    binary = np.zeros_like(margins)
    binary[margins > 0] = 1
    binary[range(n), y] -= binary.sum(axis=1)
    dW = X.T @ binary
    dW /= n
    dW += 2 * reg * W
    return loss, dW


def svm_loss_args(rng):
    return rng.normal(size=(4, 3)), rng.normal(size=(5, 4)), rng.integers(0, 3, 5)


def softmax_loss_naive(W, X, y):
    loss = 0.0
    dW = np.zeros(W.shape)
    num_train, num_classes = len(X), W.shape[1]
    for i in range(num_train):
        f = X[i].dot(W)
        f -= np.max(f)
        p = np.exp(f) / np.sum(np.exp(f))
        loss += -np.log(p[y[i]])
        for k in range(num_classes):
            dW[:, k] += (p[k] - (k == y[i])) * X[i]
    return loss / num_train, dW / num_train


def softmax_loss_naive_args(rng):
    return rng.normal(size=(4, 3)), rng.normal(size=(4, 4)), rng.integers(0, 3, 4)


def conv_relu_pool(x, w, b):
    stride, pad = 1, 1
    N, _, H, W = x.shape
    F, _, HH, WW = w.shape
    H_out = int(1 + (H + 2 * pad - HH) / stride)
    W_out = int(1 + (W + 2 * pad - WW) / stride)
    xp = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)), "constant", constant_values=0)
    out = np.zeros((N, F, H_out, W_out))
    for n in range(N):
        for f in range(F):
            for i in range(H_out):
                for j in range(W_out):
                    window = xp[n, :, i * stride : i * stride + HH, j * stride : j * stride + WW]
                    out[n, f, i, j] = np.sum(window * w[f]) + b[f]
    out[out < 0] = 0
    pooled = np.empty((N, F, H_out // 2, W_out // 2))
    for i, j in np.ndindex(*pooled.shape[2:]):
        pooled[:, :, i, j] = np.amax(out[:, :, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2], axis=(2, 3))
    return pooled


def conv_relu_pool_args(rng):
    return rng.normal(size=(1, 2, 4, 4)), rng.normal(size=(2, 2, 3, 3)), rng.normal(size=2)


class BatchNorm:
    def __init__(self, gamma, beta, momentum=0.9, eps=1e-5):
        self.gamma, self.beta = gamma, beta
        self.momentum, self.eps = momentum, eps
        self.running_mean = np.zeros(gamma.shape[0], dtype=gamma.dtype)
        self.running_var = np.ones(gamma.shape[0], dtype=gamma.dtype)

    def forward(self, x, train=True):
        if train:
            mu, var = x.mean(axis=0), x.var(axis=0)
            self.running_mean *= self.momentum
            self.running_mean += (1 - self.momentum) * mu
            self.running_var = self.momentum * self.running_var + (1 - self.momentum) * var
        else:
            mu, var = self.running_mean, self.running_var
        self.std = np.sqrt(var + self.eps)
        self.xhat = (x - mu) / self.std
        return self.gamma * self.xhat + self.beta

    def backward(self, dout):
        N = dout.shape[0]
        dxhat = dout * self.gamma
        total = N * dxhat - dxhat.sum(0) - self.xhat * (dxhat * self.xhat).sum(0)
        return 1.0 / N / self.std * total


def batch_norm(x, gamma, beta):
    layer = BatchNorm(gamma, beta)
    for batch in np.array_split(x, 2):
        out = layer.forward(batch)
    dx = layer.backward(np.tanh(out))
    return layer.forward(x, train=False), dx


def batch_norm_args(rng):
    return rng.normal(size=(7, 3)), rng.normal(size=3), rng.normal(size=3)


def sigmoid(x):
    """A numerically stable version of the logistic sigmoid."""
    pos_mask = x >= 0
    neg_mask = x < 0
    z = np.zeros_like(x)
    z[pos_mask] = np.exp(-x[pos_mask])
    z[neg_mask] = np.exp(x[neg_mask])
    top = np.ones_like(x)
    top[neg_mask] = z[neg_mask]
    return top / (1 + z)


def lstm_forward(x, h0, Wx, Wh, b):
    N, T, _ = x.shape
    H = h0.shape[1]
    h = np.zeros((N, T, H))
    prev_h, prev_c = h0, np.zeros_like(h0)
    for t in range(T):
        a = x[:, t, :] @ Wx + prev_h @ Wh + b
        ai, af, ao, ag = np.split(a, 4, axis=1)
        prev_c = sigmoid(af) * prev_c + sigmoid(ai) * np.tanh(ag)
        h[:, t, :] = sigmoid(ao) * np.tanh(prev_c)
        prev_h = h[:, t, :]
    return h


def lstm_forward_args(rng):
    return tuple(rng.normal(size=s) for s in [(2, 3, 3), (2, 2), (3, 8), (2, 8), (8,)])


def char_rnn(Wxh, Whh, Why, inputs, targets):
    xs, hs, ps = {}, {}, {}
    hidden_size, vocab_size = Wxh.shape
    hs[-1] = np.zeros((hidden_size, 1))
    loss = 0
    for t in range(len(inputs)):
        xs[t] = np.zeros((vocab_size, 1))
        xs[t][inputs[t]] = 1
        hs[t] = np.tanh(np.dot(Wxh, xs[t]) + np.dot(Whh, hs[t - 1]))
        y = np.dot(Why, hs[t])
        ps[t] = np.exp(y) / np.sum(np.exp(y))
        loss += -np.log(ps[t][targets[t], 0])
    dWxh, dWhh, dWhy = np.zeros_like(Wxh), np.zeros_like(Whh), np.zeros_like(Why)
    dhnext = np.zeros_like(hs[0])
    for t in reversed(range(len(inputs))):
        dy = np.copy(ps[t])
        dy[targets[t]] -= 1
        dWhy += np.dot(dy, hs[t].T)
        dhraw = (1 - hs[t] * hs[t]) * (np.dot(Why.T, dy) + dhnext)
        dWxh += np.dot(dhraw, xs[t].T)
        dWhh += np.dot(dhraw, hs[t - 1].T)
        dhnext = np.dot(Whh.T, dhraw)
    for dparam in [dWxh, dWhh, dWhy]:
        np.clip(dparam, -0.5, 0.5, out=dparam)
    return loss, dWxh, dWhh, dWhy


def char_rnn_args(rng):
    weights = [rng.normal(size=s) for s in [(3, 4), (3, 3), (4, 3)]]
    return *weights, rng.integers(0, 4, 3), rng.integers(0, 4, 3)


def word2vec_step(centers, outside, center, context, negatives):
    from scipy.special import expit

    v = centers[center[0]]
    grad_centers = np.zeros(centers.shape)
    grad_outside = np.zeros(outside.shape)
    loss = 0.0
    for word, negs in zip(context, negatives, strict=True):
        indices = [word, *list(negs)]
        signs = np.array([1] + [-1] * len(negs))
        u = outside[indices]
        z = expit(signs * u.dot(v))
        loss -= np.log(z).sum()
        delta = (z - 1) * signs
        grad_centers[center[0]] += delta @ u
        np.add.at(grad_outside, indices, np.outer(delta, v))
    return loss, centers - 0.1 * grad_centers, outside - 0.1 * grad_outside


def word2vec_step_args(rng):
    vectors = rng.normal(size=(2, 5, 3))
    return *vectors, rng.integers(0, 5, 1), rng.integers(0, 5, 2), rng.integers(0, 5, (2, 3))
