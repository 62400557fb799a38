"""The theory and sweeps."""
