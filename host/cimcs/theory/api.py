"""The theory's public functions. Numeric arguments may be arrays, which broadcast."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from cimcs.synthetic import Source
from cimcs.theory.channel import Channel, Model
from cimcs.theory.eq12_oscillator import MAX_BIAS
from cimcs.theory.fixed_point import Branch, ParameterPoints, solve_fixed_point
from cimcs.theory.sources import Array
from cimcs.utils.validation import as_numbers
from cimcs_protocol.errors import InputError

PAPER_GAIN = 0.25
MAX_POINT_COUNT = 10**7
_PARAMETER_RANGES = {
    "alpha": (1e-4, 1e4),
    "sparseness": (0, 1),
    "eta": (1e-8, 1e3),
    "beta": (0, 1e3),
    "saturation_photons": (10, math.inf),
    "gain": (1e-6, 1e6),
}
_SEARCH_ROUNDS = 9


class Prediction(NamedTuple):
    """The values are infinite where the equations diverge, which means that recovery fails."""

    rmse: Array
    tau: Array  # the standard deviation of the noise in each entry's field
    reaction: Array  # V = aU/α, for the paper's susceptibility U


class Optimum(NamedTuple):
    eta: Array
    rmse: Array


def predict(
    alpha: ArrayLike,
    sparseness: ArrayLike,
    eta: ArrayLike,
    beta: ArrayLike = 0.0,
    *,
    source: Source = "gaussian",
    model: Model = "cim",
    branch: Branch = "low",
    saturation_photons: float = math.inf,
    gain: float = PAPER_GAIN,
) -> Prediction:
    """Predict the error as N → ∞. The results have the broadcast shape of the arguments.

    `alpha` is M/N, `sparseness` the fraction of non-zero entries, `eta` the threshold and `beta`
    the noise's standard deviation, both in the units of y.

    `model="cim"` is Eq. 13, or Eq. 12 with feedback `gain` K if `saturation_photons` (A_s²) is
    finite. "lasso" is Eq. 37 corrected, and "lasso-printed" is Eq. 37 as printed. The "low"
    `branch` is the fixed point reached from the true x, and "high" the one reached from a large
    error. Where only one exists, both return it.
    """
    _require_choice("branch", branch, Branch)
    shape, parameters = _broadcast_parameters(
        alpha=alpha, sparseness=sparseness, eta=eta, beta=beta
    )
    points = ParameterPoints(*parameters)
    channel = _create_channel(source, model, saturation_photons, gain, points.eta)
    mse, tau, reaction = solve_fixed_point(channel, branch, points).reshape(3, *shape)
    return Prediction(np.sqrt(mse), tau, reaction)


def critical_sparseness(
    alpha: ArrayLike,
    eta: ArrayLike,
    beta: ArrayLike = 0.0,
    *,
    source: Source = "gaussian",
    model: Model = "cim",
    saturation_photons: float = math.inf,
    gain: float = PAPER_GAIN,
) -> Array:
    """Return a_c, the sparseness at which the low branch ends. Arguments are as for `predict`.

    The result is NaN where the error has no discontinuity, as for `model="lasso"`.
    """
    from cimcs.theory.transition import find_critical_sparseness

    shape, parameters = _broadcast_parameters(alpha=alpha, eta=eta, beta=beta)
    channel = _create_channel(source, model, saturation_photons, gain, parameters[1])
    if model == "lasso":
        return np.full(shape, np.nan)[()]
    return find_critical_sparseness(channel, *parameters).reshape(shape)[()]


def optimal_threshold(
    alpha: ArrayLike, sparseness: ArrayLike, beta: ArrayLike, **options: Any
) -> Optimum:
    """Return the η that minimises the RMSE, and that RMSE. `options` are those of `predict`.

    The search runs from max(β/30, 10⁻⁴), where a noiseless optimum often lies, up to a threshold at
    which the support is empty.
    """
    shape, (alphas, densities, betas) = _broadcast_parameters(
        alpha=alpha, sparseness=sparseness, beta=beta
    )
    max_eta = np.minimum(
        2 + 5 * np.sqrt(betas**2 + densities / alphas), _PARAMETER_RANGES["eta"][1]
    )
    if options.get("saturation_photons", math.inf) != math.inf:
        _, (gains,) = _broadcast_parameters(gain=options.get("gain", PAPER_GAIN))
        max_eta = np.minimum(max_eta, 0.999 * MAX_BIAS / gains.max())
    etas = np.geomspace(np.minimum(np.maximum(betas / 30, 1e-4), max_eta), max_eta, 24)
    eta, rmse = _minimise_over_eta(
        lambda eta: predict(alphas, densities, eta, betas, **options).rmse, etas
    )
    return Optimum(eta.reshape(shape)[()], rmse.reshape(shape)[()])


def least_critical_sparseness(alpha: ArrayLike, **options: Any) -> Array:
    """Return the paper's lower bound: the minimum of a_c over η from 0.01 to 2, without noise.

    Below it, the low branch exists at every threshold of a decreasing schedule. `options` are those
    of `critical_sparseness`.
    """
    shape, (alphas,) = _broadcast_parameters(alpha=alpha)
    etas = np.geomspace(np.full(alphas.size, 0.01), 2, 12)
    _, minimum = _minimise_over_eta(lambda eta: critical_sparseness(alphas, eta, **options), etas)
    return np.where(np.isfinite(minimum), minimum, np.nan).reshape(shape)[()]


def donoho_tanner(alpha: ArrayLike, *, nonnegative: bool = False) -> Array:
    """Return the maximum sparseness that noiseless L1 minimisation recovers at `alpha` = M/N."""
    from cimcs.theory.transition import compute_l1_limit

    shape, (alphas,) = _broadcast_parameters(alpha=alpha)
    return compute_l1_limit(alphas, tail_count=1 if nonnegative else 2).reshape(shape)[()]


def _minimise_over_eta(function: Callable[[Array], Array], etas: Array) -> tuple[Array, Array]:
    """Return the minimiser and the minimum for each column of the geometric grid `etas`.

    The grid is refined around its best point, because the minimum is often at a discontinuity.
    """
    columns = np.arange(etas.shape[1])
    low = etas[0]
    high = etas[-1]
    ratio = etas[1] / etas[0]
    values = function(etas)
    for _ in range(_SEARCH_ROUNDS):
        best = np.nan_to_num(values, nan=np.inf).argmin(axis=0)
        ratio = np.sqrt(ratio)
        neighbours = np.clip(etas[best, columns] * np.stack([1 / ratio, ratio]), low, high)
        etas = np.vstack([etas[best, columns], neighbours])
        values = np.vstack([values[best, columns], function(neighbours)])
    best = np.nan_to_num(values, nan=np.inf).argmin(axis=0)
    return etas[best, columns], values[best, columns]


def _create_channel(
    source: Source, model: Model, saturation_photons: float, gain: float, eta: Array
) -> Channel:
    _require_choice("source", source, Source)
    _require_choice("model", model, Model)
    shape, (photon_counts, gains) = _broadcast_parameters(
        saturation_photons=saturation_photons, gain=gain
    )
    if shape:
        raise InputError(f"saturation_photons and gain must be scalars, but have shape {shape}")
    if model != "cim" and math.isfinite(saturation_photons):
        raise InputError(f"saturation_photons applies to model cim, not to {model}")
    channel = Channel(source, model, float(photon_counts[0]), float(gains[0]))
    if channel.is_eq12 and (bias := channel.gain * eta.max()) > MAX_BIAS:
        raise InputError(f"gain × eta must be at most {MAX_BIAS:g}, not {bias:g}")
    return channel


def _require_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def _broadcast_parameters(**parameters: ArrayLike) -> tuple[tuple[int, ...], list[Array]]:
    """Check the ranges. Return the broadcast shape, and each parameter as a flat vector."""
    arrays = {name: as_numbers(name, values) for name, values in parameters.items()}
    for name, array in arrays.items():
        low, high = _PARAMETER_RANGES[name]
        is_invalid = ~((array >= low) & (array <= high)) | np.iscomplexobj(array)
        if is_invalid.any():
            raise InputError(f"{name} must be from {low:g} to {high:g}, not {array[is_invalid][0]}")
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"these shapes do not broadcast: {shapes}") from None
    if (point_count := math.prod(shape)) > MAX_POINT_COUNT:
        raise InputError(
            f"the arguments broadcast to {point_count} points, but the maximum is {MAX_POINT_COUNT}"
        )
    return shape, [np.broadcast_to(array, shape).astype(float).ravel() for array in arrays.values()]
