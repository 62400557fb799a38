"""Best-subset search on the host, which evaluates each move after the least-squares refit."""
