"""From a problem to machine requests: quantisation, working sets, traces and counters."""
