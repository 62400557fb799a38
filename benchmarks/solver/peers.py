"""The default solver's peers, each with a grid of settings from which an oracle selects."""

import itertools
from functools import partial

import lazy_loader
import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from sklearn.linear_model import orthogonal_mp

celer = lazy_loader.load("celer")
skglm = lazy_loader.load("skglm")


def refit_support(A, y, x, floor=0.0):
    """Return the least-squares fit on the entries of `x` with magnitude above `floor`."""
    support = np.flatnonzero(np.abs(x) > floor)
    fitted = np.zeros(x.size)
    columns = A[:, support]
    if scipy.sparse.issparse(A):
        fitted[support] = scipy.sparse.linalg.lsqr(columns, y, x0=x[support])[0]
    elif 0 < support.size < len(y):
        fitted[support] = scipy.linalg.solve(columns.T @ columns, y @ columns, assume_a="pos")
    return fitted


def _to_column_major(A):
    return scipy.sparse.csc_matrix(A) if scipy.sparse.issparse(A) else np.asfortranarray(A)


def solve_with_celer(A, y, penalty, tol, floor):
    A = _to_column_major(A)
    model = celer.Lasso(penalty / len(y), fit_intercept=False, tol=tol, p0=A.shape[1] // 10)
    return refit_support(A, y, model.fit(A, y).coef_, floor * penalty)


def solve_with_celer_groups(A, y, penalty, tol, floor):
    """For complex data in real form, where each pair of columns is one entry."""
    A = _to_column_major(A)
    model = celer.GroupLasso(2, penalty / len(y), fit_intercept=False, tol=tol, p0=A.shape[1] // 20)
    x = model.fit(A, y).coef_
    return refit_support(A, y, np.repeat(np.hypot(x[::2], x[1::2]), 2), floor * penalty)


def solve_with_skglm(A, y, penalty, steps, tol):
    """Call the solver directly, because the estimator would validate A at each step."""
    A = _to_column_major(A)
    row_count = len(y)
    solver = skglm.solvers.AndersonCD(tol=tol * penalty / row_count, fit_intercept=False, p0=100)
    datafit = skglm.datafits.Quadratic()
    x = np.zeros(A.shape[1])
    fitted = np.zeros(row_count)
    for level in np.geomspace(np.abs(A.T @ y).max(), penalty, steps + 1)[1:]:
        # Unit columns have a curvature of 1 / rows in skglm's scaling.
        mcp = skglm.penalties.MCPenalty(level / row_count, gamma=3.0 * row_count)
        x = solver.solve(A, y, datafit, mcp, x, fitted)[0]
    return x


def solve_with_omp(A, y, residual, precompute):
    return orthogonal_mp(A, y, tol=residual**2 * len(y), precompute=precompute)


def build_peer_grids(noise):
    """Return each peer's candidate settings, as functions of A and y."""
    penalties = [1.5 * noise, 2.5 * noise] if noise else [0.03, 0.01, 0.005]
    residuals = [0.8 * noise, noise] if noise else [2e-3, 1e-3]

    def expand_grid(solver, *axes):
        names = solver.__code__.co_varnames[2 : 2 + len(axes)]
        points = itertools.product(*axes)
        return [partial(solver, **dict(zip(names, point, strict=True))) for point in points]

    floors = [0, 1] if noise else [0]
    return {
        "celer": expand_grid(solve_with_celer, penalties, [1e-2, 1e-3], floors),
        "celer groups": expand_grid(solve_with_celer_groups, penalties, [1e-2, 1e-3], floors),
        "skglm": expand_grid(solve_with_skglm, penalties, [2, 3, 5], [1]),
        "OMP": expand_grid(solve_with_omp, residuals, [False, True]),
    }


def wrap_real_solver(solver):
    """Wrap a real `solver` so that it accepts complex A and y."""

    def solve(A, y):
        real = np.empty((2 * A.shape[0], 2 * A.shape[1]), order="F")
        real[::2, ::2] = A.real
        real[1::2, ::2] = A.imag
        real[::2, 1::2] = -A.imag
        real[1::2, 1::2] = A.real
        return solver(real, y.view(float)).view(complex)

    return solve


def list_peers(A, y, noise):
    """Return (name, job) for each setting of each peer that accepts this kind of `A`."""
    grids = build_peer_grids(noise)
    if np.iscomplexobj(A):
        grids = {name: list(map(wrap_real_solver, grid)) for name, grid in grids.items()}
    else:
        del grids["celer groups"]
    if scipy.sparse.issparse(A):
        del grids["OMP"]
    return [(name, partial(solver, A, y)) for name, grid in grids.items() for solver in grid]
