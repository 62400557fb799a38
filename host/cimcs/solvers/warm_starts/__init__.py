"""Estimates that the host computes as starting points for the machine."""
