"""Measures time and memory against a baseline, for `bench` and for the scripts in `benchmarks/`."""
