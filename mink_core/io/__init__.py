"""Readers and writers for scans, bags, poses and weights."""
