"""The parts of benchmarks/adaptation.py."""
