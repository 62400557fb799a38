"""The whole top level under Verilator, with models of the converters and Xilinx primitives."""
