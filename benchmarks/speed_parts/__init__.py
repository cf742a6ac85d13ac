"""The parts of benchmarks/speed.py. Each has a `run_part(context)` that prints its tables."""
