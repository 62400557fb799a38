"""Recovery of an x whose entries take one of two known values: Eq. 4 is the whole problem."""
