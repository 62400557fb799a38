"""The Red Pitaya STEMlab 125-14: its Vivado project, driver, hardware checks and simulation."""
