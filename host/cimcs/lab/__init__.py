"""Calibration measurements and their plots."""
