"""The comparisons of tools/check_gpu.py."""
