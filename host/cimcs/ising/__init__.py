"""Ising, MAX-CUT and QUBO problems: model, default settings, sampling and `solve_ising`."""
