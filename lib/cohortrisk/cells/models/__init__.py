"""This package holds the classifiers of cells."""
