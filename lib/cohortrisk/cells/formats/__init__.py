"""One reader for each format of single-cell counts."""
