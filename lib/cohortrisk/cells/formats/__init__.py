"""This package holds one reader for each format of single-cell counts."""
