"""Compressed sensing: the default solver, Algorithm 1 and the L1 baselines."""
