"""The L0 methods, which select supports on a `Machine`, and the L1 baselines."""
