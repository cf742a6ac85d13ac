"""Candidate scores, the ego-vehicle mask, DBSCAN and patches."""
