"""Image and k-space file formats."""
