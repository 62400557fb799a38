"""Algorithm 1 in dense float64 NumPy: one product per step, one exact solve per alternation."""

import numpy as np


def run_dense_algorithm_1(A, y, eta, eta_start=0.6, gain=0.25, seed=0):
    rng = np.random.default_rng(seed)
    norms = np.linalg.norm(A, axis=0)
    normalised = A / norms
    gram = normalised.T @ normalised
    projections = normalised.T @ y
    np.fill_diagonal(gram, 0)
    r = np.zeros(A.shape[1])
    dt = 0.1
    noise_scale = np.sqrt(0.1 / 1e7)
    for alternation in range(51):
        threshold = max(eta_start * (1 - alternation / 50), eta)
        c, s = np.zeros((2, r.size))
        for step in range(50):
            pump = 1.5 * (step / 50) ** 2
            field = projections - gram @ (r * (c > 0))
            q = c * c + s * s
            noise = noise_scale * np.sqrt(q + 0.5) * rng.standard_normal((2, r.size))
            c += dt * ((pump - 1 - q) * c + gain * (np.abs(field) - threshold)) + noise[0]
            s += dt * (-pump - 1 - q) * s + noise[1]
        support = np.flatnonzero(c > 0)
        r = np.zeros(r.size)
        r[support] = np.linalg.solve(
            gram[np.ix_(support, support)] + np.eye(support.size), projections[support]
        )
    return r / norms
