"""Sweeps over problems, solvers and machines, and the papers' figures."""
