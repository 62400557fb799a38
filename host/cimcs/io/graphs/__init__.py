"""Ising, MAX-CUT and QUBO files: edge lists in several layouts, dimod models and matrices."""
