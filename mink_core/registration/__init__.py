"""Rigid registration of two scans: bird's-eye-view correlation and point-to-plane ICP."""
