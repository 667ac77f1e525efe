"""The benchmarks that scripts/bench runs inside a lab cluster."""
