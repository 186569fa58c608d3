"""This package holds everything about HLA types, from their files to their model."""
