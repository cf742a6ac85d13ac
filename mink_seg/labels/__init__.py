"""Label maps between class indices and each data set's label ids."""
