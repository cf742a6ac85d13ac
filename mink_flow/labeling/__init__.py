"""Model-made training labels for an unlabeled drive."""
