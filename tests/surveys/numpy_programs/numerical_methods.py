"""Exercises from a course on numerical analysis."""

import numpy as np
from numpy import array, dot, sqrt, zeros
from numpy.linalg import norm, solve

TOL = 1e-8


def newton_logistic(X, y):
    X = np.c_[np.ones(len(X)), X]
    lam = 0.5

    def f(w):
        return np.logaddexp(0, -(2 * y - 1) * (X @ w)).sum() + lam / 2 * w @ w

    w = zeros(X.shape[1])
    for _ in range(25):
        p = 1 / (1 + np.exp(-X @ w))
        g = X.T @ (p - y) + lam * w
        if norm(g) < 1e-5:
            break
        H = X.T @ np.diag(p * (1 - p)) @ X + lam * np.eye(w.size)
        step = -solve(H, g)
        t = 1.0
        while f(w + t * step) > f(w) + 1e-4 * t * g.dot(step):
            t *= 0.5
        w += t * step
    return w, f(w)


def newton_logistic_args(rng):
    return rng.normal(size=(6, 2)), rng.integers(0, 2, 6)


def conjugate_gradients(M, b):
    A = M.T @ M + np.eye(len(b))
    assert np.allclose(A, A.T), "A must be symmetric"
    x = np.zeros_like(b, dtype=float)
    r = b - dot(A, x)
    p = r.copy()
    rs_old = np.inner(r, r)
    for _ in range(2 * len(b)):
        Ap = dot(A, p)
        alpha = rs_old / dot(p, Ap)
        x += alpha * p
        r -= alpha * Ap
        rs_new = np.vdot(r, r)
        if sqrt(rs_new) < TOL:
            break
        p *= rs_new / rs_old
        p += r
        rs_old = rs_new
    return x


def conjugate_gradients_args(rng):
    return rng.normal(size=(4, 4)), rng.normal(size=4)


def gaussian_elimination(A, b):
    n = len(b)
    M = np.hstack([np.array(A, dtype=float), b.reshape(-1, 1)])
    det = 1
    for k in range(n - 1):
        p = k + np.argmax(np.abs(M[k:, k]))
        if abs(M[p, k]) < 1e-12:
            raise ValueError("Matrix is singular")
        if p != k:
            M[[k, p]] = M[[p, k]]
            det = -det
        for i in range(k + 1, n):
            factor = M[i, k] / M[k, k]
            M[i, k:] -= factor * M[k, k:]
    x = zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (M[i, -1] - dot(M[i, i + 1 : n], x[i + 1 :])) / M[i, i]
    return x, det * np.prod(M.diagonal())


def gaussian_elimination_args(rng):
    return rng.normal(size=(4, 4)), rng.normal(size=4)


def gram_schmidt(A):
    m, n = np.shape(A)
    V = A.astype(np.float64)
    Q, R = zeros((m, n)), zeros((n, n))
    for j, v in enumerate(V.T):
        for i in range(j):
            q = Q[:, i]
            R[i][j] = q @ v
            v -= R[i][j] * q
        R[j, j] = norm(v)
        if np.isclose(R[j, j], 0):
            continue
        Q[:, j] = v / R[j, j]
    return Q, R


def gram_schmidt_args(rng):
    return (rng.normal(size=(4, 3)),)


def cubic_spline(x, y, points):
    n = len(x)
    h = np.diff(x)
    lower, diag, upper = np.r_[h[:-1], 0], np.r_[1, 2 * (h[:-1] + h[1:]), 1], np.r_[0, h[1:]]
    rhs = zeros(n)
    rhs[1:-1] = 6 * np.diff(np.diff(y) / h)
    for i in range(1, n):  # the Thomas algorithm
        w = lower[i - 1] / diag[i - 1]
        diag[i] -= w * upper[i - 1]
        rhs[i] -= w * rhs[i - 1]
    m = rhs
    m[-1] /= diag[-1]
    for i in reversed(range(n - 1)):
        m[i] = (rhs[i] - upper[i] * m[i + 1]) / diag[i]
    i = np.clip(np.searchsorted(x, points) - 1, 0, n - 2)
    a, b = (x[i + 1] - points) / h[i], (points - x[i]) / h[i]
    return a * y[i] + b * y[i + 1] + ((a**3 - a) * m[i] + (b**3 - b) * m[i + 1]) * h[i] ** 2 / 6


def cubic_spline_args(rng):
    return np.cumsum(rng.uniform(0.5, 1, 5)), rng.normal(size=5), rng.uniform(1, 2.5, 4)


def lorenz(t, state, sigma, rho, beta):
    x, y, z = state
    return array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


def rk4(y0, params):
    ts, h = np.linspace(0, 0.1, 5, retstep=True)
    ys = zeros((len(ts), len(y0)))
    ys[0] = y0
    for i, t in enumerate(ts[:-1]):
        k1 = lorenz(t, ys[i], *params)
        k2 = lorenz(t + h / 2, ys[i] + h / 2 * k1, *params)
        k3 = lorenz(t + h / 2, ys[i] + h / 2 * k2, *params)
        k4 = lorenz(t + h, ys[i] + h * k3, *params)
        ys[i + 1] = ys[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return ys, np.trapezoid(ys[:, 2], ts)


def rk4_args(rng):
    return rng.normal(size=3), array([10, 28, 8 / 3]) + 0.1 * rng.normal(size=3)


def pagerank(weights, edges):
    n, damping = 5, 0.85
    A = zeros((n, n))
    for (src, dst), w in zip(edges, weights, strict=True):
        A[src, dst] += w
    np.fill_diagonal(A, 0)
    out_degree = A.sum(axis=1)
    dangling = np.where(out_degree == 0)[0]
    A[dangling, :] = 1.0
    A /= A.sum(axis=1, keepdims=True)
    rank = np.repeat(1 / n, n)
    while True:
        new = (1 - damping) / n + damping * rank @ A
        if norm(new - rank, 1) < 1e-4:
            return new
        rank = new


def pagerank_args(rng):
    return rng.uniform(0.5, 2, 8), rng.integers(0, 5, (8, 2))
