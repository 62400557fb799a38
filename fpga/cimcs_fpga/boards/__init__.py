"""Complete projects for FPGA boards, one package each."""
