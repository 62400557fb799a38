"""The text of `cimcs status` and the live view of `cimcs monitor`."""
