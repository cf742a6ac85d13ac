"""Pseudo-labels for flow, from a geometric fit against several scans. It needs no poses, labels or flow weights."""
