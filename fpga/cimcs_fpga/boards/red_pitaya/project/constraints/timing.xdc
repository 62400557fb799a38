# Vivado derives the PLL's clocks from adc_clk. The slot clock is the sample clock, gated, so the
# core is timed for one sample a slot.
create_clock -name adc_clk -period 8.000 [get_ports adc_clk_p]
create_clock -name bus_clk -period 8.000 [get_pins {processor/processing_system/FCLKCLK[0]}]
set sample_clock [get_clocks -of_objects [get_pins clocks/pll/CLKOUT0]]

# 3.4 ns is Red Pitaya's figure. The maximum is as far after the falling edge as that is before it.
set_input_delay -clock adc_clk -min 3.400 [get_ports {adc_data_a[*] adc_data_b[*]}]
set_input_delay -clock adc_clk -max 4.600 [get_ports {adc_data_a[*] adc_data_b[*]}]

# Crossings: Gray-coded pointers, FIFO words and handshakes. set_clock_groups would override these.
set_max_delay -datapath_only -from [get_clocks bus_clk] -to $sample_clock 8.000
set_max_delay -datapath_only -from $sample_clock -to [get_clocks bus_clk] 8.000

set_false_path -from [get_ports {interlock_ok lock_good marker_in}]
set_false_path -to [get_ports {leds[*] marker_out trigger_out phase_out}]

# The DAC bus has no output delay: each pin has an ODDR, so the PLL's phases fix its timing.
