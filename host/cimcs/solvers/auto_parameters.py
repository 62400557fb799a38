"""The thresholds and work limits of the default method."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class AutoParameters:
    """Each group names the arguments of `benchmarks/run.py` that measure its values together.

    "Elements" are the M N real elements of A.
    """

    # Working set (default solver). After a warm start few entries are uncertain, and only they
    # are assigned to pulses.
    problem_pulses_per_machine_pulse: int = 128
    min_pulse_count: int = 64
    max_pulse_count: int = 96
    # A non-zero value off the support requires every column of the couplings, not only the active
    # ones (solver-accuracy stages).
    max_quarter_field_pulse_count: int = 2048

    # Message passing averages over many columns, so a tall A with no more than this skips it. Up
    # to this support size, a given η gets a subset search (solver-accuracy kinds, and --data).
    max_small_table_column_count: int = 128
    max_exchange_support_size: int = 128

    # The stopping rule is statistical, and less reliable on few or on correlated columns. An
    # inconclusive pass ends the search only above the first size, and after AMP has diverged only
    # from the second (solver-verdict).
    max_small_problem_elements: float = 1e5
    min_large_problem_elements: float = 1e6

    # The search has failed if anneals leave the cost this far above a start's. A working machine
    # loses up to about 2 (solver-verdict).
    max_lost_cost_nats: float = 20

    # Limits on the expensive starts (default solver for time; solver-accuracy recovery).
    spectral_max_multiplications: float = 4e10  # a few seconds
    # Where AMP is stable, VAMP gains only by finite-size fluctuations, which vanish at large N.
    spectral_max_multiplications_after_amp: float = 4e9
    spectral_max_elements: float = 3e7
    spectral_max_stalled_iterations: int = 15
    perturbed_max_multiplications: float = 6e8
    perturbed_max_stalled_iterations_per_row: int = 2
    # Factor on the noise variance passed to the denoiser. A value below 1 perturbs a stalled
    # iteration; near the recovery limit, about one third of stalled runs then converge.
    perturbed_variance_scale: float = 0.8
    forward_selection_max_multiplications: float = 2e8

    # Look-ahead of the subset search, in entries (solver-accuracy kinds, and --data).
    tall_lookahead: int = 5
    forward_selection_min_lookahead: int = 3
    forward_selection_max_lookahead_per_measurement: float = 0.5

    # Acceptance of a warm start (solver-accuracy kinds; tests/host/solvers/test_descent.py).
    max_descent_variance_inflation: float = 10  # mean diagonal of the support's G⁻¹
    max_vamp_support_fraction: float = 0.9  # of the rows
    # RSS as a fraction of ‖y‖². Below it only a few entries are missing, which anneals find.
    near_exact_relative_rss: float = 1e-4
    max_norm_growth: float = 1.25  # ‖fit‖ / ‖proposal‖; more indicates cancelling values
    # After such growth, a column's squared distance from the span of the others must exceed this
    # multiple of σ²/‖y‖², or the cap. Any closer, it needs a value of ‖y‖/10 to exceed the noise.
    min_pivot_noise_factor: float = 100
    min_pivot_cap: float = 1e-3


PARAMETERS = AutoParameters()
