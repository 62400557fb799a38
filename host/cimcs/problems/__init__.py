"""The `Problem` interface to `A` and `y`, for dense matrices, sparse matrices and operators."""
