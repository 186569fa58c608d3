"""The classifiers of cells."""
