"""The optical path from the DAC to the ADC, with one module for each stage."""
