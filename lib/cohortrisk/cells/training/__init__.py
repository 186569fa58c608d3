"""Training and validating classifiers of cells."""
