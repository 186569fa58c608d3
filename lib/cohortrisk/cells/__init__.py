"""This package holds everything about single cells, from their files to their classifiers."""
