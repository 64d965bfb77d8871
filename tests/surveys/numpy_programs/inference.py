"""Clustering, estimation and probabilistic models."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import logsumexp


def kmeans(X):
    k = 2
    centroids = X[:k].copy()
    for _ in range(20):
        distances = np.linalg.norm(X[:, np.newaxis] - centroids, axis=2)
        labels = np.argmin(distances, axis=1)
        new = np.array([X[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(new, centroids):
            break
        centroids = new
    inertia = sum(np.sum((X[labels == j] - centroids[j]) ** 2) for j in range(k))
    return centroids, inertia


def kmeans_args(rng):
    return (rng.normal(size=(8, 2)) + np.tile([[2.0, 0.0], [-2.0, 1.0]], (4, 1)),)


def gmm_em(X, mu):
    n, d = X.shape
    K = len(mu)
    mu = mu.copy()
    pi = np.full(K, 1 / K)
    sigma = np.array([np.cov(X.T) for _ in range(K)])
    for _ in range(2):
        log_r = np.zeros((n, K))
        for k in range(K):
            diff = X - mu[k]
            maha = np.einsum("ij,jk,ik->i", diff, np.linalg.inv(sigma[k]), diff)
            norm = np.sqrt((2 * np.pi) ** d * np.linalg.det(sigma[k]))
            log_r[:, k] = np.log(pi[k]) - 0.5 * maha - np.log(norm)
        total = logsumexp(log_r, axis=1, keepdims=True)
        r = np.exp(log_r - total)
        Nk = r.sum(axis=0)
        for k in range(K):
            mu[k] = r[:, k] @ X / Nk[k]
            diff = X - mu[k]
            sigma[k] = (r[:, k, None] * diff).T @ diff / Nk[k]
            sigma[k].flat[:: d + 1] += 1e-2
        pi = Nk / n
    return total.sum(), pi, mu, sigma


def gmm_em_args(rng):
    return rng.normal(size=(8, 2)), rng.normal(size=(2, 2))


def pca(X):
    X = X - np.mean(X, axis=0)
    C = np.cov(X, rowvar=False)
    values, vectors = np.linalg.eigh(C)
    order = np.argsort(values)[::-1]
    values, vectors = values[order], vectors[:, order]
    explained = np.cumsum(values) / np.sum(values)
    k = int(np.argmax(explained >= 0.8)) + 1
    components = vectors[:, :k]
    return X @ components @ components.T, explained


def pca_args(rng):
    return (rng.normal(size=(8, 3)) * [3.0, 2.0, 0.3],)


def rbf(A, B, length, scale):
    sqdist = np.sum(A**2, 1).reshape(-1, 1) + np.sum(B**2, 1) - 2 * np.dot(A, B.T)
    return scale**2 * np.exp(-0.5 / length**2 * sqdist)


def gaussian_process(X, y, X_new, theta):
    length, scale, noise = np.exp(theta)
    K = rbf(X, X, length, scale)
    K[np.diag_indices_from(K)] += noise
    L = cholesky(K, lower=True)
    alpha = cho_solve((L, True), y)
    Ks = rbf(X, X_new, length, scale)
    v = solve_triangular(L, Ks, lower=True)
    var = np.diag(rbf(X_new, X_new, length, scale) - v.T @ v)
    nll = 0.5 * y @ alpha + np.sum(np.log(np.diagonal(L))) + 0.5 * len(X) * np.log(2 * np.pi)
    return Ks.T @ alpha, np.sqrt(var), nll


def gaussian_process_args(rng):
    X, y, X_new = rng.normal(size=(5, 2)), rng.normal(size=5), rng.normal(size=(3, 2))
    return X, y, X_new, 0.3 * rng.normal(size=3)


class KalmanFilter:
    H = np.array([[1.0, 0.0]])

    def __init__(self, dt, q, r):
        self.F = np.array([[1, dt], [0, 1]])
        self.Q = q * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        self.R = np.atleast_2d(r)
        self.x = np.zeros((2, 1))
        self.P = np.eye(2) * 10

    def predict(self):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + self.Q

    def update(self, z):
        S = self.H @ self.P @ self.H.T + self.R
        K = self.P @ self.H.T @ np.linalg.inv(S)
        self.x += K @ (z - self.H @ self.x)
        self.P = (np.identity(2) - K @ self.H) @ self.P


def kalman(zs, params):
    kf = KalmanFilter(*params)
    track = []
    for z in zs:
        kf.predict()
        if not np.isnan(z):
            kf.update(z)
        track.append(kf.x.flatten())
    return np.asarray(track), kf.P


def kalman_args(rng):
    return np.arange(4) + rng.normal(size=4), rng.uniform(0.5, 1.5, 3)


def hmm(pi, A, B, obs):
    T, N = len(obs), A.shape[0]
    alpha = np.zeros((T, N))
    c = np.zeros(T)
    alpha[0] = pi * B[:, obs[0]]
    for t in range(T):
        if t > 0:
            for j in range(N):
                alpha[t, j] = alpha[t - 1].dot(A[:, j]) * B[j, obs[t]]
        c[t] = alpha[t].sum()
        alpha[t] /= c[t]

    # Viterbi
    delta = np.log(pi) + np.log(B[:, obs[0]])
    back = np.zeros((T, N), dtype=int)
    for t in range(1, T):
        scores = delta[:, None] + np.log(A)
        back[t] = scores.argmax(0)
        delta = scores.max(0) + np.log(B[:, obs[t]])
    path = np.zeros(T, dtype=np.int32)
    path[-1] = np.argmax(delta)
    for t in range(T - 2, -1, -1):
        path[t] = back[t + 1, path[t + 1]]
    return np.log(c).sum(), alpha[np.arange(T), path], max(delta)


def hmm_args(rng):
    pi, A, B = rng.dirichlet([3] * 3), rng.dirichlet([3] * 3, 3), rng.dirichlet([3] * 4, 3)
    return pi, A, B, rng.integers(0, 4, 4)


def sinkhorn(x, y, a):
    a = a / a.sum()
    b = np.ones(len(y)) / len(y)
    C = np.subtract.outer(x, y) ** 2
    K = np.exp(-C / (0.7 * C.max()))
    u, v = np.ones_like(a), np.ones(b.size)
    err, it = np.inf, 0
    while err > 1e-6 and it < 100:
        u_prev = u
        v = np.divide(b, K.T @ u)
        u = a / (K @ v)
        err = abs(u - u_prev).max()
        it += 1
    P = np.diag(u) @ K @ np.diag(v)
    return P, np.sum(P * C)


def sinkhorn_args(rng):
    return rng.normal(size=4), rng.normal(size=3), rng.uniform(0.5, 1, 4)
