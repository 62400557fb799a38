"""The macroscopic equations (Eq. 12, 13 and 37): the error of a CIM or of LASSO as N → ∞."""

from cimcs.theory.api import (
    Optimum,
    Prediction,
    critical_sparseness,
    donoho_tanner,
    least_critical_sparseness,
    optimal_threshold,
    predict,
)
from cimcs.theory.sources import density

__all__ = [
    "Optimum",
    "Prediction",
    "critical_sparseness",
    "density",
    "donoho_tanner",
    "least_critical_sparseness",
    "optimal_threshold",
    "predict",
]
