"""The settings of each feedback law for an anneal of Algorithm 1."""

import numpy as np

from cimcs_protocol.checks import MIN_ERROR_RATE, check_feedback_law
from cimcs_protocol.messages import Description, Feedback
from cimcs_protocol.spec import FeedbackLaw

# `benchmarks/run.py solver-accuracy laws` measures these together.
_FINAL_AMPLITUDE = 0.7  # √(p − 1) of an undriven pulse, at the default final pump p = 1.5
_ERROR_RATE_PER_LIFETIME = 0.5
_SELF_GAIN = -0.5
_MOMENTUM_LIFETIMES = 0.3  # drive per rate of change of X; below 1, it is stable at any loop delay


def build_feedback(law: FeedbackLaw | None, description: Description) -> Feedback | None:
    """Return the request field for `law`, or None for Eq. 5-6. Raise if the machine lacks `law`."""
    if law is None or law == "sign":
        return None
    trip_lifetimes = description.round_trip_lifetimes
    full_scale = description.controller.adc_full_scale
    amplitude = float(np.clip(_FINAL_AMPLITUDE, full_scale / 16, full_scale))
    match law:
        case "momentum":
            momentum = _MOMENTUM_LIFETIMES / trip_lifetimes
            feedback = Feedback(law=law, self_gain=_SELF_GAIN, momentum=momentum)
        case "amplitude":
            feedback = Feedback(law=law, amplitude_limit=amplitude)
        case "amplitude-control":
            error_rate = np.clip(_ERROR_RATE_PER_LIFETIME * trip_lifetimes, MIN_ERROR_RATE, 1)
            feedback = Feedback(
                law=law,
                amplitude_limit=amplitude,
                error_rate=float(error_rate),
                target_amplitude=np.array([amplitude]),
            )
    check_feedback_law(feedback, description.feedback_laws)
    return feedback
