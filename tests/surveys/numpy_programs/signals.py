"""Time series, images and prices."""

import math

import numpy as np
from scipy.special import erf

SOBEL = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]])


def dtw(s, t):
    n, m = len(s), len(t)
    D = np.full((n + 1, m + 1), np.inf)
    D[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = abs(s[i - 1] - t[j - 1])
            D[i, j] = cost + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    i, j, path = n, m, []
    while (i, j) != (0, 0):
        path.append(s[i - 1] - t[j - 1])
        move = np.argmin([D[i - 1, j - 1], D[i - 1, j], D[i, j - 1]])
        i, j = [(i - 1, j - 1), (i - 1, j), (i, j - 1)][move]
    return D[n, m], np.std(path)


def dtw_args(rng):
    return rng.normal(size=4), rng.normal(size=3)


def normal_cdf(x):
    return 0.5 * (1 + erf(x / math.sqrt(2)))


def option_prices(market):
    S, K, r, sigma = market
    T, steps = 1.0, 4
    d1 = (np.log(S / K) + (r + sigma**2 / 2) * T) / (sigma * math.sqrt(T))
    d2 = d1 - sigma * np.sqrt(T)
    european = K * np.exp(-r * T) * normal_cdf(-d2) - S * normal_cdf(-d1)

    dt = T / steps
    up = np.exp(sigma * np.sqrt(dt))
    q = (np.exp(r * dt) - 1 / up) / (up - 1 / up)
    prices = S * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(K - prices, 0)
    for i in range(steps, 0, -1):
        values[:i] = np.exp(-r * dt) * (q * values[1 : i + 1] + (1 - q) * values[:i])
        prices = prices[:-1] * up
        values[:i] = np.where(K - prices > values[:i], K - prices, values[:i])

    z = np.random.default_rng(0).standard_normal((16, steps))
    paths = S * np.cumprod(np.exp((r - 0.5 * sigma**2) * dt + sigma * dt**0.5 * z), axis=1)
    payoff = (paths.mean(axis=1) - K).clip(min=0)
    return european, values[0], np.exp(-r * T) * payoff.mean(), np.percentile(paths[:, -1], 5)


def option_prices_args(rng):
    return (np.array([1.0, 1.05, 0.05, 0.3]) * rng.uniform(0.95, 1.05, 4),)


def filter_signal(x, b, a):
    x = x - np.polyval(np.polyfit(np.arange(len(x)), x, 1), np.arange(len(x)))
    y = np.zeros(len(x))
    for n in range(len(x)):
        acc = 0
        for k in range(min(n + 1, len(b))):
            acc += b[k] * x[n - k]
        for k in range(1, min(n + 1, len(a))):
            acc -= a[k] * y[n - k]
        y[n] = acc / a[0]
    smooth = np.convolve(y, np.ones(3) / 3, mode="same")
    autocorrelation = np.correlate(smooth, smooth, "full")[len(x) - 1 :]
    autocorrelation /= autocorrelation[0]
    spectrum = 20 * np.log10(np.abs(np.fft.rfft(smooth * np.hanning(len(x)))) + 1e-3)
    return smooth, autocorrelation, spectrum


def filter_signal_args(rng):
    return rng.normal(size=8), rng.normal(size=3), np.array([1, -0.4, 0.1]) * rng.uniform(1, 2)


def edge_detector(rgb):
    gray = np.dot(rgb[..., :3], [0.299, 0.587, 0.114])
    gray = (gray - gray.min()) / np.ptp(gray)
    padded = np.pad(gray, 1, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))
    gx = np.tensordot(windows, np.flipud(np.fliplr(SOBEL)), axes=2)
    gy = (windows * np.rot90(SOBEL)).sum(axis=(-1, -2))
    magnitude = np.sqrt(gx**2 + gy**2 + 1e-3)
    magnitude *= 255.0 / magnitude.max()
    denoised = np.median(windows.reshape(*gray.shape, -1), axis=-1)
    edges = magnitude.copy()
    weak = (magnitude < magnitude.mean()) & ~(denoised > 0.6)
    edges[weak] *= 0.1
    rows, cols = np.nonzero(magnitude > magnitude.mean())
    strongest = np.unravel_index(magnitude.argmax(), magnitude.shape)
    return np.dstack([edges, denoised]), gray[rows, cols].mean(), gray[strongest]


def edge_detector_args(rng):
    return (rng.uniform(size=(4, 5, 3)),)


def knn_regression(X, y, queries):
    k = 3
    mean, std = X.mean(0), X.std(0, ddof=1)
    std[std == 0] = 1
    X, queries = (X - mean) / std, (queries - mean) / std
    predictions = []
    for query in queries:
        distances = np.sqrt(((X - query) ** 2).sum(axis=1))
        nearest = np.argsort(distances)[:k]
        weights = np.reciprocal(distances[nearest])
        predictions.append(np.dot(weights, y.take(nearest)) / sum(weights))
    bins = np.digitize(y, [-0.5, 0.5])
    group_means = np.bincount(bins, weights=y, minlength=3) / np.maximum(
        np.bincount(bins, minlength=3), 1
    )
    return np.array(predictions), group_means


def knn_regression_args(rng):
    return rng.normal(size=(6, 2)), rng.normal(size=6), rng.normal(size=(3, 2))


def bilinear_warp(image, angle):
    h, w = image.shape
    c, s = np.cos(angle[0]), np.sin(angle[0])
    rotation = np.array(((c, -s), (s, c)))
    yy, xx = np.mgrid[:h, :w]
    center = np.array([[(w - 1) / 2], [(h - 1) / 2]])
    x, y = rotation @ (np.vstack([xx.ravel(), yy.ravel()]) - center) + center
    x0, y0 = np.floor(x).astype(int), np.floor(y).astype(int)
    out = np.zeros(h * w)
    for dy in (0, 1):
        for dx in (0, 1):
            xi, yi = x0 + dx, y0 + dy
            inside = np.logical_and.reduce([xi >= 0, xi < w, yi >= 0, yi < h])
            weight = (1 - np.abs(x - xi)) * (1 - np.abs(y - yi))
            out[inside] += weight[inside] * image[yi[inside], xi[inside]]
    return out.reshape(h, w)


def bilinear_warp_args(rng):
    return rng.uniform(size=(4, 4)), rng.uniform(0.2, 0.6, 1)
