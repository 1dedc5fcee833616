"""For tests and benchmarks that need the real parts."""
