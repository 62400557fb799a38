"""Argument validation, the JIT decorator, progress bars and optional imports."""
