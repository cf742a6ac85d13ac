"""Unsupervised domain adaptation from labeled source scans to unlabeled target scans."""
