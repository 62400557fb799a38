"""Run validation and retry: the supervisor, monitor pulses and lock polling."""
