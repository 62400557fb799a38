"""The figures of Aonishi et al. (2 to 8) and of Zhang et al. (z1 to z3)."""
