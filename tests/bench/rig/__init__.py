"""What the benchmarks on the real control plane share."""
