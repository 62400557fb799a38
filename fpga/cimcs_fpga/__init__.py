"""The FPGA controller: its RTL, register map, driver and buses."""
