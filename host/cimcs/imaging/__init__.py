"""MRI: Eq. 14, matrix-free."""
