"""Sparsifying bases, and their coherence with a sampling basis."""
