"""Timing, tables and options that every subject shares."""
