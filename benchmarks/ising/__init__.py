"""Ising problems."""
