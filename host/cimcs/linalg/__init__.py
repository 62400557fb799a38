"""Numerical kernels: Cholesky updates, conjugate gradients and integer products."""
