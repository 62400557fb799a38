"""The FPGA core and its board."""
