"""The verdict on a returned x: its estimated error, and whether the search for it failed."""

import math
from typing import NamedTuple

from cimcs.solvers.model_selection import DescriptionLengthCriterion

# The largest estimate that converges, from `benchmarks/run.py solver-verdict --first-seed 0`.
MAX_WIDE_ERROR = 0.125
# With M ≥ N, five times as many wrong answers may pass. Markov's inequality makes their rate
# proportional to the squared estimate.
MAX_TALL_ERROR = MAX_WIDE_ERROR * math.sqrt(5)
MAX_NOISE_RATIO = 2  # estimated over stated noise


class Verdict(NamedTuple):
    """The fields of `Result` that judge x."""

    relative_error: float
    search_failed: bool
    converged: bool
    verdict: str


def build_verdict(
    criterion: DescriptionLengthCriterion,
    relative_error: float,
    noise: float,
    has_better_fit: bool = False,
    cause: str = "",
) -> Verdict:
    """Judge an x from its estimated `relative_error` and the `noise` that its residual implies.

    `cause` explains a large error, and appears in the message only then.
    """
    if has_better_fit:
        failure = "another support fits y far better"
    elif criterion.stated_noise is not None and noise > max(
        MAX_NOISE_RATIO * criterion.stated_noise, criterion.max_exact_residual_norm
    ):
        failure = f"the residual is more than {MAX_NOISE_RATIO} times the stated noise"
    else:
        failure = ""
    is_wide = criterion.measurement_count < criterion.entry_count
    max_error = MAX_WIDE_ERROR if is_wide else MAX_TALL_ERROR
    is_accurate = relative_error < max_error
    message = f"the estimated relative error of x is {relative_error:.2g}"
    if relative_error == math.inf:
        message = "the error of x cannot be estimated"
    elif not is_accurate:
        message += f" (the limit is {max_error:.3g})"
    if failure:
        message = f"the search failed: {failure}; {message}"
    elif not is_accurate:
        message += f": {cause or 'y is too noisy or too short to determine x and its support'}"
    return Verdict(relative_error, bool(failure), is_accurate and not failure, message)
