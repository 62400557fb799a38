"""The method of `L0RegressionCV`: average many fits, then select a support on the machine."""
