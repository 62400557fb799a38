"""Imperfect machines and their calibration."""
