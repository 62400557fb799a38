"""Bus implementations: a board's UIO device, and the RTL under Verilator."""
