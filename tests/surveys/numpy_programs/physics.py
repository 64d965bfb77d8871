"""Simulations: fields on grids, finite elements and particles."""

from dataclasses import dataclass

import numpy as np
from numpy.fft import fft, fftfreq, ifft

G = 1.0
SOFTENING = 0.1
ELEMENTS = np.array([[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]])
GRID = np.linspace(0, 2 * np.pi, 8, endpoint=False)


def heat_2d(u0, kappa):
    dx, dt = 0.25, 0.01
    u = u0.copy()
    for _ in range(3):
        un = u.copy()
        u[1:-1, 1:-1] += (
            kappa[0]
            * dt
            / dx**2
            * (un[2:, 1:-1] + un[:-2, 1:-1] + un[1:-1, 2:] + un[1:-1, :-2] - 4 * un[1:-1, 1:-1])
        )
        u[0, :] = u[-1, :] = 0
        u[:, 0] = 1
        u[:, -1] = u[:, -2]
    qy, qx = np.gradient(u, dx)
    return u, np.hypot(qx[1:-1], qy[1:-1])


def heat_2d_args(rng):
    return rng.uniform(size=(5, 5)), rng.uniform(0.5, 1, 1)


def wave_1d(initial, c):
    nx = initial.size
    dx = 1 / (nx - 1)
    dt = 0.9 * dx / np.max(c)
    steps = int(np.ceil(0.4 / dt))
    C2 = (c * dt / dx) ** 2
    u, u_n, u_nm1 = np.zeros(nx), np.zeros(nx), np.zeros(nx)
    u_n[:] = initial
    u_nm1[:] = u_n
    for _ in range(steps):
        for i in range(1, nx - 1):
            u[i] = 2 * u_n[i] - u_nm1[i] + C2[i] * (u_n[i + 1] - 2 * u_n[i] + u_n[i - 1])
        u[[0, -1]] = 0
        u_nm1, u_n, u = u_n, u, u_nm1
    return u_n


def wave_1d_args(rng):
    return rng.normal(size=6), rng.uniform(0.8, 1.2, 6)


def spectral_burgers(u, nu):
    n = len(u)
    k = 2 * np.pi * fftfreq(n, d=GRID[1] - GRID[0])
    dt = 0.02
    u_hat = fft(u + np.sin(GRID))
    for _ in range(3):
        u = np.real(ifft(u_hat))
        nonlinear = -0.5j * k * fft(u**2)
        nonlinear[np.abs(k) > n / 3] = 0
        u_hat = (u_hat + dt * nonlinear) * np.exp(-nu * k**2 * dt)
    return ifft(u_hat).real, np.abs(u_hat[: n // 2]) ** 2


def spectral_burgers_args(rng):
    return rng.normal(size=8), rng.uniform(0.1, 0.2, 1)


def fem_poisson(nodes, source):
    n = len(nodes)
    K, F = np.zeros((n, n)), np.zeros(n)
    for element in ELEMENTS:
        (x1, y1), (x2, y2), (x3, y3) = nodes[element]
        area = 0.5 * abs(np.linalg.det(np.column_stack((np.ones(3), nodes[element]))))
        B = np.array([[y2 - y3, y3 - y1, y1 - y2], [x3 - x2, x1 - x3, x2 - x1]]) / (2 * area)
        K[np.ix_(element, element)] += area * B.T @ B
        F[element] += area / 3 * np.mean(source[element])
    free = np.setdiff1d(np.arange(n), [0, 1])
    u = np.zeros(n)
    u[free] = np.linalg.solve(K[free][:, free], F[free])
    return u, 0.5 * u @ K @ u


def fem_poisson_args(rng):
    square = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0.5, 0.5]])
    return square + 0.05 * rng.normal(size=(5, 2)), rng.normal(size=5)


@dataclass
class Bodies:
    pos: np.ndarray
    vel: np.ndarray
    mass: np.ndarray

    def acceleration(self):
        d = self.pos[None, :, :] - self.pos[:, None, :]
        inv_r3 = (d**2).sum(-1) + SOFTENING**2
        inv_r3[inv_r3 > 0] = inv_r3[inv_r3 > 0] ** -1.5
        return G * np.einsum("ijk,ij,j->ik", d, inv_r3, self.mass)

    def energy(self):
        i, j = np.triu_indices(len(self.mass), k=1)
        r = np.sqrt(np.square(self.pos[i] - self.pos[j]).sum(axis=1))
        kinetic = 0.5 * np.sum(self.mass[:, None] * self.vel**2)
        return kinetic - G * np.sum(self.mass[i] * self.mass[j] / r)


def n_body(pos, vel, mass):
    bodies = Bodies(np.array(pos), np.array(vel), mass)
    bodies.vel -= np.average(vel, axis=0, weights=mass)
    dt = 0.05
    history = np.zeros((*pos.shape, 3))
    for step in range(3):
        bodies.vel += bodies.acceleration() * dt / 2
        bodies.pos += bodies.vel * dt
        bodies.vel += bodies.acceleration() * dt / 2
        history[..., step] = bodies.pos
    return history, bodies.energy(), np.cross(bodies.pos, bodies.vel).T @ mass


def n_body_args(rng):
    return rng.normal(size=(3, 3)), rng.normal(size=(3, 3)), rng.uniform(0.5, 2, 3)
