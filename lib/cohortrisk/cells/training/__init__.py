"""This package trains and validates classifiers of cells."""
